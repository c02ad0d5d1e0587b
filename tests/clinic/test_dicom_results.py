import json
import re
import subprocess
import sys
from pathlib import Path

import highdicom
import numpy as np
import pydicom
import pytest
from clinic_making import film, needs, variant
from making import SAMPLES, chest, ct_slices, phantom, run, save, save_dicom, save_series

import pneumokit

pytestmark = [needs("dciodvfy"), needs("dsrdump")]


def written(model, source, folder):
    """The prediction, the report as dsrdump reads it, and the objects, which must all be valid."""
    (prediction,) = model.stream(source, then=pneumokit.DicomWriter(model, folder))
    for path in prediction.dicom:
        said = subprocess.run(["dciodvfy", path], capture_output=True).stderr.decode("latin-1")
        assert "Error" not in said, said
    text = ""
    if prediction.dicom:
        dump = ["dsrdump", "+Pl", "+Pc", "+Pt", "+Pu", prediction.dicom[0]]
        text = subprocess.run(dump, capture_output=True, text=True, check=True).stdout
    return prediction, text, [pydicom.dcmread(path) for path in prediction.dicom]


def test_a_real_film_gets_a_report_and_a_picture_in_its_own_study(bundled, tmp_path):
    source = pydicom.dcmread(SAMPLES / "RG1_UNCR.dcm")
    prediction, text, objects = written(bundled, SAMPLES / "RG1_UNCR.dcm", tmp_path)
    report, capture, outlines = objects
    state = "Present" if prediction.label == "pneumonia" else "Absent"
    for words in ("TID 1500", "233604007", state, bundled.file.sha256, "research only"):
        assert words in text
    assert f"{round(100 * prediction.probabilities['pneumonia'], 2)}" in text
    assert source.SOPInstanceUID in text
    assert bundled.file.sha256 in capture.DerivationDescription
    assert capture.pixel_array.shape[2] == 3
    for result in (report, capture, outlines):
        assert (result.StudyInstanceUID, result.PatientID) == (
            source.StudyInstanceUID,
            source.PatientID,
        )
    assert written(bundled, source, tmp_path)[0].dicom == prediction.dicom
    assert bundled.predict(tmp_path) == []


@pytest.mark.parametrize(
    "source",
    [film(ViewPosition="LL"), film(chest()[::-1]), film(np.zeros((200, 200), "u1"))],
    ids=["lateral", "upside down", "blank"],
)
def test_a_refused_film_gets_a_report_that_is_no_negative(bundled, tmp_path, source):
    prediction, text, objects = written(bundled, source, tmp_path)
    assert len(objects) == 1
    assert f"NOT ASSESSED: {prediction.reason}" in text
    assert "Indeterminate" in text
    assert "Absent" not in text


def test_another_body_part_gets_nothing(bundled, tmp_path):
    prediction, _, objects = written(bundled, film(BodyPartExamined="KNEE"), tmp_path)
    assert (prediction.status, prediction.dicom_error, objects) == ("not_assessed", None, [])


@pytest.mark.parametrize(
    ("characters", "name"),
    [
        ("ISO_IR 100", "Müller^Zoë"),
        ("ISO_IR 144", "Иванов^Пётр"),
        (["", "ISO 2022 IR 87"], "Yamada^Tarou=山田^太郎=やまだ^たろう"),
        ("ISO_IR 192", "Ωμέγα"),
    ],
)
def test_names_stay_intact(bundled, tmp_path, characters, name):
    path = save_dicom(tmp_path / "a.dcm", film(SpecificCharacterSet=characters, PatientName=name))
    objects = written(bundled, path, tmp_path / "out")[2]
    assert [str(one.PatientName) for one in objects] == [name] * 3


def test_a_one_word_name_is_not_printed_in_a_warning(tmp_path):
    path = save_dicom(tmp_path / "a.dcm", film(PatientName="Quixley"))
    code = "import pneumokit as p, sys; m = p.load_model(); "
    code += "print(*m.stream(sys.argv[1], then=p.DicomWriter(m, sys.argv[2])))"
    said = subprocess.check_output(
        [sys.executable, "-c", code, path, tmp_path], stderr=subprocess.STDOUT
    )
    assert b"assessed" in said
    assert b"Quixley" not in said


@pytest.mark.filterwarnings("ignore")
def test_anonymised_and_sloppy_headers_still_give_valid_objects(bundled, tmp_path):
    source = film(
        PatientSex="Male", StudyDate="2020-01-01", AccessionNumber="x" * 40, StudyTime="noon"
    )
    del source.PatientName, source.PatientID
    assert len(written(bundled, save_dicom(tmp_path / "a.dcm", source), tmp_path / "out")[2]) == 3


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("value", ["", "1.02.3", "not.a.uid"])
def test_a_faulty_uid_is_named_and_the_prediction_kept(tmp_path, value):
    path = save_dicom(tmp_path / "a.dcm", film(StudyInstanceUID=value))
    result = run(
        "predict", path, save(tmp_path / "b.png", chest()), "--json", "--dicom", tmp_path / "o"
    )
    first, second = map(json.loads, result.stdout.splitlines())
    assert (result.returncode, first["status"], second["status"]) == (1, "assessed", "assessed")
    assert "StudyInstanceUID" in first["dicom_error"]
    assert "no DICOM header" in second["dicom_error"]


def test_a_series_gets_one_report_that_points_to_its_suspicious_slice(ct_run, bundled, tmp_path):
    slices = ct_slices(phantom(50, lesion=[7]))
    folder = save_series(tmp_path / "series", slices)
    _, text, (_, capture) = written(pneumokit.load_model(ct_run.model), folder, tmp_path / "out")
    assert "covers 12 slices" in text
    assert capture.SourceImageSequence[0].ReferencedSOPInstanceUID == slices[7].SOPInstanceUID
    assert "NOT ASSESSED" in written(bundled, folder, tmp_path / "out")[1]


