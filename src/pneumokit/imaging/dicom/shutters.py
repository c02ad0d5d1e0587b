"""DICOM display shutters, which hide what lies outside the exposed field."""

from contextlib import suppress

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageChops, ImageDraw
from pydicom import Dataset

_EDGES = ("LeftVertical", "UpperHorizontal", "RightVertical", "LowerHorizontal")
_LEAST_OPEN = 0.02  # Of the image. A smaller opening is a placeholder, such as all zeros.


def shutter_opening(shutter: Dataset, size: tuple[int, int]) -> Image.Image | None:
    """A mask of `size`, 255 where every sound shape is open, or None where there is none."""
    shapes = str(shutter.get("ShutterShape", "")).upper()
    opening = None
    for shape in ("RECTANGULAR", "CIRCULAR", "POLYGONAL"):
        if shape not in shapes:
            continue
        mask = Image.new("L", size)
        with suppress(AttributeError, TypeError, ValueError, OverflowError):  # It is malformed.
            _draw(ImageDraw.Draw(mask), shape, shutter)
        if opening is not None:
            mask = ImageChops.darker(mask, opening)
        if mask.histogram()[255] >= _LEAST_OPEN * size[0] * size[1]:
            opening = mask
    return opening


def _from_zero(positions: object) -> NDArray[np.int32]:
    return np.array(positions, np.int32) - 1


def _draw(pen: ImageDraw.ImageDraw, shape: str, shutter: Dataset) -> None:
    if shape == "RECTANGULAR":
        edges = _from_zero([getattr(shutter, f"Shutter{edge}Edge") for edge in _EDGES])
        pen.rectangle(edges.clip(-1, 2**16).tolist(), 255)
    elif shape == "CIRCULAR":
        row, column = _from_zero(shutter.CenterOfCircularShutter).tolist()
        # Drawing takes time in proportion to the radius, and no image is as large as this.
        radius = min(int(shutter.RadiusOfCircularShutter), 2**17)
        pen.circle((column, row), radius, 255)
    else:
        vertices = _from_zero(shutter.VerticesOfThePolygonalShutter).reshape(-1, 2)
        pen.polygon(vertices[:, ::-1].ravel().tolist(), 255)
