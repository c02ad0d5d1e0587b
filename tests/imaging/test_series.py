import gzip
import tracemalloc

import highdicom
import nibabel
import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import SAMPLES, chest, ct_slices, phantom, save, save_dicom, save_series
from pydicom import Dataset, uid

import pneumokit
from pneumokit.errors import UnfitError, UnreadableError
from pneumokit.imaging import limits
from pneumokit.imaging.dicom.headers import header_of
from pneumokit.imaging.dicom.series import group_series
from pneumokit.imaging.reader import read_scan
from pneumokit.imaging.sources.grouping import series_in

VOLUME = phantom(slices=6, size=64)
SHOWN = np.rint((VOLUME.clip(-1350, 150) + 1350) * (255 / 1500))


def assert_is_the_volume(scan):
    assert list(scan.slices) == [1, 2, 3, 4, 5, 6]
    assert np.abs(np.array([one.greys() for one in scan.slices.values()]) - SHOWN).max() <= 1


def test_shuffled_names_and_equal_numbers_are_ordered_by_position_in_a_lung_window(tmp_path):
    assert_is_the_volume(read_scan(save_series(tmp_path, ct_slices(VOLUME))))


@given(st.sampled_from([1, -1]), st.sampled_from([1, -1]), st.booleans(), st.permutations(range(6)))
def test_any_stored_orientation_gives_the_same_volume(across, down, transposed, order):
    stored, directions = VOLUME[:, ::down, ::across], [across, 0, 0, 0, down, 0]
    if transposed:
        stored, directions = stored.transpose(0, 2, 1), directions[3:] + directions[:3]
    datasets = ct_slices(np.ascontiguousarray(stored), ImageOrientationPatient=directions)
    assert_is_the_volume(read_scan(group_series(datasets[place] for place in order)[0]))


@pytest.mark.parametrize("name", ["v.nii", "v.nii.gz"])
@pytest.mark.parametrize("axes", ["RAS", "LPS", "ASL", "IPR"])
def test_nifti_gives_the_same_volume(tmp_path, name, axes):
    image = nibabel.Nifti1Image(VOLUME.T.astype("f4"), np.diag([-1, -1, -5, 1]))
    turn = nibabel.orientations
    image = image.as_reoriented(
        turn.ornt_transform(turn.axcodes2ornt("LPI"), turn.axcodes2ornt(axes))
    )
    image.set_data_dtype(np.int16)  # Stored with a slope and an intercept.
    image.to_filename(tmp_path / name)
    assert_is_the_volume(read_scan(tmp_path / name))
    assert_is_the_volume(read_scan((tmp_path / name).read_bytes()))


