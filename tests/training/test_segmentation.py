import csv
import json

import numpy as np
import pytest
import torch
from making import PLAIN_LOOK, QUICK, dicom, run, save, write_table
from outline_making import drawn_chest, masked_table
from PIL import Image
from safetensors.torch import load_file
from scipy.stats import spearmanr

import pneumokit
from pneumokit.errors import UsageError
from pneumokit.training.exporting.importing import load_network

SETTINGS = QUICK | PLAIN_LOOK | {"backbone": "resnet10t", "epochs": 8, "learning_rate": 4e-3}
FILM, LUNGS, OPACITY = drawn_chest(999, (0.28, 0.7))


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("masked")
    table = masked_table(folder, 170, children=50)
    return pneumokit.train(
        table, folder / "run", settings=SETTINGS | {"age_weight": 1, "modality": "X-ray"}
    )


def rows_of(table):
    return list(csv.DictReader(table.read_text().splitlines()))


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


def test_a_model_that_learned_from_masks_outlines_measures_and_is_evaluated(trained, tmp_path):
    film, out = save(tmp_path / "a.png", FILM), ["--csv", tmp_path / "o.csv", "--masks", tmp_path]
    found = json.loads(run("predict", film, "--model", trained.model, "--json", *out).stdout)
    labels = np.asarray(Image.open(found["mask"]))
    assert dice(labels > 0, LUNGS) > 0.9
    assert dice(labels == 3, OPACITY) > 0.7
    assert found["extent"] == pytest.approx(OPACITY.sum() / LUNGS.sum(), abs=0.06)
    assert found["impression"].startswith("Opacity in the right middle and lower zones")
    (row,) = rows_of(tmp_path / "o.csv")
    assert float(row["lungs right zones lower"]) == found["lungs"]["right"]["zones"]["lower"]
    assert len(pneumokit.load_model(trained.model).predict(tmp_path)) == 1  # Not its own mask.

    table = masked_table(tmp_path / "unseen", 30, 2000)
    outputs = pneumokit.evaluate(table, tmp_path / "e", model=trained.model)["outputs"]
    results = pneumokit.load_model(trained.model).predict(
        [table.parent / row["path"] for row in rows_of(table)]
    )
    lungs, opacity = (
        [np.asarray(Image.open(table.parent / row[name])) > 0 for row in rows_of(table)]
        for name in ("lung_mask", "opacity_mask")
    )
    expected = [
        dice(p.outline.label_map() > 2, m) for p, m in zip(results, opacity, strict=True) if m.any()
    ]
    assert outputs["opacity_dice"]["value"] == pytest.approx(np.mean(expected))
    assert outputs["opacity_dice"]["low"] < np.mean(expected) < outputs["opacity_dice"]["high"]
    extents = [own.sum() / whole.sum() for own, whole in zip(opacity, lungs, strict=True)]
    reference = spearmanr([p.extent for p in results], extents).statistic
    assert outputs["extent_correlation"]["value"] == pytest.approx(reference)
    assert "Dice, opacity" in (tmp_path / "e/report.html").read_text()

    # A table without labels gives the same Dice, and readers' scores may be on any scale.
    rows = [
        [row["path"], row["opacity_mask"], 8 * e]
        for row, e in zip(rows_of(table), extents, strict=True)
    ]
    bare = write_table(table.with_name("bare.csv"), [["path", "opacity_mask", "Extent"], *rows])
    said = run("evaluate", bare, "--model", trained.model, "--out", tmp_path / "bare").stdout
    alone = json.loads((tmp_path / "bare/metrics.json").read_text())["outputs"]
    assert alone["opacity_dice"]["value"] == pytest.approx(np.mean(expected))
    assert alone["extent_score_correlation"]["value"] == pytest.approx(reference)
    assert "Dice, opacity" in said
    assert "Dice, opacity" in (tmp_path / "bare/report.html").read_text()

    # Sides follow the header, and without one, standard display.
    model = pneumokit.load_model(trained.model)
    for pixels, tag in ((FILM[:, ::-1], "RF"), (np.rot90(FILM), "FR"), (FILM[::-1, ::-1], "RH")):
        turned = model.predict(dicom(pixels.copy(), PatientOrientation=list(tag)))
        assert turned.lungs == model.predict(dicom(FILM)).lungs
    assert "left middle and lower" in model.predict(FILM[:, ::-1]).impression

    # Children get lungs and no extent. A stated age outranks their look.
    young = drawn_chest(998, (0.28, 0.7), child=True)[0]
    for source, why in (
        (dicom(FILM, PatientAge="007Y"), "is a child"),
        (young, "looks like a child"),
    ):
        child = model.predict(source)
        assert (child.extent, child.lungs, child.outline.label_map().max()) == (None, None, 2)
        assert why in child.not_measured in child.impression
    assert model.predict(dicom(young, PatientAge="040Y")).extent > 0


def test_rows_without_a_label_and_masks_only_sets_supervise_masks_alone(tmp_path):
    rows = rows_of(masked_table(tmp_path / "mine", 30))
    for row in rows[:6]:
        row["label"] = ""
    table = write_table(tmp_path / "mine/labels.csv", [list(rows[0]), *(r.values() for r in rows)])
    data = [table, masked_table(tmp_path / "foreign", 20, 500)]
    settings = QUICK | {"backbone": "small-narrow", "epochs": 1, "masks_only": ["foreign"]}
    found = pneumokit.train(data, tmp_path / "run", settings=settings)
    listed = rows_of(found.folder / "split.csv")
    assert {(r["label"], r["split"]) for r in listed if r["data set"] == "foreign"} == {
        ("", "train")
    }
    assert sum(bool(row["label"]) for row in listed) == 24
    assert "pseudo_labels" not in found.metrics
    (output,) = [
        one for one in pneumokit.load_model(found.model).card.outputs if one.name == "masks"
    ]
    assert output.facts["lung_mask"] == sum(row["split"] == "train" for row in listed)
    with pytest.raises(UsageError, match="Did you mean 'foreign'"):
        pneumokit.train(data, tmp_path / "other", settings=settings | {"masks_only": ["foregn"]})


def test_a_model_without_masks_gives_null_measures_and_refuses_to_write_any(finished_run, tmp_path):
    model = pneumokit.load_model(finished_run.model)
    assert {"extent": None, "impression": None, "lungs": None}.items() <= model.predict(
        FILM
    ).to_dict().items()
    with pytest.raises(UsageError, match="does not outline"):
        model.predict(FILM, masks=tmp_path)


def test_a_model_file_loads_back_into_pytorch(trained):
    loaded = load_network(pneumokit.load_model(trained.model).file).state_dict()
    for name, weight in load_file(trained.folder / "weights.safetensors").items():
        if weight.is_floating_point():
            assert torch.allclose(loaded[name], weight, rtol=1e-3, atol=1e-6), name
