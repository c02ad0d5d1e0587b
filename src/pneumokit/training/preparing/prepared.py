"""The films of a run, once they are cached and split."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pneumokit.datasets.cases import Case
from pneumokit.imaging.scan import CT, XRAY
from pneumokit.training.preparing.cache import Cache
from pneumokit.training.preparing.examples import Examples

POOL = "unlabelled"
"""The split of the films that may be given pseudo-labels."""


@dataclass(frozen=True, eq=False)
class Prepared:
    """A case's key is its first row in the cache. A series has a row for each of its `slices`."""

    cases: dict[int, Case]
    slices: dict[int, int]
    classes: tuple[str, ...]
    cache: Cache

    @cached_property
    def modalities(self) -> list[str]:
        """Those that get an encoder, X-ray first."""
        present = {case.modality for case in self.cases.values()}
        return [modality for modality in (XRAY, CT) if modality in present]

    def keys(
        self, split: str, modality: str | None = None, *, masks_only: bool = False
    ) -> list[int]:
        """The keys of one split, or of one modality in it; on request with its unlabelled masks."""
        return [
            key
            for key, case in self.cases.items()
            if case.split == split
            and modality in (None, case.modality)
            and (case.label or split == POOL or masks_only)
        ]

    def split(self, name: str, modality: str | None = None) -> list[Case]:
        """The cases of one split, or of one modality in it."""
        return [self.cases[key] for key in self.keys(name, modality)]

    def rows(self, key: int) -> range:
        """A case's rows in the cache."""
        return range(key, key + self.slices[key])

    def examples(self, keys: Sequence[int]) -> Examples:
        """These cases for the loop, in which every slice of a series has the series' label."""
        rows = np.array([row for key in keys for row in self.rows(key)], np.intp)
        cases = [self.cases[key] for key in keys for _ in self.rows(key)]
        return Examples(self.cache, self.classes, rows, cases)
