"""Seeded simulations of how often a 95% interval holds the true value, given few patients."""

import numpy as np
import pytest
from scipy.special import expit

from pneumokit.evaluation.intervals import estimate_metrics
from pneumokit.evaluation.metrics import Scores, calibration_gaps, class_metrics
from pneumokit.evaluation.paired import compare_models

SAMPLES = 150
LEAST_COVERAGE = 0.92


def two_models(random, positives, negatives, films_each=1):
    """A fifth of the negatives look ill, as those with another disease do."""
    truth = np.repeat([1, 0], [positives, negatives])
    looks_ill = (truth == 1) | (random.random(len(truth)) < 0.2)
    patients = np.arange(len(truth)).repeat(films_each)
    signal = (3 * looks_ill - 1.5 + random.normal(size=len(truth)))[patients]
    models = {}
    for name, noise in (("sharp", 0.3), ("blunt", 1.0)):
        probability = expit(1.5 * (signal + noise * random.normal(size=len(signal))))
        both = np.stack([1 - probability, probability], 1)
        models[name] = Scores(truth[patients], both, 1 * (probability >= 0.5), patients)
    return models


def true_metrics(scores):
    once = np.ones((scores.patients.max() + 1, 1))
    true = {name: value[0] for name, value in class_metrics(scores, 1, once).items()}
    return true | {"calibration_error": np.abs(calibration_gaps(scores, once)).sum()}


@pytest.mark.parametrize(
    ("positives", "negatives", "films_each"), [(60, 2, 1), (5, 5, 1), (4, 4, 4), (20, 20, 1)]
)
def test_intervals_keep_their_coverage(positives, negatives, films_each):
    random = np.random.default_rng(0)
    population = two_models(random, 5000 * positives, 5000 * negatives)
    true, other = map(true_metrics, population.values())
    true |= {f"difference in {name}": true[name] - other[name] for name in other}
    held = {}
    for _ in range(SAMPLES):
        models = two_models(random, positives, negatives, films_each)
        estimates = estimate_metrics(models["sharp"])[0]
        for pair in compare_models(models):
            estimates[f"difference in {pair['metric']}"] = pair["difference"]
        for name, estimate in estimates.items():
            if estimate["low"] is not None:
                held.setdefault(name, []).append(estimate["low"] <= true[name] <= estimate["high"])
    coverage = {name: np.mean(hits) for name, hits in held.items()}
    assert len(held["auc"]) == len(held["difference in accuracy"]) == SAMPLES
    assert min(coverage.values()) >= LEAST_COVERAGE, coverage


def test_ten_films_on_which_models_agree_do_not_show_them_equal():
    scores = two_models(np.random.default_rng(0), 5, 5)["sharp"]
    for pair in compare_models({"one": scores, "other": scores}):
        assert pair["difference"]["low"] < -0.2 < 0.2 < pair["difference"]["high"]


def test_two_negatives_cannot_show_a_difference_in_auc():
    truth, patients = np.repeat([1, 0], [40, 2]), np.arange(42)
    ranked = np.linspace(0.9, 0.1, 42)
    models = {
        name: Scores(truth, np.stack([1 - p, p], 1), truth, patients)
        for name, p in (("perfect", ranked), ("worse", np.r_[ranked[:40], 0.3, 0.31]))
    }
    auc = compare_models(models)[0]
    assert auc["difference"]["value"] > 0.15
    assert auc["p_value"] > 0.05


def test_large_groups_keep_their_narrow_intervals():
    auc = estimate_metrics(two_models(np.random.default_rng(0), 300, 300)["sharp"])[0]["auc"]
    assert auc["high"] - auc["low"] < 0.065
