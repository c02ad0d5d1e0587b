"""What the network is trained to minimise."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from pneumokit.training.recipe import Recipe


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


def lesion_loss(maps: Tensor, masks: Tensor, boxed: Tensor) -> Tensor:
    """Teach map logits (n, 1, h, w) the box masks (n, 1, any, any) of the `boxed` films.

    Other films teach nothing, so the map says where the finding is, given that there is one. Were
    clear films taught, it would learn to stay blank on any population that has no boxes.
    """
    targets = functional.interpolate(masks, size=(4 * maps.shape[2], 4 * maps.shape[3]))
    targets = functional.avg_pool2d(targets, 4)
    dense = functional.binary_cross_entropy_with_logits(maps, targets, reduction="none")
    return (dense.mean(dim=(1, 2, 3)) * boxed).mean()
