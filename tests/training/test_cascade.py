import numpy as np
import pytest
from sklearn.datasets import make_moons
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from pneumokit.training.cascade.estimator import CascadeForest
from pneumokit.training.cascade.forests import fit_out_of_fold


@parametrize_with_checks([CascadeForest(trees=3, max_layers=2, folds=2, n_jobs=1)])
def test_it_is_a_scikit_learn_estimator(estimator, check):
    check(estimator)


def test_folds_keep_patients_whole():
    """Labels are random, and a patient's rows alike: only a leak could predict them."""
    random = np.random.default_rng(0)
    patients = np.repeat(np.arange(60), 5)
    rows = random.normal(size=(60, 8))[patients] + 0.01 * random.normal(size=(300, 8))
    truth = random.integers(2, size=60)[patients]
    cascade = CascadeForest(trees=10, max_layers=1, n_jobs=1, random_state=0)
    assert cascade.fit(rows, truth, groups=patients).history_[0]["loss"] > 0.6
    assert cascade.fit(rows, truth).history_[0]["loss"] < 0.3


def test_a_class_that_a_fold_lacks_gets_no_votes():
    rows, truth = np.eye(4, dtype="f4"), np.array([0, 2, 2, 1])
    vectors = fit_out_of_fold(ExtraTreesClassifier(2), rows, truth, np.array([0, 0, 1, 1]), 3)[1]
    assert not vectors[:2, 0].any()
    assert not vectors[2:, 1].any()


def test_growth_stops_where_validation_stops_gaining():
    rows, truth = make_moons(400, noise=0.35, random_state=0)
    cascade = CascadeForest(trees=10, max_layers=20, n_jobs=1, random_state=0)
    cascade.fit(rows[:200], truth[:200], validation=(rows[200:], truth[200:]))
    *kept, dropped = cascade.history_
    assert len(cascade.layers_) == len(kept)
    assert dropped["loss"] >= kept[-1]["loss"] == min(layer["loss"] for layer in kept)


def test_scanning_finds_what_the_mean_of_a_map_hides():
    random = np.random.default_rng(0)
    maps, truth = random.normal(size=(300, 16, 3)), np.arange(300) % 2
    maps[np.arange(300), random.integers(16, size=300), 0] += 8 * truth
    rows = (maps - maps.mean(axis=1, keepdims=True)).reshape(300, -1) + 1
    rows = np.hstack([rows, random.normal(size=rows.shape)])
    options = {
        "trees": 20,
        "max_layers": 1,
        "modalities": 2,
        "side": 4,
        "n_jobs": 1,
        "random_state": 0,
    }
    assert (
        CascadeForest(**options).fit(rows[:200], truth[:200]).score(rows[200:], truth[200:]) < 0.7
    )
    cascade = CascadeForest(**options, windows=(1,)).fit(rows[:200], truth[:200])
    assert cascade.score(rows[200:], truth[200:]) > 0.95
    rises = cascade.importances(rows[200:], truth[200:])
    assert rises[0, 1] > 0.5
    assert [rises[0, 0], rises[1, None]] == pytest.approx([0, 0], abs=0.1)


def test_each_layer_labels_confident_rows_for_the_next():
    rows, truth = make_moons(600, noise=0.1, random_state=0)
    hidden = np.arange(600) >= 100
    cascade = CascadeForest(trees=20, n_jobs=1, random_state=0)
    cascade.fit(rows, np.where(hidden, 7, truth), unlabelled=hidden)
    assert list(cascade.classes_) == [0, 1]
    assert cascade.history_[0]["model_labelled"] == 0 < cascade.history_[1]["model_labelled"]
    taught = hidden & (cascade.transduction_ >= 0)
    assert (cascade.transduction_[taught] == truth[taught]).mean() > 0.97
