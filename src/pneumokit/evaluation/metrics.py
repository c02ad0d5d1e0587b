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
_MACRO_AVERAGED = ("sensitivity", "specificity", "f1", "auc", "average_precision")


@dataclass(frozen=True, eq=False)
class Scores:
    """For each film: its class, probabilities (films, classes), predicted class and patient."""

    truth: NDArray[np.intp]
    probabilities: NDArray[np.float64]
    predicted: NDArray[np.intp]
    patients: NDArray[np.intp]

    @property
    def correct(self) -> NDArray[np.bool_]:
        """Which films were predicted right."""
        return np.asarray(self.truth == self.predicted)

    @property
    def is_binary(self) -> bool:
        """Whether there are two classes, of which the last is the positive one."""
        return bool(self.probabilities.shape[1] == 2)

    def subset(self, keep: NDArray[np.bool_] | NDArray[np.intp]) -> "Scores":
        """Some of the films, with their patients numbered from 0 again."""
        patients = np.unique(self.patients[keep], return_inverse=True)[1]
        return Scores(self.truth[keep], self.probabilities[keep], self.predicted[keep], patients)

    def against_rest(self, index: int) -> "Scores":
        """The same films as a binary task, in which the class `index` is positive."""
        probability = self.probabilities[:, index]
        both = np.stack([1 - probability, probability], axis=1)
        return Scores(1 * (self.truth == index), both, 1 * (self.predicted == index), self.patients)

    def patient_count(self, among: NDArray[np.bool_] | slice = slice(None)) -> int:
        """How many patients the films `among` are from."""
        return len(np.unique(self.patients[among]))

    def denominators(self) -> dict[str, NDArray[np.bool_]]:
        """For each metric that is a share of correct predictions, the films that it is over."""
        films = {"accuracy": np.ones(len(self.truth), bool)}
        if self.is_binary:
            films |= {"sensitivity": self.truth == 1, "specificity": self.truth == 0}
        return films

    def total(
        self, draws: Draws, amounts: NDArray[Any], bins: NDArray[np.intp] | None = None
    ) -> Values:
        """Each resample's sum of `amounts` over its films: (resamples,), or (bins, resamples)."""
        rows = np.zeros_like(self.patients) if bins is None else bins
        shape = (int(rows.max(initial=0)) + 1, len(draws))
        sums: Values = csr_array((amounts.astype(np.float64), (rows, self.patients)), shape) @ draws
        return sums[0] if bins is None else sums

    def mean(
        self, draws: Draws, amounts: NDArray[Any], among: NDArray[np.bool_] | None = None
    ) -> Values:
        """Each resample's mean of `amounts` over the films `among`, or over all."""
        among = np.ones(len(amounts), bool) if among is None else among
        return ratio(self.total(draws, amounts * among), self.total(draws, among))


def ratio(above: Values, below: Values) -> Values:
    """Division that is undefined, without a warning, at zero."""
    quotient: Values = np.divide(above, below, out=np.full_like(above, np.nan), where=below != 0)
    return quotient


def class_metrics(scores: Scores, index: int, draws: Draws) -> dict[str, Values]:
    """One class against the rest."""
    own = scores.against_rest(index)
    metrics = _direct_metrics(own, draws)
    hits = own.total(draws, own.truth * own.predicted)
    return metrics | {
        "balanced_accuracy": (metrics["sensitivity"] + metrics["specificity"]) / 2,
        "precision": own.mean(draws, own.correct, own.predicted == 1),
        "f1": ratio(2 * hits, own.total(draws, own.truth + own.predicted)),
        **ranking_metrics(scores, index, draws),
    }


def overall_metrics(
    scores: Scores, by_class: list[dict[str, Values]], draws: Draws
) -> dict[str, Values]:
    """Of two classes, the positive one's metrics; of more, means over the classes that occur."""
    if len(by_class) == 2:
        return by_class[1]
    present = [by_class[index] for index in np.unique(scores.truth)]
    means = {name: np.mean([own[name] for own in present], axis=0) for name in _MACRO_AVERAGED}
    # A class that is never predicted has no PPV, and must not raise the mean by dropping out.
    means["precision"] = np.mean([np.nan_to_num(own["precision"]) for own in present], axis=0)
    return _direct_metrics(scores, draws) | means | {"balanced_accuracy": means["sensitivity"]}


def _direct_metrics(scores: Scores, draws: Draws) -> dict[str, Values]:
    """Those that need no averaging over classes. `loss` is the negative log-likelihood."""
    one_hot = np.eye(scores.probabilities.shape[1])[scores.truth]
    likelihood = (one_hot * scores.probabilities).sum(axis=1).clip(np.finfo(np.float64).eps)
    shares = scores.denominators()
    return {name: scores.mean(draws, scores.correct, shares[name]) for name in shares} | {
        "kappa": _kappa(scores, draws),
        "loss": scores.mean(draws, -np.log(likelihood)),
        "brier": scores.mean(draws, ((one_hot - scores.probabilities) ** 2).sum(axis=1) / 2),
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


def calibration_gaps(scores: Scores, draws: Draws) -> Values:
    """Observed minus expected (bins, resamples), for the positive class or else the likeliest."""
    chosen = np.ones_like(scores.truth) if scores.is_binary else scores.probabilities.argmax(axis=1)
    probability = scores.probabilities[np.arange(len(chosen)), chosen]
    bins = calibration_bins(probability)
    gaps = scores.total(draws, (scores.truth == chosen) - probability, bins)
    return ratio(gaps, scores.total(draws, np.ones_like(bins)))


def _kappa(scores: Scores, draws: Draws) -> Values:
    ones = np.ones_like(scores.truth)
    films = scores.total(draws, ones)
    margins = [scores.total(draws, ones, classes) for classes in (scores.truth, scores.predicted)]
    chance = np.sum([actual * said for actual, said in zip(*margins, strict=False)], axis=0)
    return ratio(scores.total(draws, scores.correct) * films - chance, films**2 - chance)
