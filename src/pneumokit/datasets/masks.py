"""A case's boxes and masks, in the frame of a network's input."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pneumokit.imaging.preprocessing import Box


def box_mask(boxes: Sequence[Box], area: Box, side: int) -> NDArray[np.bool_]:
    """Where the boxes cover `area`, (side, side)."""
    mask = np.zeros((side, side), bool)
    origin, extent = np.array(area[:2]), np.array(area[2:])
    for box in boxes:
        corner = (np.array(box[:2]) - origin) / extent * side
        start = np.rint(corner)
        end = np.maximum(np.rint(corner + np.array(box[2:]) / extent * side), start + 1)
        (left, top), (right, bottom) = np.clip([start, end], 0, side).astype(int)
        mask[top:bottom, left:right] = True
    return mask


def in_a_box(point: tuple[float, float], boxes: Sequence[Box]) -> bool:
    """Whether (x, y) lies in any of the boxes."""
    return any(x <= point[0] <= x + w and y <= point[1] <= y + h for x, y, w, h in boxes)
