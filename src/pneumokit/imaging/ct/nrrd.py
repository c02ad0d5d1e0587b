"""NRRD files that hold their own voxels."""

import bz2
import gzip
from io import BytesIO
from typing import IO, Any

import nrrd  # type: ignore[import-untyped,unused-ignore]
import numpy as np
from numpy.typing import NDArray

from pneumokit.errors import UnreadableError
from pneumokit.imaging.ct.voxels import Layout, read_voxels
from pneumokit.imaging.scan import Scan

_LONGEST_HEADER = 2**20
# pynrrd would inflate a stream whole, whatever size the header gives.
_STREAMS: dict[str, Any] = {
    "raw": lambda file: file,
    **dict.fromkeys(("gzip", "gz"), gzip.open),
    **dict.fromkeys(("bzip2", "bz2"), bz2.open),
}
_ELSEWHERE = ("data file", "datafile", "line skip", "lineskip", "byte skip", "byteskip")
_SIGNS_TO_RAS = {
    **dict.fromkeys(("right-anterior-superior", "ras"), (1, 1, 1)),
    **dict.fromkeys(("left-anterior-superior", "las"), (-1, 1, 1)),
    **dict.fromkeys(("left-posterior-superior", "lps"), (-1, -1, 1)),
}
_MILLIMETRES = {"m": 1000, "cm": 10, "um": 0.001}


def read_nrrd(file: IO[bytes], detail: int | None) -> Scan:
    """A film, or a volume that is taken to be in Hounsfield units."""
    header = nrrd.read_header(opening := BytesIO(file.read(_LONGEST_HEADER)))
    # A header may name any file on the machine, so none is followed.
    if any(header.get(field) for field in _ELSEWHERE):
        raise UnreadableError("a detached NRRD header; save it with its voxels as one .nrrd file")
    if header["encoding"] not in _STREAMS:
        raise UnreadableError("the NRRD file's encoding is not read; save it as raw or gzip")
    file.seek(opening.tell())
    affine = _affine(header)
    layout = Layout(
        "NRRD",
        tuple(map(int, header["sizes"])),
        _dtype(header),
        np.diag([-1.0, -1, 1, 1]) if affine is None else affine,
        oriented=affine is not None,
    )
    return read_voxels(_STREAMS[header["encoding"]](file), layout, detail)


def _dtype(header: Any) -> np.dtype[Any]:
    """pynrrd tells a type only by reading a value of it."""
    one = {**header, "dimension": 1, "sizes": np.array([1]), "encoding": "raw"}
    dtype: np.dtype[Any] = nrrd.read_data(one, BytesIO(bytes(8))).dtype
    return dtype


def _affine(header: Any) -> NDArray[np.float64] | None:
    signs = _SIGNS_TO_RAS.get(header.get("space", "").lower())
    if signs is None or "space directions" not in header:
        return None
    directions = np.nan_to_num(header["space directions"][:3])
    unit = _MILLIMETRES.get(header.get("space units", ["mm"])[0], 1)
    affine = np.diag([0.0, 0, 0, 1])
    affine[:3, : len(directions)] = (unit * directions * signs).T
    affine[:3, 3] = unit * np.nan_to_num(header.get("space origin", np.zeros(3))) * signs
    return affine
