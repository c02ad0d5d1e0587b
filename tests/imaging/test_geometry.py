"""Affines, against highdicom's and nibabel's."""

import highdicom
import nibabel
import nrrd
import numpy as np
import pytest
from making import chest, ct_slices, dicom, phantom

from pneumokit.imaging.dicom.series import group_series
from pneumokit.imaging.reader import read_scan

MARK = 2345  # Hounsfield units, far above any display window.


def marked():
    values = phantom(3, slices=6)[:, 3:, :]
    values[4, 60, 30] = MARK
    return values


def place_of_mark(volume):
    """In the patient's millimetres, by the volume's affine and by its slice's."""
    ((number, image),) = [(n, one) for n, one in volume.slices.items() if one.pixels.max() == MARK]
    assert image.units == "HU"
    ((y, x),) = np.argwhere(image.pixels == MARK)
    np.testing.assert_allclose(
        volume.affine @ [x, y, number - 1, 1], image.affine @ [x, y, 0, 1], atol=1e-6
    )
    return (image.affine @ [x, y, 0, 1])[:3]


@pytest.mark.parametrize(
    ("store", "directions"),
    [
        (lambda v: v, [1, 0, 0, 0, 1, 0]),
        (lambda v: v[:, ::-1, ::-1], [-1, 0, 0, 0, -1, 0]),
        (lambda v: v.swapaxes(1, 2)[:, :, ::-1], [0, -1, 0, 1, 0, 0]),
        (lambda v: v, [1, 0, 0, 0, 0.96, -0.28]),
    ],
    ids=["supine", "prone", "on its side", "tilted gantry"],
)
def test_a_dicom_voxel_lies_where_highdicom_puts_it(store, directions):
    stored = np.ascontiguousarray(store(marked()))
    datasets = ct_slices(stored, ImageOrientationPatient=directions, PixelSpacing=[0.7, 0.9])
    for index, dataset in enumerate(datasets):
        dataset.ImagePositionPatient = [-30, 11, 100 - 5 * index]
    ((index, row, column),) = np.argwhere(stored == MARK)
    reference = highdicom.spatial.PixelToReferenceTransformer(
        image_position=datasets[index].ImagePositionPatient,
        image_orientation=directions,
        pixel_spacing=[0.7, 0.9],
    )
    found = place_of_mark(read_scan(group_series(datasets)[0]))
    np.testing.assert_allclose(found, reference(np.array([[column, row]]))[0], atol=1e-6)


@pytest.mark.parametrize("axes", ["LPI", "RAS", "SRA", "AIL"])
def test_a_nifti_or_nrrd_voxel_lies_where_nibabel_puts_it(axes, tmp_path):
    affine = nibabel.affines.from_matvec(np.diag([-0.9, -0.7, -5]), [12, -40, 300])
    turn = nibabel.orientations.ornt_transform(
        *map(nibabel.orientations.axcodes2ornt, ("LPI", axes))
    )
    image = nibabel.Nifti1Image(marked().T, affine).as_reoriented(turn)
    values = np.asarray(image.dataobj)
    expected = nibabel.affines.apply_affine(image.affine, np.argwhere(values == MARK)[0]) * [
        -1,
        -1,
        1,
    ]
    header = {
        "space": "RAS",
        "space directions": image.affine[:3, :3].T,
        "space origin": image.affine[:3, 3],
    }
    nrrd.write(str(tmp_path / "v.nrrd"), values, header)
    for source in (image.to_bytes(), tmp_path / "v.nrrd"):
        np.testing.assert_allclose(place_of_mark(read_scan(source)), expected, atol=1e-3)


def test_a_films_pixel_size_turns_with_it():
    turned = dicom(
        np.rot90(chest()).copy(), PatientOrientation=["F", "R"], ImagerPixelSpacing=[0.1, 0.2]
    )
    np.testing.assert_allclose(read_scan(turned).affine @ [10, 10, 0, 0], [1, 0, -2, 0])
    assert read_scan(chest()).affine is None
