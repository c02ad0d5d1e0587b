import json
from pathlib import Path

import nibabel
import numpy as np
import pytest
from making import (
    PLAIN_LOOK,
    QUICK,
    chest,
    ct_slices,
    dicom,
    phantom,
    run,
    save,
    save_series,
    texture,
    write_table,
)

import pneumokit
from pneumokit.datasets.cases import Case
from pneumokit.datasets.pairs import patient_pairs
from pneumokit.errors import UsageError


def test_a_series_is_one_line_with_its_most_suspicious_slices_drawn(ct_run, tmp_path):
    folder = save_series(tmp_path / "series", ct_slices(phantom(77, slices=20, lesion=[11, 12])))
    result = run("predict", folder, "--model", ct_run.model, "--json", "--heatmaps", tmp_path / "p")
    found = json.loads(result.stdout)
    assert (found["path"], found["label"]) == (str(folder), "pneumonia")
    assert {one["number"] for one in found["slices"][:2]} == {12, 13}
    assert found["peak"] == found["slices"][0]["peak"]
    assert {Path(one["picture"]) for one in found["slices"]} == set((tmp_path / "p").iterdir())


def test_files_data_sets_and_nifti_give_one_probability(ct_run, tmp_path):
    model, volume = pneumokit.load_model(ct_run.model), phantom(78, lesion=[3])
    nibabel.Nifti1Image(volume.T, np.diag([-1, -1, -5, 1])).to_filename(tmp_path / "v.nii.gz")
    sources = (
        save_series(tmp_path / "series", ct_slices(volume)),
        ct_slices(volume),
        [tmp_path / "v.nii.gz"],
    )
    (first,), *others = map(model.predict, sources)
    assert [found.probabilities for (found,) in others] == [first.probabilities] * 2
    assert pneumokit.explain(sources[0], ct_run.folder, tmp_path / "cams")[0].pictures


def test_a_ct_model_knows_its_modality_and_refuses_x_rays(ct_run):
    model = pneumokit.load_model(ct_run.model)
    assert model.card.modalities == ["CT"]
    assert all("is an X-ray" in model.predict(film).reason for film in (chest(), dicom(chest())))


def test_real_slices_without_a_modality_column_are_known_for_ct(data, tmp_path):
    images = sorted((data / "ct_slices/images").iterdir())[::30]
    table = write_table(
        tmp_path / "t.csv", [["path", "label"], *((p, i % 2) for i, p in enumerate(images))]
    )
    settings = QUICK | {"epochs": 1, "gate": True, "backbone": "small-narrow"}
    model = pneumokit.load_model(pneumokit.train(table, tmp_path / "run", settings=settings).model)
    assert model.card.modality == "CT"
    assert model.predict(data / "ct_series/covid")[0].status == "assessed"
    assert {p.status for p in model.predict(data / "full_size")} == {"not_assessed"}


@pytest.fixture(scope="module", params=[0, 3], ids=["mean", "cascade"])
def halves(request, tmp_path_factory):
    """Four classes, of which the X-ray shows one bit and the CT the other."""
    folder = tmp_path_factory.mktemp("halves")
    rows = [["path", "label", "patient", "modality"]]
    for patient in range(160):
        for bit, modality in enumerate(("CXR", "ct")):
            seed = 2 * patient + bit
            spot = np.random.default_rng(seed).integers(25, 71, 2) if patient >> bit & 1 else None
            path = save(folder / f"{seed}.png", texture(seed, spot=spot))
            rows.append([path, "abcd"[patient % 4], patient, modality])
    settings = QUICK | PLAIN_LOOK | {"backbone": "resnet10t", "image_size": 48, "epochs": 8}
    settings |= {"test_share": 0.25, "cascade.layers": request.param, "cascade.trees": 20}
    return pneumokit.train(write_table(folder / "t.csv", rows), folder / "run", settings=settings)


def test_fusion_beats_either_modality_where_each_holds_half_the_answer(halves, tmp_path):
    rows = {row["name"]: row["accuracy"] for row in halves.metrics["modalities"]["rows"]}
    assert rows["pairs, both"]["value"] >= 0.9
    for alone in ("pairs, X-ray alone", "pairs, CT alone"):
        assert rows[alone]["high"] < rows["pairs, both"]["low"]
    # Knowing one bit gives an AUC of about 0.83, and knowing none 0.5.
    auc = {row["name"]: row["auc"]["value"] for row in halves.metrics["modalities"]["rows"]}
    assert min(auc["X-ray"], auc["CT"]) > 0.68
    assert max(auc["X-ray by the CT encoder"], auc["CT by the X-ray encoder"]) < 0.68
    assert "X-ray and CT" in halves.report.read_text()

    model = pneumokit.load_model(halves.model)
    film, (ct,) = (
        dicom(texture(900, spot=(40, 50))),
        ct_slices([(6 * texture(901).astype(int) - 1000)]),
    )
    together = model.predict_together([ct, film], heatmaps=tmp_path)
    assert together.label == "b"
    assert [part.probabilities for part in together.parts] == [
        p.probabilities for p in model.predict([ct, film])
    ]
    assert model.predict_together([film]).probabilities == model.predict(film).probabilities
    assert model.predict_together([film, b"junk"]).status == "error"
    with pytest.raises(UsageError, match="Both inputs are X-ray"):
        model.predict_together([film, dicom(texture(5))])


def test_patients_with_conflicting_labels_are_in_no_pair():
    listed = [("a", "1", "X-ray"), ("a", "1", "CT"), ("a", "1", "CT"), ("a", "2", "X-ray")]
    listed += [("b", "2", "CT"), ("a", "", "X-ray"), ("a", "", "CT")]
    cases = [Case(Path(), label, patient, modality=kind) for label, patient, kind in listed]
    assert patient_pairs(cases) == ([(0, 1), (0, 2)], 1)


def test_epochs_are_judged_by_series_and_not_by_slice(ct_run):
    """Only a third of an ill series' slices show anything, so by slice the AUC could not be 1."""
    assert ct_run.metrics["history"][-1]["validation_auc"] == ct_run.metrics["auc"]["value"] == 1
