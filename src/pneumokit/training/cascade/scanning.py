"""Multi-grained scanning: forests score sliding windows of a feature map, and are pooled."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pneumokit.training.cascade.forests import Indexes, Table, class_vectors, fit_out_of_fold

_MOST_WINDOWS = 8000  # Neighbouring windows overlap, so more than these add only time.


@dataclass(frozen=True, eq=False)
class Scanner:
    """One window size on one modality. `mixing` (windows, cells) averages each window's cells."""

    modality: int
    window: int
    mixing: Table
    forests: list[Any]

    def scan(self, grids: Table, classes: int) -> Table:
        """Maps (films, modalities, cells, channels) to each forest's mean and highest vectors."""
        own = grids[:, self.modality]
        windows = self.mixing @ own
        vectors = [class_vectors(forest, windows, classes) for forest in self.forests]
        return _pooled(vectors) * np.asarray(own.any(axis=(1, 2)))[:, None]


def fit_scanner(
    templates: Sequence[Any],
    grids: Table,
    truth: Indexes,
    folds: Indexes,
    classes: int,
    modality: int,
    window: int,
) -> tuple[Scanner, Table]:
    """A scanner, and its out-of-fold answers. Films that lack the modality get zeros."""
    side = round(grids.shape[2] ** 0.5)
    starts = np.arange(side - window + 1)[:, None]
    line = ((np.arange(side) >= starts) & (np.arange(side) < starts + window)) / window
    mixing = np.kron(line, line).astype(np.float32)
    present = grids[:, modality].any(axis=(1, 2))
    windows = mixing @ grids[present, modality]

    def sample(count: int) -> Indexes:
        return np.random.default_rng(0).permutation(count)[:_MOST_WINDOWS]

    truth, folds = truth[present], folds[present]
    fits = [fit_out_of_fold(one, windows, truth, folds, classes, sample) for one in templates]
    forests, vectors = zip(*fits, strict=True)
    answers = np.zeros((len(grids), 2 * classes * len(forests)), np.float32)
    answers[present] = _pooled(vectors)
    return Scanner(modality, window, mixing, list(forests)), answers


def _pooled(vectors: Sequence[Table]) -> Table:
    return np.hstack([pool(one, axis=1) for one in vectors for pool in (np.mean, np.max)])
