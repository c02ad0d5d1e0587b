"""The fingerprints of the films that a run learned from, kept in its folder.

They let a holder of a film or an id test whether it was used, so they never go into the model file.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.checks.issues import Issue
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

    `patient_keys` has the training films' `Survey.patient_keys`, which cover their DICOM headers.
    """

    run_id: str
    trained: Fingerprints
    calibrated: Fingerprints
    patients: Sequence[str]
    patient_keys: Sequence[set[str]] = ()

    def save(self, model: Path) -> None:
        """Write the record beside the model file that it belongs to."""
        keys = set().union(*map(id_keys, self.patients), *self.patient_keys)
        digests = np.sort(_digests(keys, self.run_id))
        hashes = perceptual_hashes(self.trained[:0])
        OverlapRecord(self.run_id, self.trained, self.calibrated, digests, hashes).save(model)


@dataclass(frozen=True, eq=False)
class OverlapRecord:
    """What is stored. A refitted model has `trained_hashes` in place of the `trained` thumbnails.

    Those stay in `source`, the record of the model that was trained.
    """

    run_id: str
    trained: Fingerprints
    calibrated: Fingerprints
    patient_digests: NDArray[np.uint64]
    trained_hashes: NDArray[np.uint8]
    source: str = ""

    def save(self, model: Path) -> None:
        """Write the record beside the model file that it belongs to."""
        with replacing(_beside(model)) as draft, draft.open("wb") as file:
            np.savez(file, **vars(self))

    def refitted(self, model: Path, calibrated: Fingerprints) -> "OverlapRecord":
        """The record for a copy of `model` that was refitted on the films `calibrated`."""
        record = replace(self, trained=self.trained[:0], calibrated=calibrated)
        if self.source or not len(self.trained):
            return record
        hashes = perceptual_hashes(self.trained)
        return replace(record, trained_hashes=hashes, source=str(_beside(model).resolve()))


def load_used_films(model: Path, run_id: str) -> OverlapRecord | None:
    """The record beside a model file, or None when there is none of that run."""
    record = _load(_beside(model), run_id)
    if record and record.source and (source := _load(Path(record.source), run_id)):
        return replace(record, trained=source.trained)
    return record


def _load(path: Path, run_id: str) -> OverlapRecord | None:
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):  # noqa: PTH113 (may be private)
        return None
    try:
        with np.load(path, allow_pickle=False) as stored:
            if stored["run_id"] != run_id:
                return None
            films = stored["trained"], stored["calibrated"]
            if "patients" in stored:  # Up to 0.2.0 the ids were plain.
                keys = set().union(*map(id_keys, stored["patients"].tolist()))
                digests = np.sort(_digests(keys, run_id))
                return OverlapRecord(run_id, *films, digests, perceptual_hashes(films[0][:0]))
            digests, hashes = stored["patient_digests"], stored["trained_hashes"]
            return OverlapRecord(run_id, *films, digests, hashes, str(stored["source"]))
    except (ValueError, KeyError, EOFError, BadZipFile) as error:
        raise UsageError(f"{path} is damaged. Copy it again, or remove it.") from error


def _digests(keys: Iterable[str], run_id: str) -> NDArray[np.uint64]:
    """Salted and slow, so that trying every record number is costly, and serves one run only."""

    def digest(key: str) -> bytes:
        return hashlib.scrypt(key.encode(), salt=run_id.encode(), n=512, r=8, p=1, dklen=8)

    return np.frombuffer(b"".join(in_order(digest, list(keys))), "<u8")


def _has_known_patient(films: Survey, used: OverlapRecord) -> NDArray[np.bool_]:
    known: set[str] = set()
    own = [k | id_keys(c.patient) for k, c in zip(films.patient_keys, films.cases, strict=True)]
    if len(used.patient_digests):
        keys = list(set().union(*own))
        known = set(compress(keys, np.isin(_digests(keys, used.run_id), used.patient_digests)))
    return np.array([not known.isdisjoint(keys) for keys in own], bool)


def overlap_issues(films: Survey, used: OverlapRecord | None, model: str) -> list[Issue]:
    """Whether the model has seen these films, or their patients, before."""
    findings = []
    if used is None or not (len(used.trained) or len(used.trained_hashes)):
        message = f"Without its fingerprints, it is unknown whether {model} trained on these films."
        advice = "Give the model file inside its run folder, or check its training data yourself."
        findings.append(Issue("training_overlap_unchecked", "note", message, advice))
    if used is None:
        return findings
    trained = copied_from(films.fingerprints, used.trained)
    if len(used.trained_hashes) and not len(used.trained):
        trained = hashed_in(films.fingerprints, used.trained_hashes)
        message = f"Cropped copies of the training films of {model} could not be looked for."
        advice = "Evaluate the model that it was refitted from too, inside its run folder."
        findings.append(Issue("training_overlap_partial", "note", message, advice))
    same_patient = _has_known_patient(films, used)
    calibrated = copied_from(films.fingerprints, used.calibrated)
    checks = (
        (trained, "training_overlap", True, f"were in the training set of {model}"),
        (
            same_patient & ~trained,
            "patient_overlap",
            False,
            f"have a patient id from the training set of {model}",
        ),
        (
            calibrated & ~trained,
            "validation_overlap",
            False,
            f"set the calibration and threshold of {model}",
        ),
    )
    return findings + [
        Issue(
            kind,
            "leak" if grave else "warning",
            f"{seen.sum()} of {len(seen)} films {how}.",
            "The figures are too good. Score only films of patients that the model has never seen.",
            [str(films.cases[index].path) for index in np.flatnonzero(seen)],
        )
        for seen, kind, grave, how in checks
        if seen.any()
    ]


def _beside(model: Path) -> Path:
    return model.with_suffix(".fingerprints.npz")
