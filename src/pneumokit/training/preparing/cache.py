"""Preprocessed films and their masks in a memory-mapped file, so that each is decoded once."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Cache:
    """A row holds a `film` (size, size) and, for each kind of output, masks of the given shape."""

    path: Path
    size: int
    masks: Mapping[str, tuple[int, ...]]

    @property
    def row(self) -> np.dtype[np.void]:
        """One row's layout."""
        shapes = {"film": (self.size, self.size), **self.masks}
        return np.dtype([(name, np.uint8, shape) for name, shape in shapes.items()])

    def read(self, rows: NDArray[np.intp]) -> NDArray[np.void]:
        """Copies of these rows. The file is mapped for one call, so memory stays flat."""
        return np.array(np.memmap(self.path, self.row, mode="r")[rows])


@dataclass(frozen=True)
class CacheWriter:
    """Takes rows from any thread. Plain writes, so that a full disk is an error."""

    cache: Cache
    file: IO[bytes]
    lock: threading.Lock = field(default_factory=threading.Lock)

    def add(self, rows: Sequence[tuple[Any, ...]]) -> range:
        """Store each film with its masks, and give their places."""
        content = np.array(rows, self.cache.row)
        with self.lock:
            first = self.file.tell() // content.itemsize
            self.file.write(content.tobytes())
        return range(first, first + len(rows))
