import csv
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import PLAIN_LOOK, QUICK, spotted_table, write_table
from safetensors.numpy import load_file

import pneumokit
from pneumokit.training.self_training import rounds
from pneumokit.training.self_training.confident import confident_portion

SETTINGS = QUICK | PLAIN_LOOK | {"backbone": "resnet10t", "image_size": 48, "epochs": 8}
SETTINGS |= {"pseudo.epochs": 2, "pseudo.rounds": 2, "pseudo.threshold": 0.7}


def rows_of(table):
    with table.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def mostly_blank(tmp_path_factory):
    """Films 0 to 59 are held out, 60 to 83 labelled. Blank film 1 is of a validation patient."""
    folder = tmp_path_factory.mktemp("blank")
    rows = rows_of(spotted_table(folder, 200))
    splits = ["val"] * 40 + ["test"] * 20 + ["train"] * 140
    table = [["path", "label", "patient", "split"]]
    for number, (row, split) in enumerate(zip(rows, splits, strict=True)):
        blank = number == 1 or number >= 84
        table.append(
            [
                row["path"],
                *(("", row["patient"], "") if blank else (row["label"], row["patient"], split)),
            ]
        )
    (folder / "more").mkdir()
    shutil.copy(folder / "45.png", folder / "more/copy-of-a-test-film.png")
    return write_table(folder / "blank.csv", table)


def train(table, out, **options):
    return pneumokit.train(
        table, out, settings=SETTINGS, unlabelled=table.parent / "more", **options
    )


@pytest.fixture(scope="module")
def taught(mostly_blank, tmp_path_factory):
    return train(mostly_blank, tmp_path_factory.mktemp("runs") / "taught")


def test_held_out_patients_stay_out_and_the_rest_is_recorded_as_model_labelled(taught):
    pool = taught.metrics["pseudo_labels"]
    assert (pool["pool"], sum(pool["left_out"].values())) == (116, 2)
    labelled = rows_of(taught.folder / "pseudo-labels.csv")
    assert len(labelled) == pneumokit.load_model(taught.model).card.model_labelled > 20
    numbers = [int(Path(row["path"]).stem) for row in labelled]
    assert min(numbers) >= 84
    right = [
        (n // 2 % 2 == 1) == (row["model label"] == "pneumonia")
        for n, row in zip(numbers, labelled, strict=True)
    ]
    assert np.mean(right) > 0.9
    assert [m["model"]["name"] for m in taught.metrics["models"]] == [
        "taught",
        "without-pseudo-labels.onnx",
    ]
    assert "labels only" in taught.report.read_text()

    wanted = rows_of(taught.folder / "label-next.csv")
    assert len({row["patient"] for row in wanted}) == len(wanted) == 58
    found = pneumokit.load_model(taught.model).predict([row["path"] for row in wanted])
    doubt = [abs(p.probabilities["pneumonia"] - 0.5) for p in found]
    assert doubt == pytest.approx(sorted(doubt), abs=1e-4)


def test_a_run_stopped_in_a_round_ends_with_the_same_weights(
    taught, mostly_blank, tmp_path, monkeypatch
):
    def stop_after_an_epoch(*arguments, **options):
        def stop(_):
            raise KeyboardInterrupt

        real(*arguments, **options, after_epoch=stop)

    real = rounds.fit
    with monkeypatch.context() as patch:
        patch.setattr(rounds, "fit", stop_after_an_epoch)
        with pytest.raises(KeyboardInterrupt):
            train(mostly_blank, tmp_path / "run")
    train(mostly_blank, tmp_path / "run", resume=True)
    ours, theirs = (
        load_file(run / "weights.safetensors") for run in (tmp_path / "run", taught.folder)
    )
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours)


def test_a_round_that_harms_validation_is_rolled_back(mostly_blank, tmp_path, monkeypatch):
    def teach_the_opposite(objective, *others, **options):
        objective.examples.truth[:] = 1 - objective.examples.truth
        objective.recipe = replace(objective.recipe, epochs=6, learning_rate=2e-3)
        return real(objective, *others, **options)

    real = rounds.fit
    monkeypatch.setattr(rounds, "fit", teach_the_opposite)
    run = train(mostly_blank, tmp_path / "run")
    first, *others = run.metrics["pseudo_labels"]["rounds"]
    assert [one["kept"] for one in others] == [False, False]
    model = pneumokit.load_model(run.model)
    assert model.card.model_labelled == 0
    assert model.card.validation["auc"]["value"] == pytest.approx(first["validation_auc"], abs=0.02)


@given(st.lists(st.floats(0, 1), max_size=40), st.floats(0.01, 1))
def test_a_portion_takes_confident_films_of_each_class(values, portion):
    probabilities = np.array([[1 - value, value] for value in values]).reshape(-1, 2)
    chosen, sure = confident_portion(probabilities, 0.9, portion), probabilities.max(axis=1)
    assert (sure[chosen] >= 0.9).all()
    for label in (0, 1):
        own = (probabilities.argmax(axis=1) == label) & (sure >= 0.9)
        assert (own & chosen).sum() == np.ceil(portion * own.sum())
