"""Turning a frontal film to standard display: the patient's left to the right, feet down."""

import re
from collections.abc import Iterable
from typing import Any

from numpy.typing import NDArray

STANDARD = "LF"


def frontal_orientation(directions: Iterable[object]) -> str:
    """PatientOrientation's two main directions, such as "RF"; empty unless they are frontal."""
    letters = "".join(str(direction).strip().upper()[:1] for direction in directions)
    return letters if re.fullmatch(r"[LR][HF]|[HF][LR]", letters) else ""


def to_standard(pixels: NDArray[Any], orientation: str) -> NDArray[Any]:
    """A view of pixels that were stored in `orientation`. An empty one changes nothing."""
    if is_transposed(orientation):
        pixels = pixels.swapaxes(0, 1)
    return pixels[:: -1 if "H" in orientation else 1, :: -1 if "R" in orientation else 1]


def is_transposed(orientation: str) -> bool:
    """Whether the stored rows run along the body."""
    return orientation.startswith(("H", "F"))
