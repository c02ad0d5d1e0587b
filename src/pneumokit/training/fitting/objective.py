"""From a batch's picks to the loss that a step lowers."""

import numpy as np
import torch
from torch import Tensor

from pneumokit.datasets.labels import has_negative_class
from pneumokit.training.films.examples import Batch, Examples
from pneumokit.training.fitting.augmentation import augment
from pneumokit.training.fitting.grafting import graft
from pneumokit.training.fitting.losses import class_loss, class_weights, imitation_loss
from pneumokit.training.fitting.passes import forward_pass
from pneumokit.training.networks.lesion_map import box_loss, short_of_boxes
from pneumokit.training.networks.network import Network
from pneumokit.training.recipe import Recipe

_AUXILIARY_WEIGHT = 0.3  # Of GoogLeNet's side heads, as its authors set it.


class Objective:
    """A recipe's loss on one training split, of which a `teacher` takes its share."""

    def __init__(
        self,
        recipe: Recipe,
        training: Examples,
        device: torch.device,
        teacher: Network | None = None,
    ) -> None:
        self._recipe, self._training, self._device = recipe, training, device
        self._teacher = teacher
        counts = np.bincount(training.truth, minlength=len(training.classes))
        self._weights = class_weights(recipe, counts).to(device)
        self._grafted = recipe.augment.graft * has_negative_class(training.classes)
        self._marks = np.stack([training.boxed, short_of_boxes(training)])

    def loss(self, network: Network, batch: Batch) -> tuple[Tensor, Tensor]:
        """The whole loss on these films, altered; and the labels' loss and accuracy, (2,)."""
        picks, films, masks, truth = batch
        films = graft(films, masks, self._training, picks, self._grafted)
        films, masks = augment(films / 255, masks, self._recipe.augment)
        marks = torch.from_numpy(self._marks[:, picks])
        boxed, untaught = marks.to(self._device, non_blocking=films.is_cuda)
        answer = forward_pass(network, films * 255)
        # The map's level is arbitrary where boxes have not taught it, so the classifier makes up.
        logits = torch.where(untaught[:, None], answer.logits, answer.own)
        loss = self._label_loss(logits, truth)
        figures = torch.stack([loss.detach(), (logits.argmax(dim=1) == truth).float().mean()])
        for side_logits in getattr(network.backbone, "auxiliary", ()):
            loss = loss + _AUXILIARY_WEIGHT * self._label_loss(side_logits.float(), truth)
        if answer.maps is not None:
            loss = loss + self._recipe.lesion_weight * box_loss(answer.maps, masks, boxed)
        if self._teacher is not None:
            with torch.no_grad():
                lesson = forward_pass(self._teacher, films * 255)
            imitation = imitation_loss(answer, lesson, self._recipe.lesion_weight)
            loss = loss.lerp(imitation, self._recipe.teacher.share)
        return loss, figures

    def _label_loss(self, logits: Tensor, truth: Tensor) -> Tensor:
        return class_loss(logits, truth, self._weights, self._recipe.label_smoothing)
