"""Each lung and the opacity in it, as shapes that can be drawn at any size."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pneumokit.imaging.preprocessing.pipeline import Placement

Grid = NDArray[np.float32]
Mask = NDArray[np.bool_]

OPAQUE = 3
"""A label map has 1 and 2 for clear right and left lung, and 3 and 4 for their opacity."""
_OUTSIDE = -4.0
_SMALLEST_PART = 0.1  # Of the largest piece of lung. Smaller ones are bowel gas or a fold of skin.
_SMALLEST_OPACITY = (
    0.004  # Of the lungs: about 15 mm across, which the grid cannot tell from noise.
)


@dataclass(frozen=True, eq=False)
class Outline:
    """Log-odds (h, w) over `placement.area`. Right is the patient's, which is on the image's left.

    `frontal` tells a film from a CT slice. `fault` says why the lungs' shape cannot be trusted.
    """

    right: Grid
    left: Grid
    opacity: Grid
    placement: Placement
    frontal: bool
    fault: str | None = None
    has_lungs: bool = True

    @classmethod
    def from_log_odds(
        cls, lungs: Grid | None, opacity: Grid | None, placement: Placement, *, frontal: bool
    ) -> Self:
        """Tell the lungs apart, and drop specks. Without `lungs`, the opacity is all there is."""
        shape = next(own.shape for own in (lungs, opacity) if own is not None)
        opacity = np.full(shape, _OUTSIDE, np.float32) if opacity is None else opacity
        if lungs is None:
            on_left = np.arange(shape[1]) < shape[1] / 2
            return cls(
                _only(opacity, on_left),
                _only(opacity, ~on_left),
                opacity,
                placement,
                frontal,
                has_lungs=False,
            )
        right, left = _two_lungs(lungs > 0)
        pieces = components((opacity > 0) & (right | left))
        specks = (pieces > 0) & (
            np.bincount(pieces.ravel()) < _SMALLEST_OPACITY * (right | left).sum()
        )[pieces]
        fault = _fault(right, left, lungs, frontal=frontal)
        return cls(
            _only(lungs, right),
            _only(lungs, left),
            _only(opacity, ~specks),
            placement,
            frontal,
            fault,
        )

    def over_area(self, width: int, height: int) -> NDArray[np.uint8]:
        """The label map (height, width) of the network's input alone."""
        right, left, opaque = (
            _above_zero(own, width, height) for own in (self.right, self.left, self.opacity)
        )
        lungs = np.maximum(right.view(np.uint8), 2 * left.view(np.uint8))
        return np.asarray(lungs + 2 * (opaque & (right | left)).view(np.uint8), np.uint8)

    def label_map(self, width: int | None = None, height: int | None = None) -> NDArray[np.uint8]:
        """The whole image's label map (height, width), by default at the source's own size."""
        place = self.placement
        width, height = width or place.width, height or place.height
        x, y, across, down = place.area
        left, right = (min(width, round(edge * width / place.width)) for edge in (x, x + across))
        top, bottom = (min(height, round(edge * height / place.height)) for edge in (y, y + down))
        labels = np.zeros((height, width), np.uint8)
        if right > left and bottom > top:
            labels[top:bottom, left:right] = self.over_area(right - left, bottom - top)
        return labels

    def chest(self) -> Mask:
        """The lungs with what may hide lung: the heart between them, and the diaphragm's domes."""
        lungs = (self.right > 0) | (self.left > 0)
        rows = np.flatnonzero(lungs.any(axis=1))
        below = np.maximum.accumulate(lungs, axis=0)
        below[rows[-1] + 1 + round(0.08 * len(rows)) :] = False
        return np.asarray(
            np.maximum.accumulate(below, 1) & np.maximum.accumulate(below[:, ::-1], 1)[:, ::-1]
        )


def components(mask: Mask) -> NDArray[np.intp]:
    """A number above 0 for each connected piece.

    As `scipy.ndimage.label`, whose import would add half to the time of scoring one film.
    """
    starts = [
        mask & ~np.pad(mask, pad)[: len(mask), : mask.shape[1]]
        for pad in (((0, 0), (1, 0)), ((1, 0), (0, 0)))
    ]
    across = starts[0].cumsum().reshape(mask.shape)[mask]
    down = starts[1].T.cumsum().reshape(mask.shape[::-1]).T[mask]
    labels, before = across, None
    while before is None or (labels != before).any():
        before = labels
        for runs in (down, across):  # Each run of cells takes the highest label in it.
            highest = np.zeros(runs.max(initial=0) + 1, np.intp)
            np.maximum.at(highest, runs, labels)
            labels = highest[runs]
    numbered = np.zeros(mask.shape, np.intp)
    numbered[mask] = labels
    return numbered


def _two_lungs(mask: Mask) -> tuple[Mask, Mask]:
    """Each piece goes to its side of the thinnest middle column, which cuts one that spans it."""
    pieces = components(mask)
    sizes = np.bincount(pieces.ravel())
    sizes[0] = 0
    kept = mask & (sizes >= _SMALLEST_PART * sizes.max())[pieces]
    if not kept.any():
        return kept, kept
    heights, columns = kept.sum(axis=0), np.arange(mask.shape[1])
    first, last = columns[heights > 0][[0, -1]]
    off_centre = np.abs(columns - (first + last) / 2)
    midline = np.where(
        off_centre <= (last - first) / 5 + 0.5, heights + off_centre / 100, np.inf
    ).argmin()
    on_left = columns < midline
    share = np.bincount(pieces.ravel(), (kept & on_left).ravel()) / sizes.clip(1)
    right = kept & ((share > 0.85)[pieces] | ((share >= 0.15)[pieces] & on_left))
    # Lungs lie side by side, so a lone one that the column has cut in two is no pair.
    if heights[midline] > heights.max() / 2:
        is_right = (first + last) / 2 < len(columns) / 2
        right = kept & is_right
    return right, kept & ~right


def _fault(right: Mask, left: Mask, log_odds: Grid, *, frontal: bool) -> str | None:
    areas = sorted((right.mean(), left.mean()))
    if not areas[1]:
        return "no lung was found"
    if (np.abs(log_odds) < 1).mean() > 0.5 * sum(areas):
        return "the lungs' outline is uncertain"
    if not frontal:
        return None
    if areas[0] < 0.2 * areas[1]:
        return "only one lung was found"
    heights = sorted(lung.any(axis=1).sum() for lung in (right, left))
    if not 0.06 < sum(areas) < 0.75 or heights[0] < 0.45 * heights[1]:
        return "the lungs' outline has no plausible shape"
    return None


def _only(log_odds: Grid, kept: Mask) -> Grid:
    return np.where((log_odds > 0) & ~kept, np.float32(_OUTSIDE), log_odds)


def _above_zero(log_odds: Grid, width: int, height: int) -> Mask:
    """Enlarged in 8 bits, and only round the shape, which is several times faster."""
    levels = Image.fromarray((log_odds * 16 + 128).clip(0, 255).astype(np.uint8))
    mask = np.zeros((height, width), bool)
    if cells := Image.fromarray(log_odds > 0).getbbox():
        scale = np.array([width / levels.width, height / levels.height] * 2)
        edges = np.ceil(np.add(cells, (-1, -1, 1, 1)) * scale).clip(0, (width, height) * 2)
        left, top, right, bottom = edges.astype(int).tolist()
        if right > left and bottom > top:
            box = tuple(np.minimum(edges / scale, levels.size * 2).tolist())
            part = levels.resize((right - left, bottom - top), Image.Resampling.BILINEAR, box)
            mask[top:bottom, left:right] = np.asarray(part) >= 128
    return mask
