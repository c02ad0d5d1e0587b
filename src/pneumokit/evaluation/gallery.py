"""The model's most confident mistakes, as pictures."""

from dataclasses import dataclass
from io import BytesIO

import numpy as np
from PIL import ImageDraw

from pneumokit.datasets.cases import Case
from pneumokit.datasets.labels import has_negative_class
from pneumokit.datasets.survey import read_case
from pneumokit.evaluation.scoring import Scored
from pneumokit.inference.contours import draw_contours
from pneumokit.inference.model import Model
from pneumokit.inference.overlay import draw_overlay, font
from pneumokit.inference.pooling import key_image

_SHOWN = 8
_SIDE = 320


@dataclass(frozen=True)
class Mistake:
    """`jpeg` shows the film under its heat map and outlines, with the reference boxes."""

    path: str
    truth: str
    predicted: str
    jpeg: bytes


def worst_mistakes(scored: Scored, name: str) -> dict[str, list[Mistake]]:
    """Under each heading, the films whose true class was given the least probability."""
    model, scores = scored.models[name], scored.scores(name)
    wrong = (scores.predicted >= 0) & ~scores.correct
    kinds = {"Worst mix-ups": wrong}
    if has_negative_class(model.classes):
        kinds = {
            "Worst misses": wrong & (scores.predicted == 0),
            "Worst false alarms": wrong & (scores.truth == 0),
            "Worst mix-ups": wrong & (scores.predicted > 0) & (scores.truth > 0),
        }
    order = scores.probabilities[np.arange(len(wrong)), scores.truth].argsort()
    return {
        heading: [_drawn(scored.films.cases[i], model) for i in order[chosen[order]][:_SHOWN]]
        for heading, chosen in kinds.items()
        if chosen.any()
    }


def _drawn(case: Case, model: Model) -> Mistake:
    read = read_case(case, model.preprocessing)
    prediction = model.assess(read, force=True)
    scan = key_image(read, prediction)
    picture = draw_overlay(scan, prediction.heat_map, _SIDE)
    if prediction.outline:
        draw_contours(picture, prediction.outline, font(14))
    for box in case.boxes:
        x, y, width, height = (length * picture.width / scan.width for length in box)
        ImageDraw.Draw(picture).rectangle((x, y, x + width, y + height), outline="#ff6eeb")
    picture.save(jpeg := BytesIO(), "JPEG", quality=85)
    return Mistake(str(case.path), case.label, prediction.headline(), jpeg.getvalue())
