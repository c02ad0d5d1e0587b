"""Writing files that are whole or absent, and tables in which text stays text."""

import csv
import json
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pneumokit.errors import UsageError

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path that becomes `path` in one step, so a kill leaves the old or the new."""
    draft = path.with_name(f".{os.getpid()}.{threading.get_native_id()}.{path.name}")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write `content` whole or not at all."""
    with replacing(path) as draft:
        draft.write_text(json.dumps(content, indent=2, allow_nan=False) + "\n")


def as_text_cell(value: object) -> object:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    if isinstance(value, str) and value.lstrip(" ").startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value


def from_text_cell(cell: str) -> str:
    """Undo `as_text_cell`."""
    return cell[1:] if as_text_cell(cell[1:]) == cell else cell


class TableWriter:
    """A CSV file that grows a row at a time. It replaces only an earlier table of its own kind."""

    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        if path.is_file() and path.stat().st_size:
            opening = ",".join(columns[:4]).encode()
            with path.open("rb") as existing:
                if opening not in existing.read(len(opening) + 3):
                    raise UsageError(f"{path} holds something else. Choose another name.")
        path.parent.mkdir(parents=True, exist_ok=True)
        self._file = path.open(
            "w", buffering=1, encoding="utf-8", errors="backslashreplace", newline=""
        )
        self._writer = csv.writer(self._file)
        self.write(columns)

    def write(self, row: Iterable[object]) -> None:
        """Append one row and hand it to the operating system."""
        self._writer.writerow(map(as_text_cell, row))

    def close(self) -> None:
        """Close the file."""
        self._file.close()
