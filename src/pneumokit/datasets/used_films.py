"""The fingerprints of the films that a run learned from, kept in its folder.

They let a holder of a film test whether it was used, so they never go into the model file.
"""

from dataclasses import dataclass
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from pneumokit.datasets.checks.findings import Finding
from pneumokit.datasets.duplicates import copied_from
from pneumokit.datasets.likeness import Fingerprints
from pneumokit.datasets.survey import PSEUDONYM, Survey
from pneumokit.errors import UsageError
from pneumokit.outputs import replacing


@dataclass(frozen=True, eq=False)
class UsedFilms:
    """Films that trained the network, films that set its calibration, and training patients."""

    run_id: str
    trained: Fingerprints
    calibrated: Fingerprints
    patients: list[str]

    def save(self, model: Path) -> None:
        """Write the record beside the model file that it belongs to."""
        with replacing(_beside(model)) as draft, draft.open("wb") as file:
            np.savez(
                file,
                run_id=self.run_id,
                trained=self.trained,
                calibrated=self.calibrated,
                patients=np.array(self.patients, np.str_),
            )


def load_used_films(model: Path, run_id: str) -> UsedFilms | None:
    """The record beside a model file, or None when there is none of that run."""
    path = _beside(model)
    if not path.is_file():
        return None
    try:
        with np.load(path, allow_pickle=False) as stored:
            if stored["run_id"] != run_id:
                return None
            return UsedFilms(
                run_id, stored["trained"], stored["calibrated"], stored["patients"].tolist()
            )
    except (ValueError, KeyError, EOFError, BadZipFile) as error:
        raise UsageError(f"{path} is damaged. Copy it again, or remove it.") from error


def overlap_findings(films: Survey, used: UsedFilms | None, model: str) -> list[Finding]:
    """Whether the model has seen these films, or their patients, before."""
    findings = []
    if used is None or not len(used.trained):
        message = f"Without its fingerprints, it is unknown whether {model} trained on these films."
        advice = "Give the model file inside its run folder, or check its training data yourself."
        findings.append(Finding("training_overlap_unchecked", "note", message, advice))
    if used is None:
        return findings
    trained = copied_from(films.fingerprints, used.trained)
    known = {patient.casefold() for patient in used.patients if not patient.startswith(PSEUDONYM)}
    same_patient = np.array([case.patient.casefold() in known for case in films.cases], bool)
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
        Finding(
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