def test_a_deflated_slice_past_the_limit_is_never_inflated(tmp_path, monkeypatch):
    dataset = ct_slices(np.zeros((1, 6000, 6000), "i2"))[0]
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    path = save_dicom(tmp_path / "slice", dataset)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 2**20)
    model = pneumokit.load_model()
    tracemalloc.start()
    predictions, header = model.predict(tmp_path), header_of(path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(dataset.PixelData)
    assert header is None
    assert "limit of 1 MiB" in predictions[0].reason


def test_a_nifti_file_past_the_limit_is_refused_from_its_header(tmp_path):
    image = nibabel.Nifti1Image(VOLUME, np.eye(4))
    header = image.header.copy()
    header.set_data_shape((2000, 2000, 2000))
    (tmp_path / "v.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(100)))
    with pytest.raises(UnreadableError, match="limit"):
        read_scan(tmp_path / "v.nii.gz")


def test_a_multi_frame_file_gives_the_same_volume(tmp_path):
    order = [3, 0, 5, 1, 4, 2]
    dataset = ct_slices(VOLUME[:1])[0]
    dataset.SOPClassUID = uid.EnhancedCTImageStorage
    # Each frame has a rescale of its own.
    dataset.set_pixel_data(
        np.array([VOLUME[i] + 1024 + 9 * i for i in order], "u2"), "MONOCHROME2", 16
    )
    dataset.PerFrameFunctionalGroupsSequence = [Dataset() for _ in order]
    for index, group in zip(order, dataset.PerFrameFunctionalGroupsSequence, strict=True):
        group.PlanePositionSequence, group.PixelValueTransformationSequence = (
            [Dataset()],
            [Dataset()],
        )
        group.PlanePositionSequence[0].ImagePositionPatient = [0, 0, -5 * index]
        group.PixelValueTransformationSequence[0].RescaleIntercept = -1024 - 9 * index
    assert_is_the_volume(read_scan(save_dicom(tmp_path / "v.dcm", dataset)))


def test_real_series_match_highdicoms_volume(data):
    (series,) = series_in(data / "ct_series/covid")
    volume = series.stack()
    reference = highdicom.get_volume_from_series([pydicom.dcmread(path) for path in series.paths])
    expected = reference.to_patient_orientation("FPL").array
    assert np.array_equal([volume.read(index) for index in range(len(volume.depths))], expected)


@pytest.mark.parametrize("kept", [[0, 1, 2, 4, 5], [0, 0, 1, 2, 3, 4, 5]], ids=["gap", "repeat"])
def test_an_irregular_series_is_read_although_highdicom_refuses_it(kept):
    datasets = ct_slices(VOLUME, PixelSpacing=[1, 1], FrameOfReferenceUID=uid.generate_uid())
    datasets = [datasets[index] for index in kept]
    assert read_scan(group_series(datasets)[0]).frames == len(set(kept))
    with pytest.raises(ValueError, match="regularly"):
        highdicom.get_volume_from_series(datasets)


def test_thin_slices_are_sampled_and_what_is_too_low_to_be_lung_is_left_out():
    volume = phantom(slices=200, size=48)
    volume[100:, 8:-8, 4:-4] = 40
    scan = read_scan(group_series(ct_slices(volume, step=2.5))[0])
    assert (list(scan.slices), scan.frames) == (list(range(2, 124, 2)), 200)


@pytest.mark.parametrize("airless", [slice(30, 50), slice(0, 15)])
def test_lung_that_is_airless_on_both_sides_is_scored(airless):
    volume = phantom(slices=50, size=48)
    part = volume[airless, 8:-8, 4:-4]
    part[part < -300] = 30
    assert list(read_scan(group_series(ct_slices(volume))[0]).slices) == list(range(1, 51))


def test_thick_slices_among_thin_ones_are_all_scored():
    datasets = ct_slices(phantom(slices=60, size=32), step=1.0)
    scan = read_scan(group_series(datasets[:30] + datasets[32::5])[0])
    assert list(scan.slices) == [*range(3, 30, 5), *range(31, 37)]


def test_a_copied_slice_counts_once(tmp_path):
    datasets = ct_slices(VOLUME)
    assert_is_the_volume(read_scan(save_series(tmp_path, datasets + datasets[:2])))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda s: s[:1] + s[4:], "slices are missing"),
        (lambda s: s + ct_slices(VOLUME, SeriesInstanceUID=s[0].SeriesInstanceUID), "one position"),
        (lambda _: ct_slices(VOLUME, ImageOrientationPatient=[1, 0, 0, 0, 0, -1]), "not axial"),
        (lambda _: ct_slices(VOLUME, ImagePositionPatient=None), "neither positions"),
        (lambda _: ct_slices(np.where(VOLUME > -1000, 40, -1000)), "no slice shows lungs"),
    ],
)
def test_what_makes_no_chest_volume_gets_its_reason(tmp_path, change, reason):
    with pytest.raises(UnfitError, match=reason):
        read_scan(save_series(tmp_path, change(ct_slices(VOLUME))))


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.RLELossless])
def test_a_slice_cut_short_fails_its_series_even_if_it_is_not_sampled(tmp_path, syntax):
    datasets = ct_slices(phantom(slices=20), step=1.0)
    if syntax.is_compressed:
        datasets[0].compress(syntax)
    save_series(tmp_path, datasets[1:])
    cut = save_dicom(tmp_path / "cut", datasets[0])
    cut.write_bytes(cut.read_bytes()[:-500])
    with pytest.raises(UnreadableError, match="cut"):
        read_scan(tmp_path)


@pytest.fixture
def study(tmp_path):
    shared = {"StudyInstanceUID": uid.generate_uid()}
    save_series(tmp_path, ct_slices(phantom(lesion=[4, 5]), **shared), "A")
    save_series(tmp_path, ct_slices(phantom(1), **shared), "B")
    save_series(
        tmp_path,
        ct_slices(VOLUME[:1], ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"], **shared),
        "C",
    )
    save_series(tmp_path, ct_slices(VOLUME[:1], **shared), "D")
    report = pydicom.dcmread(pydicom.data.get_testdata_file("test-SR.dcm"))
    save_dicom(tmp_path / "A0003-dose", report)
    save(tmp_path / "E.png", chest())
    return tmp_path


@pytest.mark.parametrize("as_files", [False, True])
def test_each_stack_in_a_folder_is_one_result(study, ct_run, as_files):

    files = [path for path in sorted(study.iterdir()) if "dose" not in path.name]
    found = pneumokit.load_model(ct_run.model).predict(files if as_files else study)
    assert [p.label for p in found] == ["pneumonia", "normal", None, None, None]
    assert [p.status for p in found[2:]] == ["not_assessed"] * 3
    for prediction, words in zip(found[2:], ("scout", "lone slice", "is an X-ray"), strict=True):
        assert words in prediction.reason
    assert {one.number for one in found[0].slices[:2]} == {5, 6}


def test_the_bundled_model_says_how_to_train_for_ct(bundled, tmp_path):
    (found,) = bundled.predict(save_series(tmp_path, ct_slices(VOLUME)))
    assert (found.path, found.status) == (str(tmp_path), "not_assessed")
    assert "pneumokit train" in found.reason
    assert "pneumokit train" in bundled.predict(SAMPLES / "693_UNCR.dcm").reason
