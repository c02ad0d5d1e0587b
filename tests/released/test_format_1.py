"""What release 0.1.0 wrote, from `spotted_table(folder, 24)` under `SETTINGS`, still opens."""

import pytest
from making import save, spotted_table, texture
from released.unpacking import unpack

import pneumokit

SETTINGS = {"backbone": "small-narrow", "image_size": 32, "epochs": 3, "pretrained": False}
SETTINGS |= {"gate": False, "batch_size": 4, "snapshots": 0, "averaging": 0, "optimiser": "sgd"}


@pytest.fixture
def stored(tmp_path):
    unpack("format-1.tar.xz", tmp_path, "*.csv", "cases.json")
    spotted_table(tmp_path / "films", 24)
    return tmp_path


def test_a_model_gives_the_answer_that_it_gave(stored):
    found = pneumokit.load_model(stored / "finished").predict(texture(99, spot=(40, 40)))
    assert found.probabilities["pneumonia"] == pytest.approx(0.850109, abs=1e-4)
    assert (found.threshold, found.peak) == (0.5, (0, 95))


def test_a_finished_run_is_explained_and_evaluated(stored):
    film = save(stored / "film.png", texture(99, spot=(40, 40)))
    assert pneumokit.explain(film, stored / "finished", stored / "pictures")[0].pictures[0].exists()
    metrics = pneumokit.evaluate(
        stored / "films/films.csv", stored / "e", model=stored / "finished"
    )
    assert len(metrics["history"]) == 3
    assert "training_overlap" in [finding["kind"] for finding in metrics["findings"]]


def test_a_stopped_run_says_which_release_can_finish_it(stored):
    with pytest.raises(pneumokit.PneumokitError, match=r"Finish it with release 0\.2\.0"):
        pneumokit.train(stored / "films/films.csv", stored / "stopped", resume=True)


def test_a_comparison_takes_another_seed(stored):
    metrics = pneumokit.compare(
        stored / "films/films.csv",
        stored / "comparison",
        recipes=["default"],
        settings=SETTINGS,
        seeds=2,
    )
    assert len(metrics["recipes"][0]["accuracy_by_seed"]) == 2
