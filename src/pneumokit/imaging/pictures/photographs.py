"""Recognising a photograph of a film on a light box or a screen."""

import numpy as np

from pneumokit.imaging.preprocessing.borders import sampled_lines
from pneumokit.imaging.preprocessing.pipeline import grey_range
from pneumokit.imaging.scan import Grey

_EDGE = 0.08  # Of the grey range: the least step from the surround to the film.
_UNEVEN, _ANATOMY = 0.025, 0.3  # Of the grey range: what a lit surround spans, at least and most.
_ASKEW = np.radians(0.4)
_MIDDLE = slice(14, -14)  # Of a line's samples. The corners belong to two sides.


def is_photograph(pixels: Grey) -> bool:
    """Whether a film is framed by a lit surround, and is askew or under a lens's vignetting.

    A film that software rotated has an even black around it, and a scanned one lies straight.
    """
    low, high = grey_range(pixels)
    uneven = _UNEVEN * (high - low)
    sides, vignetted = (pixels, pixels[::-1], pixels.T, pixels.T[::-1]), 0
    for side in sides:
        outermost = sampled_lines(side[:1])[0]
        shade, spread = outermost[_MIDDLE].mean(), np.ptp(outermost[_MIDDLE])
        light = shade > (low + high) / 2
        if spread > _ANATOMY * (high - low) or not (light or spread > uneven):
            return False
        corners = max(outermost[:8].mean(), outermost[-8:].mean())
        vignetted += bool(light and shade - corners > uneven)
    # Where the film is as white as the light box, a side shows no edge.
    slants = [slant for side in sides if (slant := _slant(side, high - low)) is not None]
    askew = sum(slant > _ASKEW for slant in slants)
    return askew >= 3 or (vignetted >= 3 and len(slants) >= 2)


def _slant(side: Grey, greys: float) -> float | None:
    """In radians, of the first edge below the top row; None unless it is straight."""
    samples = sampled_lines(side[: 1 + len(side) * 2 // 5])
    lines = samples[:, _MIDDLE]
    gap = max(2, len(lines) // 60)
    if len(lines) < 8 * gap:
        return None
    steps = np.abs(lines[gap:] - lines[:-gap])
    depths = (steps > max(_EDGE * greys, 4 * steps[:gap].mean())).argmax(axis=0)
    half = len(depths) // 2
    slope = float(np.median(depths[half:] - depths[:half])) / half
    offsets = depths - slope * np.arange(len(depths))
    on_line = (depths > 0) & (np.abs(offsets - np.median(offsets)) <= 0.75 * gap)
    return abs(slope) * samples.shape[1] / side.shape[1] if on_line.mean() >= 0.6 else None
