"""What a node has scored, by study. It holds UIDs and results, and no patient's name or id."""

import json
import threading
from collections.abc import Iterable, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from pneumokit.clinic.storage import open_database
from pneumokit.outputs import TableWriter

FORMAT_VERSION = 1
COLUMNS = (
    "time",
    "study",
    "series",
    "instance",
    "images",
    "status",
    "label",
    "probabilities",
    "reason",
    "dicom_error",
    "model",
)
_SCHEMA = f"""
CREATE TABLE results ({", ".join(COLUMNS)});
CREATE TABLE answered (name TEXT, setup TEXT, PRIMARY KEY (setup, name)) WITHOUT ROWID;
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT);
"""


class Ledger:
    """May be shared between threads. `setup` tells apart answers under other models or modes."""

    def __init__(self, folder: Path, setup: str = "") -> None:
        path = folder / "results.sqlite"
        self._database = open_database(path, _SCHEMA, kind=0x706B6C67, version=FORMAT_VERSION)
        self._database.execute("PRAGMA journal_mode = WAL")
        self._setup = setup
        self._lock = threading.Lock()

    def has(self, name: str) -> bool:
        """Whether the image or series of this name has had its result."""
        query = "SELECT 1 FROM answered WHERE setup = ? AND name = ?"
        with self._lock:
            return self._database.execute(query, (self._setup, name)).fetchone() is not None

    def add(self, names: Iterable[str], result: Mapping[str, Any]) -> None:
        """Record a result, and that it answers these names, in one step."""
        cells = [json.dumps(v) if isinstance(v, dict) else v for v in map(result.get, COLUMNS)]
        with self._lock, self._database as database:
            database.execute(f"INSERT INTO results VALUES ({', '.join('?' * len(cells))})", cells)
            answered = [(name, self._setup) for name in names]
            database.executemany("INSERT OR IGNORE INTO answered VALUES (?, ?)", answered)

    def note(self, name: str, value: str | None) -> None:
        """Leave the latest fault of a kind for `summary`, or clear it with None."""
        with self._lock, self._database as database:
            if value is None:
                database.execute("DELETE FROM notes WHERE name = ?", (name,))
            else:
                database.execute("INSERT OR REPLACE INTO notes VALUES (?, ?)", (name, value))

    def summary(self) -> dict[str, Any]:
        """Results by status, the time of the last, and the faults that stand."""
        with self._lock:
            run = self._database.execute
            return {
                "results": dict(run("SELECT status, count(*) FROM results GROUP BY status")),
                "last_result": run("SELECT max(time) FROM results").fetchone()[0],
                "faults": dict(run("SELECT name, value FROM notes")),
            }

    def export(self, path: Path) -> None:
        """Write every result as CSV, study by study."""
        with self._lock, closing(TableWriter(path, COLUMNS)) as table:
            for row in self._database.execute("SELECT * FROM results ORDER BY study, time"):
                table.write(row)

    def close(self) -> None:
        """Close the database."""
        with self._lock:
            self._database.close()
