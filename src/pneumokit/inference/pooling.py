"""From the logits of a series' slices, (slices, classes), to the series' own."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.labels import has_negative_class
from pneumokit.inference.model_file import Logits

_LEADING_SHARE = 0.1


def by_suspicion(logits: Logits, classes: Sequence[str]) -> NDArray[np.intp]:
    """The slices' places, least normal first or, where no class is normal, most telling first."""
    scores = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    if has_negative_class(classes):
        return np.argsort(logits[:, 0] - np.logaddexp.reduce(logits[:, 1:], axis=1), kind="stable")
    return np.argsort(-scores[:, scores.mean(axis=0).argmax()], kind="stable")


def slices_that_count(slices: int, classes: Sequence[str]) -> int:
    """A pneumonia may show on few slices, so the clear ones must not outvote it."""
    return math.ceil(_LEADING_SHARE * slices) if has_negative_class(classes) else slices


def series_logits(logits: Logits, classes: Sequence[str]) -> Logits:
    """The mean over the slices that count. One film is a series of one."""
    leading = by_suspicion(logits, classes)[: slices_that_count(len(logits), classes)]
    return np.asarray(logits[leading].mean(axis=0))
