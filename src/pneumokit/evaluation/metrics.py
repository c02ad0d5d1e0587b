"""Every metric, for many resamples of the patients at once."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

Values = NDArray[np.float64]
"""One value for each resample; not a number where the metric is undefined."""
Draws = NDArray[np.float64]
"""Shape (patients, resamples): how often each patient was drawn."""

_BINS = 10
_CLASS_METRICS = ("precision", "sensitivity", "specificity", "f1", "auc", "average_precision")


@dataclass(frozen=True, eq=False)
class Scores:
    """For each film: its class, its probabilities (films, classes), the call, its patient."""

    truth: NDArray[np.intp]
    probabilities: NDArray[np.float64]
    called: NDArray[np.intp]
    patients: NDArray[np.intp]

    def subset(self, keep: NDArray[np.bool_]) -> "Scores":
        """Some of the films, with their patients numbered from 0 again."""
        patients = np.unique(self.patients[keep], return_inverse=True)[1]
        return Scores(self.truth[keep], self.probabilities[keep], self.called[keep], patients)

    def pools(self) -> dict[str, NDArray[np.bool_]]:
        """For each metric that is a share of right calls, the films that it is taken over."""
        pools = {"accuracy": np.ones(len(self.truth), bool)}
        if self.probabilities.shape[1] == 2:
            pools |= {"sensitivity": self.truth == 1, "specificity": self.truth == 0}
        return pools

    def total(
        self, draws: Draws, amounts: NDArray[Any], bins: NDArray[np.intp] | None = None
    ) -> Values:
        """Each resample's sum of `amounts` over its films: (resamples,), or (bins, resamples)."""
        rows = np.zeros_like(self.patients) if bins is None else bins
        shape = (int(rows.max(initial=0)) + 1, len(draws))
        sums: Values = csr_array((amounts.astype(np.float64), (rows, self.patients)), shape) @ draws
        return sums[0] if bins is None else sums

    def share(self, draws: Draws, hits: NDArray[np.bool_], among: NDArray[np.bool_]) -> Values:
        """Each resample's share of `hits` in the films `among`."""
        return ratio(self.total(draws, hits & among), self.total(draws, among))


def ratio(above: Values, below: Values) -> Values:
    """Division that is undefined, without a warning, at zero."""
    quotient: Values = np.divide(above, below, out=np.full_like(above, np.nan), where=below != 0)
    return quotient


def class_metrics(scores: Scores, index: int, draws: Draws) -> dict[str, Values]:
    """One class against the rest."""
    actual, called = scores.truth == index, scores.called == index
    probability = scores.probabilities[:, index]
    everyone = np.ones_like(actual)
    films = scores.total(draws, everyone)
    sensitivity = scores.share(draws, called, actual)
    specificity = scores.share(draws, ~called, ~actual)
    own = np.where(actual, probability, 1 - probability)
    return {
        "accuracy": scores.share(draws, actual == called, everyone),
        "balanced_accuracy": (sensitivity + specificity) / 2,
        "precision": scores.share(draws, actual, called),
        "sensitivity": sensitivity,
        "specificity": specificity,
        "f1": ratio(
            2 * scores.total(draws, actual & called), scores.total(draws, 1 * actual + called)
        ),
        "kappa": _kappa(scores, actual.astype(np.intp), called.astype(np.intp), draws),
        **ranking_metrics(scores, index, draws),
        "loss": ratio(scores.total(draws, _surprise(own)), films),
        "brier": ratio(scores.total(draws, (1 - own) ** 2), films),
    }


def overall_metrics(
    scores: Scores, by_class: list[dict[str, Values]], draws: Draws
) -> dict[str, Values]:
    """Of two classes, the positive one's figures; of more, means over the classes that occur."""
    if len(by_class) == 2:
        return by_class[1]
    everyone = np.ones(len(scores.truth), bool)
    films = scores.total(draws, everyone)
    present = [by_class[index] for index in np.unique(scores.truth)]
    # A class that is never called has no precision, and must not raise the mean by dropping out.
    means = {
        name: np.mean(
            [np.nan_to_num(c[name]) if name == "precision" else c[name] for c in present], axis=0
        )
        for name in _CLASS_METRICS
    }
    actual = np.eye(len(by_class))[scores.truth]
    return {
        "accuracy": scores.share(draws, scores.truth == scores.called, everyone),
        "balanced_accuracy": means["sensitivity"],
        **means,
        "kappa": _kappa(scores, scores.truth, scores.called, draws),
        "loss": ratio(
            scores.total(draws, _surprise((actual * scores.probabilities).sum(axis=1))), films
        ),
        "brier": ratio(
            scores.total(draws, ((actual - scores.probabilities) ** 2).sum(axis=1) / 2), films
        ),
    }


def ranking_metrics(scores: Scores, index: int, draws: Draws) -> dict[str, Values]:
    """ROC AUC, with ties counted as half, and average precision."""
    actual = scores.truth == index
    ranks = np.unique(-scores.probabilities[:, index], return_inverse=True)[1]
    positives, negatives = scores.total(draws, actual, ranks), scores.total(draws, ~actual, ranks)
    found, alarms = positives.cumsum(axis=0), negatives.cumsum(axis=0)
    ordered_pairs = (negatives * (found - positives / 2)).sum(axis=0)
    precisions = (positives * found / np.maximum(found + alarms, 1)).sum(axis=0)
    return {
        "auc": ratio(ordered_pairs, found[-1] * alarms[-1]),
        "average_precision": ratio(precisions, found[-1] * (alarms[-1] > 0)),
    }


def calibration_bins(probability: NDArray[np.float64]) -> NDArray[np.intp]:
    """Each probability's bin, of ten equal ones."""
    return np.asarray(np.minimum(probability * _BINS, _BINS - 1), np.intp)


def calibration_gaps(scores: Scores, index: int | None, draws: Draws) -> Values:
    """(bins, resamples): observed less expected, per film. None takes each film's likeliest."""
    chosen = (
        scores.probabilities.argmax(axis=1) if index is None else np.full_like(scores.truth, index)
    )
    probability = scores.probabilities[np.arange(len(chosen)), chosen]
    bins = calibration_bins(probability)
    gaps = scores.total(draws, (scores.truth == chosen) - probability, bins)
    return ratio(gaps, scores.total(draws, np.ones_like(bins)))


def _kappa(
    scores: Scores, truth: NDArray[np.intp], called: NDArray[np.intp], draws: Draws
) -> Values:
    ones = np.ones_like(truth)
    films = scores.total(draws, ones)
    margins = zip(scores.total(draws, ones, truth), scores.total(draws, ones, called), strict=False)
    chance = np.sum([actual * said for actual, said in margins], axis=0)
    return ratio(scores.total(draws, truth == called) * films - chance, films**2 - chance)


def _surprise(probability: NDArray[np.float64]) -> NDArray[np.float64]:
    surprise: NDArray[np.float64] = -np.log(probability.clip(np.finfo(np.float64).eps))
    return surprise
