"""Contrast-limited adaptive histogram equalisation."""

import numpy as np
from numpy.typing import NDArray

_TILES = 8


def clahe(pixels: NDArray[np.uint8], limit: float) -> NDArray[np.uint8]:
    """Equalise a square image in 8 by 8 tiles, with slopes of at most about `limit`; 0 skips it."""
    if not limit:
        return pixels
    size = len(pixels)
    tiles = np.arange(size) * _TILES // size
    cells = (tiles[:, None] * _TILES + tiles) * 256 + pixels
    counts = np.bincount(cells.ravel(), minlength=_TILES**2 * 256).reshape(_TILES, _TILES, 256)
    shares = np.minimum(counts / counts.sum(axis=2, keepdims=True), limit / 256)
    shares += (1 - shares.sum(axis=2, keepdims=True)) / 256
    curves = 255 * shares.cumsum(axis=2)

    # Each pixel blends the curves of the four nearest tile centres.
    place = ((np.arange(size) + 0.5) * _TILES / size - 0.5).clip(0, _TILES - 1)
    before = np.minimum(place.astype(np.intp), _TILES - 2)
    neighbours = ((before, before + 1 - place), (before + 1, place - before))
    blended = np.zeros(pixels.shape)
    for rows, row_weights in neighbours:
        for columns, column_weights in neighbours:
            weights = row_weights[:, None] * column_weights
            blended += weights * curves[rows[:, None], columns, pixels]
    return np.asarray(np.rint(blended), np.uint8)
