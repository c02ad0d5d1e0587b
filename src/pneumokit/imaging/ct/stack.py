"""A stack of CT slices, from whatever files, as a volume of those that may show the lungs."""

from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pneumokit.errors import UnfitError
from pneumokit.imaging.ct.anatomy import Anatomy, Hounsfield, misorientation
from pneumokit.imaging.limits import check_bytes, reserve
from pneumokit.imaging.scan import Affine, ScalarImage, Scan, Tags, Volume
from pneumokit.parallel import in_order

STEP_MM = 5.0
"""Thinner slices are sampled at this step, the usual thickness for reading a chest."""
_FINEST_STEP_MM = 0.05  # No scanner's is finer, so the header's units are wrong.
_MARGIN_MM = 20.0  # The tip of an apex or a base holds too little air to be seen.
_LUNG_HEIGHT_MM = 300.0  # From apex to posterior recess, in a tall adult.
_BYTES_A_PIXEL = 24  # While one slice is decoded, rescaled and windowed.


@dataclass(frozen=True, eq=False)
class Stack:
    """Axial slices from head to feet, in standard display, and not yet decoded.

    `depths` are their positions in millimetres, rising, and `read(index)` decodes one slice of
    `pixels` pixels, whose affine is `affines[index]`. A `trimmed` stack is not cut to the lungs.
    """

    depths: Sequence[float]
    read: Callable[[int], Hounsfield]
    pixels: int
    format: str
    tags: Tags
    affines: Sequence[Affine | None]
    trimmed: bool = False

    def slice(self, index: int) -> tuple[ScalarImage, Anatomy]:
        """Decode one slice, and find its lung and spine."""
        with reserve(self.pixels * _BYTES_A_PIXEL):
            values = self.read(index)
            whole = values.clip(-(2**15), 2**15 - 1).astype(np.int16)  # Half the memory, if exact.
            pixels = whole if np.array_equal(whole, values) else values
            height, width = values.shape
            affine = self.affines[index]
            image = ScalarImage(pixels, width, height, self.format, 1, self.tags, "HU", affine)
            return image, Anatomy.from_slice(values)

    @property
    def affine(self) -> Affine | None:
        """The first slice's, with the mean step to the next as its third axis."""
        first, last = self.affines[0], self.affines[-1]
        if first is None or last is None:
            return None
        affine = first.copy()
        affine[:, 2] = (last[:, 3] - first[:, 3]) / (len(self.affines) - 1)
        return affine


def read_stack(stack: Stack) -> Scan:
    """The slices that may hold lung. Only the sampled ones are decoded."""
    if len(stack.depths) == 1:
        return stack.slice(0)[0]
    depths = np.array(stack.depths)
    sampled = _sampled(stack.depths)
    check_bytes(2 * len(sampled) * stack.pixels)
    with reserve(2 * len(sampled) * stack.pixels):
        read = dict(zip(sampled, in_order(stack.slice, sampled), strict=True))
    aerated = depths[[index for index, (_, seen) in read.items() if seen.lung]]
    if not len(aerated):
        raise UnfitError("no slice shows lungs: it is not a chest CT, or not in Hounsfield units")
    if fault := misorientation([seen for _, seen in read.values()]):
        raise UnfitError(f"the header's orientation is wrong: by it, {fault}; convert it again")
    # Consolidated lung is as dense as liver, so all within a lung's height is taken for lung.
    top = min(aerated[0] - _MARGIN_MM, aerated[-1] - _LUNG_HEIGHT_MM)
    bottom = max(aerated[-1] + _MARGIN_MM, aerated[0] + _LUNG_HEIGHT_MM)
    slices = {
        index + 1: scan
        for index, (scan, _) in read.items()
        if stack.trimmed or top <= depths[index] <= bottom
    }
    return Volume(slices, len(depths), stack.tags, stack.affine)


def _sampled(depths: Sequence[float]) -> list[int]:
    """Indices at most `STEP_MM` apart where the slices allow it, also if their step varies."""
    usual = float(np.median(np.diff(depths)))
    if not usual >= _FINEST_STEP_MM:
        raise UnfitError(f"the header puts the slices {usual:.1g} mm apart; check its units")
    stride = max(1, int(STEP_MM / usual + 0.01))
    sampled = [min(stride, len(depths)) // 2]
    while (last := sampled[-1]) + 1 < len(depths):
        target = depths[last] + stride * usual
        if stride > 1 and target - usual / 2 > depths[-1]:
            break
        sampled.append(max(last + 1, bisect(depths, target + usual / 2) - 1))
    return sampled
