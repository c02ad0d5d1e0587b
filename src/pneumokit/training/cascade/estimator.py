"""The cascade forest, as a scikit-learn classifier."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from pneumokit.datasets.splits import deal_folds
from pneumokit.training.cascade.forests import (
    UNLABELLED,
    Indexes,
    Table,
    class_vectors,
    fit_out_of_fold,
)
from pneumokit.training.cascade.scanning import Scanner, fit_scanner
from pneumokit.training.self_training.confident import confident_portion

_SCANNING_TREES = 0.3  # Of a layer's, since pooling over windows averages too.
_DENSE_STRENGTHS = (1.0, 0.1, 10.0)


class CascadeForest(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Scanning, layers of two random and two completely random forests, then a dense layer.

    A row of `X` is one feature map for each of `modalities`, (side, side, channels), flattened, and
    zero where the modality is missing. With the defaults it is a plain row of features.
    `max_leaves` bounds each tree, which keeps the exported file small.

    Args:
        trees: In each of a layer's four forests.
        max_layers: The most that it may grow.
        folds: For the out-of-fold class vectors that each layer hands on.
        windows: The sizes of the windows that scan a feature map.
        confidence: The probability from which an unlabelled row gets a pseudo-label.

    Example:
        >>> forest = pneumokit.CascadeForest(trees=20).fit([[0], [1], [8], [9]], [0, 0, 1, 1])
    """

    def __init__(
        self,
        *,
        trees: int = 100,
        max_layers: int = 6,
        max_leaves: int = 128,
        folds: int = 3,
        modalities: int = 1,
        side: int = 1,
        windows: Sequence[int] = (),
        confidence: float = 0.9,
        n_jobs: int = -1,
        random_state: Any = None,
    ) -> None:
        self.trees = trees
        self.max_layers = max_layers
        self.max_leaves = max_leaves
        self.folds = folds
        self.modalities = modalities
        self.side = side
        self.windows = windows
        self.confidence = confidence
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        groups: ArrayLike | None = None,
        validation: tuple[ArrayLike, ArrayLike] | None = None,
        unlabelled: ArrayLike | None = None,
    ) -> Self:
        """Grow until the loss on `validation`, or else the out-of-fold loss, stops falling.

        No fold parts one of the `groups`. Rows marked `unlabelled` have their `y` ignored, and each
        layer labels a larger portion of them for the next. `history_` records every layer.
        """
        rows, labels = validate_data(self, X, y, dtype=np.float32)
        check_classification_targets(labels)
        given = np.ones(len(rows), bool) if unlabelled is None else ~np.asarray(unlabelled, bool)
        truth = np.full(len(rows), UNLABELLED, np.intp)
        self.classes_, truth[given] = np.unique(labels[given], return_inverse=True)
        if len(self.classes_) < 2:
            raise ValueError("A cascade needs two classes or more, and y has only one class.")
        random = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        patients = np.arange(len(rows)) if groups is None else np.asarray(groups)
        folds = deal_folds(truth.astype(str), patients, self.folds, random)
        features = self._fit_scanners(self._grids(rows), truth, folds, random)
        check = None
        if validation is not None:
            known = np.searchsorted(self.classes_, np.asarray(validation[1]))
            check = self.describe(validation[0]), known
        vectors = self._grow(features, truth, folds, check, random)
        self._fit_dense(features[given], vectors[given], truth[given], check)
        return self

    def describe(self, X: ArrayLike) -> Table:
        """The first layer's input: each modality's mean features, then each scanner's answers."""
        check_is_fitted(self)
        grids = self._grids(validate_data(self, X, dtype=np.float32, reset=False))
        scanned = [scanner.scan(grids, len(self.classes_)) for scanner in self.scanners_]
        return np.hstack([grids.mean(axis=2).reshape(len(grids), -1), *scanned])

    def log_probabilities(self, features: Table) -> NDArray[np.float64]:
        """From what `describe` gives to the logarithms of the classes' probabilities."""
        logits = self._dense_input(features, self._through(features)) @ self.weights_ + self.bias_
        return np.asarray(log_softmax(logits, axis=1))

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """The probabilities, (rows, classes)."""
        return np.exp(self.log_probabilities(self.describe(X)))

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Each row's likeliest class."""
        likeliest = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[likeliest])

    def _grids(self, rows: Table) -> Table:
        return rows.reshape(len(rows), self.modalities, self.side**2, -1)

    def _forests(self, trees: int, pairs: int, random: np.random.Generator) -> list[Any]:
        shared = {"n_estimators": trees, "max_leaf_nodes": self.max_leaves, "n_jobs": self.n_jobs}
        kinds = ((RandomForestClassifier, "sqrt"), (ExtraTreesClassifier, 1)) * pairs
        return [
            kind(max_features=tried, random_state=int(random.integers(2**31)), **shared)
            for kind, tried in kinds
        ]

    def _fit_scanners(
        self, grids: Table, truth: Indexes, folds: Indexes, random: np.random.Generator
    ) -> Table:
        parts = [grids.mean(axis=2).reshape(len(grids), -1)]
        self.width_ = parts[0].shape[1]
        self.scanners_: list[Scanner] = []
        for modality in range(self.modalities):
            for window in sorted({min(window, self.side) for window in self.windows}):
                forests = self._forests(max(1, round(_SCANNING_TREES * self.trees)), 1, random)
                scanner, answers = fit_scanner(
                    forests, grids, truth, folds, len(self.classes_), modality, window
                )
                self.scanners_.append(scanner)
                parts.append(answers)
        return np.hstack(parts)

    def _grow(
        self,
        features: Table,
        truth: Indexes,
        folds: Indexes,
        check: tuple[Table, Indexes] | None,
        random: np.random.Generator,
    ) -> Table:
        """Add layers, and give the last kept one's out-of-fold vectors."""
        count, pool = len(self.classes_), np.flatnonzero(truth == UNLABELLED)
        self.layers_: list[list[Any]] = []
        self.history_: list[dict[str, Any]] = []
        targets, kept = truth.copy(), features[:, :0]
        for depth in range(1, self.max_layers + 1):
            inputs = np.hstack([features, kept])
            forests = self._forests(self.trees, 2, random)
            fits = [fit_out_of_fold(forest, inputs, targets, folds, count) for forest in forests]
            self.layers_.append([forest for forest, _ in fits])
            vectors = np.hstack([answers for _, answers in fits])
            scored, known = (self._through(check[0]), check[1]) if check else (vectors, truth)
            probabilities = scored.reshape(len(scored), -1, count).mean(axis=1)
            loss = _loss(np.log(probabilities.clip(1e-3)), known)
            better = not self.history_ or loss < self.history_[-1]["loss"]
            added = int((targets[pool] != UNLABELLED).sum())
            record = {"layer": depth, "loss": loss, "model_labelled": added, "kept": better}
            self.history_.append(record)
            if not better:
                self.layers_.pop()
                break
            kept, self.transduction_ = vectors, targets.copy()
            probabilities = vectors[pool].reshape(len(pool), len(fits), count).mean(axis=1)
            sure = confident_portion(probabilities, self.confidence, min(1, depth / 3))
            targets[pool] = np.where(sure, probabilities.argmax(axis=1), UNLABELLED)
        return kept

    def _through(self, features: Table) -> Table:
        vectors = features[:, :0]
        for layer in self.layers_:
            inputs = np.hstack([features, vectors])
            vectors = np.hstack([class_vectors(f, inputs, len(self.classes_)) for f in layer])
        return vectors

    def _dense_input(self, features: Table, vectors: Table) -> NDArray[np.float64]:
        return np.hstack([features[:, : self.width_], vectors], dtype=np.float64)

    def _fit_dense(
        self, features: Table, vectors: Table, truth: Indexes, check: tuple[Table, Indexes] | None
    ) -> None:
        inputs = self._dense_input(features, vectors)
        # The network's features together count for about as much as one forest's vector.
        centre, scale = inputs.mean(axis=0), np.ones(inputs.shape[1])
        scale[: self.width_] = np.sqrt(inputs[:, : self.width_].var(axis=0).sum()) or 1
        fits = []
        for strength in _DENSE_STRENGTHS[: 1 if check is None else None]:
            dense = LogisticRegression(C=strength, max_iter=1000)
            dense.fit((inputs - centre) / scale, truth)
            weights, bias = (dense.coef_ / scale).T, dense.intercept_
            if len(self.classes_) == 2:
                weights, bias = weights * [-0.5, 0.5], bias * [-0.5, 0.5]
            self.weights_, self.bias_ = weights, bias - centre @ weights
            loss = 0 if check is None else _loss(self.log_probabilities(check[0]), check[1])
            fits.append((loss, self.weights_, self.bias_))
        _, self.weights_, self.bias_ = min(fits, key=lambda fit: fit[0])

    def importances(self, X: ArrayLike, y: ArrayLike) -> dict[tuple[int, int | None], float]:
        """How far the loss rises when a group of features is shuffled among the rows that have it.

        A key is a modality and a window size: 0 for its network's features, None for all of it.
        """
        features, truth = self.describe(X), np.searchsorted(self.classes_, np.asarray(y))
        each = np.repeat(np.arange(self.modalities), self.width_ // self.modalities)
        owners = [(int(modality), 0) for modality in each]
        for scanner in self.scanners_:
            owners += [(scanner.modality, scanner.window)] * 4 * len(self.classes_)
        plain, random = _loss(self.log_probabilities(features), truth), np.random.default_rng(0)
        rises: dict[tuple[int, int | None], float] = {}
        for modality in range(self.modalities):
            windows: list[int | None] = [None, *sorted({w for m, w in owners if m == modality})]
            for window in windows:
                group = np.flatnonzero([m == modality and window in (None, w) for m, w in owners])
                rows, shuffled = np.flatnonzero(features[:, group].any(axis=1)), features.copy()
                losses = []
                for _ in range(3):
                    order = random.permutation(rows)
                    shuffled[np.ix_(rows, group)] = features[np.ix_(order, group)]
                    losses.append(_loss(self.log_probabilities(shuffled), truth))
                rises[modality, window] = float(np.mean(losses) - plain)
        return rises


def _loss(log_probabilities: NDArray[Any], truth: Indexes) -> float:
    known = np.flatnonzero(truth != UNLABELLED)
    return float(-log_probabilities[known, truth[known]].mean())
