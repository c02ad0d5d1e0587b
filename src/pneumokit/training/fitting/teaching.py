"""Training the larger network that a model then imitates."""

from dataclasses import replace

from safetensors.torch import load_file

from pneumokit.errors import MissingWeightsError
from pneumokit.progress import log
from pneumokit.training.films.examples import Examples
from pneumokit.training.fitting.loop import fit
from pneumokit.training.fitting.starting import starting_network
from pneumokit.training.networks.network import Network
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder


def new_teacher(pupil: Network, recipe: Recipe, classes: int, *, fetch: bool) -> Network:
    """The recipe's teacher, untrained, with its pupil's kind of map."""
    lesion_map = pupil.lesions is not None
    try:
        return starting_network(_own_recipe(recipe), classes, lesion_map=lesion_map, fetch=fetch)
    except MissingWeightsError as error:
        raise MissingWeightsError(
            f"The pretrained weights of the teacher {recipe.teacher.backbone} cannot be had. "
            "Choose another teacher.backbone, or none."
        ) from error


def trained_teacher(
    pupil: Network, recipe: Recipe, training: Examples, validation: Examples, run: RunFolder
) -> Network | None:
    """The recipe's teacher, if it has one. It learns from its pupil's films, so it leaks none."""
    if not recipe.teacher.backbone:
        return None
    log.info("First its teacher, %s.", recipe.teacher.backbone)
    stage = RunFolder(run.work / "teacher", {})
    stage.work.mkdir(parents=True, exist_ok=True)
    teacher = new_teacher(pupil, recipe, len(training.classes), fetch=not stage.checkpoint.exists())
    fit(teacher, _own_recipe(recipe), training, validation, stage)
    teacher.load_state_dict(load_file(stage.weights))
    log.info("Now %s, as its pupil.", recipe.backbone)
    return teacher.eval()


def _own_recipe(recipe: Recipe) -> Recipe:
    return replace(
        recipe,
        backbone=recipe.teacher.backbone,
        epochs=recipe.teacher.epochs,
        learning_rate=recipe.teacher.learning_rate,
        backbone_rate=recipe.teacher.backbone_rate,
        weights="",
        snapshots=0,
    )
