"""The one training loop."""

import math
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from pneumokit.inference.model_file import Logits
from pneumokit.progress import log, track
from pneumokit.training import team
from pneumokit.training.films.examples import Examples
from pneumokit.training.fitting.idle_taps import guard_idle_taps
from pneumokit.training.fitting.judging import validation_figures
from pneumokit.training.fitting.objective import Objective
from pneumokit.training.fitting.passes import network_logits
from pneumokit.training.fitting.sampling import draw, film_shares
from pneumokit.training.fitting.schedule import (
    epochs_since_best,
    is_over,
    learning_rate,
    snapshot_epochs,
)
from pneumokit.training.fitting.state import State, save_tensors
from pneumokit.training.networks.network import Network
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder

_SECONDS_BETWEEN_CHECKPOINTS = 60


def fit(
    network: Network,
    recipe: Recipe,
    training: Examples,
    validation: Examples,
    run: RunFolder,
    *,
    teacher: Network | None = None,
    after_epoch: Callable[[Logits], None] | None = None,
) -> None:
    """Train from the run's checkpoint, if it has one, and leave the chosen epoch's weights there.

    Every step's randomness comes from the seed and the step's number alone, so a resumed run ends
    where an unbroken one would. `after_epoch` is given the validation logits.
    """
    state = State(network, recipe)
    if run.checkpoint.exists():
        state.restore(run.checkpoint)
        log.info("Resuming after step %d.", state.step)
    steps = math.ceil(len(training) / recipe.batch_size)
    # Whole batches only: batch normalisation can't learn from a last batch of one.
    batch_size = min(recipe.batch_size, max(2 * team.size(), len(training)))
    objective = Objective(recipe, training, state.device, teacher)
    shares = film_shares(training, recipe)
    guard_idle_taps(state.network, recipe.image_size)
    while not is_over(recipe, state.history):
        epoch = len(state.history)
        started = saved = time.monotonic()
        random = np.random.default_rng([recipe.seed, epoch])
        batches = draw(shares, steps * batch_size, random)
        seeds = random.integers(2**62, size=steps)
        remaining = range(state.step - epoch * steps, steps)
        state.network.freeze(1 if epoch < recipe.frozen_epochs else recipe.freeze)
        picks = batches.reshape(steps, -1)[remaining.start :, team.rank() :: team.size()]
        loaded = track(
            training.batches(picks, state.device),
            f"Epoch {epoch + 1} of {recipe.epochs}",
            len(picks),
        )
        for batch, step in zip(loaded, remaining, strict=True):
            torch.manual_seed(int(seeds[step]) + team.rank())
            state.set_rate(
                learning_rate(recipe, state.history, (state.step + 0.5) / (steps * recipe.epochs))
            )
            _take_step(state, recipe, *objective.loss(state.network, batch))
            if time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS:
                state.save(run.checkpoint)
                saved = time.monotonic()
        figures: dict[str, Any] = {
            name: total / steps for name, total in state.read_totals().items()
        }
        # Each process's batch normalisation has seen only its own share of the films.
        for own in dict.fromkeys((state.network, state.average)):
            team.average(buffer for buffer in own.buffers() if buffer.is_floating_point())
        logits = network_logits(state.average, validation, recipe.batch_size)
        figures |= validation_figures(*validation.by_case(logits))
        _end_epoch(state, recipe, run, figures, time.monotonic() - started)
        if after_epoch:
            after_epoch(logits)
    run.update(history=state.history)
    team.wait()


def _take_step(state: State, recipe: Recipe, loss: Tensor, figures: Tensor) -> None:
    loss.backward()
    team.average([figures, *(w.grad for w in state.network.parameters() if w.grad is not None)])
    state.totals += figures
    state.optimiser.step()
    state.optimiser.zero_grad()
    state.step += 1
    state.update_average(recipe.averaging)


def _end_epoch(
    state: State, recipe: Recipe, run: RunFolder, figures: dict[str, Any], seconds: float
) -> None:
    epoch = len(state.history) + 1
    state.history.append({"epoch": epoch, **figures, "seconds": seconds})
    state.totals.zero_()
    # Before the checkpoint, so that a kill between them only repeats the epoch.
    if epoch in snapshot_epochs(recipe):
        save_tensors(run.snapshot(epoch), state.average.state_dict())
    best = epochs_since_best(state.history) == 0
    if best if recipe.keep == "best" else is_over(recipe, state.history):
        save_tensors(run.weights, state.average.state_dict())
        run.update(kept_epoch=epoch)
    state.save(run.checkpoint)
    auc = figures["validation_auc"]
    log.info(
        "Epoch %d of %d: loss %.3f; validation loss %.3f, accuracy %.3f, AUC %s (%.0f s)",
        epoch,
        recipe.epochs,
        *(figures[name] for name in ("training_loss", "validation_loss", "validation_accuracy")),
        "undefined" if auc is None else f"{auc:.3f}",
        seconds,
    )
