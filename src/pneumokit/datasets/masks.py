"""A case's boxes and masks, in the frame of a network's input."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pneumokit.errors import UnreadableError, UsageError
from pneumokit.imaging.preprocessing.pipeline import Box, Placement
from pneumokit.imaging.reader import read_picture_file

_ASPECT_TOLERANCE = 0.02


def read_mask(path: Path, width: int, height: int) -> Image.Image:
    """A mask of 0 and 255 for a film of this size, of which it may be a scaled copy.

    It is inside wherever it is past half of its highest value or, in a label map, not zero.
    """
    try:
        values = read_picture_file(path)
    except UnreadableError as error:
        raise UsageError(f"The mask {path} cannot be read: {error}.") from error
    rows, columns = values.shape
    if abs(columns * height / (rows * width) - 1) > _ASPECT_TOLERANCE:
        raise UsageError(
            f"The mask {path} is {columns} x {rows}, but its film is {width} x {height}."
        )
    # Resizing and JPEG blur a mask's edges into many greys, where a label map has a few.
    is_label_map = np.count_nonzero(np.bincount(values.astype(np.uint16).ravel())) <= 6
    inside = values > (0 if is_label_map else values.max() / 2)
    return Image.fromarray(inside.astype(np.uint8) * 255)


def placed_mask(path: Path, placement: Placement, side: int) -> NDArray[np.bool_]:
    """A mask file's part that a network's input covers, (side, side)."""
    mask = read_mask(path, placement.width, placement.height)
    x, y, width, height = placement.area
    corners = np.array([x, y, x + width, y + height]) / ([placement.width, placement.height] * 2)
    left, top, right, bottom = corners.clip(0, 1) * (mask.size * 2)
    return (
        np.asarray(mask.resize((side, side), Image.Resampling.BILINEAR, (left, top, right, bottom)))
        > 127
    )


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
