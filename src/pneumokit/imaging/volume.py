"""A CT volume, from whatever files, as a scan whose slices show the lungs in a lung window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from pneumokit.errors import UnfitError
from pneumokit.imaging.preprocessing import stretch
from pneumokit.imaging.scan import Scan, Tags
from pneumokit.parallel import in_order

Hounsfield = NDArray[np.float32]

LUNG_WINDOW = (-1350, 150)
STEP_MM = 5.0
"""Thinner slices are sampled at this step, the usual thickness for reading a chest."""
_LEAST_LUNG = 0.03  # Of a slice. Skin edges and bowel gas come to about half of this.
_MARGIN_MM = 20.0  # A consolidated base or apex holds no air.


@dataclass(frozen=True, eq=False)
class Volume:
    """Axial slices from head to feet, each with the front up and the patient's right on the left.

    `depths` are their positions in millimetres, rising, and `read` decodes the one at an index.
    """

    depths: Sequence[float]
    read: Callable[[int], Hounsfield]
    format: str
    tags: Tags
    patient_key: str = ""

    def slice(self, index: int) -> tuple[Scan, bool]:
        """One slice in the lung window, and whether lung is seen on it."""
        values = self.read(index)
        height, width = values.shape
        scan = Scan(stretch(values, *LUNG_WINDOW), width, height, self.format, 1, self.tags)
        return replace(scan, patient_key=self.patient_key), lung_share(values) >= _LEAST_LUNG


def read_volume(volume: Volume) -> Scan:
    """The slices from the lungs' top to their bottom. Only the sampled ones are decoded."""
    if len(volume.depths) == 1:
        return volume.slice(0)[0]
    depths = np.array(volume.depths)
    stride = max(1, int(STEP_MM / np.median(np.diff(depths)) + 0.01))
    sampled = range(min(stride, len(depths)) // 2, len(depths), stride)
    read = dict(zip(sampled, in_order(volume.slice, sampled), strict=True))
    lungs = depths[[index for index, (_, lung) in read.items() if lung]]
    if not len(lungs):
        raise UnfitError("no slice shows lungs: it is not a chest CT, or not in Hounsfield units")
    slices = {
        index + 1: scan
        for index, (scan, _) in read.items()
        if lungs[0] - _MARGIN_MM <= depths[index] <= lungs[-1] + _MARGIN_MM
    }
    return replace(list(slices.values())[len(slices) // 2], frames=len(depths), slices=slices)


def lung_share(values: Hounsfield) -> float:
    """The share of a slice that is as light as lung, and has the body on all four sides."""
    step = max(1, len(values) // 64)
    coarse = values[::step, ::step]
    body, enclosed = coarse > -300, (coarse > -980) & (coarse < -400)
    for axis in (0, 1):
        # Two samples of body, so that the table's thin shell encloses nothing.
        before = body.cumsum(axis=axis)
        enclosed &= (before >= 2) & (before.max(axis=axis, keepdims=True) - before >= 2)
    return float(enclosed.mean())
