"""Distillation: a larger teacher is trained first, and the student then learns its outputs."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from pneumokit.errors import MissingWeightsError
from pneumokit.inference.outputs.table import KINDS
from pneumokit.training.fitting.objective import Objective
from pneumokit.training.fitting.passes import forward_pass
from pneumokit.training.networks.network import Network, seeded_network
from pneumokit.training.preparing.examples import Batch, Examples
from pneumokit.training.recipe import Recipe

_TEMPERATURE = 2.0  # So that a teacher's doubts about easy films still count.


def teacher_recipe(recipe: Recipe) -> Recipe:
    """The teacher trains as its student does, but for the `teacher.*` settings."""
    return replace(
        recipe,
        backbone=recipe.teacher.backbone,
        epochs=recipe.teacher.epochs,
        learning_rate=recipe.teacher.learning_rate,
        backbone_rate=recipe.teacher.backbone_rate,
        weights="",
        snapshots=0,
    )


def untrained_teacher(recipe: Recipe, classes: int, *, pretrained: bool) -> Network | None:
    """The recipe's teacher, if it has one."""
    if not recipe.teacher.backbone:
        return None
    try:
        return seeded_network(teacher_recipe(recipe), classes, pretrained=pretrained)
    except MissingWeightsError as error:
        raise MissingWeightsError(
            f"The pretrained weights of the teacher {recipe.teacher.backbone} cannot be had. "
            "Choose another teacher.backbone, or none."
        ) from error


class Distillation(Objective):
    """The student's objective, of which matching the teacher takes `teacher.share`."""

    def __init__(
        self, student: Network, recipe: Recipe, examples: Examples, teacher: Network
    ) -> None:
        super().__init__(student, recipe, examples)
        self.teacher = teacher.eval().requires_grad_(False)

    def loss(
        self, batch: Batch, logits: Tensor, others: dict[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        supervised, metrics = super().loss(batch, logits, others)
        with torch.no_grad():
            target_logits, targets = forward_pass(self.teacher, batch.films)
        distilled = logit_distillation(
            self.network.with_votes(logits, others), self.teacher.with_votes(target_logits, targets)
        )
        for kind, values in others.items():
            weight = getattr(self.recipe, KINDS[kind].weight)
            distilled = distilled + weight * map_distillation(values, targets[kind])
        return supervised.lerp(distilled, self.recipe.teacher.share), metrics


def logit_distillation(student: Tensor, teacher: Tensor) -> Tensor:
    """Cross-entropy between both networks' logits (n, classes), softened by the temperature."""
    softened = (teacher / _TEMPERATURE).softmax(dim=1)
    return _TEMPERATURE**2 * functional.cross_entropy(student / _TEMPERATURE, softened)


def map_distillation(student: Tensor, teacher: Tensor) -> Tensor:
    """Binary cross-entropy between both networks' log-odds (n, channels, h, w), of any sizes."""
    resized = functional.interpolate(teacher, student.shape[2:], mode="bilinear")
    return functional.binary_cross_entropy_with_logits(student, resized.sigmoid())
