"""The heat map of a model that had no boxes: each class's Grad-CAM, before its ReLU."""

from dataclasses import replace

import numpy as np

from pneumokit.datasets.labels import has_negative_class
from pneumokit.inference.card import Output
from pneumokit.inference.heatmap import HeatMap
from pneumokit.inference.outputs.kind import Decoding
from pneumokit.inference.outputs.lesions import HeatMapKind
from pneumokit.inference.prediction import Prediction


class GradCam(HeatMapKind):
    """Activations (classes, h, w). The network derives them from its classifier, with no loss."""

    def decode(self, output: Output, image: Decoding, found: Prediction) -> Prediction:
        maps, probabilities = image.values[output.name], list((found.probabilities or {}).values())
        first = 1 if has_negative_class(image.card.classes) else 0
        shown = first + int(np.argmax(probabilities[first:]))
        evidence = maps[shown] - np.delete(maps, shown, axis=0).mean(axis=0)
        # Activations have no scale of their own, so only those well above the film's mean are hot.
        standard = (evidence - evidence.mean()) / (evidence.std() + np.float32(1e-6))
        heat_map = HeatMap(2.5 * (standard - 1), image.placement.area, probabilities[shown])
        return replace(found, heat_map=heat_map, peak=heat_map.peak())
