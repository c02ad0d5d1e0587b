from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, softmax
from scipy.stats import binomtest, norm
from sklearn import metrics as reference

from pneumokit.datasets.cases import Case
from pneumokit.evaluation.calibration import fit_calibration, fit_threshold
from pneumokit.evaluation.intervals import estimate_metrics
from pneumokit.evaluation.metrics import Scores, calibration_gaps, class_metrics, overall_metrics
from pneumokit.evaluation.paired import compare_models


def binary(truth, probability, patients=None):
    patients = np.arange(len(truth)) if patients is None else patients
    return Scores(
        truth, np.stack([1 - probability, probability], 1), 1 * (probability >= 0.5), patients
    )


@given(classes=st.integers(2, 5), films=st.integers(12, 60), seed=st.integers(0, 2**32))
def test_each_resample_matches_scikit_learn_with_ties_and_weights(classes, films, seed):
    random = np.random.default_rng(seed)
    truth = np.r_[np.arange(classes), random.integers(classes, size=films - classes)]
    probabilities = softmax(
        random.integers(3, size=(films, classes)) + np.eye(classes)[truth], axis=1
    )
    predicted, patients = probabilities.argmax(1), np.arange(films) // 2
    draws = random.integers(1, 4, (patients.max() + 1, 1)).astype(float)
    scores = Scores(truth, probabilities, predicted, patients)
    ours = overall_metrics(scores, [class_metrics(scores, c, draws) for c in range(classes)], draws)

    weights = {"sample_weight": draws[patients, 0]}
    average = {"average": "binary" if classes == 2 else "macro", "zero_division": 0, **weights}
    hot, ranked = (
        (truth, probabilities[:, 1]) if classes == 2 else (np.eye(classes)[truth], probabilities)
    )
    tables = reference.multilabel_confusion_matrix(truth, predicted, **weights)
    cleared = tables[:, 0, 0] / tables[:, 0].sum(axis=1)
    expected = {
        "accuracy": reference.accuracy_score(truth, predicted, **weights),
        "balanced_accuracy": reference.balanced_accuracy_score(truth, predicted, **weights),
        "precision": reference.precision_score(truth, predicted, **average),
        "sensitivity": reference.recall_score(truth, predicted, **average),
        "specificity": cleared[1] if classes == 2 else cleared.mean(),
        "f1": reference.f1_score(truth, predicted, **average),
        "kappa": reference.cohen_kappa_score(truth, predicted, **weights),
        "auc": reference.roc_auc_score(hot, ranked, **weights),
        "average_precision": reference.average_precision_score(hot, ranked, **weights),
        "loss": reference.log_loss(truth, probabilities, **weights),
        "brier": reference.brier_score_loss(truth, ranked, scale_by_half=True, **weights),
    }
    assert {name: np.nan_to_num(ours[name][0]) for name in expected} == pytest.approx(expected)


def test_calibration_error_of_a_worked_example():
    # The low bin says 0.15 and sees 0.5; the high bin says 0.85 and sees 1. Each holds half.
    scores = binary(np.array([0, 1, 1, 1]), np.array([0.12, 0.18, 0.85, 0.85]))
    assert estimate_metrics(scores)[0]["calibration_error"]["value"] == pytest.approx(0.25)


def simulated(random, patients):
    """Three films a patient, alike as follow-up films are; the probabilities are the true ones."""
    truth = random.integers(2, size=patients).repeat(3)
    noise = 0.9 * random.normal(size=patients).repeat(3) + 0.19**0.5 * random.normal(
        size=3 * patients
    )
    return binary(truth, expit(2 * (2 * truth - 1 + noise)), np.arange(3 * patients) // 3)


def test_intervals_cover_the_true_value_when_patients_have_several_films():
    random = np.random.default_rng(0)
    population, once = simulated(random, 300_000), np.ones((300_000, 1))
    true = {name: value[0] for name, value in class_metrics(population, 1, once).items()}
    true["calibration_error"] = np.abs(calibration_gaps(population, once)).sum()
    assert (true["auc"], true["sensitivity"]) == pytest.approx(norm.cdf([2**0.5, 1]), abs=0.003)
    trials = [estimate_metrics(simulated(random, 100))[0] for _ in range(1000)]
    coverage = {n: np.mean([t[n]["low"] <= true[n] <= t[n]["high"] for t in trials]) for n in true}
    assert min(coverage.values()) >= 0.92, coverage
    assert coverage["auc"] < 0.99


def test_a_perfect_score_on_few_films_is_not_certain():
    truth = np.arange(20) % 2
    overall, _ = estimate_metrics(binary(truth, 0.1 + 0.8 * truth))
    assert overall["sensitivity"]["low"] == pytest.approx(
        binomtest(10, 10).proportion_ci(method="wilson").low
    )
    assert all(overall[name]["low"] < 0.9 for name in ("accuracy", "auc", "f1", "kappa"))


def test_what_one_class_cannot_show_is_undefined():
    overall, _ = estimate_metrics(binary(np.ones(9, int), np.linspace(0.3, 0.9, 9)))
    assert overall["auc"]["value"] is overall["specificity"]["value"] is None
    assert overall["sensitivity"]["value"] == pytest.approx(6 / 9)


def test_the_paired_test_is_mcnemars_with_one_film_a_patient():
    truth = np.arange(100) % 2
    wrong = {"a": np.arange(100) < 3, "b": np.arange(100) >= 88}
    results = compare_models(
        {name: binary(truth, 0.1 + 0.8 * (truth ^ w)) for name, w in wrong.items()}
    )
    accuracy = next(result for result in results if result["metric"] == "accuracy")
    assert accuracy["difference"]["value"] == pytest.approx(0.09)
    assert accuracy["p_value"] == pytest.approx(binomtest(3, 15).pvalue, abs=0.006)


def test_a_model_does_not_differ_from_itself_and_does_from_noise():
    scores = simulated(np.random.default_rng(0), 80)
    noise = binary(scores.truth, np.random.default_rng(1).random(240), scores.patients)
    results = compare_models({"a": scores, "again": scores, "noise": noise})
    assert {r["p_holm"] for r in results if r["second"] == "again"} == {1}
    assert all(r["p_value"] < r["p_holm"] < 0.05 for r in results if r["second"] == "noise")


@pytest.mark.parametrize("classes", [2, 4])
def test_calibration_recovers_a_known_distortion(classes):
    random = np.random.default_rng(0)
    true = 2 * random.normal(size=(20_000, classes))
    truth = (true + random.gumbel(size=true.shape)).argmax(axis=1)
    calibration = fit_calibration(3 * (true - np.arange(classes)), truth)
    assert calibration.scale == pytest.approx(1 / 3, abs=0.02)
    assert calibration.offsets == pytest.approx(range(classes), abs=0.15)


@given(st.integers(0, 2**32), st.floats(0.5, 1))
def test_the_threshold_reaches_the_sensitivity_in_every_data_set(seed, wanted):
    random = np.random.default_rng(seed)
    sets = np.repeat(["easy", "hard"], 40)
    probabilities = np.r_[random.uniform(0.6, 1, 40), random.uniform(0, 0.5, 40)]
    threshold = fit_threshold(
        np.stack([1 - probabilities, probabilities], 1),
        np.ones(80, int),
        [Case(Path(), "", data_set=name) for name in sets],
        wanted,
    )
    assert wanted - 1e-6 <= (probabilities[40:] >= threshold).mean() <= wanted + 0.051
