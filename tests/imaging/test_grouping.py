"""Which CT files make a series, by whichever way they come."""

import zipfile
from io import BytesIO

import numpy as np
import pydicom
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from making import ct_slices, phantom, save_dicom, save_series
from pydicom import Dataset, uid

from pneumokit.clinic.web.uploads import Upload, items_of
from pneumokit.errors import UnfitError, UnreadableError
from pneumokit.imaging.dicom.series import group_series
from pneumokit.imaging.reader import read_scan

VOLUME = phantom(slices=8, size=48)
STUDY = {"StudyInstanceUID": "1.2.3", "PatientID": "P1"}


def greys(source):
    return np.array([one.greys() for one in read_scan(source).slices.values()])


def assert_is_the_volume(source):
    assert np.array_equal(greys(source), greys(group_series(ct_slices(VOLUME))[0]))


def renamed(datasets, *keywords, every=1):
    for place, dataset in enumerate(datasets):
        for keyword in keywords:
            setattr(dataset, keyword, f"1.2.9.{place // every}")
    return datasets


@pytest.mark.parametrize(
    ("keywords", "every"),
    [
        (["SeriesInstanceUID"], 1),
        (["SeriesInstanceUID"], 2),
        (["SeriesInstanceUID", "StudyInstanceUID", "FrameOfReferenceUID"], 1),
    ],
)
def test_slices_with_uids_of_their_own_are_one_series(keywords, every):
    datasets = renamed(ct_slices(VOLUME), *keywords, every=every)
    (series,) = group_series(datasets[::-1])
    assert_is_the_volume(series)
    assert [f.series_uid for f in series.ordered()[0]] == [d.SeriesInstanceUID for d in datasets]


def test_slices_with_uids_of_their_own_and_a_gap_give_the_cause():
    datasets = renamed(ct_slices(VOLUME), "SeriesInstanceUID")
    (series,) = group_series(datasets[:2] + datasets[6:])
    with pytest.raises(UnfitError, match="slices are missing"):
        series.ordered()


def test_single_slices_of_several_patients_stay_apart():
    datasets = renamed(ct_slices(VOLUME), "SeriesInstanceUID", "PatientID")
    assert len(group_series(datasets)) == len(datasets)


def test_two_reconstructions_with_a_uid_a_slice_are_two_series():
    datasets = [d for kernel in "AB" for d in ct_slices(VOLUME, ConvolutionKernel=kernel, **STUDY)]
    found = group_series(renamed(datasets, "SeriesInstanceUID"))
    assert [len(series.ordered()[0]) for series in found] == [8, 8]


