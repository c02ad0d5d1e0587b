"""Grad-CAM pictures: film, map and overlay side by side, and grids across epochs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from PIL import Image, ImageDraw

from pneumokit.imaging.scan import ScalarImage
from pneumokit.inference.overlay import draw_overlay, font
from pneumokit.inference.prediction import percent
from pneumokit.training.explaining.grad_cam import GradCam

_BACKGROUND = (18, 20, 24)
_CAPTION, _GAP = 24, 4
_FOOTNOTE = "Grad-CAM; each map has its own scale. Research use only."


@dataclass(frozen=True, eq=False)
class View:
    """One class's map of one film, at the epoch that `stage` names."""

    label: str
    stage: str
    probability: float
    cam: GradCam


def side_by_side(scan: ScalarImage, view: View, side: int = 420) -> Image.Image:
    """The film, its map, and the map over the film."""
    film = draw_overlay(scan, None, side)
    x, y, width, height = (round(length * film.width / scan.width) for length in view.cam.area)
    colours = colormaps["inferno"](view.cam.heat(max(1, width), max(1, height)), bytes=True)
    alone = Image.new("RGB", film.size)
    alone.paste(Image.fromarray(np.asarray(colours)), (x, y))
    row = [
        (film, "Film"),
        (alone, f"Map for {view.label}, {view.stage}"),
        (draw_overlay(scan, view.cam, side), f"{view.label}: {percent(view.probability)}"),
    ]
    return sheet([row])


def grid_row(
    scan: ScalarImage, title: str, views: Sequence[View], side: int = 200
) -> list[tuple[Image.Image, str]]:
    """The film, then the same class's overlay at each epoch."""
    cells = [
        (draw_overlay(scan, v.cam, side), f"{v.stage}: {percent(v.probability)} {v.label}")
        for v in views
    ]
    return [(draw_overlay(scan, None, side), title), *cells]


def sheet(rows: Sequence[Sequence[tuple[Image.Image, str]]]) -> Image.Image:
    """Rows of captioned pictures."""
    width = max(picture.width for row in rows for picture, _ in row) + _GAP
    height = max(picture.height for row in rows for picture, _ in row) + _CAPTION
    page = Image.new("RGB", (width * len(rows[0]), height * len(rows) + _CAPTION), _BACKGROUND)
    for down, row in enumerate(rows):
        for across, (picture, caption) in enumerate(row):
            cell = Image.new("RGB", (width - _GAP, height), _BACKGROUND)
            cell.paste(picture, ((cell.width - picture.width) // 2, _CAPTION))
            ImageDraw.Draw(cell).text((3, 5), caption, "white", font(12 if width < 300 else 15))
            page.paste(cell, (across * width, down * height))
    ImageDraw.Draw(page).text((3, page.height - 19), _FOOTNOTE, (190, 195, 205), font(12))
    return page
