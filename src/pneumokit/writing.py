"""Writing files that are whole or absent and private, and tables in which text stays text."""

import csv
import json
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pneumokit.errors import UsageError
from pneumokit.progress import printable

# Where Excel's list separator is the semicolon, a new cell begins after each one.
_FORMULA = re.compile(r"(^|;)(?=['\s\"]*[=+\-@])")
_GUARDED_FORMULA = re.compile(r"(^|;)'(?=['\s\"]*[=+\-@])")


def private_opener(path: str, flags: int) -> int:
    """An `opener` for `open`, whose file no other user can read even if it existed before."""
    descriptor = os.open(path, flags, 0o600)
    if Path(path).is_file():  # Not /dev/stdout, or a pipe.
        Path(path).chmod(0o600)
    return descriptor


def make_private_folder(path: Path) -> Path:
    """Make a folder that no other user can enter. One that exists keeps its permissions."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    return path


def flush_to_disk(descriptor: int) -> None:
    """Return once an open file or folder would survive a power cut."""
    if sys.platform == "darwin":  # There, fsync stops at the drive's cache.
        import fcntl

        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)


@contextmanager
def replacing(path: Path, *, private: bool = True) -> Iterator[Path]:
    """A temporary path that becomes `path` in one step, so a kill leaves the old or the new.

    Only a file that holds nothing of any patient, such as a model file, may be not `private`.
    """
    draft = path.with_name(f".{os.getpid()}.{threading.get_native_id()}.{path.name}")
    try:
        draft.touch(mode=0o600 if private else 0o666)
        yield draft
        if private:  # Some writers put a new file in the draft's place.
            draft.chmod(0o600)
        with draft.open("rb+") as written:
            flush_to_disk(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write `content` whole or not at all."""
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def as_text_cell(value: object) -> object:
    """Spell out control characters, and put an apostrophe before what would run as a formula."""
    return _FORMULA.sub(r"\1'", printable(value)) if isinstance(value, str) else value


def from_text_cell(cell: str) -> str:
    """Take out the apostrophes that `as_text_cell` put in."""
    return _GUARDED_FORMULA.sub(r"\1", cell)


class TableWriter:
    """A CSV file that grows a row at a time. It replaces only an earlier table of its own kind."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        if path.is_file() and path.stat().st_size:
            opening = ",".join(columns[:4]).encode()
            with path.open("rb") as existing:
                if opening not in existing.read(len(opening) + 3):
                    raise UsageError(f"{path} holds something else. Choose another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = open(  # noqa: SIM115
            path, "w", 1, "utf-8", "backslashreplace", newline="", opener=private_opener
        )
        self._writer = csv.writer(self._file)
        self.write(columns)

    def write(self, row: Iterable[object]) -> None:
        """Append one row and hand it to the operating system."""
        cells = (os.fspath(cell) if isinstance(cell, Path) else cell for cell in row)
        self._writer.writerow(map(as_text_cell, cells))

    def close(self) -> None:
        """Close the file."""
        self._file.close()
