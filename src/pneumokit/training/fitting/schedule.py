"""The learning rate, and when to stop. Both follow from the epochs so far, so a run can resume."""

import math
from collections.abc import Sequence
from typing import Any

from pneumokit.training.recipe import Recipe

History = Sequence[dict[str, Any]]
_WARM_UP = 0.1


def learning_rate(recipe: Recipe, history: History, progress: float) -> float:
    """The rate in the epoch after `history`, when `progress` of all the planned steps are done."""
    if recipe.schedule == "cosine":
        cosine = (1 + math.cos(math.pi * progress)) / 2
        return recipe.learning_rate * min(progress / _WARM_UP, cosine)
    cuts = 0
    if recipe.schedule == "step":
        cuts = len(history) // recipe.decay_epochs
    elif recipe.schedule == "plateau":
        waits = (epochs_since_best(history[:end]) for end in range(1, len(history) + 1))
        cuts = sum(wait > 0 and wait % recipe.decay_epochs == 0 for wait in waits)
    floor = min(recipe.least_rate, recipe.learning_rate)
    return max(recipe.learning_rate * recipe.decay**cuts, floor)


def epochs_since_best(history: History) -> int:
    """How long ago the validation loss was lowest."""
    losses = [epoch["validation_loss"] for epoch in history]
    return len(losses) - 1 - losses.index(min(losses))


def is_over(recipe: Recipe, history: History) -> bool:
    """Whether the last epoch is done, or patience has run out."""
    stalled = bool(history) and 0 < recipe.patience <= epochs_since_best(history)
    return len(history) >= recipe.epochs or stalled


def kept_epoch(recipe: Recipe, history: History) -> int:
    """The epoch whose weights make the model, or 0 while that is still to come."""
    if recipe.keep == "best":
        return len(history) - epochs_since_best(history)
    return len(history) if is_over(recipe, history) else 0


def snapshot_epochs(recipe: Recipe) -> set[int]:
    """The epochs whose weights are saved for `explain`, spread from the first on."""
    spread = {1 + i * (recipe.epochs - 1) // recipe.snapshots for i in range(recipe.snapshots)}
    return spread - {recipe.epochs}
