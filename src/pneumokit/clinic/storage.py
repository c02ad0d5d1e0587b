"""Folders and databases that hold patients' data: private to the user, and safe from a kill."""

import os
import sqlite3
from pathlib import Path

from platformdirs import user_data_path

from pneumokit.errors import UsageError
from pneumokit.outputs import replacing


def default_place(name: str) -> Path:
    """Where this is kept unless the user says otherwise."""
    return user_data_path("pneumokit", appauthor=False) / name


def private_folder(path: Path) -> Path:
    """A folder of our own that no other user can enter."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.chmod(0o700)
    return path


def write_durably(path: Path, content: bytes) -> None:
    """On return the file, and its name, would survive a power cut."""
    with replacing(path) as draft:
        draft.touch(mode=0o600)
        draft.write_bytes(content)
    if os.name == "posix":
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def open_database(path: Path, schema: str, *, kind: int, version: int) -> sqlite3.Connection:
    """A database of this `kind` and format `version`, made if need be. Its user must lock it."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        path.touch(mode=0o600)
    database = sqlite3.connect(path, timeout=30, check_same_thread=False)
    database.row_factory = sqlite3.Row
    try:
        if not database.execute("SELECT * FROM sqlite_master").fetchone():
            stamp = f"PRAGMA application_id = {kind}; PRAGMA user_version = {version};"
            database.executescript(f"BEGIN; {schema} {stamp} COMMIT;")
        if database.execute("PRAGMA application_id").fetchone()[0] != kind:
            raise UsageError(f"{path} is a database of something else. Choose another name.")
        if database.execute("PRAGMA user_version").fetchone()[0] > version:
            raise UsageError(f"{path} is from a newer release. Upgrade pneumokit.")
    except sqlite3.DatabaseError as error:
        raise UsageError(f"{path} is damaged, or is not a database ({error}).") from error
    database.executescript("PRAGMA synchronous = FULL; PRAGMA secure_delete = ON;")
    return database
