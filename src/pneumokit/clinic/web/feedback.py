"""Readers' labels, with the pixels that they are about. No header and no file name is kept."""

import csv
import gzip
import hashlib
import hmac
import json
import secrets
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from io import BytesIO, RawIOBase, StringIO
from pathlib import Path
from typing import Any
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
from PIL import Image

from pneumokit.clinic.storage import UnwritableError, open_database, wipe_journal
from pneumokit.imaging.ct.nifti import as_nifti
from pneumokit.imaging.scan import Scan, Volume
from pneumokit.inference.prediction import Prediction
from pneumokit.writing import as_text_cell

FORMAT_VERSION = 1
_SCHEMA = """
CREATE TABLE feedback (
    id TEXT PRIMARY KEY, time TEXT, label TEXT, patient TEXT, modality TEXT,
    model TEXT, model_label TEXT, probabilities TEXT, suffix TEXT, image BLOB
);
CREATE TABLE secret (value TEXT);
"""
_PAGE_BYTES = 4096
_LISTED = "id, time, label, patient, modality, model, model_label"


class Feedback:
    """One entry an image: a second label replaces the first. May be shared between threads."""

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._database = open_database(
            path, _SCHEMA, kind=0x706B6662, version=FORMAT_VERSION, keep_journal=True
        )
        fresh = "INSERT INTO secret SELECT ? WHERE NOT EXISTS (SELECT * FROM secret)"
        self._change(fresh, [secrets.token_hex(32)])
        self._secret: str = self._database.execute("SELECT value FROM secret").fetchone()[0]

    def id_of(self, scan: Scan) -> str:
        """The same for the same pixels, as the model read them."""
        return self._pseudonym(b"".join(image.greys().tobytes() for image in scan.images))

    def add(
        self, key: str, scan: Scan, modality: str, label: str, prediction: Prediction, model: str
    ) -> None:
        """Keep a reader's label for the whole `scan`. On return it is on disk."""
        patient = self._pseudonym(scan.tags.patient_key.encode()) if scan.tags.patient_key else ""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        row = (key, now, label, patient, modality, model, prediction.label)
        # SQLite may leave a stale copy of a row's first page when it moves the row. The spaces keep
        # the pixels out of that page, and in overflow pages, which a deletion always overwrites.
        probabilities = json.dumps(prediction.probabilities).ljust(_PAGE_BYTES)
        stored = (*row, probabilities, *_image_file(scan))
        self._change("INSERT OR REPLACE INTO feedback VALUES (?,?,?,?,?,?,?,?,?,?)", stored)

    def entries(self, key: str | None = None) -> list[dict[str, Any]]:
        """All of them, or the one with this id, oldest first and without their pixels."""
        query = f"SELECT {_LISTED} FROM feedback {'WHERE id = ?' if key else ''} ORDER BY time, id"
        with self._lock:
            return list(map(dict, self._database.execute(query, [key] if key else [])))

    def delete(self, key: str | None = None) -> int:
        """Erase one entry, or all, pixels included. Gives how many there were."""
        query = f"DELETE FROM feedback {'WHERE id = ?' if key else ''}"
        return self._change(query, [key] if key else [])

    def export(self) -> Iterator[bytes]:
        """A ZIP archive of `labels.csv` and `images/`, which `train` and `evaluate` read.

        It comes an image at a time, so that no copy of it is ever on the server's disk.
        """
        stream, labels = _Stream(), StringIO()
        table = csv.writer(labels)
        table.writerow(["path", "label", "patient", "modality", "agreed"])
        # Some programs can find the end of a streamed member only if it is deflated.
        with ZipFile(stream, "w", ZIP_DEFLATED, compresslevel=0) as archive:
            for listed in self.entries():
                with self._lock:
                    query = "SELECT * FROM feedback WHERE id = ?"
                    entry = self._database.execute(query, [listed["id"]]).fetchone()
                if entry is None:
                    continue
                path = f"images/{entry['id']}{entry['suffix']}"
                archive.writestr(path, entry["image"])
                agreed = "yes" if entry["label"] == entry["model_label"] else "no"
                row = [path, entry["label"], entry["patient"], entry["modality"], agreed]
                table.writerow(map(as_text_cell, row))
                yield stream.take()
            archive.writestr("labels.csv", labels.getvalue())
        yield stream.take()

    def close(self) -> None:
        """Close the database."""
        self._database.close()

    def _change(self, statement: str, values: Sequence[object]) -> int:
        """Commit, leave no copy of what was there before, and count the rows changed."""
        with self._lock:
            try:
                with self._database:
                    count = self._database.execute(statement, values).rowcount
                wipe_journal(self._database)
            except (OSError, sqlite3.OperationalError) as error:
                raise UnwritableError(self._path, error) from error
        return count

    def _pseudonym(self, content: bytes) -> str:
        # Keyed, since a plain digest of a patient id falls to a search of all ids.
        return "k" + hmac.new(self._secret.encode(), content, hashlib.sha256).hexdigest()[:19]


class _Stream(RawIOBase):
    """Holds what is written until it is taken. It cannot seek, so `ZipFile` never goes back."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, content: Any) -> int:
        self._parts.append(bytes(content))
        return len(content)

    def take(self) -> bytes:
        parts, self._parts = self._parts, []
        return b"".join(parts)


def _image_file(scan: Scan) -> tuple[str, bytes]:
    if isinstance(scan, Volume):
        return ".nii.gz", gzip.compress(as_nifti(scan), compresslevel=1, mtime=0)
    greys: Any = scan.greys()
    if greys.dtype != np.uint8:
        greys = np.rint((greys - greys.min()) * (65535 / np.ptp(greys))).astype(np.uint16)
    Image.fromarray(greys).save(png := BytesIO(), "PNG", compress_level=1)
    return ".png", png.getvalue()
