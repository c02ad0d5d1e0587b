"""What a node has scored, by study. It holds UIDs and results, and no patient's name or id."""

import json
import sqlite3
import threading
from collections.abc import Iterable, Mapping
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pydicom.uid import Comprehensive3DSRStorage

from pneumokit.clinic.dicom.source_reference import derived_uid
from pneumokit.clinic.pacs.spool import digest
from pneumokit.clinic.storage import open_database
from pneumokit.writing import TableWriter

FORMAT_VERSION = 2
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
_SINCE_FORMAT_2 = ("superseded", "setup", "job", "revision")
_INDEX = "CREATE INDEX results_by_job ON results (job)"
_SCHEMA = f"""
CREATE TABLE results ({", ".join(COLUMNS + _SINCE_FORMAT_2)});
CREATE TABLE notes (name TEXT PRIMARY KEY, value TEXT);
{_INDEX};
"""


@dataclass(frozen=True)
class Revision:
    """One version of the result for a film or series.

    `checksums` has each image that it covers, and `reports` the class, series and instance UID of
    each report that the next must supersede. A `merged` series had several series UIDs.
    """

    version: int
    fingerprint: str
    checksums: dict[str, int]
    reports: list[list[str]]
    merged: bool = False


@dataclass(frozen=True, kw_only=True)
class Entry(Revision):
    """A stored revision that nothing has superseded, with the columns that scoring needs."""

    rowid: int
    series: str | None
    images: int
    status: str
    dicom_error: str | None


class Ledger:
    """The node's database of results. May be shared between threads.

    `setup` names the model and mode: only results with the same one supersede each other. Without
    it the ledger is only read, and so an older format is not migrated.
    """

    def __init__(self, folder: Path, setup: str = "") -> None:
        path = folder / "results.sqlite"
        self._database = open_database(path, _SCHEMA, kind=0x706B6C67, version=FORMAT_VERSION)
        self._database.execute("PRAGMA journal_mode = WAL")
        if setup and self._database.execute("PRAGMA table_info(answered)").fetchone():
            _migrate_format_1(self._database)
        self._setup = setup
        self._lock = threading.Lock()

    def current(self, job: str) -> list[Entry]:
        """The current results for a film, or for the series of a CT study."""
        query = (
            "SELECT rowid, series, images, status, dicom_error, revision FROM results "
            "WHERE job = ? AND setup = ? AND superseded IS NULL ORDER BY rowid"
        )
        with self._lock:
            rows = self._database.execute(query, (job, self._setup)).fetchall()
        return [Entry(**json.loads(row.pop("revision")), **row) for row in map(dict, rows)]

    def add(
        self, job: str, record: Mapping[str, Any], revision: Revision, superseded: Iterable[Entry]
    ) -> None:
        """Record a result, and that it supersedes others, in one step."""
        cells = [json.dumps(v) if isinstance(v, dict) else v for v in map(record.get, COLUMNS)]
        cells += [None, self._setup, job, json.dumps(asdict(revision))]
        with self._lock, self._database as database:
            database.execute(f"INSERT INTO results VALUES ({', '.join('?' * len(cells))})", cells)
            database.executemany(
                "UPDATE results SET superseded = ? WHERE rowid = ?",
                [(record["time"], entry.rowid) for entry in superseded],
            )

    def save_notes(self, notes: Mapping[str, str]) -> None:
        """Replace the node's faults and counters, which `--status` reads."""
        with self._lock, self._database as database:
            database.execute("DELETE FROM notes")
            database.executemany("INSERT INTO notes VALUES (?, ?)", notes.items())

    def notes(self) -> dict[str, str]:
        """The faults and counters that the node last saved."""
        with self._lock:
            return dict(self._database.execute("SELECT name, value FROM notes"))

    def summary(self) -> dict[str, Any]:
        """Results by status, how many got no DICOM objects, and the time of the last."""
        with self._lock:
            run = self._database.execute
            unwritten, last = run("SELECT count(dicom_error), max(time) FROM results").fetchone()
            results = dict(run("SELECT status, count(*) FROM results GROUP BY status"))
        return {"results": results, "results_not_written": unwritten, "last_result": last}

    def export(self, path: Path) -> None:
        """Write every result as CSV, study by study."""
        columns = (*COLUMNS, "superseded")
        with self._lock, closing(TableWriter(path, columns)) as table:
            for row in self._database.execute("SELECT * FROM results ORDER BY study, time, rowid"):
                table.write(map(dict(row).get, columns))

    def close(self) -> None:
        """Close the database."""
        with self._lock:
            self._database.close()


def _migrate_format_1(database: sqlite3.Connection) -> None:
    """Tie each result to its input, so that a later one can supersede it."""
    with database:
        database.execute("BEGIN")
        for column in _SINCE_FORMAT_2:
            database.execute(f"ALTER TABLE results ADD COLUMN {column}")
        answered = {tuple(row) for row in database.execute("SELECT name, setup FROM answered")}
        for row in database.execute("SELECT rowid, * FROM results").fetchall():
            study, series, instance = (row[key] or "" for key in ("study", "series", "instance"))
            job, name = digest(study), digest(study, series)
            image = digest(study, series, instance)
            setups = [f"{row['model'][:16]} {mode}" for mode in ("sent", "silent")]
            checksums, reports = {}, []
            if any((f"{image}.dcm", setup) in answered for setup in setups):
                job, name, checksums = image, f"{image}.dcm", {image: 0}
            setup = setups[0] if (name, setups[0]) in answered else setups[1]
            if instance and setup == setups[0] and not row["dicom_error"]:
                own_series = derived_uid(study, series, row["model"], "report")
                own_instance = derived_uid(own_series, instance)
                reports = [[Comprehensive3DSRStorage, own_series, own_instance]]
            database.execute(
                "UPDATE results SET setup = ?, job = ?, revision = ? WHERE rowid = ?",
                (setup, job, json.dumps(asdict(Revision(1, "", checksums, reports))), row["rowid"]),
            )
        for statement in ("DROP TABLE answered", _INDEX, "PRAGMA user_version = 2"):
            database.execute(statement)
