"""Readers' labels, with the pixels that they are about. No header and no file name is kept."""

import gzip
import hashlib
import hmac
import json
import secrets
import threading
from contextlib import closing
from datetime import UTC, datetime
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any
from zipfile import ZipFile

import numpy as np
from PIL import Image

from pneumokit.clinic.storage import open_database
from pneumokit.imaging.nifti import as_nifti
from pneumokit.imaging.scan import Scan
from pneumokit.inference.prediction import Prediction
from pneumokit.outputs import TableWriter

FORMAT_VERSION = 1
_SCHEMA = """
CREATE TABLE feedback (
    id TEXT PRIMARY KEY, time TEXT, label TEXT, patient TEXT, modality TEXT,
    model TEXT, model_label TEXT, probabilities TEXT, suffix TEXT, image BLOB
);
CREATE TABLE secret (value TEXT);
"""
_LISTED = "id, time, label, patient, modality, model, model_label"


class Feedback:
    """One entry an image: a second label replaces the first. May be shared between threads."""

    def __init__(self, path: Path) -> None:
        self._database = open_database(path, _SCHEMA, kind=0x706B6662, version=FORMAT_VERSION)
        self._lock = threading.Lock()
        with self._database as database:
            fresh = "INSERT INTO secret SELECT ? WHERE NOT EXISTS (SELECT * FROM secret)"
            database.execute(fresh, (secrets.token_hex(32),))
            self._secret: str = database.execute("SELECT value FROM secret").fetchone()[0]

    def id_of(self, scan: Scan) -> str:
        """The same for the same pixels, as the model read them."""
        return self._pseudonym(b"".join(s.pixels.tobytes() for s in scan.slices.values() or [scan]))

    def add(
        self, key: str, scan: Scan, modality: str, label: str, prediction: Prediction, model: str
    ) -> None:
        """Keep a reader's label for the whole `scan`. On return it is on disk."""
        patient = self._pseudonym(scan.patient_key.encode()) if scan.patient_key else ""
        now = datetime.now(UTC).isoformat(timespec="seconds")
        row = (key, now, label, patient, modality, model, prediction.label)
        stored = (*row, json.dumps(prediction.probabilities), *_image_file(scan))
        with self._lock, self._database as database:
            database.execute("INSERT OR REPLACE INTO feedback VALUES (?,?,?,?,?,?,?,?,?,?)", stored)

    def entries(self, key: str | None = None) -> list[dict[str, Any]]:
        """All of them, or the one with this id, oldest first and without their pixels."""
        query = f"SELECT {_LISTED} FROM feedback {'WHERE id = ?' if key else ''} ORDER BY time, id"
        with self._lock:
            return list(map(dict, self._database.execute(query, [key] if key else [])))

    def delete(self, key: str | None = None) -> int:
        """Erase one entry, or all, pixels included. Gives how many there were."""
        query = f"DELETE FROM feedback {'WHERE id = ?' if key else ''}"
        with self._lock, self._database as database:
            return database.execute(query, [key] if key else []).rowcount

    def export(self, file: IO[bytes]) -> None:
        """A ZIP archive of `labels.csv` and `images/`, which `train` and `evaluate` read."""
        with ZipFile(file, "w") as archive, TemporaryDirectory() as folder:
            labels = Path(folder) / "labels.csv"
            with closing(
                TableWriter(labels, ["path", "label", "patient", "modality", "agreed"])
            ) as table:
                for entry in self.entries():
                    query = "SELECT suffix, image FROM feedback WHERE id = ?"
                    with self._lock:
                        stored = self._database.execute(query, (entry["id"],)).fetchone()
                    if stored is not None:
                        archive.writestr(
                            path := f"images/{entry['id']}{stored['suffix']}", stored["image"]
                        )
                        agreed = "yes" if entry["label"] == entry["model_label"] else "no"
                        table.write(
                            [path, entry["label"], entry["patient"], entry["modality"], agreed]
                        )
            archive.write(labels, labels.name)

    def close(self) -> None:
        """Close the database."""
        self._database.close()

    def _pseudonym(self, content: bytes) -> str:
        # Keyed, since a plain digest of a patient id falls to a search of all ids.
        return "k" + hmac.new(self._secret.encode(), content, hashlib.sha256).hexdigest()[:19]


def _image_file(scan: Scan) -> tuple[str, bytes]:
    if scan.slices:
        return ".nii.gz", gzip.compress(as_nifti(scan), compresslevel=1, mtime=0)
    greys: Any = scan.pixels
    if greys.dtype != np.uint8:
        greys = np.rint((greys - greys.min()) * (65535 / np.ptp(greys))).astype(np.uint16)
    Image.fromarray(greys).save(png := BytesIO(), "PNG", compress_level=1)
    return ".png", png.getvalue()
