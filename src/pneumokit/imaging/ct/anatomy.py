"""What a CT slice's Hounsfield units show: lung, and which way the body lies."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

Hounsfield = NDArray[np.float32]

_BODY_HU = -300
_BONE_HU = 200
_LEAST_LUNG = 0.03  # Of a slice. Skin edges and bowel gas come to about half of this.


@dataclass(frozen=True)
class Anatomy:
    """One slice. `body` is the body's share of it, and `cut` whether two opposite edges cut it."""

    lung: bool
    spine: str | None
    body: float
    cut: bool

    @classmethod
    def from_slice(cls, values: Hounsfield) -> Self:
        """Measured on about 64 rows."""
        step = max(1, len(values) // 64)
        coarse = values[::step, ::step]
        body = coarse > _BODY_HU
        inside = _enclosed_by(body)
        lung = (inside & (coarse > -980) & (coarse < -400)).mean() >= _LEAST_LUNG
        cut = any(min(one[0].mean(), one[-1].mean()) > 0.25 for one in (body, body.T))
        return cls(bool(lung), _spine_side(coarse > _BONE_HU, inside), float(body.mean()), cut)


def misorientation(slices: Sequence[Anatomy]) -> str | None:
    """How a stack plainly differs from axial slices in standard display, or None."""
    lungs = [one for one in slices if one.lung]
    # The body runs through an axial stack from end to end, and through no slice's edges.
    in_air = min(slices[0].body, slices[-1].body) < 0.1 * max(one.body for one in slices)
    if in_air and sum(one.cut for one in lungs) > len(lungs) / 2:
        return "the slices are not axial"
    # Contrast in the heart outweighs the spine on many slices, but not on nearly all.
    sides = [one.spine for one in lungs if one.spine]
    if len(sides) > max(2, len(lungs) / 2) and sides.count("back") < len(sides) / 5:
        return "the spine is not at the back"
    return None


def in_hounsfield_units(values: Hounsfield) -> bool:
    """Whether an image has both air and soft tissue where CT puts them."""
    body = values[values > _BODY_HU]
    return bool(values.min() < -800 and body.size and abs(np.median(body)) < 120)


def _spine_side(bone: NDArray[np.bool_], inside: NDArray[np.bool_]) -> str | None:
    """Which of four strips from the body's centre holds the most bone, if any holds some."""
    if not (bone & inside).any():
        return None
    rows, columns = np.nonzero(inside)
    half_width = math.sqrt(len(rows) / math.pi) / 4
    down, across = (rows - rows.mean())[bone[inside]], (columns - columns.mean())[bone[inside]]
    midline, level = abs(across) < half_width, abs(down) < half_width
    counts = {
        "back": np.count_nonzero(midline & (down > 0)),
        "front": np.count_nonzero(midline & (down < 0)),
        "left": np.count_nonzero(level & (across > 0)),
        "right": np.count_nonzero(level & (across < 0)),
    }
    side = max(counts, key=counts.__getitem__)
    return side if counts[side] >= 0.004 * len(rows) else None


def _enclosed_by(body: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """What has the body on all four sides."""
    inside = np.ones(body.shape, bool)
    for axis in (0, 1):
        # Two samples of body, so that the table's thin shell encloses nothing.
        before = body.cumsum(axis=axis)
        inside &= (before >= 2) & (before.max(axis=axis, keepdims=True) - before >= 2)
    return inside
