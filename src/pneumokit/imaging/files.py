"""Files wherever they are: on disk, in memory, or inside an archive."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from typing import IO, Self

from pneumokit.imaging.limits import check_bytes, reserve

OPENING = 2048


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


def opening_of(file: File) -> bytes:
    """The first bytes, or none where they cannot be had. Reading the file then gives the reason."""
    if isinstance(file, bytes):
        return file[:OPENING]
    with suppress(Exception):
        if isinstance(file, Entry):
            return file.read(OPENING)
        if file.is_file():
            with file.open("rb") as stream:
                return stream.read(OPENING)
    return b""


@contextmanager
def opened(file: File) -> Iterator[IO[bytes]]:
    """A file within the size limit. One in memory stays open, for pydicom's deferred reads."""
    check_bytes(size_of(file))
    if isinstance(file, Path):
        with file.open("rb") as stream:
            yield stream
    elif isinstance(file, Entry):
        with reserve(file.size):
            yield BytesIO(file.read(file.size))
    else:
        yield BytesIO(file)
