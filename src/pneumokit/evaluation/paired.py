"""Whether models differ on the same films."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from pneumokit.evaluation.intervals import difference_estimate, draws, most_trials, rarest_class
from pneumokit.evaluation.metrics import Draws, Scores, Values, ranking_metrics

_PERMUTATIONS = 9999


def compare_models(models: Mapping[str, Scores]) -> list[dict[str, Any]]:
    """For each pair and metric, the first minus the second. All `Scores` are of the same films."""
    comparisons: list[dict[str, Any]] = []
    for (first, ours), (second, theirs) in combinations(models.items(), 2):
        pair = {"first": first, "second": second, "films": len(ours.truth)}
        for metric, difference, p_value in _differences(ours, theirs):
            known = None if difference["value"] is None else p_value
            result = {"difference": difference, "p_value": known, "p_holm": known}
            comparisons.append(pair | {"metric": metric} | result)
    for metric in {comparison["metric"] for comparison in comparisons}:
        _holm([c for c in comparisons if c["metric"] == metric and c["p_value"] is not None])
    return comparisons


def _differences(ours: Scores, theirs: Scores) -> Iterator[tuple[str, Any, float]]:
    """Each metric's name, its difference with the interval, and the p-value."""
    gaps = np.hstack([_auc(ours, block) - _auc(theirs, block) for block in draws(ours)])
    difference, z = difference_estimate(gaps, most_trials(rarest_class(ours)))
    yield "auc", difference, max(_bootstrap_p(gaps), 2 * float(ndtr(-abs(z))))
    gain = 1 * ours.correct - theirs.correct
    for metric, among in ours.denominators().items():
        gaps = np.hstack([ours.mean(block, gain, among) for block in draws(ours)])
        difference, _ = difference_estimate(gaps, ours.patient_count(among))
        yield metric, difference, _permutation_p(np.bincount(ours.patients, gain * among))


def _auc(scores: Scores, block: Draws) -> Values:
    classes = [1] if scores.is_binary else np.unique(scores.truth).tolist()
    mean: Values = np.mean([ranking_metrics(scores, c, block)["auc"] for c in classes], axis=0)
    return mean


def _bootstrap_p(gaps: Values) -> float:
    resampled = gaps[1:][~np.isnan(gaps[1:])]
    rarer_side = min((resampled <= 0).sum(), (resampled >= 0).sum())
    return min(1.0, float(2 * (rarer_side + 1) / (len(resampled) + 1)))


def _permutation_p(gains: NDArray[Any]) -> float:
    """Swap the models' answers patient by patient. With one film each, this is McNemar's test."""
    sizes, patients = np.unique(np.abs(gains[gains != 0]), return_counts=True)
    heads = np.random.default_rng(0).binomial(patients, 0.5, (_PERMUTATIONS, len(patients)))
    totals = (2 * heads - patients) @ sizes
    return float(((np.abs(totals) >= abs(gains.sum())).sum() + 1) / (_PERMUTATIONS + 1))


def _holm(family: list[dict[str, Any]]) -> None:
    """Holm's correction for testing several pairs."""
    floor = 0.0
    for rank, comparison in enumerate(sorted(family, key=lambda c: c["p_value"])):
        floor = max(floor, (len(family) - rank) * comparison["p_value"])
        comparison["p_holm"] = min(1.0, floor)
