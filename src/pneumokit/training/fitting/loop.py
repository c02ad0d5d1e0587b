"""The one training loop."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file
from torch import Tensor

from pneumokit.errors import UsageError
from pneumokit.inference.outputs.kind import Values
from pneumokit.progress import log, track
from pneumokit.training.fitting import distributed, schedule
from pneumokit.training.fitting.device import choose_device, keeping_freed_memory, memory_format
from pneumokit.training.fitting.idle_taps import guard_idle_taps
from pneumokit.training.fitting.objective import Objective
from pneumokit.training.fitting.sampling import draw, sampling_weights
from pneumokit.training.fitting.state import State, save_tensors
from pneumokit.training.fitting.validation import network_logits, validation_metrics
from pneumokit.training.networks.network import Network
from pneumokit.training.preparing.examples import Examples
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder

_SECONDS_BETWEEN_CHECKPOINTS = 60


@dataclass(frozen=True)
class Fitted:
    """A network, the file with the weights of its `kept_epoch`, and each epoch's metrics."""

    network: Network
    weights: Path
    history: schedule.History
    kept_epoch: int

    def load(self) -> Network:
        """The network, with those weights."""
        self.network.load_state_dict(load_file(self.weights))
        return self.network.eval()


def fit(
    objective: Objective,
    validation: Examples,
    run: RunFolder,
    *,
    weights: NDArray[np.float64] | None = None,
    after_epoch: Callable[[Values], None] | None = None,
) -> Fitted:
    """Minimise `objective`, from the run's checkpoint if it has one.

    Every step's randomness comes from the seed and the step's number alone, so a resumed run ends
    where an unbroken one would.

    Args:
        objective: The network, its recipe, its training examples and their loss.
        validation: The examples that each epoch is measured on.
        run: Where the checkpoint and the weights go.
        weights: Each training example's share of an epoch, in place of the recipe's balance.
        after_epoch: Is given the validation logits, and may raise to stop the training.
    """
    recipe = objective.recipe
    check_batch_size(recipe)
    if weights is None:
        weights = sampling_weights(objective.examples, recipe)
    job = partial(_run_epochs, objective.cpu(), validation, run, weights, after_epoch)
    history = distributed.on_every_rank(job)
    return Fitted(objective.network, run.weights, history, schedule.kept_epoch(recipe, history))


def check_batch_size(recipe: Recipe) -> None:
    """Refuse a batch that the processes cannot share."""
    processes = distributed.world_size()
    if recipe.batch_size % processes or recipe.batch_size < 2 * processes:
        raise UsageError(
            f"{processes} processes share each batch, so batch_size must be a multiple of "
            f"{processes}, and at least {2 * processes}."
        )


@keeping_freed_memory()
def _run_epochs(
    objective: Objective,
    validation: Examples,
    run: RunFolder,
    weights: NDArray[np.float64],
    after_epoch: Callable[[Values], None] | None,
) -> schedule.History:
    recipe, training = objective.recipe, objective.examples
    rank, processes = distributed.rank(), distributed.world_size()
    if not training.cache.path.exists():
        raise UsageError(f"Every machine must see {training.cache.path}. Use shared storage.")
    device = choose_device(recipe.device)
    objective.to(device).to(memory_format=memory_format(device))
    state = State(objective.network, recipe)
    if run.checkpoint.exists():
        state.restore(run.checkpoint)
        log.info("Resuming after step %d.", state.step)
    steps = math.ceil(len(training) / recipe.batch_size)
    # Whole batches only: batch normalisation can't learn from a last batch of one.
    batch_size = min(recipe.batch_size, max(2 * processes, len(training)))
    guard_idle_taps(state.network, recipe.image_size)
    while not schedule.is_over(recipe, state.history):
        epoch = len(state.history)
        started = saved = time.monotonic()
        random = np.random.default_rng([recipe.seed, epoch])
        picks = draw(weights, steps * batch_size, random).reshape(steps, -1)[:, rank::processes]
        seeds = random.integers(2**62, size=steps)
        picks = picks[state.step - epoch * steps :]
        state.network.freeze(1 if epoch < recipe.frozen_epochs else recipe.freeze)
        loss_of = distributed.synchronised(objective)  # Anew, since other weights may be frozen.
        batches = training.batches(picks, device, objective.labels)
        for batch in track(batches, f"Epoch {epoch + 1} of {recipe.epochs}", len(picks)):
            torch.manual_seed(int(seeds[state.step % steps]) + rank)
            progress = (state.step + 0.5) / (steps * recipe.epochs)
            state.set_rate(schedule.learning_rate(recipe, state.history, progress))
            _take_step(state, *loss_of(batch))
            if rank == 0 and time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS:
                state.save(run.checkpoint)
                saved = time.monotonic()
        metrics = {name: total / steps for name, total in state.read_totals().items()}
        share = network_logits(state.ema, validation, recipe, slice(rank, None, processes))
        logits = distributed.summed(torch.from_numpy(share)).numpy()
        metrics |= validation_metrics(*validation.by_case(logits))
        _end_epoch(state, recipe, run, metrics | {"seconds": time.monotonic() - started})
        if after_epoch:
            after_epoch(logits)
    return state.history


def _take_step(state: State, loss: Tensor, metrics: Tensor) -> None:
    loss.backward()
    state.optimiser.step()
    state.optimiser.zero_grad()
    state.totals += metrics
    state.step += 1
    state.update_ema()


def _end_epoch(state: State, recipe: Recipe, run: RunFolder, metrics: dict[str, Any]) -> None:
    epoch = len(state.history) + 1
    state.history.append({"epoch": epoch, **metrics})
    state.totals.zero_()
    if distributed.rank():
        return
    # Before the checkpoint, so that a kill between them only repeats the epoch.
    if epoch in schedule.snapshot_epochs(recipe):
        save_tensors(run.snapshot(epoch), state.ema.state_dict())
    if schedule.kept_epoch(recipe, state.history) == epoch:
        save_tensors(run.weights, state.ema.state_dict())
    state.save(run.checkpoint)
    auc = metrics["validation_auc"]
    log.info(
        "Epoch %d of %d: loss %.3f; validation loss %.3f, accuracy %.3f, AUC %s (%.0f s)",
        epoch,
        recipe.epochs,
        *(metrics[name] for name in ("training_loss", "validation_loss", "validation_accuracy")),
        "undefined" if auc is None else f"{auc:.3f}",
        metrics["seconds"],
    )
