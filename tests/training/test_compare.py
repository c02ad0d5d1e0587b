import csv
from collections import Counter, defaultdict

import pytest
from making import QUICK, save, spotted_table, texture, write_table

import pneumokit
from pneumokit.datasets.reading.loading import load_cases
from pneumokit.errors import UsageError

SMALL = QUICK | {"epochs": 1, "image_size": 32}


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    return spotted_table(tmp_path_factory.mktemp("films"), 48)


def sides(split_table):
    found = defaultdict(set)
    for case in load_cases(split_table).cases:
        found[case.patient].add(case.split)
    return found


def test_recipes_share_patient_grouped_folds_and_a_comparison_resumes(table, tmp_path):
    options = {"settings": SMALL, "folds": 3}
    pneumokit.compare(table, tmp_path, recipes=["transfer-custom"], **options)
    first = tmp_path / "runs" / "transfer-custom" / "fold-1-seed-0" / "model.onnx"
    written = first.stat().st_mtime_ns
    metrics = pneumokit.compare(table, tmp_path, recipes=["transfer-c*", "hybrid-small"], **options)
    assert first.stat().st_mtime_ns == written

    tested = Counter()
    for fold in (1, 2, 3):
        ours, theirs = (
            sides(run / "split.csv") for run in tmp_path.glob(f"runs/*/fold-{fold}-seed-0")
        )
        assert ours == theirs
        assert all(len(splits) == 1 for splits in ours.values())
        tested.update(patient for patient, splits in ours.items() if splits == {"test"})
    assert list(tested.values()) == [1] * 24
    assert metrics["films"]["assessed"] == 48
    for row in metrics["recipes"]:
        right = sum(run["films"] * run["accuracy"]["value"] for run in row["runs"])
        assert row["accuracy"]["value"] == pytest.approx(right / 48)
    assert len(metrics["comparisons"]) == 4
    with pytest.raises(UsageError, match="other films or splits"):
        pneumokit.compare(table, tmp_path, recipes=["transfer-custom"], settings=SMALL, folds=4)


def test_sites_are_left_out_in_turn_and_a_given_test_split_stays_untouched(tmp_path):
    rows = [["path", "label", "patient", "site", "split"]]
    for i in range(36):
        rows.append(
            [
                save(tmp_path / f"{i}.png", texture(i)),
                ("normal", "ill")[i % 2],
                i,
                "ab"[i // 2 % 2],
                "test" * (i >= 32),
            ]
        )
    table = write_table(tmp_path / "t.csv", rows)
    metrics = pneumokit.compare(
        table, tmp_path / "out", recipes=["transfer-custom"], settings=SMALL, leave_out="site"
    )
    assert metrics["films"]["assessed"] == 32
    cases = load_cases(tmp_path / "out" / "splits" / "site-1-a.csv").cases
    assert {(case.columns["site"], case.split == "test") for case in cases} == {
        ("a", True),
        ("b", False),
    }


def test_seeds_share_a_split_and_a_row_without_weights_is_marked_not_run(table, tmp_path):
    settings = {key: value for key, value in SMALL.items() if key != "pretrained"}
    metrics = pneumokit.compare(
        table, tmp_path, recipes=["transfer-custom", "transfer-frozen"], settings=settings, seeds=2
    )
    ran, missing = metrics["recipes"]
    assert len(ran["accuracy_by_seed"]) == 2
    assert sides(tmp_path / "runs/transfer-custom/holdout-seed-0/split.csv") == sides(
        tmp_path / "runs/transfer-custom/holdout-seed-1/split.csv"
    )
    assert "cannot be had" in missing["not_run"]
    assert "Not run" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("leak", ["none", "copies-before-split"])
def test_copies_cross_the_split_only_on_request_and_that_is_stamped(tmp_path, leak):
    rows = [["path", "label", "patient"]]
    rows += [
        [save(tmp_path / f"{i}.png", texture(i)), "ill" if i % 4 else "normal", i]
        for i in range(48)
    ]
    run = pneumokit.train(
        write_table(tmp_path / "t.csv", rows),
        tmp_path / "run",
        recipe="hybrid-small",
        settings=SMALL | {"leak": leak},
    )
    listed = list(csv.DictReader((run.folder / "split.csv").read_text().splitlines()))
    assert (
        len(set(Counter(row["label"] for row in listed if row["split"] == "train").values())) == 1
    )
    leaky = leak != "none"
    assert any(len(splits) > 1 for splits in sides(run.folder / "split.csv").values()) == leaky
    assert ("leaky_protocol" in pneumokit.load_model(run.model).card.caveats) == leaky
    assert ("deliberate leak" in run.report.read_text()) == leaky


def test_a_substitute_backbone_is_labelled_and_the_best_epoch_is_kept(table, tmp_path):
    settings = SMALL | {
        "backbone": "small-narrow",
        "epochs": 30,
        "patience": 1,
        "learning_rate": 0.01,
    }
    run = pneumokit.train(table, tmp_path, recipe="transfer-finetuned", settings=settings)
    card, losses = (
        pneumokit.load_model(run.model).card,
        [e["validation_loss"] for e in run.metrics["history"]],
    )
    assert "stands in for the paper's resnetv2_152" in card.caveats["substitute"]
    assert losses.index(min(losses)) == len(losses) - 2 < 28
    assert f"at epoch {len(losses) - 1}," in card.methods
