"""A split's cached films as batches of tensors."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pneumokit.datasets.cache import read_rows
from pneumokit.inference.model_file import Logits
from pneumokit.inference.pooling import series_logits
from pneumokit.parallel import in_order


class Batch(NamedTuple):
    """Films (n, 1, size, size; 0 to 255), box masks (n, 1, 56, 56) and classes (n,) of `picks`."""

    picks: NDArray[np.intp]
    films: Tensor
    masks: Tensor
    truth: Tensor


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

    def batches(self, picks: Iterable[NDArray[np.intp]], device: torch.device) -> Iterator[Batch]:
        """Each batch on `device`. The next ones are read from the cache while this one is used."""

        def read(own: NDArray[np.intp]) -> list[Tensor]:
            arrays = (*read_rows(self.cache, self.image_size, self.rows[own]), self.truth[own], own)
            tensors = [torch.from_numpy(np.ascontiguousarray(array)) for array in arrays]
            return [t.pin_memory() for t in tensors] if device.type == "cuda" else tensors

        for *tensors, own in in_order(read, picks):
            films, masks, truth = (t.to(device, non_blocking=t.is_pinned()) for t in tensors)
            yield Batch(own.numpy(), films[:, None].float(), masks[:, None].float(), truth)

    def by_case(self, logits: Logits) -> tuple[Logits, NDArray[np.intp]]:
        """From each film's logits to each case's, a series' slices pooled, with its class."""
        starts = np.flatnonzero(np.diff(self.cases, prepend=-1))
        pooled = [series_logits(own, self.classes) for own in np.split(logits, starts[1:])]
        return np.array(pooled), self.truth[starts]

    def in_turn(self, batch_size: int) -> Iterator[NDArray[np.intp]]:
        """Every film once, in order."""
        for start in range(0, len(self), batch_size):
            yield np.arange(start, min(start + batch_size, len(self)))
