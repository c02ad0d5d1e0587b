"""Finding the exposed part of a film inside its borders and collimation."""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pneumokit.imaging.scan import Grey

_SAMPLES_A_LINE = 64
_FLAT = 0.025  # A line is flat when it spans less than this share of the image's grey range.
_SMALLEST_SIDE = 16


def exposed_area(pixels: Grey) -> tuple[int, int, int, int]:
    """Left, top, right and bottom of what remains when flat lines are peeled off each side.

    A film's own blank margins go too, so that adding a border changes nothing.
    """
    height, width = pixels.shape
    left, top, right, bottom = 0, 0, width, height
    # A margin inside a frame of another shade is flat only once the frame is gone.
    for _ in range(3):
        first_row, last_row = _busy_span(pixels[top:bottom, left:right])
        top, bottom = top + first_row, top + last_row
        first_column, last_column = _busy_span(pixels[top:bottom, left:right].T)
        left, right = left + first_column, left + last_column
        if (bottom - top, right - left) == (height, width):
            break
        height, width = bottom - top, right - left
    return left, top, right, bottom


@lru_cache(1024)
def _sampled(length: int) -> NDArray[np.intp]:
    return np.linspace(0, length - 1, _SAMPLES_A_LINE).astype(np.intp)


def _busy_span(lines: Grey) -> tuple[int, int]:
    count, length = lines.shape
    samples = lines[:, _sampled(length)].astype(np.float32, order="C")
    samples.sort(axis=1)
    low, high = samples[:, 2], samples[:, -3]
    spans = high - low
    # Capped, because a label burned into a deep image can be far brighter than any anatomy.
    grey_range = min(high.max() - low.min(), 6 * np.sort(spans)[count * 7 // 10] or np.inf)
    if (busy := spans > _FLAT * grey_range).all():
        return 0, count
    edges = np.flatnonzero(np.diff(busy, prepend=False, append=False))
    starts, ends = edges[::2], edges[1::2]
    if not len(starts):
        return 0, count
    # Short runs are captions in the border. Long ones all stay: a saturated
    # mediastinum is flat from top to bottom, and must not cost a lung.
    long = ends - starts >= 0.2 * (ends - starts).max()
    first, last = int(starts[long][0]), int(ends[long][-1])
    return (first, last) if last - first >= _SMALLEST_SIDE else (0, count)
