"""NIfTI files, plain or gzipped."""

import gzip
from typing import IO, Any

import nibabel
import numpy as np

from pneumokit.imaging.ct.stack import STEP_MM
from pneumokit.imaging.ct.voxels import Layout, read_voxels
from pneumokit.imaging.limits import check_bytes
from pneumokit.imaging.scan import LUNG_WINDOW, Scan, Volume

_SCORED_SLICES = b"pneumokit: the scored slices"


def as_nifti(volume: Volume) -> bytes:
    """A series' scored slices as a file that is read back as the same slices."""
    greys = np.array([one.greys() for one in volume.images])
    image = nibabel.Nifti1Image(greys.T, np.diag([-1, -1, -STEP_MM, 1]))
    low, high = LUNG_WINDOW
    image.header.set_slope_inter((high - low) / 255, low)
    image.header["descrip"] = _SCORED_SLICES
    return image.to_bytes()


def read_nifti(file: IO[bytes], detail: int | None) -> Scan:
    """A film, or a volume that is taken to be in Hounsfield units."""
    zipped = file.read(2) == b"\x1f\x8b"
    file.seek(0)
    stream: Any = gzip.GzipFile(fileobj=file) if zipped else file
    opening = stream.read(8)
    kind: Any = nibabel.Nifti2Header if opening.endswith(b"n+2\0") else nibabel.Nifti1Header
    # Without its extensions, which nibabel would read at whatever size they claim.
    header = kind(opening + stream.read(kind.sizeof_hdr - len(opening)))
    check_bytes(offset := max(header.get_data_offset(), kind.single_vox_offset))
    stream.seek(offset)
    unit = {"meter": 1000, "micron": 0.001}.get(header.get_xyzt_units()[0], 1)
    slope, intercept = header.get_slope_inter()
    layout = Layout(
        "NIfTI",
        header.get_data_shape(),
        header.get_data_dtype(),
        np.diag([unit, unit, unit, 1]) @ header.get_best_affine(),
        oriented=bool(header["sform_code"] or header["qform_code"]),
        slope=slope or 1,
        intercept=intercept or 0,
        trimmed=header["descrip"] == _SCORED_SLICES,
    )
    return read_voxels(stream, layout, detail)
