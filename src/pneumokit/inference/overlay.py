"""Drawing a film with its heat map."""

import hashlib
import os
import re
from dataclasses import replace
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from pneumokit.imaging.preprocessing.pipeline import Box, grey_range
from pneumokit.imaging.scan import CT, LUNG_WINDOW, ScalarImage, Scan, stretch
from pneumokit.imaging.sources.folders import HEATMAP_SUFFIX, MASK_SUFFIX
from pneumokit.inference.contours import LUNG_COLOUR, OPACITY_COLOUR, draw_contours
from pneumokit.inference.pooling import key_image
from pneumokit.inference.prediction import SLICES_SHOWN, Prediction, notice
from pneumokit.progress import printable
from pneumokit.writing import private_opener

PICTURE_SIDE = 640
_CLEAR_BELOW = 0.15
_STOPS = (_CLEAR_BELOW, 0.35, 0.6, 1.0)
_RED_GREEN_BLUE_ALPHA = (
    (255, 255, 250, 215),
    (225, 185, 100, 10),
    (70, 20, 10, 30),
    (0, 85, 115, 135),
)
_COARSENESS = 4
_PANEL, _WHITE, _SOFT, _AMBER = (18, 20, 24), (255, 255, 255), (190, 195, 205), (255, 195, 70)
_SCALE_WIDTH = 150


class Heat(Protocol):
    """Anything that can be drawn over a film."""

    @property
    def area(self) -> Box:
        """The part of the source that it covers."""

    def heat(self, width: int, height: int) -> NDArray[np.float32]:
        """Values from 0 to 1, of shape (height, width)."""


def shown_range(scan: ScalarImage) -> tuple[float, float]:
    """The values that are drawn as black and as white."""
    if scan.units == "HU":
        return LUNG_WINDOW
    if scan.modality == CT and scan.pixels.dtype == np.uint8:  # It was saved in its window.
        return 0, 255
    low, high = grey_range(scan.pixels)
    margin = 0.08 * (high - low)
    return low - margin, high + margin


def draw_overlay(scan: ScalarImage, heat_map: Heat | None, side: int = PICTURE_SIDE) -> Image.Image:
    """The whole film, `side` pixels along its longer edge, under its heat."""
    scale = side / max(scan.width, scan.height)
    size = (max(1, round(scan.width * scale)), max(1, round(scan.height * scale)))
    film = Image.fromarray(stretch(scan.pixels, *shown_range(scan)))
    picture = film.resize(size, Image.Resampling.BILINEAR).convert("RGB")
    if heat_map is not None:
        _paint(picture, heat_map, *(round(length * scale) for length in heat_map.area))
    return picture


