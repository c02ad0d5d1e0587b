"""Prepared films in a memory-mapped file, so that each is decoded once."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pneumokit.imaging.preprocessing import Box, Film

MASK_SIZE = 56


def _record(size: int) -> np.dtype[np.void]:
    return np.dtype([("film", np.uint8, (size, size)), ("mask", np.uint8, (MASK_SIZE, MASK_SIZE))])


class CacheWriter:
    """Takes films from any thread. Plain writes, so that a full disk is an error."""

    def __init__(self, file: Any, size: int) -> None:
        self._file = file
        self._length = _record(size).itemsize
        self._lock = threading.Lock()

    def add(self, films: Sequence[Film], boxes: Sequence[Box]) -> range:
        """Store films, each with the mask of the boxes, and give their rows."""
        content = b"".join(f.pixels.tobytes() + box_mask(boxes, f.area).tobytes() for f in films)
        with self._lock:
            first = self._file.tell() // self._length
            self._file.write(content)
        return range(first, first + len(films))


@contextmanager
def writing_cache(path: Path, size: int) -> Iterator[CacheWriter]:
    """A new cache for films of `size` by `size`."""
    with path.open("wb") as file:
        yield CacheWriter(file, size)


def read_rows(
    path: Path, size: int, rows: NDArray[np.intp]
) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Films (n, size, size) and masks (n, 56, 56). Mapped for one call, so memory stays flat."""
    records = np.memmap(path, _record(size), mode="r")[rows]
    return np.array(records["film"]), np.array(records["mask"])


def box_mask(boxes: Sequence[Box], area: Box) -> NDArray[np.uint8]:
    """1 where a box covers the film's `area`, (56, 56)."""
    mask = np.zeros((MASK_SIZE, MASK_SIZE), np.uint8)
    origin, extent = np.array(area[:2]), np.array(area[2:])
    for box in boxes:
        corner = (np.array(box[:2]) - origin) / extent * MASK_SIZE
        start = np.rint(corner)
        end = np.maximum(np.rint(corner + np.array(box[2:]) / extent * MASK_SIZE), start + 1)
        (left, top), (right, bottom) = np.clip([start, end], 0, MASK_SIZE).astype(int)
        mask[top:bottom, left:right] = 1
    return mask
