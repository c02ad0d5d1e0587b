"""Whether a film is a child's, for films that state no age. Children may get no extent."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.cases import Case
from pneumokit.imaging.ages import ADULT_FROM
from pneumokit.inference.card import Output
from pneumokit.inference.outputs.kind import Decoding, OutputKind

if TYPE_CHECKING:
    from torch import Tensor, nn

_FEWEST_OF_A_GROUP = 20


class AgeGroup(OutputKind):
    """Log-odds (1, 1, 1) that the patient is under 18."""

    name = "child"
    weight = "age_weight"
    methods = "a loss for telling children from adults"

    def classes(self, cases: Sequence[Case], classes: Sequence[str]) -> tuple[str, ...]:
        groups = [case.is_child for case in cases]
        both = min(groups.count(True), groups.count(False)) >= _FEWEST_OF_A_GROUP
        return ("child",) if both and any("opacity_mask" in c.masks for c in cases) else ()

    def labels(self, cases: Sequence[Case], classes: Sequence[str]) -> NDArray[Any]:
        return np.array([[bool(case.is_child), case.is_child is not None] for case in cases])

    def head(self, channels: int, output: Output) -> "nn.Module":
        from torch import nn

        return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(channels, 1, 1))

    def loss(self, values: "Tensor", masks: "Tensor | None", labels: "Tensor") -> "Tensor":
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(values.flatten(), labels[:, 0], labels[:, 1])


def child_evidence(image: Decoding) -> str | None:
    """Why a film counts as a child's, or None. A stated age outranks the network."""
    if image.tags.age is not None:
        return "the patient is a child" if image.tags.age < ADULT_FROM else None
    looks_young = AgeGroup.name in image.values and image.values[AgeGroup.name].item() > 0
    return "no age is given, the film looks like a child's" if looks_young else None
