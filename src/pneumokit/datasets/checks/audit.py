"""Checking a data set for leaks and shortcuts."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pneumokit.datasets.cases import Skipped
from pneumokit.datasets.checks.balance import balance_issues
from pneumokit.datasets.checks.issues import Issue, grouped
from pneumokit.datasets.checks.leaks import duplicate_issues, patient_issues
from pneumokit.datasets.checks.shift import Shift, measure_shifts, shift_issues
from pneumokit.datasets.checks.shortcuts import Shortcut, measure_shortcuts, shortcut_issues
from pneumokit.datasets.duplicates import Indexes, copy_groups
from pneumokit.datasets.reading.loading import Data, load_cases
from pneumokit.datasets.splits import patient_groups
from pneumokit.datasets.summary import Share, summarise
from pneumokit.datasets.survey import Survey, survey

_ADVICE = {
    "unreadable": "Export the film again, or take it out of the data.",
    "label_conflict": "Keep one label. Until then the film is left out.",
    "duplicate": "List each file once.",
}


@dataclass(frozen=True)
class Audit:
    """`shortcuts` and `shifts` hold every measurement, also those that led to no finding."""

    findings: list[Issue]
    data: list[Share]
    shortcuts: list[Shortcut]
    shifts: list[Shift]

    @property
    def has_leak(self) -> bool:
        """Whether a film or a patient is in two splits."""
        return any(finding.severity == "leak" for finding in self.findings)

    def to_dict(self) -> dict[str, Any]:
        """The object that `audit --json` prints."""
        return asdict(self)


def audit(
    data: Data,
    *,
    label_map: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    positive: str | None = None,
) -> Audit:
    """Look for copies, patients in two splits, shortcuts, shift, imbalance and unreadable files."""
    collection = load_cases(data, label_map=label_map, columns=columns, positive=positive)
    films = survey(collection.cases)
    return examine(films, copy_groups(films.fingerprints), collection.skipped)


def examine(films: Survey, copies: Indexes, skipped: Sequence[Skipped]) -> Audit:
    """The audit of films that are already read. `skipped` is what was left out before that."""
    findings = [
        Issue(
            item.fault,
            "leak" if item.fault == "duplicate" else "warning",
            f"{item.reason[:1].upper()}{item.reason[1:]}.",
            _ADVICE[item.fault],
            [item.path],
        )
        for item in (*skipped, *films.unreadable)
        if item.fault
    ]
    if not films.cases:
        return Audit(findings, [], [], [])
    groups = patient_groups(films.cases, copies)
    shortcuts, shifts = measure_shortcuts(films, groups), measure_shifts(films, groups)
    findings += [
        *duplicate_issues(films.cases, copies),
        *patient_issues(films.cases),
        *shortcut_issues(shortcuts),
        *shift_issues(shifts),
        *balance_issues(films.cases),
    ]
    ordered = [finding for group in grouped(findings) for finding in group]
    return Audit(ordered, summarise(films.cases), shortcuts, shifts)
