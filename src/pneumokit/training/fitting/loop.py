"""The one training loop."""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from itertools import islice
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score
from torch import Tensor

from pneumokit.datasets.labels import has_normal_class
from pneumokit.errors import DivergedError
from pneumokit.evaluation.calibration import fit_calibration
from pneumokit.inference.card import Calibration
from pneumokit.inference.model_file import Logits
from pneumokit.progress import log, track
from pneumokit.training import team
from pneumokit.training.films.examples import Examples
from pneumokit.training.fitting.augmentation import augment
from pneumokit.training.fitting.depthwise import quick_depthwise
from pneumokit.training.fitting.device import has_fast_bfloat16
from pneumokit.training.fitting.grafting import graft
from pneumokit.training.fitting.idle_taps import guard_idle_taps
from pneumokit.training.fitting.losses import class_loss, class_weights
from pneumokit.training.fitting.sampling import draw, film_shares
from pneumokit.training.fitting.schedule import (
    epochs_since_best,
    is_over,
    learning_rate,
    snapshot_epochs,
)
from pneumokit.training.fitting.state import State, save_tensors
from pneumokit.training.networks.lesion_map import box_loss, short_of_boxes, with_vote
from pneumokit.training.networks.network import Network
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder

_SECONDS_BETWEEN_CHECKPOINTS = 60
_AUXILIARY_WEIGHT = 0.3  # Of GoogLeNet's side heads, as its authors set it.
_DIVERGED = "Training diverged. Start again with a lower --set learning_rate."


