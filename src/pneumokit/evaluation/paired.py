"""Whether models differ on the same films."""

from collections.abc import Mapping
from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr

from pneumokit.evaluation.intervals import (
    Estimate,
    difference_estimate,
    draws,
    most_trials,
    rarest_class,
)
from pneumokit.evaluation.metrics import Draws, Scores, Values, ranking_metrics

_SWAPS = 9999


def compare_models(models: Mapping[str, Scores]) -> list[dict[str, Any]]:
    """For each pair and metric, the first minus the second. All `Scores` are of the same films."""
    comparisons: list[dict[str, Any]] = []
    for (first, ours), (second, theirs) in combinations(models.items(), 2):
        pair = {"first": first, "second": second, "films": len(ours.truth)}
        gaps = np.concatenate([_auc(ours, block) - _auc(theirs, block) for block in draws(ours)])
        difference, z = difference_estimate(gaps, most_trials(rarest_class(ours)))
        p_value = max(_bootstrap_p(gaps), 2 * float(ndtr(-abs(z))))
        comparisons.append(pair | _result("auc", difference, p_value))
        right, also_right = ours.called == ours.truth, theirs.called == theirs.truth
        for metric, among in ours.pools().items():
            blocks = [
                ours.share(b, right, among) - ours.share(b, also_right, among) for b in draws(ours)
            ]
            leads = np.bincount(ours.patients, (1 * right - also_right) * among)
            patients = len(np.unique(ours.patients[among]))
            difference, _ = difference_estimate(np.concatenate(blocks), patients)
            comparisons.append(pair | _result(metric, difference, _swap_p(leads)))
    for metric in {comparison["metric"] for comparison in comparisons}:
        _adjust([c for c in comparisons if c["metric"] == metric and c["p_value"] is not None])
    return comparisons


def _auc(scores: Scores, block: Draws) -> Values:
    classes = [1] if scores.probabilities.shape[1] == 2 else np.unique(scores.truth).tolist()
    mean: Values = np.mean([ranking_metrics(scores, c, block)["auc"] for c in classes], axis=0)
    return mean


def _result(metric: str, difference: Estimate, p_value: float) -> dict[str, Any]:
    known = None if difference["value"] is None else p_value
    return {
        "metric": metric,
        "difference": difference,
        "p_value": known,
        "p_holm": known,
    }


def _bootstrap_p(gaps: Values) -> float:
    resampled = gaps[1:][~np.isnan(gaps[1:])]
    rarer_side = min((resampled <= 0).sum(), (resampled >= 0).sum())
    return min(1.0, float(2 * (rarer_side + 1) / (len(resampled) + 1)))


def _swap_p(leads: NDArray[Any]) -> float:
    """Swap the models' answers patient by patient. With one film each, this is McNemar's test."""
    sizes, patients = np.unique(np.abs(leads[leads != 0]), return_counts=True)
    heads = np.random.default_rng(0).binomial(patients, 0.5, (_SWAPS, len(patients)))
    totals = (2 * heads - patients) @ sizes
    return float(((np.abs(totals) >= abs(leads.sum())).sum() + 1) / (_SWAPS + 1))


def _adjust(family: list[dict[str, Any]]) -> None:
    """Holm's correction for testing several pairs."""
    floor = 0.0
    for rank, comparison in enumerate(sorted(family, key=lambda c: c["p_value"])):
        floor = max(floor, (len(family) - rank) * comparison["p_value"])
        comparison["p_holm"] = min(1.0, floor)
