"""The call: one softmax over the model's classes. Its head is the recipe's own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.cases import Case
from pneumokit.inference.card import Card, Output
from pneumokit.inference.outputs.kind import Decoding, OutputKind, Values
from pneumokit.inference.prediction import Prediction

if TYPE_CHECKING:
    from torch import Tensor


class Classification(OutputKind):
    """Logits (classes,). `evaluation.metrics` scores them, since most need all films at once."""

    name = "logits"

    def decode(self, output: Output, image: Decoding, found: Prediction) -> Prediction:
        return with_call(found, image.values[output.name], image.card)


def with_call(found: Prediction, logits: Values, card: Card) -> Prediction:
    """`found` with the label and the calibrated probabilities of these logits."""
    probabilities = card.calibration.probabilities(logits)
    return replace(
        found,
        label=card.classes[int(card.decide(probabilities))],
        probabilities=dict(zip(card.classes, probabilities.tolist(), strict=True)),
        threshold=card.threshold,
    )


def class_indexes(cases: Sequence[Case], classes: Sequence[str]) -> NDArray[Any]:
    """Each case's class, or -1 where it has no label."""
    index = {name: place for place, name in enumerate(classes)}
    return np.array([index.get(case.label, -1) for case in cases], np.intp)


def class_loss(logits: "Tensor", truth: "Tensor", weights: "Tensor", smoothing: float) -> "Tensor":
    """Weighted cross-entropy over the labelled films. PyTorch's divides by the summed weights."""
    from torch.nn.functional import cross_entropy

    each = cross_entropy(
        logits, truth, ignore_index=-1, reduction="none", label_smoothing=smoothing
    )
    return (weights[truth] * each).sum() / (truth >= 0).sum().clamp(min=1)
