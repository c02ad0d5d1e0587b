"""A split's cached films as batches of tensors."""

from collections.abc import Iterator, Mapping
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
    """Each film's row in the cache, class index, data set, case number from 0, and table cells.

    `boxed` marks the films that are not normal and have boxes.
    """

    cache: Path
    image_size: int
    classes: tuple[str, ...]
    rows: NDArray[np.intp]
    truth: NDArray[np.intp]
    data_sets: list[str]
    cases: NDArray[np.intp]
    columns: list[Mapping[str, str]]
    boxed: NDArray[np.bool_]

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
