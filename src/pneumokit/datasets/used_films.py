"""The fingerprints of the films that a run learned from, kept in its folder.

They let a holder of a film or an id test whether it was used, so they never go into the model file.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.checks.issues import Issue, Severity
from pneumokit.datasets.duplicates import copied_from, hashed_in
from pneumokit.datasets.likeness import Fingerprints, perceptual_hashes
from pneumokit.datasets.patients import id_keys
from pneumokit.datasets.survey import Survey
from pneumokit.errors import UsageError
from pneumokit.parallel import in_order
from pneumokit.writing import replacing


@dataclass(frozen=True, eq=False)
class UsedFilms:
    """Films that trained the network, films that set its calibration, and training patients.

    Patients are given as ids and as `Survey.patient_keys`, and stored only as `patient_digests`.
    A refitted model stores `trained_hashes` in place of the `trained` thumbnails. Those stay in
    `source`, the record of the model that was trained.
    """

    run_id: str
    trained: Fingerprints
    calibrated: Fingerprints
    patients: Sequence[str] = ()
    patient_keys: Sequence[set[str]] = ()
    patient_digests: NDArray[np.uint64] = field(default_factory=lambda: np.empty(0, np.uint64))
    trained_hashes: NDArray[np.uint8] = field(default_factory=lambda: np.empty(0, np.uint8))
    source: str = ""

    def digested(self) -> "UsedFilms":
        """The same record, with digests in place of its plain ids and keys."""
        keys = set().union(*map(id_keys, self.patients), *self.patient_keys)
        digests = np.union1d(self.patient_digests, _digests(keys, self.run_id))
        return replace(self, patients=(), patient_keys=(), patient_digests=digests)

    def save(self, model: Path) -> None:
        """Write the record beside the model file that it belongs to."""
        with replacing(_beside(model)) as draft, draft.open("wb") as file:
            np.savez(file, **vars(self.digested()))

    def refitted(self, model: Path, calibrated: Fingerprints) -> "UsedFilms":
        """The record for a copy of `model` that was refitted on the films `calibrated`."""
        record = replace(self, trained=self.trained[:0], calibrated=calibrated)
        if self.source or not len(self.trained):
            return record
        hashes = perceptual_hashes(self.trained)
        return replace(record, trained_hashes=hashes, source=str(_beside(model).resolve()))


def load_used_films(model: Path, run_id: str) -> UsedFilms | None:
    """The record beside a model file, or None when there is none of that run."""
    record = _load(_beside(model), run_id)
    if record and record.source and (source := _load(Path(record.source), run_id)):
        return replace(record, trained=source.trained)
    return record


def _load(path: Path, run_id: str) -> UsedFilms | None:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # noqa: PTH113 (may be private)
        return None
    try:
        with np.load(path, allow_pickle=False) as stored:
            if stored["run_id"] != run_id:
                return None
            # Up to 0.2.0 the file had only the first four fields, with the ids plain.
            fields: dict[str, Any] = dict(stored)
            fields |= {"run_id": run_id, "source": str(stored.get("source", ""))}
            fields["patients"] = [str(patient) for patient in stored.get("patients", ())]
            return UsedFilms(**fields).digested()
    except (ValueError, KeyError, TypeError, EOFError, BadZipFile) as error:
        raise UsageError(f"{path} is damaged. Copy it again, or remove it.") from error


def _digests(keys: Iterable[str], run_id: str) -> NDArray[np.uint64]:
    """Salted and slow, so that trying every record number is costly, and serves one run only."""

    def digest(key: str) -> bytes:
        return hashlib.scrypt(key.encode(), salt=run_id.encode(), n=512, r=8, p=1, dklen=8)

    return np.frombuffer(b"".join(in_order(digest, list(keys))), "<u8")


def _has_known_patient(films: Survey, used: UsedFilms) -> NDArray[np.bool_]:
    known: set[str] = set()
    own = [k | id_keys(c.patient) for k, c in zip(films.patient_keys, films.cases, strict=True)]
    if len(used.patient_digests):
        keys = list(set().union(*own))
        known = set(compress(keys, np.isin(_digests(keys, used.run_id), used.patient_digests)))
    return np.array([not known.isdisjoint(keys) for keys in own], bool)


def overlap_issues(films: Survey, used: UsedFilms | None, model: str) -> list[Issue]:
    """Whether the model has seen these films, or their patients, before."""
    issues = []
    if used is None or not (len(used.trained) or len(used.trained_hashes)):
        message = f"Without its fingerprints, it is unknown whether {model} trained on these films."
        advice = "Give the model file inside its run folder, or check its training data yourself."
        issues.append(Issue("training_overlap_unchecked", "note", message, advice))
    if used is None:
        return issues
    trained = copied_from(films.fingerprints, used.trained)
    if len(used.trained_hashes) and not len(used.trained):
        trained = hashed_in(films.fingerprints, used.trained_hashes)
        message = f"Cropped copies of the training films of {model} could not be looked for."
        advice = "Evaluate the model that it was refitted from too, inside its run folder."
        issues.append(Issue("training_overlap_partial", "note", message, advice))
    same_patient = _has_known_patient(films, used) & ~trained
    calibrated = copied_from(films.fingerprints, used.calibrated) & ~trained
    overlaps: list[tuple[NDArray[np.bool_], str, Severity, str]] = [
        (trained, "training_overlap", "leak", "were in the training set"),
        (same_patient, "patient_overlap", "warning", "have a patient id from the training set"),
        (calibrated, "validation_overlap", "warning", "set the calibration and threshold"),
    ]
    advice = "The metrics are too good. Score only films of patients that the model has never seen."
    for seen, kind, severity, how in overlaps:
        if paths := [str(case.path) for case in compress(films.cases, seen)]:
            message = f"{len(paths)} of {len(seen)} films {how} of {model}."
            issues.append(Issue(kind, severity, message, advice, paths))
    return issues


def _beside(model: Path) -> Path:
    return model.with_suffix(".fingerprints.npz")
