"""Finding the exposed part of a film inside its borders and collimation."""

from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from pneumokit.imaging.preprocessing.margins import Lines, margin_depth
from pneumokit.imaging.scan import Grey

Area = tuple[int, int, int, int]

_SAMPLES_A_LINE = 64
_FLAT = 0.025  # A line is flat when it spans less than this share of the image's grey range.
_BLEND = 0.06  # Of the grey range: the least step from a blended line to the film.
_SMALLEST_SIDE = 16


def exposed_area(pixels: Grey) -> Area:
    """Left, top, right and bottom of what remains when borders and margins are peeled off.

    A film's own blank margins go too, so that adding a border changes nothing.
    """
    height, width = pixels.shape
    unframed = _peeled(pixels, (0, 0, width, height), _busy_span)
    exposed = _peeled(pixels, unframed, _span_inside_margins)
    return exposed if exposed == unframed else _peeled(pixels, exposed, _busy_span)


def without_blends(pixels: Grey, area: Area) -> Area:
    """The area without any outer line in which downsampling blended the film with its border.

    One dark line under a white abdomen can change a label.
    """
    left, top, right, bottom = area
    inside = pixels[top:bottom, left:right]
    if inside.shape == pixels.shape:
        return area
    rows, columns = sampled_lines(inside), sampled_lines(inside.T)
    least = _BLEND * _spans_and_range(rows)[1]

    def blends(trimmed: bool, lines: Lines) -> int:
        steps = np.abs(np.diff(lines[:3], axis=0)).mean(axis=1)
        return int(trimmed and len(steps) == 2 and steps[0] > max(least, 4 * steps[1]))

    height, width = pixels.shape
    return (
        left + blends(left > 0, columns),
        top + blends(top > 0, rows),
        right - blends(right < width, columns[::-1]),
        bottom - blends(bottom < height, rows[::-1]),
    )


def sampled_lines(lines: Grey) -> Lines:
    """Evenly spaced samples of every row, as (rows, 64)."""
    return lines[:, _sampled(lines.shape[1])].astype(np.float32, order="C")


def _peeled(pixels: Grey, area: Area, span: Callable[[Lines], tuple[int, int]]) -> Area:
    left, top, right, bottom = area
    # A margin inside a frame of another shade shows only once the frame is gone.
    for _ in range(3):
        first_row, last_row = span(sampled_lines(pixels[top:bottom, left:right]))
        if last_row - first_row >= _SMALLEST_SIDE:
            top, bottom = top + first_row, top + last_row
        first_column, last_column = span(sampled_lines(pixels[top:bottom, left:right].T))
        if last_column - first_column >= _SMALLEST_SIDE:
            left, right = left + first_column, left + last_column
        if (left, top, right, bottom) == area:
            break
        area = left, top, right, bottom
    return area


@lru_cache(1024)
def _sampled(length: int) -> NDArray[np.intp]:
    return np.linspace(0, length - 1, _SAMPLES_A_LINE).astype(np.intp)


def _spans_and_range(lines: Lines) -> tuple[Lines, float]:
    ordered = np.sort(lines, axis=1)
    low, high = ordered[:, 2], ordered[:, -3]
    spans = high - low
    # Capped, because a label burned into a deep image can be far brighter than any anatomy.
    return spans, min(high.max() - low.min(), 6 * np.sort(spans)[len(lines) * 7 // 10] or np.inf)


def _span_inside_margins(lines: Lines) -> tuple[int, int]:
    _, grey_range = _spans_and_range(lines[:: 1 + len(lines) // 64])
    return margin_depth(lines, grey_range), len(lines) - margin_depth(lines[::-1], grey_range)


def _busy_span(lines: Lines) -> tuple[int, int]:
    spans, grey_range = _spans_and_range(lines)
    busy = spans > _FLAT * grey_range
    if busy.all() or not busy.any():
        return 0, len(lines)
    edges = np.flatnonzero(np.diff(busy, prepend=False, append=False))
    starts, ends = edges[::2], edges[1::2]
    # Short runs are captions in the border. Long ones all stay: a saturated
    # mediastinum is flat from top to bottom, and must not cost a lung.
    long = ends - starts >= 0.2 * (ends - starts).max()
    return int(starts[long][0]), int(ends[long][-1])
