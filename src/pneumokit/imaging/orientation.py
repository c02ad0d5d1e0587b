"""Standard display: the patient's left to the right, and a film's feet or a slice's back down.

An orientation is DICOM's PatientOrientation: the directions along a row and down a column.
"""

import re
from collections.abc import Iterable
from typing import Any, TypeVar

from numpy.typing import NDArray

STANDARD = "LF"
T = TypeVar("T")


def frontal_orientation(directions: Iterable[object]) -> str:
    """PatientOrientation's two main directions, such as "RF"; empty unless they are frontal."""
    letters = "".join(str(direction).strip().upper()[:1] for direction in directions)
    return letters if re.fullmatch(r"[LR][HF]|[HF][LR]", letters) else ""


def to_standard(pixels: NDArray[Any], orientation: str) -> NDArray[Any]:
    """A view of pixels that were stored in `orientation`. An empty one changes nothing."""
    if _is_transposed(orientation):
        pixels = pixels.swapaxes(0, 1)
    upside_down, mirrored = "H" in orientation or "A" in orientation, "R" in orientation
    return pixels[:: -1 if upside_down else 1, :: -1 if mirrored else 1]


def to_stored(pixels: NDArray[Any], orientation: str) -> NDArray[Any]:
    """The inverse of `to_standard`."""
    if _is_transposed(orientation):
        return to_standard(pixels, orientation[::-1]).swapaxes(0, 1)
    return to_standard(pixels, orientation)


def standard_order(pair: tuple[T, T], orientation: str) -> tuple[T, T]:
    """A stored (across, down) pair, such as a size or a spacing, as it is in standard display."""
    return (pair[1], pair[0]) if _is_transposed(orientation) else pair


def _is_transposed(orientation: str) -> bool:
    return orientation.endswith(("L", "R"))
