"""The validation figures that epochs, rounds and trials are judged by."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score

from pneumokit.evaluation.calibration import fit_calibration
from pneumokit.inference.card import Calibration
from pneumokit.inference.model_file import Logits
from pneumokit.training.films.examples import Examples


def calibrated_figures(logits: Logits, validation: Examples) -> tuple[dict[str, Any], Calibration]:
    """Figures by case after calibration, so that a network is not judged by its boldness."""
    logits, truth = validation.by_case(logits)
    calibration = fit_calibration(logits, truth)
    return validation_figures(
        np.log(calibration.probabilities(logits).clip(1e-300)), truth
    ), calibration


def validation_figures(logits: NDArray[np.floating], truth: NDArray[np.intp]) -> dict[str, Any]:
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