@pytest.mark.parametrize(("keywords", "every"), [([], 3), (["SeriesInstanceUID"], 1)])
def test_a_series_spread_over_folders_is_one_result(bundled, tmp_path, keywords, every):
    for place, dataset in enumerate(renamed(ct_slices(VOLUME), *keywords)):
        save_dicom(tmp_path / str(place // every) / f"IM{place}", dataset)
    sources = []
    list(bundled.stream(tmp_path, then=lambda source, _, found: sources.append(source) or found))
    (series,) = sources
    assert_is_the_volume(series)


@pytest.mark.parametrize("offset", [0, 1.7])
def test_copies_and_nameless_patients_with_the_same_uids_keep_their_folders(
    bundled, tmp_path, offset
):
    datasets = ct_slices(VOLUME)
    save_series(tmp_path / "a", datasets)
    for dataset in datasets:
        dataset.ImagePositionPatient[2] += offset
    save_series(tmp_path / "b", datasets)
    assert [p.path for p in bundled.predict(tmp_path)] == [str(tmp_path / name) for name in "ab"]


@given(st.permutations(range(9)))
def test_a_repeated_position_is_dropped_in_any_order(order):
    datasets = ct_slices(VOLUME, AcquisitionNumber=1, SeriesInstanceUID="1.2", **STUDY)
    again = ct_slices(phantom(1, 8, 48), AcquisitionNumber=2, SeriesInstanceUID="1.2", **STUDY)[4]
    (series,) = group_series([*datasets, again][place] for place in order)
    assert_is_the_volume(series)


def coded(meaning):
    code = Dataset()
    code.CodeMeaning = meaning
    return [code]


@pytest.mark.parametrize(
    "tags",
    [
        {"ImageType": ["DERIVED", "SECONDARY", "MIP"]},
        {"ImageType": ["DERIVED", "PRIMARY", "AXIAL", "CT_SOM5 MIP"]},
        {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "MIN IP"]},
        {"ImageType": ["DERIVED", "SECONDARY", "REFORMATTED", "AVERAGE"]},
        {"ImageType": ["DERIVED", "PRIMARY", "VOLUME", "MAXIMUM"]},
        {"VolumeBasedCalculationTechnique": "MAX_IP"},
        {"SeriesDescription": "Lung_MinIP 8mm"},
        {"DerivationCodeSequence": coded("Maximum intensity projection")},
        {"SliceThickness": 15},
    ],
)
def test_a_projection_is_not_assessed_and_its_original_is_chosen(tmp_path, tags):
    save_series(tmp_path / "a", ct_slices(phantom(1, 12, 48), **STUDY | tags))
    save_series(tmp_path / "b", ct_slices(VOLUME, SeriesDescription="Minimal dose MPR", **STUDY))
    assert_is_the_volume(tmp_path)
    with pytest.raises(UnfitError, match="projection"):
        read_scan(tmp_path / "a")


def test_an_original_series_is_chosen_before_a_longer_derived_one(tmp_path):
    derived = ct_slices(phantom(1, 12, 48), ImageType=["DERIVED", "SECONDARY"], **STUDY)
    save_series(tmp_path / "a", derived)
    save_series(tmp_path / "b", ct_slices(VOLUME, ImageType=["ORIGINAL", "PRIMARY"], **STUDY))
    assert_is_the_volume(tmp_path)


@pytest.mark.parametrize("folder", ["stack", "locator"])
def test_a_lone_slice_beside_its_series_is_refused_by_every_way_in(bundled, tmp_path, folder):
    root = tmp_path / "study"
    save_series(root / "stack", ct_slices(VOLUME, **STUDY))
    save_dicom(root / folder / "lone", ct_slices(VOLUME[:1], **STUDY)[0])
    paths = sorted(path for path in root.rglob("*") if path.is_file())
    with zipfile.ZipFile(tmp_path / "study.zip", "w") as archive:
        for path in paths:
            archive.write(path, path.relative_to(root))
    contents = [path.read_bytes() for path in paths]
    datasets = [pydicom.dcmread(BytesIO(content)) for content in contents]
    uploads = [Upload(str(p.relative_to(root)), p.read_bytes()) for p in paths]
    ways = [bundled.predict(way) for way in (root, paths, contents, datasets, archive.filename)]
    ways.append([item.examine(bundled)[1] for item in items_of(uploads)])
    for found in ways:
        assert sorted("lone slice" in one.reason for one in found) == [False, True]


def test_a_slice_named_twice_is_not_scored_again_by_itself(bundled, tmp_path):
    paths = sorted(save_series(tmp_path, ct_slices(VOLUME)).iterdir())
    assert len(bundled.predict([*paths, str(paths[2])])) == 1


NUMBERS = st.one_of(st.integers(-3, 3).map(lambda n: 5 * n), st.floats().map("{:.6g}".format))
HEADERS = st.fixed_dictionaries(
    {},
    optional={
        "SeriesInstanceUID": st.sampled_from(["", "1.1", "1.2", uid.generate_uid()]),
        "StudyInstanceUID": st.sampled_from(["", "1.1"]),
        "SOPInstanceUID": st.sampled_from(["", "1.1"]),
        "PatientID": st.sampled_from(["", "A", "B"]),
        "ImagePositionPatient": st.lists(NUMBERS, max_size=4),
        "ImageOrientationPatient": st.lists(NUMBERS | st.sampled_from([0, 1]), max_size=7),
        "InstanceNumber": st.none() | st.integers(0, 5),
        "AcquisitionNumber": st.none() | st.integers(0, 2),
        "SliceThickness": NUMBERS,
        "NumberOfFrames": st.integers(-1, 3),
        "ImageType": st.sampled_from(["", "LOCALIZER", "MIP", ["ORIGINAL", "PRIMARY"]]),
    },
)


@pytest.mark.filterwarnings("ignore")
@example([{"NumberOfFrames": 2, "ImageOrientationPatient": [0, 0]}])
@given(st.lists(HEADERS, min_size=1, max_size=8))
def test_any_headers_put_each_slice_in_one_series_that_is_ordered_or_has_a_reason(headers):
    datasets = ct_slices(VOLUME[: len(headers), :4, :4])
    for dataset, header in zip(datasets, headers, strict=True):
        dataset.update(header)
    found = group_series(datasets)
    assert sorted(id(m) for series in found for m in series.members) == sorted(map(id, datasets))
    for series in found:
        assert len({member.get("PatientID", "") for member in series.members}) == 1
        try:
            depths = series.ordered()[1]
        except UnreadableError:
            continue
        assert np.isfinite(depths).all()
        assert (np.diff(depths) > 0).all()
