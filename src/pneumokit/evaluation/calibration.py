"""Fitting calibration and the threshold on held-out films."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import minimize
from scipy.special import log_softmax

from pneumokit.datasets.cases import Case
from pneumokit.inference.card import Calibration

_HIGHEST_THRESHOLD = 0.5


def fit_calibration(
    logits: NDArray[np.floating], truth: NDArray[np.intp], *, keep_calls: bool = False
) -> Calibration:
    """Platt scaling, for any number of classes: one scale, and an offset for each.

    `keep_calls` is temperature scaling: the scale alone, which keeps each film's likeliest class.
    """
    classes = logits.shape[1]
    scores = logits.astype(np.float64)
    # Platt's softened targets: a few films, all right, are no proof of certainty.
    doubt = 1 / (np.bincount(truth, minlength=classes)[truth, None] + 2)
    targets = np.where(np.eye(classes, dtype=bool)[truth], 1 - doubt, doubt / (classes - 1))

    def loss(weights: NDArray[np.float64]) -> tuple[float, NDArray[np.float64]]:
        logs = log_softmax(weights[0] * scores + weights[1:], axis=1)
        errors = np.exp(logs) - targets
        gradient = np.r_[(errors * scores).sum(), errors.sum(axis=0)]
        return -(targets * logs).sum() / len(truth), gradient / len(truth)

    # A positive scale keeps the network's ranking.
    bounds = [(0.01, 100), *[(0, 0) if keep_calls else (None, None)] * classes]
    fitted = minimize(loss, np.r_[1.0, np.zeros(classes)], jac=True, bounds=bounds, tol=1e-12).x
    return Calibration(float(fitted[0]), tuple((fitted[1:] - fitted[1]).tolist()))


def fit_threshold(
    probabilities: NDArray[np.float64],
    truth: NDArray[np.intp],
    cases: Sequence[Case],
    sensitivity: float,
) -> float | None:
    """The highest threshold that reaches `sensitivity` in every data set and modality.

    It is never above one half: on easy data that would give away pneumonias for nothing.
    More than two classes have none.
    """
    if probabilities.shape[1] != 2:
        return None
    threshold = _HIGHEST_THRESHOLD
    names = np.array([f"{case.data_set} {case.modality}" for case in cases])
    for name in set(names[truth == 1]):
        positives = np.sort(probabilities[(truth == 1) & (names == name), 1])
        may_miss = int((1 - sensitivity) * len(positives) + 1e-9)
        if may_miss < len(positives):
            # A hair below the last film caught, so that another processor's rounding keeps it.
            threshold = min(threshold, float(positives[may_miss]) * (1 - 1e-4))
    return max(threshold, 1e-12)
