"""The lesion map: a coarse segmentation that boxes or masks supervise, with a vote in the call."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.cases import Case
from pneumokit.datasets.labels import has_negative_class
from pneumokit.datasets.masks import box_mask, in_a_box, placed_mask
from pneumokit.imaging.preprocessing.pipeline import Placement
from pneumokit.inference.card import Output
from pneumokit.inference.heatmap import HeatMap
from pneumokit.inference.outputs.kind import Decoding, OutputKind
from pneumokit.inference.prediction import Prediction

if TYPE_CHECKING:
    from torch import Tensor, nn

MASK_SIDE = 56
_MASK_WEIGHT = 0.5  # Against a box, which marks the finding where a mask marks all opacity.
# From the log of a map's mean odds to its film's log-odds, as fitted on RSNA's validation films.
_SLOPE, _EVEN_AT = 2.0, -2.3


class HeatMapKind(OutputKind):
    """A model has one heat map, which the pointing game scores: is its peak in a box?"""

    name = "maps"

    def score(self, case: Case, found: Prediction) -> dict[str, float]:
        if not (case.boxes and found.peak):
            return {}
        return {"pointing_game": in_a_box(found.peak, case.boxes)}


class LesionMap(HeatMapKind):
    """Log-odds (1, h, w), at twice the last feature map's resolution."""

    weight = "lesion_weight"
    methods = "a lesion-map loss supervised by boxes or masks"

    def classes(self, cases: Sequence[Case], classes: Sequence[str]) -> tuple[str, ...]:
        # Its heat is scaled by the probability of not being negative, so it needs such a class.
        supervised = has_negative_class(classes) and self.labels(cases, classes).any()
        return ("lesion",) if supervised else ()

    def masks(self, case: Case, placement: Placement, size: int) -> NDArray[np.bool_]:
        if "opacity_mask" in case.masks and not case.boxes:
            return placed_mask(case.masks["opacity_mask"], placement, MASK_SIDE)[None]
        return box_mask(case.boxes, placement.area, MASK_SIDE)[None]

    def labels(self, cases: Sequence[Case], classes: Sequence[str]) -> NDArray[Any]:
        """Each film's weight. Only those with a marked finding have any.

        Trained blank on clear films, the map would stay blank on any population without boxes;
        trained by labels alone, it would spread over the whole chest.
        """
        weights = [1 if c.boxes else _MASK_WEIGHT * ("opacity_mask" in c.masks) for c in cases]
        return np.array(
            [[w * (c.label != classes[0])] for w, c in zip(weights, cases, strict=True)]
        )

    def head(self, channels: int, output: Output) -> "nn.Module":
        from torch import nn

        last = nn.Conv2d(32, 1, 3, padding=1)
        nn.init.zeros_(last.weight)
        nn.init.constant_(last.get_parameter("bias"), -2)  # Boxes cover about an eighth of a film.
        return nn.Sequential(
            nn.Conv2d(channels, 64, 1, bias=False),
            nn.BatchNorm2d(64),
            nn.ReLU(),
            nn.Upsample(scale_factor=2, mode="bilinear"),
            nn.Conv2d(64, 32, 3, padding=1),
            nn.ReLU(),
            last,
        )

    def loss(self, values: "Tensor", masks: "Tensor | None", labels: "Tensor") -> "Tensor":
        from torch.nn import functional

        assert masks is not None
        finer = functional.interpolate(masks, size=(4 * values.shape[2], 4 * values.shape[3]))
        targets = functional.avg_pool2d(finer, 4)
        dense = functional.binary_cross_entropy_with_logits(values, targets, reduction="none")
        return (dense.mean(dim=(1, 2, 3)) * labels[:, 0]).mean()

    def vote(self, values: "Tensor") -> "Tensor":
        """The map learns what sets a finding apart from the rest of an ill patient's film.

        So it owes less than the classifier does to the look of one hospital's ill patients.
        """
        cells = values.flatten(1)
        return _SLOPE * (cells.logsumexp(dim=1) - math.log(cells.shape[1]) - _EVEN_AT)

    def decode(self, output: Output, image: Decoding, found: Prediction) -> Prediction:
        negative = (found.probabilities or {})[image.card.classes[0]]
        heat_map = HeatMap(image.values[output.name][0], image.placement.area, 1 - negative)
        return replace(found, heat_map=heat_map, peak=heat_map.peak())
