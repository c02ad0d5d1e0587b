"""NIfTI volumes, plain or gzipped."""

import gzip
import math
from typing import IO, Any

import nibabel
import numpy as np
from nibabel import orientations

from pneumokit.errors import UnfitError
from pneumokit.imaging.limits import check_bytes, check_shape
from pneumokit.imaging.scan import CT, Scan, Tags
from pneumokit.imaging.volume import LUNG_WINDOW, STEP_MM, Hounsfield, Volume


def as_nifti(scan: Scan) -> bytes:
    """A series' scored slices as a file that is read back as the same slices."""
    greys = np.array([one.pixels for one in scan.slices.values()])
    image = nibabel.Nifti1Image(greys.T, np.diag([-1, -1, -STEP_MM, 1]))
    low, high = LUNG_WINDOW
    image.header.set_slope_inter((high - low) / 255, low)
    return image.to_bytes()


def open_nifti(file: IO[bytes], version: int, zipped: bool) -> Volume:
    """The volume, turned to the standard orientation. It is taken to be in Hounsfield units."""
    stream: Any = gzip.GzipFile(fileobj=file) if zipped else file
    image: Any = {1: nibabel.Nifti1Image, 2: nibabel.Nifti2Image}[version].from_stream(stream)
    if len(image.shape) < 3 or math.prod(image.shape[3:]) > 1:
        raise UnfitError(f"the NIfTI file has the shape {image.shape}, and is not one volume")
    if not (image.header["sform_code"] or image.header["qform_code"]):
        raise UnfitError("the NIfTI file does not say how it is oriented")
    check_bytes(math.prod(image.shape) * image.get_data_dtype().itemsize)
    turn = orientations.ornt_transform(
        orientations.io_orientation(image.affine), orientations.axcodes2ornt("IPL")
    )
    stored = image.dataobj.get_unscaled().reshape(image.shape[:3], order="A")
    stored = orientations.apply_orientation(stored, turn)
    check_shape(stored.shape[2], stored.shape[1], len(stored))
    unit = {"meter": 1000, "micron": 0.001}.get(image.header.get_xyzt_units()[0], 1)
    step = unit * float(np.linalg.norm(image.affine[:3, turn[:, 0].argmin()]))

    def read(index: int) -> Hounsfield:
        values = stored[index] * np.float32(image.dataobj.slope) + np.float32(image.dataobj.inter)
        return np.nan_to_num(np.ascontiguousarray(values, np.float32), nan=-1024)

    return Volume([step * index for index in range(len(stored))], read, "NIfTI", Tags(CT))
