"""A CT volume, from whatever files, as a scan whose slices show the lungs in a lung window."""

from bisect import bisect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pneumokit.errors import UnfitError
from pneumokit.imaging.anatomy import Anatomy, Hounsfield, misorientation
from pneumokit.imaging.limits import check_bytes, reserve
from pneumokit.imaging.preprocessing import stretch
from pneumokit.imaging.scan import Scan, Tags
from pneumokit.parallel import in_order

LUNG_WINDOW = (-1350, 150)
STEP_MM = 5.0
"""Thinner slices are sampled at this step, the usual thickness for reading a chest."""
_FINEST_STEP_MM = 0.05  # No scanner's is finer, so the header's units are wrong.
_MARGIN_MM = 20.0  # The tip of an apex or a base holds too little air to be seen.
_LUNG_HEIGHT_MM = 300.0  # From apex to posterior recess, in a tall adult.
_BYTES_A_PIXEL = 24  # While one slice is decoded, rescaled and windowed.


@dataclass(frozen=True, eq=False)
class Volume:
    """Axial slices from head to feet, each with the front up and the patient's right on the left.

    `depths` are their positions in millimetres, rising, and `read` decodes the one at an index.
    `pixels` counts one slice's. Of a `trimmed` volume, the slices to score are already chosen.
    """

    depths: Sequence[float]
    read: Callable[[int], Hounsfield]
    pixels: int
    format: str
    tags: Tags
    patient_key: str = ""
    trimmed: bool = False

    def slice(self, index: int) -> tuple[Scan, Anatomy]:
        """One slice in the lung window, and what is seen on it."""
        with reserve(self.pixels * _BYTES_A_PIXEL):
            values = self.read(index)
            height, width = values.shape
            scan = Scan(stretch(values, *LUNG_WINDOW), width, height, self.format, 1, self.tags)
            return replace(scan, patient_key=self.patient_key), Anatomy.from_slice(values)


def read_volume(volume: Volume) -> Scan:
    """The slices that may hold lung. Only the sampled ones are decoded."""
    if len(volume.depths) == 1:
        return volume.slice(0)[0]
    depths = np.array(volume.depths)
    sampled = _sampled(volume.depths)
    check_bytes(len(sampled) * volume.pixels)
    with reserve(len(sampled) * volume.pixels):
        read = dict(zip(sampled, in_order(volume.slice, sampled), strict=True))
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
        if volume.trimmed or top <= depths[index] <= bottom
    }
    return replace(list(slices.values())[len(slices) // 2], frames=len(depths), slices=slices)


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
