"""The lungs and the opacity in them, from masks and boxes to extent and impression."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.cases import EXTENT, MASKS, Case
from pneumokit.datasets.labels import has_negative_class
from pneumokit.datasets.masks import box_mask, placed_mask, read_mask
from pneumokit.datasets.subgroups import number
from pneumokit.imaging.preprocessing.pipeline import Placement
from pneumokit.imaging.scan import XRAY
from pneumokit.inference.card import Output
from pneumokit.inference.extent import SIDES, ZONES, impression, measure
from pneumokit.inference.outline import OPAQUE, Outline
from pneumokit.inference.outputs.age_group import child_evidence
from pneumokit.inference.outputs.kind import Decoding, OutputKind
from pneumokit.inference.prediction import Prediction

if TYPE_CHECKING:
    from torch import Tensor, nn

_CHANNELS = dict(zip(MASKS, ("lungs", "opacity"), strict=True))
_CHILDREN = "children with an opacity mask"
_FEWEST_CHILDREN = 50


class Segmentation(OutputKind):
    """Log-odds (2, size / 4, size / 4) of lung and of opacity. One without masks is not used."""

    name = "masks"
    weight = "mask_weight"
    fine = True
    methods = "cross-entropy and Dice losses on the lung and opacity masks"
    columns = (
        "extent",
        "impression",
        *(
            f"lungs {side} {part}"
            for side in SIDES
            for part in ("extent", *(f"zones {z}" for z in ZONES))
        ),
        "not_measured",
    )
    metrics: ClassVar = {
        "lung_dice": "Dice, lungs",
        "opacity_dice": "Dice, opacity",
        "extent_error": "Extent, mean absolute error",
        "extent_correlation": "Extent, Spearman's correlation",
        "extent_score_correlation": "Extent against readers' scores, Spearman's correlation",
    }

    def classes(self, cases: Sequence[Case], classes: Sequence[str]) -> tuple[str, ...]:
        return tuple(_CHANNELS[name] for name in MASKS if any(name in c.masks for c in cases))

    def facts(self, cases: Sequence[Case]) -> dict[str, int]:
        children = sum("opacity_mask" in case.masks and bool(case.is_child) for case in cases)
        return {**Counter(name for case in cases for name in case.masks), _CHILDREN: children}

    def masks(self, case: Case, placement: Placement, size: int) -> NDArray[np.bool_]:
        """The lungs; and the opacity's mask or, without one, its boxes."""
        planes = [np.zeros((size, size), bool), box_mask(case.boxes, placement.area, size)]
        for place, name in enumerate(MASKS):
            if name in case.masks:
                planes[place] = placed_mask(case.masks[name], placement, size)
        return np.array(planes)

    def labels(self, cases: Sequence[Case], classes: Sequence[str]) -> NDArray[Any]:
        """Whether each film has a lung mask, an opacity mask, only boxes, or is known to be clear.

        Clear films count only in a data set whose ill films are mostly marked. Otherwise the
        network would learn that the whole population is clear.
        """
        negative = classes[0] if has_negative_class(classes) else None
        ill = [case for case in cases if case.label not in ("", negative)]
        total = Counter(case.data_set for case in ill)
        marked = Counter(c.data_set for c in ill if c.boxes or "opacity_mask" in c.masks)
        rows = []
        for case in cases:
            lungs, opacity = (name in case.masks for name in MASKS)
            clear = case.label == negative and 2 * marked[case.data_set] >= total[case.data_set]
            boxed = bool(case.boxes) and case.label != negative
            rows.append(
                [lungs, opacity, boxed and not opacity, clear and not (opacity or case.boxes)]
            )
        return np.array(rows)

    def head(self, channels: int, output: Output) -> "nn.Module":
        from torch import nn

        layer = nn.Conv2d(channels, 2, 1)
        nn.init.constant_(
            layer.get_parameter("bias"), -1.5
        )  # Both cover the lesser part of a film.
        return layer

    def loss(self, values: "Tensor", masks: "Tensor | None", labels: "Tensor") -> "Tensor":
        from torch.nn import functional

        assert masks is not None
        targets = functional.avg_pool2d(masks, 2)
        values = functional.interpolate(values, targets.shape[2:], mode="bilinear")
        errors = functional.binary_cross_entropy_with_logits(values, targets, reduction="none")
        probabilities = values.sigmoid()
        overlap, total = (
            own.sum(dim=(2, 3)) for own in (probabilities * targets, probabilities + targets)
        )
        dice = 1 - (2 * overlap + 1) / (total + 1)
        lungs, opacity, boxed, clear = labels.unbind(dim=1)
        # A box holds more than its opacity, so it counts half, and only inside the lungs.
        doubt = boxed[:, None, None] * targets[:, 1] * (1 - probabilities[:, 0].detach() / 2)
        terms = (
            (2 * errors[:, 0].mean(dim=(1, 2)) + dice[:, 0], lungs),
            (3 * (errors[:, 1] * (1 - doubt)).mean(dim=(1, 2)), opacity + boxed + clear),
            (dice[:, 1], opacity),
        )
        means = [(each * known).sum() / known.sum().clamp(min=1) for each, known in terms]
        return means[0] + means[1] + means[2]

    def decode(self, output: Output, image: Decoding, found: Prediction) -> Prediction:
        lungs, opacity = (
            own if name in output.classes else None
            for name, own in zip(_CHANNELS.values(), image.values[output.name], strict=True)
        )
        why_not = None
        if opacity is None or lungs is None:
            why_not = f"the model learned from no {'opacity' if opacity is None else 'lung'} masks"
        elif (child := child_evidence(image)) and output.facts[_CHILDREN] < _FEWEST_CHILDREN:
            opacity, why_not = None, f"{child}, and the model learned opacity from adults"
        frontal = image.card.modality == XRAY
        outline = Outline.from_log_odds(lungs, opacity, image.placement, frontal=frontal)
        if found.overridden:
            why_not = "the image failed the gate's checks"
        why_not = why_not or outline.fault
        measured = {} if why_not else measure(outline)
        is_positive = (
            not has_negative_class(image.card.classes) or found.label != image.card.classes[0]
        )
        sentence = impression(measured, str(found.label), is_positive, why_not)
        results = {
            **found.measurements,
            **measured,
            "impression": sentence,
            "not_measured": why_not,
        }
        found = replace(found, outline=outline, measurements=results)
        if found.heat_map and frontal and not outline.fault and lungs is not None:
            heat_map = replace(found.heat_map, within=outline.chest())
            found = replace(found, heat_map=heat_map, peak=heat_map.peak())
        return found

    def score(self, case: Case, found: Prediction) -> dict[str, Any]:
        """Dice is 0 for a refused film and for an empty outline. An empty reference has none."""
        if found.slices:
            return {}
        if found.outline is None:
            return {f"{name.removesuffix('_mask')}_dice": 0.0 for name in case.masks}
        place, references = found.outline.placement, {}
        label_map = cache(found.outline.label_map)
        scores: dict[str, Any] = {}
        for name, path in case.masks.items():
            reference = np.asarray(read_mask(path, place.width, place.height)) > 0
            references[name] = reference
            ours = label_map(*reference.shape[::-1]) >= (OPAQUE if name == "opacity_mask" else 1)
            if reference.any():
                dice = 2 * (ours & reference).sum() / (ours.sum() + reference.sum())
                scores[f"{name.removesuffix('_mask')}_dice"] = dice
        if found.extent is not None and (read := number(case.columns.get(EXTENT, ""))) is not None:
            scores["extent_score_correlation"] = (found.extent, read)
        if found.extent is not None and "opacity_mask" in references:
            opacity = references["opacity_mask"]
            lungs = references.get("lung_mask")
            if lungs is None or lungs.shape != opacity.shape:  # Then the model's own lungs serve.
                lungs = label_map(*opacity.shape[::-1]) > 0
            extent = opacity.sum() / max(1, (opacity | lungs).sum())
            scores |= {
                "extent_error": abs(found.extent - extent),
                "extent_correlation": (found.extent, extent),
            }
        return scores
