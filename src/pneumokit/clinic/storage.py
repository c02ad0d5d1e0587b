"""Folders and databases that hold patients' data: private to the user, and safe from a kill."""

import os
import sqlite3
from pathlib import Path

from platformdirs import user_data_path

from pneumokit.errors import UsageError
from pneumokit.writing import flush_to_disk, make_private_folder, replacing

_PRAGMAS = """
PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA secure_delete = ON;
PRAGMA temp_store = MEMORY;
"""
_ZEROS = bytes(4096)


class UnwritableError(UsageError):
    """A database is read-only, or its disk is full."""

    def __init__(self, path: Path, error: Exception) -> None:
        cause = getattr(error, "strerror", None) or error
        advice = "Check its permissions and the disk's free space."
        super().__init__(f"{path} cannot be written ({cause}). {advice}")


def default_place(name: str) -> Path:
    """Where this is kept unless the user says otherwise."""
    return user_data_path("pneumokit", appauthor=False) / name


def private_folder(path: Path) -> Path:
    """A folder of our own that no other user can enter."""
    make_private_folder(path).chmod(0o700)
    return path


def write_durably(path: Path, content: bytes) -> None:
    """On return the file, and its name, would survive a power cut."""
    with replacing(path) as draft:
        draft.write_bytes(content)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            flush_to_disk(folder)
        finally:
            os.close(folder)


def open_database(
    path: Path, schema: str, *, kind: int, version: int, keep_journal: bool = False
) -> sqlite3.Connection:
    """A database of this `kind` and format `version`, made if need be. Its user must lock it.

    With `keep_journal` the rollback journal is never unlinked, so that `wipe_journal` can reach it.
    """
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file for the database.")
    try:
        make_private_folder(path.parent)
        if not path.exists():
            path.touch(mode=0o600)
        database = sqlite3.connect(path, timeout=30, check_same_thread=False)
        database.row_factory = sqlite3.Row
        if database.execute("SELECT * FROM sqlite_master").fetchone():
            if database.execute("PRAGMA application_id").fetchone()[0] != kind:
                raise UsageError(f"{path} is a database of something else. Choose another name.")
            stored = database.execute("PRAGMA user_version").fetchone()[0]
            if stored > version:
                raise UsageError(f"{path} is from a newer release. Upgrade pneumokit.")
            schema, version = "", stored
        if (mode := path.stat().st_mode) & 0o077:
            path.chmod(mode & 0o700)
        if keep_journal:
            database.execute("PRAGMA journal_mode = PERSIST")
        # Stamped on every start, which also shows at once whether it can be written.
        stamp = f"PRAGMA application_id = {kind}; PRAGMA user_version = {version};"
        database.executescript(f"{_PRAGMAS} BEGIN IMMEDIATE; {schema} {stamp} COMMIT;")
    except (OSError, sqlite3.OperationalError) as error:
        raise UnwritableError(path, error) from error
    except sqlite3.DatabaseError as error:
        raise UsageError(f"{path} is damaged, or is not a database ({error}).") from error
    return database


def wipe_journal(database: sqlite3.Connection) -> None:
    """Overwrite a kept journal, which holds a copy of each page that a transaction changed."""
    journal = Path(database.execute("PRAGMA database_list").fetchone()["file"] + "-journal")
    with database:
        database.execute("BEGIN IMMEDIATE")  # No other process is using the journal now.
        if journal.exists():
            with journal.open("rb+") as file:
                for _ in range(0, journal.stat().st_size, len(_ZEROS)):
                    file.write(_ZEROS)
                file.flush()
                flush_to_disk(file.fileno())
                file.truncate(0)
