"""Issues about copies of films, and patients in two splits."""

from collections.abc import Hashable, Iterable, Iterator, Sequence

from pneumokit.datasets.cases import Case, group_by, splits_of
from pneumokit.datasets.checks.issues import Issue
from pneumokit.datasets.duplicates import Indexes


def duplicate_issues(cases: Sequence[Case], copies: Indexes) -> Iterator[Issue]:
    """One issue for each group of copies, and a second where their labels differ."""
    for group in _shared(cases, copies.tolist()):
        paths = _paths(group)
        if len(splits := splits_of(group)) > 1:
            message = f"{len(group)} copies of one film are in {' and '.join(splits)}."
            advice = "Keep each film in one split. `pneumokit train` leaves out the earlier copy."
            yield Issue("duplicate", "leak", message, advice, paths)
        else:
            advice = "Remove the extra copies, which count twice in every metric."
            yield Issue("duplicate", "warning", f"{len(group)} copies of one film.", advice, paths)
        if len(labels := sorted({case.label for case in group})) > 1:
            message = f"Copies of one film are labelled {' and '.join(labels)}."
            advice = "Have the film read again, and keep one label."
            yield Issue("label_conflict", "warning", message, advice, paths)


def patient_issues(cases: Sequence[Case]) -> Iterator[Issue]:
    """One issue for each patient in two splits, and what limits that check."""
    patients = _shared(cases, (case.patient.casefold() or i for i, case in enumerate(cases)))
    for group in patients:
        if len(splits := splits_of(group)) > 1:
            message = f"Patient {group[0].patient} has films in {' and '.join(splits)}."
            advice = "Split by patient. `pneumokit train` leaves out the earlier split's films."
            yield Issue("patient_overlap", "leak", message, advice, _paths(group))
    if mixed := [group for group in patients if len({case.label for case in group}) > 1]:
        message = f"Patients whose films have different labels: {len(mixed)}."
        advice = "Check that each label is the film's own, and that the patient ids are right."
        yield Issue("mixed_patient", "note", message, advice, _paths(*mixed))
    unknown = sum(not case.patient for case in cases)
    alone = len(cases) - sum(map(len, patients))
    advice = "Add true patient ids. Without them a patient may be in two splits unseen."
    if unknown:
        message = f"{unknown} of {len(cases)} films have no patient id."
        yield Issue("no_patient_ids", "warning", message, advice)
    elif len(cases) >= 100 and alone > 0.9 * len(cases):
        message = (
            f"{alone} of {len(cases)} films have a patient id to themselves, "
            "which may only number the films."
        )
        yield Issue("no_patient_ids", "note", message, advice)


def _shared(cases: Sequence[Case], keys: Iterable[Hashable]) -> list[list[Case]]:
    return [group for group in group_by(cases, keys).values() if len(group) > 1]


def _paths(*groups: list[Case]) -> list[str]:
    return [str(case.path) for group in groups for case in group]
