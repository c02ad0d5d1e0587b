"""The films of a run, once they are cached and split."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.cases import Case, Skipped
from pneumokit.datasets.checks.findings import Finding
from pneumokit.imaging.scan import CT, XRAY
from pneumokit.training.films.examples import Examples

POOL = "unlabelled"
"""The split of the films that may be given pseudo-labels."""


@dataclass(frozen=True, eq=False)
class Prepared:
    """A case's key is its first row in the cache. A series has a row for each of its `slices`."""

    cases: dict[int, Case]
    slices: dict[int, int]
    classes: tuple[str, ...]
    skipped: list[Skipped]
    findings: list[Finding]
    cache: Path
    image_size: int

    @cached_property
    def modalities(self) -> list[str]:
        """Those that get an encoder, X-ray first."""
        present = {case.modality for case in self.cases.values()}
        return [modality for modality in (XRAY, CT) if modality in present]

    def keys(self, split: str, modality: str | None = None) -> list[int]:
        """The keys of one split, or of one modality in it."""
        return [
            key
            for key, case in self.cases.items()
            if case.split == split and modality in (None, case.modality)
        ]

    def split(self, name: str) -> list[Case]:
        """The cases of one split."""
        return [self.cases[key] for key in self.keys(name)]

    def rows(self, key: int) -> range:
        """A case's rows in the cache."""
        return range(key, key + self.slices.get(key, 1))

    def truth(self, keys: Iterable[int]) -> NDArray[np.intp]:
        """Each case's class index, or -1 where it has no label."""
        index = {name: place for place, name in enumerate(self.classes)}
        return np.array([index.get(self.cases[key].label, -1) for key in keys], np.intp)

    def examples(self, keys: Sequence[int]) -> Examples:
        """These cases for the loop, in which every slice of a series has the series' label."""
        owners = np.repeat(np.arange(len(keys)), [len(self.rows(key)) for key in keys])
        cases = [self.cases[keys[owner]] for owner in owners.tolist()]
        return Examples(
            self.cache,
            self.image_size,
            self.classes,
            np.array([row for key in keys for row in self.rows(key)], np.intp),
            self.truth(keys)[owners],
            [case.data_set for case in cases],
            owners,
            [case.columns for case in cases],
            np.array([bool(c.boxes) and c.label != self.classes[0] for c in cases], bool),
        )

    def with_labels(self, labels: Mapping[int, str]) -> Self:
        """With these pool cases in training, as a data set of their own."""
        moved = {
            key: replace(self.cases[key], label=label, split="train", data_set=POOL)
            for key, label in labels.items()
        }
        return replace(self, cases=self.cases | moved)
