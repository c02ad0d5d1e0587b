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
