"""Checking a data set for leaks and shortcuts."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from pneumokit.datasets.cases import Skipped
from pneumokit.datasets.checks.balance import balance_issues
from pneumokit.datasets.checks.issues import Issue, Severity, grouped
from pneumokit.datasets.checks.leaks import duplicate_issues, patient_issues
from pneumokit.datasets.checks.shift import Shift, measure_shifts, shift_issues
from pneumokit.datasets.checks.shortcuts import Shortcut, measure_shortcuts, shortcut_issues
from pneumokit.datasets.duplicates import Indexes, copy_groups
from pneumokit.datasets.reading.loading import Data, load_cases
from pneumokit.datasets.splits import patient_groups
from pneumokit.datasets.summary import Share, summarise
from pneumokit.datasets.survey import Survey, survey

_FAULTS: dict[str, tuple[Severity, str]] = {
    "unreadable": ("warning", "Export the film again, or take it out of the data."),
    "label_conflict": ("warning", "Keep one label. Until then the film is left out."),
    "duplicate": ("leak", "List each file once."),
}


@dataclass(frozen=True)
class Audit:
    """`findings` are the issues. `shortcuts` and `shifts` hold every measurement, issue or not."""

    findings: list[Issue]
    data: list[Share]
    shortcuts: list[Shortcut]
    shifts: list[Shift]

    @property
    def has_leak(self) -> bool:
        """Whether a film or a patient is in two splits."""
        return any(issue.severity == "leak" for issue in self.findings)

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
    """Look for copies, patients in two splits, shortcuts, shift, imbalance and unreadable files.

    Args:
        data: Folders of class folders, or label tables.
        label_map: New names for labels. An empty name leaves those films out.
        columns: A table's column for a role, such as `{"label": "Diagnosis"}`.
        positive: The finding to detect, against all other labels.

    Example:
        >>> result = pneumokit.audit("labelled")
        >>> leaks = [issue.message for issue in result.findings if issue.severity == "leak"]
    """
    collection = load_cases(data, label_map=label_map, columns=columns, positive=positive)
    films = survey(collection.cases)
    return examine(films, copy_groups(films.fingerprints), collection.skipped)


def examine(films: Survey, copies: Indexes, skipped: Sequence[Skipped]) -> Audit:
    """The audit of films that are already read. `skipped` is what was left out before that."""
    issues = []
    for item in (*skipped, *films.unreadable):
        if item.fault:
            severity, advice = _FAULTS[item.fault]
            message = f"{item.reason[:1].upper()}{item.reason[1:]}."
            issues.append(Issue(item.fault, severity, message, advice, [item.path]))
    if not films.cases:
        return Audit(issues, [], [], [])
    groups = patient_groups(films.cases, copies)
    shortcuts, shifts = measure_shortcuts(films, groups), measure_shifts(films, groups)
    issues += [
        *duplicate_issues(films.cases, copies),
        *patient_issues(films.cases),
        *shortcut_issues(shortcuts),
        *shift_issues(shifts),
        *balance_issues(films.cases),
    ]
    ordered = [issue for group in grouped(issues) for issue in group]
    return Audit(ordered, summarise(films.cases), shortcuts, shifts)