def fit(
    network: Network,
    recipe: Recipe,
    training: Examples,
    validation: Examples,
    run: RunFolder,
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
    weights = class_weights(
        recipe, np.bincount(training.truth, minlength=len(training.classes))
    ).to(state.device)
    grafted = recipe.augment.graft * has_normal_class(training.classes)
    shares = film_shares(training, recipe)
    marks = np.stack([training.boxed, short_of_boxes(training)])
    guard_idle_taps(state.network, recipe.image_size)
    while not is_over(recipe, state.history):
        epoch = len(state.history)
        started = saved = time.monotonic()
        random = np.random.default_rng([recipe.seed, epoch])
        batches = draw(shares, steps * batch_size, random)
        seeds = random.integers(2**62, size=steps)
        remaining = range(state.step - epoch * steps, steps)
        state.network.freeze(1 if epoch < recipe.frozen_epochs else recipe.freeze)
        for step in track(remaining, f"Epoch {epoch + 1} of {recipe.epochs}", len(remaining)):
            torch.manual_seed(int(seeds[step]) + team.rank())
            state.set_rate(
                learning_rate(recipe, state.history, (state.step + 0.5) / (steps * recipe.epochs))
            )
            picks = batches[step * batch_size : (step + 1) * batch_size][team.rank() :: team.size()]
            films, masks, truth = training.batch(picks, state.device)
            films = graft(films, masks, training, picks, grafted)
            marked = torch.from_numpy(marks[:, picks]).to(state.device)
            _take_step(state, recipe, (films, masks, truth, *marked), weights)
            if time.monotonic() - saved > _SECONDS_BETWEEN_CHECKPOINTS:
                state.save(run.checkpoint)
                saved = time.monotonic()
        figures: dict[str, Any] = {name: total / steps for name, total in state.totals.items()}
        # Each process's batch normalisation has seen only its own share of the films.
        for own in dict.fromkeys((state.network, state.average)):
            team.average(buffer for buffer in own.buffers() if buffer.is_floating_point())
        logits = network_logits(state.average, validation, recipe)
        figures |= _figures(logits, validation.truth)
        _end_epoch(state, recipe, run, figures, time.monotonic() - started)
        if after_epoch:
            after_epoch(logits)
    run.update(history=state.history)
    team.wait()


def _take_step(state: State, recipe: Recipe, batch: tuple[Tensor, ...], weights: Tensor) -> None:
    films, masks, truth, boxed, untaught = batch
    films, masks = augment(films / 255, masks, recipe.augment)
    logits, maps = _forward(state.network, films * 255)
    if maps is not None:
        # The map's level is arbitrary where boxes have not taught it, so the classifier makes up.
        voted = with_vote(logits, maps.detach(), recipe.lesion_vote)
        logits = torch.where(untaught[:, None], voted, logits)
    loss = class_loss(logits, truth, weights, recipe.label_smoothing)
    figures = torch.stack([loss.detach(), (logits.argmax(dim=1) == truth).float().mean()])
    for side_logits in getattr(state.network.backbone, "auxiliary", ()):
        loss = loss + _AUXILIARY_WEIGHT * class_loss(
            side_logits.float(), truth, weights, recipe.label_smoothing
        )
    if maps is not None:
        loss = loss + recipe.lesion_weight * box_loss(maps, masks, boxed)
    loss.backward()
    team.average([figures, *(w.grad for w in state.network.parameters() if w.grad is not None)])
    for name, value in zip(state.totals, figures.tolist(), strict=True):
        state.totals[name] += value
    if not math.isfinite(state.totals["training_loss"]):
        raise DivergedError(_DIVERGED)
    state.optimiser.step()
    state.optimiser.zero_grad()
    state.step += 1
    state.update_average(recipe.averaging)


def _end_epoch(
    state: State, recipe: Recipe, run: RunFolder, figures: dict[str, Any], seconds: float
) -> None:
    epoch = len(state.history) + 1
    state.history.append({"epoch": epoch, **figures, "seconds": seconds})
    state.totals = dict.fromkeys(state.totals, 0.0)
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


def _forward(network: Network, films: Tensor) -> tuple[Tensor, Tensor | None]:
    """The classifier's logits, and the lesion map where there is one to train."""
    device = films.device
    mixed = has_fast_bfloat16(device)
    quicker = quick_depthwise(network) if mixed and device.type == "cpu" else nullcontext()
    with torch.autocast(device.type, torch.bfloat16, enabled=mixed), quicker:
        features = network.features(films.contiguous(memory_format=torch.channels_last))
        logits = network.classify(features)[0].float()
        return logits, None if network.lesions is None else network.lesions(features[0]).float()


@torch.no_grad()
def network_logits(network: Network, examples: Examples, recipe: Recipe) -> Logits:
    """The logits of each film as it is, (films, classes)."""
    device = network.eval().classifier.weight.device
    logits = torch.zeros(len(examples), len(examples.classes))
    for picks in islice(examples.in_turn(recipe.batch_size), team.rank(), None, team.size()):
        own, maps = _forward(network, examples.batch(picks, device)[0])
        logits[picks] = (own if maps is None else with_vote(own, maps, recipe.lesion_vote)).cpu()
    team.add_up(logits)
    if not logits.isfinite().all():
        raise DivergedError(_DIVERGED)
    return logits.numpy()


def calibrated_figures(logits: Logits, validation: Examples) -> tuple[dict[str, Any], Calibration]:
    """Figures by case after calibration, so that a network is not judged by its boldness."""
    logits, truth = validation.by_case(logits)
    calibration = fit_calibration(logits, truth)
    return _figures(np.log(calibration.probabilities(logits).clip(1e-300)), truth), calibration


def _figures(logits: NDArray[np.floating], truth: NDArray[np.intp]) -> dict[str, Any]:
    """Loss, accuracy, and the mean AUC of the classes, which is None where there is only one."""
    scores, present = log_softmax(logits, axis=1), np.unique(truth)
    aucs = [
        roc_auc_score(truth == index, scores[:, index]) for index in present if len(present) > 1
    ]
    return {
        "validation_loss": float(-scores[np.arange(len(truth)), truth].mean()),
        "validation_accuracy": float((scores.argmax(axis=1) == truth).mean()),
        "validation_auc": float(np.mean(aucs)) if aucs else None,
    }
