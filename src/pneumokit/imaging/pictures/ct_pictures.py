"""CT slices that were saved as deep pictures, with their stored values and no header."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from pneumokit.imaging.scan import ScalarImage

# What water is stored as: by itself, by most scanners, and by DeepLesion's PNG files.
_WATER = (0, 1024, 32768)


def as_hounsfield(array: NDArray[Any]) -> NDArray[np.float32] | None:
    """The Hounsfield units of a picture that has a CT slice's peaks of air and soft tissue."""
    if array.ndim != 2 or array.itemsize == 1 or max(array.shape) > 2048:
        return None
    step = 1 + min(array.shape) // 64
    for water in _WATER:
        sample = array[::step, ::step].astype(np.float32) - water
        counts, _ = np.histogram(sample, (-1100, -700, -450, -200, 150, 400, np.inf))
        air, _, valley, tissue, enhanced, bone = counts / sample.size
        # A radiograph's greys are spread, with no such valley on each side of a peak.
        peaks = air > 0.1 and tissue > max(0.1, 5 * valley, 2 * enhanced, 3 * bone)
        # Under a slice lies air; at the foot of a radiograph, the abdomen.
        if peaks and np.mean(sample[-1] < -700) > 0.5:
            return np.nan_to_num(array.astype(np.float32) - water, nan=-1000)
    return None


def is_unwindowed(scan: ScalarImage) -> bool:
    """Whether a picture is deeper than 8 bits, without the white that a lung window leaves."""
    if scan.units == "HU":
        return False
    low, high = float(scan.pixels.min()), float(scan.pixels.max())
    if high - low <= 256 or len(np.unique(scan.pixels)) <= 256:
        return False
    return bool(np.mean(scan.pixels >= high - (high - low) / 256) < 0.005)
