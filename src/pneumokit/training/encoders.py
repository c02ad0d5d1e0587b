"""The fitting stage: one network for a modality, after its teacher if it has one."""

from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Self

from pneumokit.inference.card import Output
from pneumokit.inference.outputs.kind import Values
from pneumokit.inference.outputs.table import KINDS
from pneumokit.progress import log
from pneumokit.training.distillation import Distillation, teacher_recipe, untrained_teacher
from pneumokit.training.fitting.loop import Fitted, fit
from pneumokit.training.fitting.objective import Objective
from pneumokit.training.networks.network import Network, seeded_network
from pneumokit.training.preparing.prepared import Prepared
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder


@dataclass(frozen=True)
class Untrained:
    """A recipe's classifiers. Their other outputs depend on the training split, and come later."""

    recipe: Recipe
    network: Network
    teacher: Network | None

    @classmethod
    def from_recipe(cls, recipe: Recipe, classes: Sequence[str], *, download: bool = True) -> Self:
        """Without `download` the weights are random, for a checkpoint to replace."""
        pretrained = recipe.pretrained and download
        network = seeded_network(recipe, len(classes), pretrained=pretrained)
        return cls(recipe, network, untrained_teacher(recipe, len(classes), pretrained=pretrained))


def supervised_outputs(recipe: Recipe, prepared: Prepared) -> list[Output]:
    """The outputs beside the call that the recipe allows and the training films can supervise."""
    if len(prepared.modalities) > 1:  # Fused encoders must have the same outputs.
        return []
    cases = [prepared.cases[key] for key in prepared.keys("train", masks_only=True)]
    return [
        Output(kind.name, name, classes, kind.facts(cases))
        for name, kind in KINDS.items()
        if getattr(recipe, kind.weight, 0) and (classes := kind.classes(cases, prepared.classes))
    ]


def fit_encoder(
    untrained: Untrained,
    prepared: Prepared,
    modality: str,
    run: RunFolder,
    after_epoch: Callable[[Values], None] | None = None,
) -> Fitted:
    """Train a copy of the network on one modality's films. Its teacher sees only the same."""
    recipe, outputs = untrained.recipe, supervised_outputs(untrained.recipe, prepared)
    training = prepared.examples(prepared.keys("train", modality, masks_only=True))
    validation = prepared.examples(prepared.keys("val", modality))
    network = deepcopy(untrained.network).with_outputs(outputs, recipe)
    objective = Objective(network, recipe, training)
    if untrained.teacher is not None:
        log.info("Training the teacher, %s, for %s.", recipe.teacher.backbone, modality)
        teacher = deepcopy(untrained.teacher).with_outputs(outputs, recipe)
        own = Objective(teacher, teacher_recipe(recipe), training)
        teacher = fit(own, validation, RunFolder(run.work / "teacher")).load()
        objective = Distillation(network, recipe, training, teacher)
    log.info("Training %s for %s.", recipe.backbone, modality)
    fitted = fit(objective, validation, run, after_epoch=after_epoch)
    run.save(replace(run.record(), history=fitted.history, kept_epoch=fitted.kept_epoch))
    return fitted
