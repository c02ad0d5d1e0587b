"""What release 0.2.0 wrote from `release_2_inputs` opens, and gives the results that it gave."""

import json

import pytest
from making import save, texture
from released.release_2_inputs import SEARCH, SETTINGS, new_film, new_series, write_films
from released.unpacking import unpack

import pneumokit


@pytest.fixture
def stored(tmp_path):
    unpack("format-2.tar.xz", tmp_path, "*.csv", "*.json")
    write_films(tmp_path)
    return tmp_path


@pytest.fixture
def results(stored):
    return json.loads((stored / "results.json").read_text())


@pytest.mark.parametrize("name", ["finished", "cascade.onnx", "fused.onnx"])
def test_a_model_gives_the_answer_that_it_gave(stored, results, name):
    probability, threshold, peak = results[name.removesuffix(".onnx")]
    found = pneumokit.load_model(stored / name).predict(new_film())
    assert found.probabilities["pneumonia"] == pytest.approx(probability, abs=1e-4)
    assert (found.threshold, list(found.peak)) == (threshold, peak)


def test_a_fused_model_gives_a_series_and_a_pair_the_answers_that_it_gave(stored, results):
    model = pneumokit.load_model(stored / "fused.onnx")
    (series,) = model.predict(new_series())
    assert series.probabilities["pneumonia"] == pytest.approx(results["series"][0], abs=1e-4)
    assert [one.number for one in series.slices] == results["series"][1]
    together = model.predict_together([new_film(), *new_series()])
    assert together.probabilities["pneumonia"] == pytest.approx(results["together"], abs=1e-4)


def test_a_finished_run_is_explained_and_knows_its_training_films(stored):
    film = save(stored / "film.png", texture(99, spot=(40, 40)))
    (found,) = pneumokit.explain(film, stored / "finished", stored / "pictures", epochs=[1, 3])
    assert len({picture.read_bytes() for picture in found.pictures}) == 2
    table = stored / "films/films.csv"
    metrics = pneumokit.evaluate(table, stored / "e", model=stored / "finished")
    assert len(metrics["history"]) == 3
    assert "training_overlap" in [finding["kind"] for finding in metrics["findings"]]
    assert pneumokit.train(table, stored / "finished", resume=True).metrics["split"] == "test"


def test_a_stopped_run_ends_where_an_unbroken_one_did(stored, results):
    run = pneumokit.train(stored / "films/films.csv", stored / "stopped", resume=True)
    losses = [epoch["validation_loss"] for epoch in run.metrics["history"]]
    assert losses == pytest.approx(results["history"], abs=5e-4)
    found = pneumokit.load_model(run.model).predict(new_film())
    assert found.probabilities["pneumonia"] == pytest.approx(results["finished"][0], abs=0.02)


def test_a_comparison_keeps_its_run_and_takes_another_seed(stored, results):
    options = {"recipes": ["default"], "settings": SETTINGS, "seeds": 2}
    metrics = pneumokit.compare(stored / "films/films.csv", stored / "comparison", **options)
    first, _ = metrics["recipes"][0]["accuracy_by_seed"]
    assert [first] == results["comparison"]


def test_a_study_keeps_its_best_trial_and_takes_another(stored, results):
    arguments = stored / "films/films.csv", stored / "study"
    best = pneumokit.tune(*arguments, settings=SETTINGS, search=SEARCH, trials=2)
    assert [best.settings, best.validation_loss] == results["study"]
    pneumokit.tune(*arguments, settings=SETTINGS, search=SEARCH, trials=3)
    assert len((stored / "study/trials.csv").read_text().splitlines()) == 4


@pytest.mark.parametrize("name", ["cascade.onnx", "fused.onnx"])
def test_a_joined_model_is_never_half_loaded_into_pytorch(stored, name):
    from pneumokit.training.exporting.importing import load_network

    with pytest.raises(pneumokit.PneumokitError, match="does not hold its network"):
        load_network(pneumokit.load_model(stored / name).file)
