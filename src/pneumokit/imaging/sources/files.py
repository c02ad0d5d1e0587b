"""Files wherever they are: on disk, in memory, or inside an archive."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import IO, Self

from pneumokit.errors import NotAnImageError
from pneumokit.imaging.limits import check_bytes, reserve

_OPENING = 2048


@dataclass(frozen=True, eq=False)
class Entry:
    """A file that is not on disk. Its `path` is only shown; `read(n)` gives its first n bytes."""

    path: Path
    size: int
    read: Callable[[int], bytes]
    archived: bool = False

    @classmethod
    def from_bytes(cls, name: str, content: bytes) -> Self:
        """An upload, or any other named content."""
        return cls(Path(name), len(content), lambda count: content[:count])


File = Path | bytes | Entry


def as_file(source: object) -> File | None:
    """The file that a source names or is. An array, a data set or a series is none."""
    if isinstance(source, str | os.PathLike):
        return Path(source)
    return source if isinstance(source, File) else None


def path_of(source: object) -> Path | None:
    """The name that a file goes by. Bytes and data sets have none."""
    if isinstance(source, Entry):
        return source.path
    return source if isinstance(source, Path) else None


def size_of(file: File) -> int:
    """In bytes, and for an archive's member once inflated."""
    if isinstance(file, Path):
        return file.stat().st_size
    return file.size if isinstance(file, Entry) else len(file)


def first_bytes(file: File, count: int = _OPENING) -> bytes:
    """By default, enough to tell the format by. The rest is not read, nor inflated."""
    if not isinstance(file, Path):
        return file.read(count) if isinstance(file, Entry) else file[:count]
    if not stat.S_ISREG(file.stat().st_mode):
        raise NotAnImageError("not a regular file")
    with file.open("rb") as stream:
        return stream.read(count)


def opening_of(source: object) -> bytes:
    """`first_bytes`, or none where they cannot be had. Reading the source gives the reason."""
    with suppress(Exception):
        return first_bytes(as_file(source) or b"")
    return b""


@contextmanager
def opened(file: File) -> Iterator[IO[bytes]]:
    """A file as a stream. One in memory stays open, for pydicom's deferred reads."""
    if isinstance(file, Path):
        with file.open("rb") as stream:
            yield stream
    elif isinstance(file, Entry):
        check_bytes(file.size)
        with reserve(file.size):
            yield BytesIO(file.read(file.size))
    else:
        yield BytesIO(file)
