"""A split's cached films as batches of tensors."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pneumokit.datasets.cache import read_rows
from pneumokit.inference.model_file import Logits
from pneumokit.inference.pooling import series_logits


@dataclass(frozen=True, eq=False)
class Examples:
    """In parallel: each film's row in the cache, class index, data set, and case number from 0."""

    cache: Path
    image_size: int
    classes: tuple[str, ...]
    rows: NDArray[np.intp]
    truth: NDArray[np.intp]
    data_sets: list[str]
    cases: NDArray[np.intp]

    def __len__(self) -> int:
        return len(self.rows)

    def batch(self, picks: NDArray[np.intp], device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        """Films (n, 1, size, size; 0 to 255), box masks (n, 1, 56, 56) and classes (n,)."""
        films, masks = read_rows(self.cache, self.image_size, self.rows[picks])
        return (
            torch.from_numpy(films).to(device)[:, None].float(),
            torch.from_numpy(masks).to(device)[:, None].float(),
            torch.from_numpy(self.truth[picks]).to(device),
        )

    def by_case(self, logits: Logits) -> tuple[Logits, NDArray[np.intp]]:
        """From each film's logits to each case's, a series' slices pooled, with its class."""
        starts = np.flatnonzero(np.diff(self.cases, prepend=-1))
        pooled = [series_logits(own, self.classes) for own in np.split(logits, starts[1:])]
        return np.array(pooled), self.truth[starts]

    def in_turn(self, batch_size: int) -> Iterator[NDArray[np.intp]]:
        """Every film once, in order."""
        for start in range(0, len(self), batch_size):
            yield np.arange(start, min(start + batch_size, len(self)))

    def shares(self, *, balance: bool) -> NDArray[np.float64]:
        """Each film's share of an epoch. Balanced, data sets are equal, and classes inside each."""
        if not balance:
            return np.full(len(self), 1 / len(self))
        kinds = list(zip(self.data_sets, self.truth.tolist(), strict=True))
        films = Counter(kinds)
        classes = Counter(data_set for data_set, _ in films)
        sizes = Counter(self.data_sets)
        # A data set of one class can't be balanced inside, so it is balanced against the others.
        whole = Counter(self.truth.tolist())
        if min(classes.values()) == 1:
            weights = np.array([1 / whole[label] for _, label in kinds])
        else:
            # Capped, so that a handful of films from one site are not shown over and over.
            quota = {name: min(len(self) / len(sizes), 2 * size) for name, size in sizes.items()}
            weights = np.array([quota[kind[0]] / classes[kind[0]] / films[kind] for kind in kinds])
        shares: NDArray[np.float64] = weights / weights.sum()
        return shares

    def draw(self, count: int, random: np.random.Generator, *, balance: bool) -> NDArray[np.intp]:
        """`count` picks, shuffled, in which each film appears as near its share as can be."""
        order = random.permutation(len(self))
        marks = (np.arange(count) + random.random()) / count
        picks = np.searchsorted(self.shares(balance=balance)[order].cumsum(), marks)
        return random.permutation(order[picks.clip(max=len(self) - 1)])
