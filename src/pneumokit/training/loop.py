"""The one training loop."""

import math
import time
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch.nn import functional

from pneumokit.errors import PneumokitError
from pneumokit.progress import log, track
from pneumokit.training.augmentation import augment
from pneumokit.training.depthwise import quick_depthwise
from pneumokit.training.device import has_fast_bfloat16
from pneumokit.training.examples import Examples
from pneumokit.training.losses import lesion_loss
from pneumokit.training.network import Network
from pneumokit.training.recipe import Recipe
from pneumokit.training.state import State

_SECONDS_BETWEEN_CHECKPOINTS = 60
_WARM_UP = 0.1


def fit(
    state: State, recipe: Recipe, training: Examples, validation: Examples, checkpoint: Path
) -> None:
    """Train from wherever `state` stands to the recipe's last epoch.

    Every step's randomness comes from the seed and the step's number alone, so a resumed run ends
    where an unbroken one would.
    """
    steps = math.ceil(len(training) / recipe.batch_size)
    # Whole batches only: batch normalisation can't learn from a last batch of one.
    batch_size = min(recipe.batch_size, max(2, len(training)))
    for epoch in range(len(state.history), recipe.epochs):
        started = saved = time.monotonic()
        random = np.random.default_rng([recipe.seed, epoch])
        batches = training.draw(steps * batch_size, random, balance=recipe.balance)
        seeds = random.integers(2**62, size=steps)
        remaining = range(state.step - epoch * steps, steps)
        state.network.train()
        for step in track(remaining, f"Epoch {epoch + 1} of {recipe.epochs}", len(remaining)):
            torch.manual_seed(int(seeds[step]))
            picks = batches[step * batch_size : (step + 1) * batch_size]
            _take_step(state, recipe, training, picks, (state.step + 0.5) / (steps * recipe.epochs))
            if time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS:
                state.save(checkpoint)
                saved = time.monotonic()
        figures = {
            "training_loss": state.epoch_loss / steps,
            **_validate(state, recipe, validation),
        }
        state.history.append({"epoch": epoch + 1, **figures})
        state.epoch_loss = 0.0
        state.save(checkpoint)
        told = ", ".join(
            f"{k.replace('_', ' ')} {v:.3f}" for k, v in figures.items() if v is not None
        )
        log.info(
            "Epoch %d of %d: %s (%.0f s)",
            epoch + 1,
            recipe.epochs,
            told,
            time.monotonic() - started,
        )


def _take_step(
    state: State, recipe: Recipe, training: Examples, picks: NDArray[np.intp], progress: float
) -> None:
    device = state.network.classifier.weight.device
    films, masks, truth = training.batch(picks, device)
    boxed = (truth > 0) & masks.flatten(1).any(dim=1)
    films, masks = augment(films / 255, masks, recipe.augment)
    logits, maps = _forward(state.network, films * 255)
    loss = functional.cross_entropy(logits, truth, label_smoothing=recipe.label_smoothing)
    state.epoch_loss += loss.item()
    if state.network.lesions is not None:
        loss = loss + recipe.lesion_weight * lesion_loss(maps, masks, boxed)
    if not math.isfinite(state.epoch_loss):
        raise PneumokitError("Training diverged. Start again with a lower --set learning_rate.")
    for group in state.optimiser.param_groups:
        cosine = (1 + math.cos(math.pi * progress)) / 2
        group["lr"] = recipe.learning_rate * min(progress / _WARM_UP, cosine)
    loss.backward()
    state.optimiser.step()
    state.optimiser.zero_grad()
    state.step += 1
    state.update_average(recipe.averaging)


def _forward(network: Network, films: Tensor) -> tuple[Tensor, Tensor]:
    device = films.device
    mixed = has_fast_bfloat16(device)
    quicker = quick_depthwise(network) if mixed and device.type == "cpu" else nullcontext()
    with torch.autocast(device.type, torch.bfloat16, enabled=mixed), quicker:
        logits, maps = network(films.contiguous(memory_format=torch.channels_last))
    return logits.float(), maps.float()


@torch.no_grad()
def _validate(state: State, recipe: Recipe, validation: Examples) -> dict[str, float | None]:
    device = state.network.classifier.weight.device
    batches = (
        validation.batch(picks, device)[0] for picks in validation.in_turn(recipe.batch_size)
    )
    logits = torch.cat([_forward(state.average, films)[0] for films in batches]).cpu()
    if not logits.isfinite().all():
        raise PneumokitError("Training diverged. Start again with a lower --set learning_rate.")
    truth = validation.truth
    scores = logits.log_softmax(dim=1).numpy()
    aucs = [roc_auc_score(truth == index, scores[:, index]) for index in np.unique(truth)]
    return {
        "validation_loss": functional.cross_entropy(logits, torch.from_numpy(truth)).item(),
        "validation_accuracy": float((scores.argmax(axis=1) == truth).mean()),
        "validation_auc": float(np.mean(aucs)),
    }
