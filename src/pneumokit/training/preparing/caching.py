"""Decoding cases once, into the cache and for the audit."""

from collections.abc import Sequence
from dataclasses import dataclass

from pneumokit.datasets.cases import Case
from pneumokit.datasets.survey import Survey, survey
from pneumokit.imaging.preprocessing.pipeline import Placement, Preprocessed, Preprocessing
from pneumokit.imaging.scan import CT, XRAY, Scan
from pneumokit.inference.gate import modality_of, refusal
from pneumokit.inference.outputs.table import KINDS
from pneumokit.training.preparing.cache import CacheWriter
from pneumokit.training.recipe import Recipe


@dataclass(frozen=True)
class Cached:
    """A readable case's rows in the cache, its modality if that is known, and the gate's word."""

    rows: range
    modality: str
    refused: bool


def preprocessing_of(recipe: Recipe) -> Preprocessing:
    """How a recipe's network takes its images."""
    return Preprocessing(recipe.image_size, recipe.clahe)


def mask_shapes(
    cases: Sequence[Case], classes: Sequence[str], size: int
) -> dict[str, tuple[int, ...]]:
    """The shape of the masks to cache, for each kind of output that these cases can supervise."""
    blank = Case(cases[0].path, "")
    return {
        name: masks.shape
        for name, kind in KINDS.items()
        if kind.classes(cases, classes)
        and (masks := kind.masks(blank, Placement(1, 1, (0, 0, 1, 1)), size)) is not None
    }


def cache_cases(
    cases: Sequence[Case], recipe: Recipe, writer: CacheWriter
) -> tuple[Survey, list[Cached]]:
    """The survey of the cases, and where each readable one went."""
    cached, preprocessing = {}, preprocessing_of(recipe)

    def store(place: int, scan: Scan, inputs: Sequence[Preprocessed]) -> None:
        case, rows = cases[place], []
        for one in inputs:
            kinds = (KINDS[name] for name in writer.cache.masks)
            masks = (kind.masks(case, one.placement, recipe.image_size) for kind in kinds)
            rows.append((one.pixels, *masks))
        modality = scan.modality
        if recipe.gate and not case.label:
            modality = modality_of(scan, inputs[0])
        checked = recipe.gate and (modality != CT or not case.label)
        refused = checked and refusal(scan, inputs[0], modality or XRAY) is not None
        cached[place] = Cached(writer.add(rows), modality, refused)

    films = survey(cases, preprocessing, store)
    return films, [cached[place] for place in films.places]
