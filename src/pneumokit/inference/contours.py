"""Drawing an outline on a picture of its film: lungs, opacity, zones and sides."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from pneumokit.inference.extent import zone_edges
from pneumokit.inference.outline import OPAQUE, Outline

LUNG_COLOUR, OPACITY_COLOUR = (80, 205, 255), (110, 255, 70)
_DASH = 4


def draw_contours(picture: Image.Image, outline: Outline, font: ImageFont.FreeTypeFont) -> None:
    """Mark the sides and, unless the outline has failed, draw it in lines one pixel wide."""
    if not outline.fault:
        labels = outline.label_map(*picture.size)
        lines = _edge(labels > 0) if outline.has_lungs else np.zeros(labels.shape, bool)
        dashes = np.arange(picture.width) // _DASH % 2 == 0
        for label in (1, 2) if outline.frontal and outline.has_lungs else ():
            if (lung := (labels == label) | (labels == label + 2)).any():
                rows = zone_edges(lung)[1:-1]
                lines[rows] |= lung[rows] & dashes
        picture.paste(LUNG_COLOUR, Image.fromarray(lines))
        picture.paste(OPACITY_COLOUR, Image.fromarray(_edge(labels >= OPAQUE)))
    # In the middle of each side, away from the corners where a film has its own markers.
    for letter, x, anchor in (("R", 6, "lm"), ("L", picture.width - 6, "rm")):
        place = (x, picture.height / 2)
        ImageDraw.Draw(picture).text(
            place, letter, LUNG_COLOUR, font, anchor, stroke_width=2, stroke_fill="black"
        )


def _edge(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    around = np.pad(mask, 1)
    return mask & ~(around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:])