def test_a_negative_has_a_probability_of_pneumonia_and_no_certainty(bundled, tmp_path):
    for threshold, state in ((0.9999, "Absent"), (0.0001, "Present")):
        model = variant(bundled, threshold=threshold)
        prediction, text, (report, *_) = written(model, film(), tmp_path)
        percent = round(100 * prediction.probabilities["pneumonia"], 2)
        assert report.SOPClassUID == pydicom.uid.EnhancedSRStorage
        assert f'SCT,"{state}")' in text
        assert re.search(rf'122157.*"{percent}".*\n.*concept mod.*233604007', text)
        assert ("111012" in text) == (state == "Present")


@pytest.mark.parametrize("classes", [("bacterial", "viral"), ("normal", "effusion")])
def test_a_model_of_something_else_does_not_speak_of_pneumonia(bundled, tmp_path, classes):
    model = variant(bundled, classes=classes, caveats={})
    _, text, (_, capture, _) = written(model, film(), tmp_path)
    assert "research only" in text
    assert not re.search("pneumonia|233604007|Absent", text + capture.ImageComments, re.I)


def test_a_forced_result_names_the_check_that_it_failed(bundled, tmp_path):
    writer = pneumokit.DicomWriter(bundled, tmp_path)
    (prediction,) = bundled.stream(film(ViewPosition="LL"), force=True, then=writer)
    report, capture = map(pydicom.dcmread, prediction.dicom)
    for text in (report.to_json(), capture.ImageComments):
        assert re.search("FORCED.*the DICOM view is LL", text)


def test_different_content_never_shares_a_uid(bundled, tmp_path):
    source, writer = film(), pneumokit.DicomWriter(bundled, tmp_path)
    changes = {"PatientID": "B", "PixelData": (chest() // 2).tobytes(), "ViewPosition": "LL"}
    paths = [*next(iter(bundled.stream(source, then=writer))).dicom]
    for keyword, value in changes.items():
        setattr(source, keyword, value)
        paths += next(iter(bundled.stream(source, then=writer))).dicom
    paths += next(iter(bundled.stream(source, force=True, then=writer))).dicom
    assert len(set(paths)) == len(paths) == 12


@pytest.mark.parametrize("sop_class", ["1.2.826.0.1.3680043.8.498.1", "1.2.840.10008.5.1.4.1.1.5"])
def test_an_unknown_class_keeps_its_prediction_and_the_rest_go_on(bundled, tmp_path, sop_class):
    sources = [film(SOPClassUID=sop_class), film()]
    first, second = bundled.stream(sources, then=pneumokit.DicomWriter(bundled, tmp_path))
    assert (first.status, len(second.dicom)) == ("assessed", 3)
    assert "SOPClassUID" in first.dicom_error


def test_the_files_and_their_folder_are_private(bundled, tmp_path):
    prediction, _, _ = written(bundled, film(), tmp_path / "out")
    modes = [Path(path).stat().st_mode & 0o777 for path in (tmp_path / "out", *prediction.dicom)]
    assert modes == [0o700, 0o600, 0o600, 0o600]


@pytest.mark.parametrize(
    ("tag", "stored"),
    [
        ("LF", lambda pixels: pixels),
        ("RF", np.fliplr),
        ("LH", np.flipud),
        ("FR", np.rot90),
        ("HL", lambda pixels: np.rot90(pixels, 3)),
        ("FL", np.transpose),
        ("HR", lambda pixels: np.rot90(pixels, 2).T),
    ],
)
def test_the_segmentation_lies_on_the_stored_pixels(bundled, tmp_path, tag, stored):
    source = film(stored(chest()), PatientOrientation=list(tag))
    prediction, _, _ = written(bundled, source, tmp_path)
    outlines = highdicom.seg.segread(prediction.dicom[2])
    names = [one.SegmentLabel for one in outlines.SegmentSequence]
    assert names == ["Right lung", "Left lung", "Opacity"]
    planes = outlines.get_pixels_by_source_instance([source.SOPInstanceUID])[0]
    labels = stored(bundled.predict(film()).outline.label_map())
    for plane, values in zip(np.moveaxis(planes, -1, 0), ((1, 3), (2, 4), (3, 4)), strict=True):
        assert np.array_equal(plane, np.isin(labels, values))


def test_the_report_has_each_extent_under_its_side_and_zone(bundled, tmp_path):
    prediction, text, _ = written(bundled, film(), tmp_path)
    pattern = r'"Extent"\)="([\d.]+)".*\n.*SCT,"([\w ]+)"\)>\n.*SCT,"(\w+)"\)>'
    found = {(site, side): float(value) / 100 for value, site, side in re.findall(pattern, text)}
    expected = {("Lung", "Bilateral"): prediction.extent}
    for side, lung in prediction.lungs.items():
        expected["Lung", side.title()] = lung["extent"]
        for zone, share in lung["zones"].items():
            expected[f"{zone.title()} zone of lung", side.title()] = share
    assert found == pytest.approx(expected)
    assert prediction.impression in text


def test_a_child_gets_lungs_and_neither_opacity_nor_extent(bundled, tmp_path):
    _, text, (_, _, outlines) = written(bundled, film(PatientAge="012Y"), tmp_path)
    assert [one.SegmentLabel for one in outlines.SegmentSequence] == ["Right lung", "Left lung"]
    assert "260858005" not in text
    assert "the patient is a child" in text
