"""From the results of a CT series' slices to the series' own. Logits are (slices, classes)."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.labels import has_negative_class
from pneumokit.imaging.scan import ScalarImage, Scan, Volume
from pneumokit.inference.card import Card
from pneumokit.inference.outputs.classification import with_call
from pneumokit.inference.outputs.kind import Values
from pneumokit.inference.prediction import Prediction, Slice

_LEADING_SHARE = 0.1


def by_suspicion(logits: Values, classes: Sequence[str]) -> NDArray[np.intp]:
    """The slices' places, least normal first or, where no class is normal, most telling first."""
    scores = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    if has_negative_class(classes):
        return np.argsort(logits[:, 0] - np.logaddexp.reduce(logits[:, 1:], axis=1), kind="stable")
    return np.argsort(-scores[:, scores.mean(axis=0).argmax()], kind="stable")


def slices_that_count(slices: int, classes: Sequence[str]) -> int:
    """A pneumonia may show on few slices, so the clear ones must not outvote it."""
    return math.ceil(_LEADING_SHARE * slices) if has_negative_class(classes) else slices


def series_logits(logits: Values, classes: Sequence[str]) -> Values:
    """The mean over the slices that count. One film is a series of one."""
    leading = by_suspicion(logits, classes)[: slices_that_count(len(logits), classes)]
    return np.asarray(logits[leading].mean(axis=0))


def pool_slices(
    volume: Volume, logits: Values, slices: Sequence[Prediction], card: Card
) -> Prediction:
    """The series' call, with the peak and heat map of its most suspicious slice."""
    numbers, ranked = list(volume.slices), []
    for place in by_suspicion(logits, card.classes):
        own = slices[place]
        assert own.peak
        assert own.heat_map
        ranked.append(Slice(numbers[place], own.probabilities or {}, own.peak, own.heat_map))
    leading = ranked[0]
    found = Prediction(
        None, "assessed", peak=leading.peak, heat_map=leading.heat_map, slices=tuple(ranked)
    )
    return with_call(found, series_logits(logits, card.classes), card)


def key_image(scan: Scan, found: Prediction, rank: int = 0) -> ScalarImage:
    """The image to show for an assessed scan: a film, or a series' slice of that rank."""
    return scan.slices[found.slices[rank].number] if isinstance(scan, Volume) else scan
