"""Margins that are not flat: the noise and scatter of an unexposed plate, or a light box."""

from functools import cache

import numpy as np
from numpy.typing import NDArray

Lines = NDArray[np.float32]
"""Evenly spaced samples of each line, (lines, samples), from one side of an image inwards."""

_THINNEST, _THICKEST = 0.025, 0.7  # Of the side. Films have thinner rims of their own.
_NOISE_SPAN = 2.9  # White noise spans about 2.4 of its usual steps, and anatomy more.
_SMOOTH = 0.02  # Of the grey range: how far a margin may stray from a smooth curve.
_EDGE = 0.06  # Of the grey range: the least step from a margin to the film.


def margin_depth(lines: Lines, grey_range: float) -> int:
    """How many of the first lines are margin: featureless, and ended by an edge or by the noise."""
    thinnest = max(4, round(_THINNEST * len(lines)))
    if len(lines) < 8 * thinnest or not _is_featureless(lines[:thinnest], grey_range):
        return 0
    for depth in sorted((_past_edge(lines, grey_range), _past_noise(lines, grey_range)))[::-1]:
        if not thinnest <= depth <= _THICKEST * len(lines):
            continue
        margin = lines[:depth]
        if all(_is_featureless(part, grey_range) for part in (margin, margin[-2 * thinnest :])):
            return depth
    return 0


def _past_edge(lines: Lines, grey_range: float) -> int:
    """The line after the first straight step across much of the image, or 0."""
    gap = max(2, len(lines) // 150)
    steps = np.sort(np.abs(lines[gap:] - lines[:-gap]), axis=1)[:, lines.shape[1] * 7 // 10]
    edge = steps > max(_EDGE * grey_range, 2 * np.median(steps[: 4 * gap]))
    first = int(edge.argmax())
    # An edge stands out from the anatomy behind it, as a rib does not.
    near = steps[first : first + 4 * gap]
    sharp = near > max(_EDGE * grey_range, 2.5 * np.median(steps[first : first + 12 * gap]))
    if not edge.any() or not sharp.any():
        return 0
    start = int(sharp.argmax())
    return first + start + int(np.append(sharp[start:], False).argmin())


def _past_noise(lines: Lines, grey_range: float) -> int:
    """The first line past a margin of plain noise, which may be as black as the film's air."""
    span, step = _span_and_step(lines)
    # A vote, so that a marker or a caption in the margin does not end it.
    votes = np.cumsum(np.where(span <= 1.3 * _NOISE_SPAN * step, 1, -1))
    depth = int(votes.argmax()) + 1
    if votes.max() <= 0 or depth == len(lines):
        return 0
    # A CT slice's chest wall is noise too, but it is light, and no noisier than what follows.
    dark = np.median(lines[:depth]) < np.quantile(lines[::4], 0.02) + 0.15 * grey_range
    noisier = _grain(lines[:depth]) > 1.5 * _grain(lines[depth : depth + 8])
    return depth if dark or noisier else 0


def _is_featureless(lines: Lines, grey_range: float) -> bool:
    """Whether most lines are a smooth curve and white noise, which no two of them share."""
    curves = _curves(lines.shape[1])
    rest = lines - lines @ curves @ curves.T
    span, step = _span_and_step(rest)
    smooth = _SMOOTH * grey_range
    if np.mean(span <= np.maximum(smooth, _NOISE_SPAN * step)) <= 0.5:
        return False
    shared, _ = _span_and_step(np.median(rest, axis=0, keepdims=True))
    return bool(shared[0] <= max(smooth, 0.8 * np.median(span)))


def _grain(lines: Lines) -> float:
    return float(np.median(np.abs(np.diff(lines, 2, axis=1))))


def _span_and_step(lines: Lines) -> tuple[Lines, Lines]:
    """Each line's range without its outliers, and the usual step between its samples."""
    ordered = np.sort(lines, axis=1)
    steps = np.sort(np.abs(lines[:, 1:] - lines[:, :-1]), axis=1)
    # Above the median, because noise that is clipped at black makes half the steps 0.
    return ordered[:, -3] - ordered[:, 2], steps[:, steps.shape[1] * 7 // 10]


@cache
def _curves(length: int) -> Lines:
    """An orthonormal basis of the polynomials up to degree 6, (length, 7)."""
    return np.linalg.qr(np.vander(np.linspace(-1, 1, length), 7))[0].astype(np.float32)
