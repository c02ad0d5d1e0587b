import io

import numpy as np
import pytest
from making import dicom, save, save_dicom, spotted_table, texture, write_table
from PIL import Image
from scipy.spatial.distance import cdist, pdist

import pneumokit
from pneumokit.datasets.checks.shift import discrepancy
from pneumokit.datasets.duplicates import copy_groups
from pneumokit.datasets.likeness import FINGERPRINT_SIZE
from pneumokit.imaging.preprocessing.pipeline import Preprocessing
from pneumokit.imaging.reader import read_scan


def kinds(result):
    return {(finding.kind, finding.severity) for finding in result.findings}


def altered(image, random):
    left, top, right, bottom = (random.uniform(0, 0.05, 4) * image.width).astype(int).tolist()
    image = image.crop((left, top, image.width - right, image.height - bottom))
    gamma = np.exp(random.uniform(-0.4, 0.4))
    image = image.resize((160, 160)).point(lambda grey: 255 * (grey / 255) ** gamma)
    image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if random.random() < 0.5 else image
    image.save(file := io.BytesIO(), "JPEG", quality=60)
    return file.getvalue()


def test_planted_copies_of_real_films_are_caught_and_distinct_films_are_not(data):
    paths = sorted((data / "rsna" / "images").iterdir())[:1000]
    random = np.random.default_rng(0)
    sources = [*paths, *(altered(Image.open(path), random) for path in paths[:100])]
    groups = copy_groups(
        np.array(
            [Preprocessing(128).apply(read_scan(s))[0].resized(FINGERPRINT_SIZE) for s in sources]
        )
    )
    assert (groups[1000:] == groups[:100]).mean() >= 0.95
    assert len(set(groups[:1000])) >= 999


def test_clean_data_has_no_leak_copy_or_shortcut(tmp_path):
    rows = [["path", "label", "patient", "split"]]
    for i in range(120):
        rows.append(
            [
                save(tmp_path / f"{i}.bmp", texture(i)),
                "ab"[i % 2],
                i // 4,
                ("train", "test")[i >= 80],
            ]
        )
    result = pneumokit.audit(write_table(tmp_path / "t.csv", rows))
    assert {finding.kind for finding in result.findings} <= {"small_group", "mixed_patient"}
    assert [shortcut.cue for shortcut in result.shortcuts] == ["border"]


def test_copies_conflicts_shared_patients_and_unreadable_files_are_found(tmp_path):
    save(tmp_path / "train/normal/a.png", texture(1))
    save(tmp_path / "test/pneumonia/b.jpg", texture(1)[2:, ::-1])
    save(tmp_path / "train/pneumonia/person1_virus_1.png", texture(2))
    save(tmp_path / "test/pneumonia/person1_virus_2.png", texture(3))
    (tmp_path / "train/normal/broken.png").write_text("")
    result = pneumokit.audit(tmp_path)
    assert result.has_leak
    expected = {("duplicate", "leak"), ("label_conflict", "warning"), ("patient_overlap", "leak")}
    assert kinds(result) >= expected | {("unreadable", "warning")}
    assert all(finding.advice for finding in result.findings)


def test_dicom_patients_are_grouped_without_being_named(tmp_path):
    for seed, split in enumerate(("train", "test")):
        save_dicom(
            tmp_path / split / "normal" / "a.dcm", dicom(texture(seed), PatientID="MRN-ZQ71X")
        )
    result = pneumokit.audit(tmp_path)
    assert ("patient_overlap", "leak") in kinds(result)
    assert "ZQ71X" not in str(result.to_dict())


@pytest.mark.parametrize("cue", ["image size", "file format", "border", "column ward"])
def test_a_planted_shortcut_is_exposed(tmp_path, cue):
    rows = [["path", "label", "ward"]]
    for i in range(80):
        ill = i % 2
        pixels = texture(i, 96 + 8 * (ill and cue == "image size"))
        pixels[:6, :30] += np.uint8(100 * (ill and cue == "border"))
        path = save(tmp_path / f"{i}.{'png' if ill and cue == 'file format' else 'bmp'}", pixels)
        rows.append(
            [path, ("normal", "ill")[ill], "xy"[ill if cue == "column ward" else i // 2 % 2]]
        )
    findings = pneumokit.audit(write_table(tmp_path / "t.csv", rows)).findings
    assert any(f.kind == "shortcut" and f.message.startswith(f"The {cue}") for f in findings)


def test_mmd_matches_its_definition_and_its_test_holds_its_level():
    random = np.random.default_rng(0)
    x, y = random.normal(size=(30, 3)), random.normal(1, size=(40, 3))
    width = np.median(pdist(np.r_[x, y], "sqeuclidean"))
    xx, yy = (np.exp(-pdist(side, "sqeuclidean") / width).mean() for side in (x, y))
    mmd, p_value = discrepancy(x, y, random)
    assert mmd == pytest.approx(xx + yy - 2 * np.exp(-cdist(x, y, "sqeuclidean") / width).mean())
    assert p_value == 0.001
    alike = [discrepancy(*random.normal(size=(2, 20, 3)), random)[1] for _ in range(200)]
    assert 0.01 < np.mean(np.array(alike) <= 0.05) < 0.1


def test_one_film_can_be_audited(tmp_path):
    assert not pneumokit.audit(spotted_table(tmp_path, 1)).has_leak


def test_the_known_flaws_of_the_rsna_films_are_exposed(data):
    messages = " ".join(finding.message for finding in pneumokit.audit(data / "rsna").findings)
    for flaw in (
        "column view",
        "column source",
        "1511 of 4927 films have no view",
        "566 positive",
        "40 with view PA",
    ):
        assert flaw in messages
    assert "source c differ" in messages
    assert "patient id to themselves" in messages


@pytest.mark.parametrize("box", ["[[200, 300, 150, 150]]", "[[0.2, 0.3, 0.1, 0.1]]"])
def test_boxes_in_other_units_are_named(tmp_path, box):
    rows = [["path", "label", "boxes"], [save(tmp_path / "a.png", texture(0)), "ill", box]]
    with pytest.raises(pneumokit.PneumokitError, match="is 96 x 96, which its box"):
        pneumokit.audit(write_table(tmp_path / "t.csv", rows))
