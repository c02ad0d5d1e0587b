"""Forests whose answers for the training films come from folds that never saw their patients."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.base import clone

Table = NDArray[np.float32]
Indexes = NDArray[np.intp]
UNLABELLED = -1


def class_vectors(forest: Any, features: Table, classes: int) -> Table:
    """Features (..., width) to probabilities (..., classes), with 0 for a class it never saw."""
    flat = features.reshape(-1, features.shape[-1])
    vectors = np.zeros((len(flat), classes), np.float32)
    if len(flat):
        vectors[:, forest.classes_] = forest.predict_proba(flat)
    return vectors.reshape(*features.shape[:-1], classes)


def fit_out_of_fold(
    template: Any,
    features: Table,
    truth: Indexes,
    folds: Indexes,
    classes: int,
    sample: Callable[[int], Indexes] = np.arange,
) -> tuple[Any, Table]:
    """A forest fitted on every labelled film, and each film's vectors from the other folds' forest.

    `features` is (films, width), or (films, windows, width) where each window takes its film's
    label. `sample` picks which of so many rows a forest is shown.
    """
    each = features.reshape(len(features), -1, features.shape[-1])

    def fitted(among: NDArray[np.bool_]) -> Any:
        films = np.flatnonzero(among & (truth != UNLABELLED))
        film, window = np.divmod(sample(len(films) * each.shape[1]), each.shape[1])
        return clone(template).fit(each[films[film], window], truth[films[film]])

    vectors = np.full((*features.shape[:-1], classes), 1 / classes, np.float32)
    for fold in np.unique(folds):
        if (truth[folds != fold] != UNLABELLED).any():
            held = folds == fold
            vectors[held] = class_vectors(fitted(~held), features[held], classes)
    return fitted(np.ones(len(truth), bool)), vectors
