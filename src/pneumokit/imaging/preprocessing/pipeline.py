"""The one path from a scan to a network's input, shared by training and prediction."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pneumokit.imaging.preprocessing.borders import exposed_area, without_blends
from pneumokit.imaging.preprocessing.clahe import clahe
from pneumokit.imaging.scan import LUNG_WINDOW, Grey, ScalarImage, Scan, Volume, stretch
from pneumokit.parallel import in_order

Box = tuple[float, float, float, float]
"""x, y, width and height in the source image's pixels, in standard display."""


@dataclass(frozen=True)
class Placement:
    """The `area` that a network's input covers, in a source of `width` by `height`."""

    width: int
    height: int
    area: Box


@dataclass(frozen=True, eq=False)
class Preprocessed:
    """A network's input `pixels` (size, size), and the same before any CLAHE, `plain`."""

    pixels: NDArray[np.uint8]
    plain: NDArray[np.uint8]
    placement: Placement

    def resized(self, size: int) -> NDArray[np.uint8]:
        """The plain pixels at another size, (size, size)."""
        return np.asarray(Image.fromarray(self.plain).resize((size, size), Image.Resampling.BOX))


@dataclass(frozen=True)
class Preprocessing:
    """What a model file declares: its input's `size`, CLAHE's clip limit, and CT's `window`."""

    size: int
    clahe: float = 0
    window: tuple[float, float] = LUNG_WINDOW

    @property
    def detail(self) -> int:
        """The shortest side worth decoding, with room to trim borders."""
        return max(self.size, 224) * 3 // 2

    def apply(self, scan: Scan) -> list[Preprocessed]:
        """The input for a film, or for each decoded slice of a volume."""
        if isinstance(scan, Volume):
            return list(in_order(self._square, scan.images))
        return [self._square(scan)]

    def _square(self, image: ScalarImage) -> Preprocessed:
        """Trim the borders, squash to a square, and stretch the chest's greys over 0 to 255."""
        greys = image.greys(self.window)
        left, top, right, bottom = exposed_area(greys)
        if greys.shape[1] < image.width:
            left, top, right, bottom = without_blends(greys, (left, top, right, bottom))
        exposed = Image.fromarray(greys[top:bottom, left:right])
        # A soft filter: the finest detail is mostly how the file was shrunk and compressed.
        square = np.asarray(exposed.resize((self.size, self.size), Image.Resampling.BILINEAR))
        across, down = image.width / greys.shape[1], image.height / greys.shape[0]
        area = (left * across, top * down, (right - left) * across, (bottom - top) * down)
        low, high = grey_range(square)
        margin = 0.1 * (high - low)
        plain = stretch(square, low - margin, high + margin)
        placement = Placement(image.width, image.height, area)
        return Preprocessed(clahe(plain, self.clahe), plain, placement)


def grey_range(pixels: Grey) -> tuple[float, float]:
    """The darkest and lightest greys of the middle of the image, where labels and air are not."""
    rows, columns = pixels.shape
    step = max(1, min(rows, columns) // 100)
    down, across = rows // 8, columns // 8
    middle = pixels[down : rows - down : step, across : columns - across : step]
    values = np.sort(middle.astype(np.float32), axis=None)
    tail = len(values) // 100
    return float(values[tail]), float(values[-1 - tail])
