"""NIfTI and NRRD: films, volumes, and headers that are wrong."""

import gzip
import tracemalloc
from contextlib import suppress
from io import BytesIO

import nibabel
import nrrd
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import chest, ct_slices, phantom
from scipy.ndimage import zoom

from pneumokit.errors import UnfitError, UnreadableError
from pneumokit.imaging.ct.nifti import as_nifti
from pneumokit.imaging.dicom.series import group_series
from pneumokit.imaging.reader import read_scan
from pneumokit.imaging.sources.grouping import series_in

VOLUME = phantom(slices=6, size=64)
VOLUME[:, 43:50, 29:36] = 500  # The spine.
LPS = {"space": "left-posterior-superior", "space directions": np.diag([1, 1, -5])}


def nifti(array, steps=(-1, -1, -5)):
    return nibabel.Nifti1Image(array, np.diag([*steps, 1])).to_bytes()


def as_nrrd(array, header):
    nrrd.write(content := BytesIO(), array, dict(header))
    return content.getvalue()


def greys(source):
    return np.array([one.greys() for one in read_scan(source).slices.values()])


@pytest.mark.parametrize("encoding", ["raw", "gzip", "bzip2"])
@pytest.mark.parametrize(
    ("stored", "header"),
    [
        (VOLUME.T, LPS),
        (VOLUME.T.astype(">f4"), {"space": "RAS", "space directions": np.diag([-1, -1, -5])}),
        (VOLUME[::-1, ::-1], LPS | {"space directions": [[0, 0, 5], [0, -1, 0], [1, 0, 0]]}),
    ],
)
def test_nrrd_gives_the_same_volume_as_dicom(stored, header, encoding):
    content = as_nrrd(stored, header | {"encoding": encoding})
    assert np.array_equal(greys(content), greys(group_series(ct_slices(VOLUME))[0]))


def test_nrrd_never_reads_a_file_that_its_header_names(tmp_path):
    (tmp_path / "voxels").write_bytes(VOLUME.tobytes())
    head = as_nrrd(VOLUME.T, LPS | {"encoding": "raw"}).split(b"\n\n")[0]
    with pytest.raises(UnreadableError, match="detached"):
        read_scan(head + f"\ndata file: {tmp_path / 'voxels'}\n\n".encode())


def test_a_volume_without_an_orientation_is_not_assessed():
    with pytest.raises(UnfitError, match="how it is oriented"):
        read_scan(as_nrrd(VOLUME.T, {}))


@pytest.mark.parametrize(
    "save",
    [
        lambda film: nifti(film[::-1].T[:, :, None], (-0.4, 0.4, 1)),
        lambda film: nifti(film.T, (-1, -1, 1)),
        lambda film: nifti(film.T[:, None, :], (-1, 1, -1)),
        lambda film: nifti(film.T[:, :, None, None] * np.float32(8) - 1024, (-1, -1, 1)),
        lambda film: as_nrrd(film.T, {}),
        lambda film: as_nrrd(film.T[:, :, None], LPS),
    ],
)
def test_a_film_in_a_volume_format_is_scored_as_the_film(bundled, save):
    expected = bundled.predict(chest()).probabilities
    assert bundled.predict(save(chest())).probabilities == pytest.approx(expected, abs=0.01)


def test_one_ct_slice_as_nifti_is_still_ct():
    assert read_scan(nifti(VOLUME[:1].T)).modality == "CT"


def claims_a_gigabyte():
    header = nibabel.Nifti1Image(VOLUME, np.eye(4)).header
    header.set_data_shape((1000, 1000, 500))
    return header.binaryblock + bytes(4)


NRRD_HEAD = (
    b"NRRD0004\ntype: short\ndimension: 3\nspace: LPS\nendian: little\nencoding: gzip\n"
    b"space directions: (1,0,0) (0,1,0) (0,0,5)\n"
)


@pytest.mark.parametrize(
    ("build", "reason"),
    [
        (claims_a_gigabyte, "less than its header claims"),
        (lambda: gzip.compress(claims_a_gigabyte()), "less than its header claims"),
        (lambda: NRRD_HEAD + b"sizes: 1000 1000 500\n\n" + gzip.compress(b"x"), "less than"),
        (lambda: NRRD_HEAD + b"sizes: 2000 2000 500\n\n" + gzip.compress(b"x"), "limit"),
        (lambda: NRRD_HEAD + b"sizes: 9 9 9\n\n" + gzip.compress(bytes(2**26), 1), "more than"),
    ],
)
def test_memory_follows_neither_a_false_header_nor_a_bomb(build, reason):
    content = build()
    tracemalloc.start()
    with pytest.raises(UnreadableError, match=reason):
        read_scan(content)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**24


@pytest.mark.parametrize(
    "stored", [VOLUME[:, ::-1], VOLUME[:, ::-1, ::-1], VOLUME.transpose(0, 2, 1)]
)
def test_a_header_that_puts_the_spine_elsewhere_is_not_believed(stored):
    for source in (nifti(stored.T), group_series(ct_slices(stored.copy()))[0]):
        with pytest.raises(UnfitError, match="orientation is wrong"):
            read_scan(source)


@pytest.mark.parametrize("name", ["covid", "normal", "community_acquired"])
def test_real_series_are_refused_only_under_a_wrong_header(data, name):
    volume = series_in(data / "ct_series" / name)[0].stack()
    values = np.array([volume.read(index) for index in range(len(volume.depths))], "i2")
    assert read_scan(nifti(values.T)).slices
    cubic = zoom(values, (4, 1, 1), order=0)
    coronal, sagittal = cubic.transpose(1, 0, 2)[::4], cubic.transpose(2, 0, 1)[::4]
    for wrong in (values[:, ::-1], values.transpose(0, 2, 1), coronal, coronal[:, ::-1], sagittal):
        with pytest.raises(UnfitError, match="orientation is wrong"):
            read_scan(nifti(wrong.T))


@pytest.mark.parametrize("step", [0.005, 1e-30])
def test_a_step_in_the_wrong_units_does_not_leave_one_slice_to_score(step):
    with pytest.raises(UnfitError, match="check its units"):
        read_scan(nifti(VOLUME.T, (-step, -step, -step)))


def test_a_header_that_leaves_slices_out_is_an_error():
    with pytest.raises(UnreadableError, match="more than its header claims"):
        read_scan(as_nrrd(VOLUME.T, LPS).replace(b"sizes: 64 64 6", b"sizes: 64 64 4"))


def test_scored_slices_are_read_back_whole_whatever_their_step():
    volume = phantom(slices=120, size=32)
    volume[60:, 5:-5, 3:-3] = 40
    scan = read_scan(nifti(volume.T, (-1, -1, -3)))
    assert np.array_equal(greys(as_nifti(scan)), [one.greys() for one in scan.slices.values()])


@pytest.mark.filterwarnings("ignore")
@given(
    st.sampled_from([nifti(VOLUME.T), as_nrrd(VOLUME.T, LPS)]),
    st.dictionaries(st.integers(0, 400), st.integers(0, 255), max_size=5),
)
def test_a_damaged_header_gives_an_image_or_a_reason(original, changes):
    content = bytearray(original)
    for place, value in changes.items():
        content[place] = value
    with suppress(UnreadableError):
        assert np.isfinite(read_scan(bytes(content)).images[0].pixels).all()
