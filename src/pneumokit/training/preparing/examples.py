"""Cached films as batches of tensors."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from pneumokit.datasets.cases import Case
from pneumokit.inference.outputs.classification import class_indexes
from pneumokit.inference.outputs.kind import Values
from pneumokit.inference.pooling import series_logits
from pneumokit.parallel import in_order
from pneumokit.training.preparing.cache import Cache


@dataclass(frozen=True)
class Batch:
    """The examples at `picks`: `films` (n, 1, size, size; 0 to 255) and their classes, `truth`.

    `masks` (n, planes, side, side) and `labels` (n, any) are by kind of output.
    """

    picks: NDArray[np.intp]
    films: Tensor
    truth: Tensor
    masks: dict[str, Tensor]
    labels: dict[str, Tensor]


@dataclass(frozen=True, eq=False)
class Examples:
    """One for each film or CT slice: its row in the cache, and its case."""

    cache: Cache
    classes: tuple[str, ...]
    rows: NDArray[np.intp]
    cases: Sequence[Case]

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def truth(self) -> NDArray[np.intp]:
        """Each example's class, or -1 where it has no label."""
        return class_indexes(self.cases, self.classes)

    def batches(
        self,
        picks: Iterable[NDArray[np.intp]],
        device: torch.device,
        labels: Mapping[str, NDArray[Any]] | None = None,
    ) -> Iterator[Batch]:
        """Each batch on `device`, with its rows of `labels`. The next ones are read meanwhile."""

        def moved(array: NDArray[Any]) -> Tensor:
            tensor = torch.from_numpy(np.ascontiguousarray(array))
            if device.type == "cuda":
                return tensor.pin_memory().to(device, non_blocking=True)
            return tensor.to(device)

        for own, rows in in_order(lambda own: (own, self.cache.read(self.rows[own])), picks):
            yield Batch(
                own,
                moved(rows["film"])[:, None].float(),
                moved(self.truth[own]),
                {kind: moved(rows[kind]).float() for kind in self.cache.masks},
                {kind: moved(every[own]) for kind, every in (labels or {}).items()},
            )

    def by_case(self, logits: Values) -> tuple[Values, NDArray[np.intp]]:
        """From each example's logits to each case's, a series' slices pooled, with its class."""
        starts = [i for i, c in enumerate(self.cases) if not i or c is not self.cases[i - 1]]
        pooled = [series_logits(own, self.classes) for own in np.split(logits, starts[1:])]
        return np.array(pooled), self.truth[starts]
