"""The one path from a scan to a network's input, shared by training and prediction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pneumokit.imaging.borders import exposed_area, without_blends
from pneumokit.imaging.scan import Grey, Scan

Box = tuple[float, float, float, float]
"""x, y, width and height in the upright source image's pixels."""


@dataclass(frozen=True, eq=False)
class Film:
    """A scan's exposed area squashed to a square: `pixels` is (size, size), `area` is where."""

    pixels: NDArray[np.uint8]
    area: Box

    def resized(self, size: int) -> NDArray[np.uint8]:
        """The pixels at another size, (size, size)."""
        return np.asarray(Image.fromarray(self.pixels).resize((size, size), Image.Resampling.BOX))


def detail_for(size: int) -> int:
    """The shortest side worth decoding for an input of `size`, with room to trim borders."""
    return max(size, 224) * 3 // 2


def prepare(scan: Scan, size: int) -> Film:
    """Trim the borders, squash to `size` by `size`, and stretch the chest's greys over 0 to 255."""
    left, top, right, bottom = exposed_area(scan.pixels)
    if scan.pixels.shape[1] < scan.width:
        left, top, right, bottom = without_blends(scan.pixels, (left, top, right, bottom))
    exposed = Image.fromarray(scan.pixels[top:bottom, left:right])
    # A soft filter: the finest detail is mostly how the file was shrunk and compressed.
    square = np.asarray(exposed.resize((size, size), Image.Resampling.BILINEAR))
    across, down = scan.width / scan.pixels.shape[1], scan.height / scan.pixels.shape[0]
    area = (left * across, top * down, (right - left) * across, (bottom - top) * down)
    low, high = grey_range(square)
    margin = 0.1 * (high - low)
    return Film(stretch(square, low - margin, high + margin), area)


def grey_range(pixels: Grey) -> tuple[float, float]:
    """The darkest and lightest greys of the middle of the image, where labels and air are not."""
    rows, columns = pixels.shape
    step = max(1, min(rows, columns) // 100)
    down, across = rows // 8, columns // 8
    middle = pixels[down : rows - down : step, across : columns - across : step]
    values = np.sort(middle.astype(np.float32), axis=None)
    tail = len(values) // 100
    return float(values[tail]), float(values[-1 - tail])


def stretch(pixels: Grey, low: float, high: float) -> NDArray[np.uint8]:
    """Map `low` to 0 and `high` to 255, clipping the rest."""
    scaled = (pixels.astype(np.float32) - low) * (255 / ((high - low) or 1))
    return np.asarray(np.rint(scaled.clip(0, 255)), np.uint8)
