"""From a batch to the loss that a step lowers."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from pneumokit.inference.outputs.classification import class_loss
from pneumokit.inference.outputs.table import KINDS
from pneumokit.training.fitting.augmentation import augment
from pneumokit.training.fitting.cutmix import cutmix, has_boxed_finding
from pneumokit.training.fitting.passes import forward_pass
from pneumokit.training.networks.network import Network
from pneumokit.training.preparing.examples import Batch, Examples
from pneumokit.training.recipe import Recipe

_AUXILIARY_WEIGHT = 0.3  # Of GoogLeNet's side heads, as its authors set it.


class Objective(nn.Module):
    """A recipe's loss on its training examples: each output's own, weighted and summed."""

    class_weights: Tensor

    def __init__(self, network: Network, recipe: Recipe, examples: Examples) -> None:
        super().__init__()
        self.network, self.recipe, self.examples = network, recipe, examples
        counts = np.bincount(examples.truth[examples.truth >= 0], minlength=len(examples.classes))
        self.register_buffer("class_weights", class_weights(recipe, counts))
        self.labels: dict[str, NDArray[Any]] = {
            kind: KINDS[kind].labels(examples.cases, examples.classes).astype(np.float32)
            for kind in network.trained_kinds
        }
        self.labels["classification"] = short_of_boxes(examples)

    def forward(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The loss on an augmented batch; and its classification loss and accuracy, (2,)."""
        films = cutmix(batch, self.examples, self.recipe.augment.graft)
        films, masks = augment(films / 255, batch.masks, self.recipe.augment)
        batch = replace(batch, films=films * 255, masks=masks)
        return self.loss(batch, *forward_pass(self.network, batch.films))

    def loss(
        self, batch: Batch, logits: Tensor, others: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """As `forward`, from the network's outputs."""
        # Where boxes have not set a map's level, the classifier learns to make up for its vote.
        voted = self.network.with_votes(logits, others)
        logits = torch.where(batch.labels["classification"][:, None], voted, logits)
        loss = self._class_loss(logits, batch.truth)
        right = (logits.argmax(dim=1) == batch.truth).sum() / (batch.truth >= 0).sum().clamp(min=1)
        metrics = torch.stack([loss.detach(), right])
        for side_logits in getattr(self.network.backbone, "auxiliary", ()):
            loss = loss + _AUXILIARY_WEIGHT * self._class_loss(side_logits.float(), batch.truth)
        for name, values in others.items():
            own = KINDS[name].loss(values, batch.masks.get(name), batch.labels[name])
            loss = loss + getattr(self.recipe, KINDS[name].weight) * own
        return loss, metrics

    def _class_loss(self, logits: Tensor, truth: Tensor) -> Tensor:
        return class_loss(logits, truth, self.class_weights, self.recipe.label_smoothing)


def class_weights(recipe: Recipe, counts: NDArray[np.intp]) -> Tensor:
    """For each class: 1, or the inverse proportion exponential function (IPEF) of its share."""
    if recipe.loss != "ipef":
        return torch.ones(len(counts))
    falling = np.exp(-recipe.ipef_base * counts / counts.sum())
    return torch.from_numpy(recipe.ipef_bias + (1 - recipe.ipef_bias) * falling).float()


def short_of_boxes(examples: Examples) -> NDArray[np.bool_]:
    """The films of each data set in which fewer than half of the ill films have boxes."""
    sets = np.unique([case.data_set for case in examples.cases], return_inverse=True)[1]
    boxed = np.bincount(sets, [has_boxed_finding(c, examples.classes) for c in examples.cases])
    return np.asarray((2 * boxed < np.bincount(sets, examples.truth > 0))[sets])
