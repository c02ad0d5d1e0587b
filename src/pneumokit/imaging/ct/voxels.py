"""The voxels of a NIfTI or NRRD file, as a CT volume or, where there is one plane, a film."""

import math
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
from nibabel import orientations
from numpy.typing import NDArray

from pneumokit.errors import UnfitError, UnreadableError
from pneumokit.imaging.ct.anatomy import Hounsfield, in_hounsfield_units
from pneumokit.imaging.ct.stack import Stack, read_stack
from pneumokit.imaging.limits import check_bytes, check_shape, reserve
from pneumokit.imaging.pictures.arrays import read_array
from pneumokit.imaging.scan import CT, Scan, Tags

_RAS_TO_LPS = np.diag([-1.0, -1, 1, 1])
_CHUNK = 2**22
_MOST_PADDING = 512
_BYTES_A_PIXEL = 16  # While a single plane is rescaled and told from CT.


@dataclass(frozen=True, eq=False)
class Layout:
    """What a header says of its voxels, whose first axis varies fastest.

    `affine` (4, 4) leads to millimetres towards the right, front and head (RAS), as nibabel's does.
    If the header has none, `oriented` is false: the format's default then serves only a 2D image.
    """

    format: str
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    affine: NDArray[np.float64]
    oriented: bool
    slope: float = 1.0
    intercept: float = 0.0
    trimmed: bool = False


def read_voxels(stream: IO[bytes], layout: Layout, detail: int | None) -> Scan:
    """Read the voxels that `stream` is at. The header is checked before any of them."""
    if len(layout.shape) < 2 or any(length != 1 for length in layout.shape[3:]):
        raise UnfitError(
            f"the {layout.format} file has the shape {layout.shape}, and is not one volume"
        )
    if layout.dtype.kind not in "uif":
        raise UnfitError(f"the {layout.format} file holds colours or complex numbers, not greys")
    shape = (*layout.shape, 1)[:3]
    if min(shape) < 1:
        raise UnreadableError("the image has no pixels")
    check_bytes(size := math.prod(shape) * layout.dtype.itemsize)
    turn = _turn_to_standard(layout, shape)
    order = turn[:, 0].argsort()
    frames, height, width = (shape[axis] for axis in order)
    if flat := 1 in shape:
        check_shape(*sorted(shape)[:0:-1])
    else:
        check_shape(width, height, frames)

    with reserve(size + (math.prod(shape) * _BYTES_A_PIXEL if flat else 0)):
        stored = np.frombuffer(_read_exactly(stream, size), layout.dtype).reshape(shape, order="F")
        stored = orientations.apply_orientation(stored, turn)
        if flat:
            plane = _rescaled(stored.squeeze(stored.shape.index(1)), layout)
            if not in_hounsfield_units(plane):
                return replace(read_array(plane, detail), format=layout.format)
            if frames > 1:
                raise UnfitError("a scout view or a reformatted series, not axial slices")
            _check_oriented(layout)

        def read(index: int) -> Hounsfield:
            return np.nan_to_num(_rescaled(stored[index], layout), nan=-1024)

        turned = _RAS_TO_LPS @ layout.affine @ orientations.inv_ornt_aff(turn, shape)
        first = turned[:, [2, 1, 0, 3]]  # An affine takes x first, and the array has it last.
        affines = [first + np.outer(first[:, 2], [0, 0, 0, index]) for index in range(frames)]
        depths = (np.arange(frames) * np.linalg.norm(first[:, 2])).tolist()
        stack = Stack(
            depths, read, width * height, layout.format, Tags(CT), affines, layout.trimmed
        )
        return read_stack(stack)


def _check_oriented(layout: Layout) -> None:
    if not layout.oriented:
        raise UnfitError(f"the {layout.format} file does not say how it is oriented")


def _turn_to_standard(layout: Layout, shape: tuple[int, ...]) -> NDArray[Any]:
    """nibabel's transform to axes that run inferior, posterior and left."""
    affine = layout.affine.copy()
    if 1 in shape:  # Across a single plane, headers often give no step.
        across = shape.index(1)
        affine[:3, across] = np.cross(*np.delete(affine[:3, :3], across, axis=1).T)
    else:
        _check_oriented(layout)
    if not np.isfinite(affine).all() or np.isnan(own := orientations.io_orientation(affine)).any():
        raise UnfitError(f"the {layout.format} file's orientation is not valid")
    return np.asarray(orientations.ornt_transform(own, orientations.axcodes2ornt("IPL")))


def _read_exactly(stream: IO[bytes], size: int) -> bytearray:
    """In chunks, so that memory follows what the file holds and not what its header claims."""
    content = bytearray()
    while len(content) < size:
        if not (chunk := stream.read(min(_CHUNK, size - len(content)))):
            raise UnreadableError("the file is cut short: it holds less than its header claims")
        content += chunk
    # Reading to its end also makes a compressed stream check its sum.
    if len(stream.read(_MOST_PADDING + 1)) > _MOST_PADDING:
        raise UnreadableError("the file is damaged: it holds more than its header claims")
    return content


def _rescaled(stored: NDArray[Any], layout: Layout) -> Hounsfield:
    values = np.ascontiguousarray(stored, np.float32)
    return values * np.float32(layout.slope) + np.float32(layout.intercept)
