"""Recognising a photograph of a film on a light box or a screen."""

import numpy as np

from pneumokit.imaging.borders import sampled_lines
from pneumokit.imaging.margins import Lines
from pneumokit.imaging.preprocessing import grey_range
from pneumokit.imaging.scan import Grey

_EDGE = 0.08  # Of the grey range: the least step from the surround to the film.
_UNEVEN = 0.025  # Of the grey range.
_ASKEW = np.radians(0.4)
_MIDDLE = slice(14, -14)  # Of a line's samples. The corners belong to two sides.


def is_photograph(pixels: Grey) -> bool:
    """Whether a film is framed by a lit surround, and is askew or under a lens's vignetting.

    A film that software rotated has an even black around it, and a scanned one lies straight.
    """
    low, high = grey_range(pixels)
    unframed = askew = vignetted = 0
    for side in (pixels, pixels[::-1], pixels.T, pixels.T[::-1]):
        lines = sampled_lines(side[: 1 + len(side) * 2 // 5])
        outermost, uneven = lines[0], _UNEVEN * (high - low)
        light = outermost[_MIDDLE].mean() > (low + high) / 2
        lit = light or np.ptp(outermost[_MIDDLE]) > uneven
        slope = _edge_slope(lines[:, _MIDDLE], high - low) if lit else None
        if slope is None:
            if (unframed := unframed + 1) > 1:
                return False
            continue
        askew += abs(slope) * lines.shape[1] / side.shape[1] > _ASKEW
        corners = max(outermost[:8].mean(), outermost[-8:].mean())
        vignetted += bool(light and outermost[_MIDDLE].mean() - corners > uneven)
    return askew >= 2 or vignetted >= 3


def _edge_slope(lines: Lines, greys: float) -> float | None:
    """In lines a sample, of the first edge from outside; None unless it is straight."""
    gap = max(2, len(lines) // 60)
    if len(lines) < 8 * gap:
        return None
    steps = np.abs(lines[gap:] - lines[:-gap])
    depths = (steps > max(_EDGE * greys, 4 * steps[:gap].mean())).argmax(axis=0)
    half = len(depths) // 2
    slope = float(np.median(depths[half:] - depths[:half])) / half
    offsets = depths - slope * np.arange(len(depths))
    on_line = (depths > 0) & (np.abs(offsets - np.median(offsets)) <= 0.75 * gap)
    return slope if on_line.mean() >= 0.6 else None