def _paint(picture: Image.Image, heat_map: Heat, x: int, y: int, width: int, height: int) -> None:
    """Heat is smooth and mostly clear, so it is worked out coarsely and enlarged only where hot."""
    columns, rows = (max(1, length // _COARSENESS) for length in (width, height))
    heat = heat_map.heat(columns, rows)
    if not (hot := Image.fromarray(heat >= _CLEAR_BELOW).getbbox()):
        return
    across, down = width / columns, height / rows
    left, top, right, bottom = map(round, np.multiply(hot, (across, down) * 2).tolist())
    size = (max(1, right - left), max(1, bottom - top))
    colours = _coloured(_levels(heat).resize(size, Image.Resampling.BILINEAR, hot))
    picture.paste(colours, (x + left, y + top), colours)


def _above(picture: Image.Image, strips: list[Image.Image]) -> Image.Image:
    width, top = strips[0].width, picture.height + 4
    sheet = Image.new("RGB", (width, top + sum(strip.height for strip in strips)), _PANEL)
    sheet.paste(picture, ((width - picture.width) // 2, 0))
    for strip in strips:
        sheet.paste(strip, (0, top))
        top += strip.height
    return sheet


def picture_path(folder: Path, scan: Scan, source: str | None, subject: str = "") -> Path:
    """A name that is the same on every run, and that no namesake in another folder shares."""
    stem = Path(source or "image").stem.encode(errors="replace")[:100].decode(errors="ignore")
    middle = scan.images[len(scan.images) // 2]
    identity = os.fsencode(Path(source).absolute()) if source else middle.pixels.tobytes()
    digest = hashlib.sha256(identity + subject.encode()).hexdigest()[:10]
    words = [stem.lstrip("."), *re.findall(r"\w+", subject[:30]), digest]
    return folder / ("-".join(words) + HEATMAP_SUFFIX)


def draw_result(scan: Scan, prediction: Prediction, rank: int = 0, footer: str = "") -> Image.Image:
    """An assessed film under its heat and above its result; of a series, the slice of that rank."""
    caption, heat_map = prediction.result(), prediction.heat_map
    if prediction.slices:
        shown = prediction.slices[rank]
        caption += f", slice {shown.number} of {scan.frames}"
        heat_map = shown.heat_map
    picture = draw_overlay(key_image(scan, prediction, rank), heat_map)
    if prediction.outline:
        draw_contours(picture, prediction.outline, font(20))
    width = max(picture.width, 540)
    strips = [_text_strip(caption, width, 17, _WHITE)]
    if prediction.outline:
        strips += [_text_strip(prediction.impression, width, 14, _WHITE), _outline_key(width)]
    if prediction.overridden:
        strips.append(_text_strip(prediction.forced_note(), width, 14, _AMBER))
    strips.append(_legend(notice(list(prediction.probabilities or ())), width))
    if footer:
        strips.append(_text_strip(footer, width, 12, _SOFT))
    return _above(picture, strips)


def with_pictures(folder: Path, scan: Scan, prediction: Prediction) -> Prediction:
    """Write an assessed film's picture, or those of a series' most suspicious slices."""
    subjects = [f"slice {shown.number}" for shown in prediction.slices[:SLICES_SHOWN]] or [""]
    paths = [picture_path(folder, scan, prediction.path, subject) for subject in subjects]
    for rank, path in enumerate(paths):
        write_png(path, draw_result(scan, prediction, rank))
    drawn = [replace(s, picture=str(p)) for s, p in zip(prediction.slices, paths, strict=False)]
    slices = (*drawn, *prediction.slices[len(drawn) :])
    return replace(prediction, picture=str(paths[0]), slices=slices)


def with_mask(folder: Path, scan: Scan, prediction: Prediction) -> Prediction:
    """Write a film's label map, unless it has no outline that can be trusted."""
    if prediction.outline is None or prediction.outline.fault:
        return prediction
    name = picture_path(folder, scan, prediction.path).name.removesuffix(HEATMAP_SUFFIX)
    write_png(path := folder / (name + MASK_SUFFIX), prediction.outline.label_map())
    return replace(prediction, mask=str(path))


def write_png(path: Path, picture: Image.Image | NDArray[np.uint8]) -> None:
    """With one fixed filter, which takes half the time of Pillow's search for the best."""
    encoded = imagecodecs.png_encode(np.asarray(picture), level=1, filter=imagecodecs.PNG.FILTER.UP)
    with open(path, "wb", opener=private_opener) as file:
        file.write(encoded)


def tint(heat: NDArray[np.float32]) -> Image.Image:
    """Heat from 0 to 1 as colours, which are transparent where it is low."""
    return _coloured(_levels(heat))


def _levels(heat: NDArray[np.float32]) -> Image.Image:
    return Image.fromarray((heat * 255).astype(np.uint8))


def _coloured(levels: Image.Image) -> Image.Image:
    levels.putpalette(_palette(), "RGBA")
    return levels.convert("RGBA")


@cache
def _palette() -> bytes:
    levels = np.linspace(0, 1, 256)
    channels = [np.interp(levels, _STOPS, values) for values in _RED_GREEN_BLUE_ALPHA]
    return np.stack(channels, axis=1).astype(np.uint8).tobytes()


def _text_strip(text: str, width: int, size: int, colour: tuple[int, int, int]) -> Image.Image:
    """Text in as many lines as it needs."""
    lines = [printable(text)]
    while font(size).getlength(lines[-1]) > width - 20 and " " in lines[-1]:
        words = lines.pop().split(" ")
        count = len(words) - 1
        while count > 1 and font(size).getlength(" ".join(words[:count])) > width - 20:
            count -= 1
        lines += [" ".join(words[:count]), " ".join(words[count:])]
    strip = Image.new("RGB", (width, (size + 4) * len(lines) + 8), _PANEL)
    for place, line in enumerate(lines):
        ImageDraw.Draw(strip).text((10, 2 + (size + 4) * place), line, colour, font(size))
    return strip


@lru_cache(32)
def _outline_key(width: int) -> Image.Image:
    strip = Image.new("RGB", (width, 20), _PANEL)
    for left, colour, name in (
        (10, LUNG_COLOUR, "lungs and zones"),
        (160, OPACITY_COLOUR, "opacity"),
    ):
        ImageDraw.Draw(strip).line((left, 9, left + 20, 9), colour)
        ImageDraw.Draw(strip).text((left + 26, 2), name, _SOFT, font(12))
    return strip


@lru_cache(32)
def _legend(text: str, width: int) -> Image.Image:
    """The research notice beside the heat scale."""
    words = _text_strip(text, width - _SCALE_WIDTH + 10, 12, _SOFT)
    strip = Image.new("RGB", (width, words.height), _PANEL)
    strip.paste(words)
    draw, left = ImageDraw.Draw(strip), width - 130
    draw.rectangle((left, 3, left + 99, 14), fill=(90, 90, 90))
    scale = tint(np.tile(np.linspace(0, 1, 100, dtype=np.float32), (12, 1)))
    strip.paste(scale, (left, 3), scale)
    for position, end in ((left - 12, "0"), (left + 105, "1")):
        draw.text((position, 2), end, fill=_SOFT, font=font(12))
    return strip


@cache
def font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's typeface, which has more alphabets than Pillow's, without its slow import."""
    package = Path(str(getattr(find_spec("matplotlib"), "origin", ""))).parent
    return ImageFont.truetype(package / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)
