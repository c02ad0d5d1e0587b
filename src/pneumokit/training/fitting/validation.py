"""The validation metrics by which epochs, rounds and trials are chosen."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score

from pneumokit.errors import DivergedError
from pneumokit.evaluation.calibration import fit_calibration
from pneumokit.inference.card import Calibration
from pneumokit.inference.outputs.kind import Values
from pneumokit.training.fitting.passes import forward_pass
from pneumokit.training.networks.network import Network
from pneumokit.training.preparing.examples import Examples
from pneumokit.training.recipe import Recipe

DIVERGED = "Training diverged. Start again with a lower --set learning_rate."


@torch.no_grad()
def network_logits(
    network: Network, examples: Examples, recipe: Recipe, share: slice = slice(None)
) -> Values:
    """The logits (examples, classes) without augmentation; zeros outside a `share` of them."""
    device = network.eval().classifier.weight.device
    logits = torch.zeros(len(examples), len(examples.classes))
    own = np.arange(len(examples))[share]
    picks = (own[i : i + recipe.batch_size] for i in range(0, len(own), recipe.batch_size))
    for batch in examples.batches(picks, device):
        logits[batch.picks] = network.with_votes(*forward_pass(network, batch.films)).cpu()
    if not logits.isfinite().all():
        raise DivergedError(DIVERGED)
    return logits.numpy()


def calibrated_metrics(logits: Values, validation: Examples) -> tuple[dict[str, Any], Calibration]:
    """Metrics by case after calibration, so that overconfidence does not count."""
    logits, truth = validation.by_case(logits)
    calibration = fit_calibration(logits, truth)
    calibrated = np.log(calibration.probabilities(logits).clip(1e-300))
    return validation_metrics(calibrated, truth), calibration


def validation_metrics(logits: NDArray[np.floating], truth: NDArray[np.intp]) -> dict[str, Any]:
    """Loss, accuracy, and the mean AUC of the classes, which is None where there is only one."""
    scores, present = log_softmax(logits, axis=1), np.unique(truth)
    aucs = [roc_auc_score(truth == c, scores[:, c]) for c in present if len(present) > 1]
    return {
        "validation_loss": float(-scores[np.arange(len(truth)), truth].mean()),
        "validation_accuracy": float((scores.argmax(axis=1) == truth).mean()),
        "validation_auc": float(np.mean(aucs)) if aucs else None,
    }
