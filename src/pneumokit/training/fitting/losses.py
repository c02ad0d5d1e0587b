"""What the network is trained to minimise."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from pneumokit.training.fitting.passes import Pass
from pneumokit.training.recipe import Recipe

_TEMPERATURE = 2.0  # So that a teacher's doubts about easy films still count.


def class_weights(recipe: Recipe, counts: NDArray[np.intp]) -> Tensor:
    """For each class: 1, or the inverse proportion exponential function (IPEF) of its share."""
    if recipe.loss != "ipef":
        return torch.ones(len(counts))
    falling = np.exp(-recipe.ipef_base * counts / counts.sum())
    return torch.from_numpy(recipe.ipef_bias + (1 - recipe.ipef_bias) * falling).float()


def class_loss(logits: Tensor, truth: Tensor, weights: Tensor, smoothing: float) -> Tensor:
    """Weighted cross-entropy over the batch size. PyTorch's own divides by the summed weights."""
    each = functional.cross_entropy(logits, truth, reduction="none", label_smoothing=smoothing)
    return (weights[truth] * each).mean()


def imitation_loss(answer: Pass, lesson: Pass, map_weight: float) -> Tensor:
    """How far a network's logits and lesion map are from its teacher's, on the same films."""
    softened = (lesson.logits / _TEMPERATURE).softmax(dim=1)
    loss = _TEMPERATURE**2 * functional.cross_entropy(answer.logits / _TEMPERATURE, softened)
    if answer.maps is None or lesson.maps is None:
        return loss
    heat = functional.interpolate(lesson.maps, answer.maps.shape[2:], mode="bilinear").sigmoid()
    return loss + map_weight * functional.binary_cross_entropy_with_logits(answer.maps, heat)
