"""Findings about copies of films, and patients in two splits."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence

from pneumokit.datasets.cases import SPLITS, Case
from pneumokit.datasets.checks.issues import Issue
from pneumokit.datasets.duplicates import Indexes


def duplicate_issues(cases: Sequence[Case], copies: Indexes) -> Iterator[Issue]:
    """One finding for each group of copies, and a second where their labels differ."""
    for group in _shared(cases, copies.tolist()):
        paths = [str(case.path) for case in group]
        if splits := _splits_crossed(group):
            message = f"{len(group)} copies of one film are in {splits}."
            advice = "Keep each film in one split. `pneumokit train` leaves out the earlier copy."
            yield Issue("duplicate", "leak", message, advice, paths)
        else:
            advice = "Remove the extra copies, which count twice in every figure."
            yield Issue("duplicate", "warning", f"{len(group)} copies of one film.", advice, paths)
        if len(labels := sorted({case.label for case in group})) > 1:
            message = f"Copies of one film are labelled {' and '.join(labels)}."
            advice = "Have the film read again, and keep one label."
            yield Issue("label_conflict", "warning", message, advice, paths)


def patient_issues(cases: Sequence[Case]) -> Iterator[Issue]:
    """One finding for each patient in two splits, and what limits that check."""
    patients = list(_shared(cases, (case.patient.casefold() or i for i, case in enumerate(cases))))
    for group in patients:
        if splits := _splits_crossed(group):
            yield Issue(
                "patient_overlap",
                "leak",
                f"Patient {group[0].patient} has films in {splits}.",
                "Split by patient. `pneumokit train` leaves out the films in the earlier split.",
                [str(case.path) for case in group],
            )
    if mixed := [group for group in patients if len({case.label for case in group}) > 1]:
        yield Issue(
            "mixed_patient",
            "note",
            f"Patients whose films have different labels: {len(mixed)}.",
            "Check that each label is the film's own, and that the patient ids are right.",
            [str(case.path) for group in mixed for case in group],
        )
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


def _shared(cases: Sequence[Case], keys: Iterable[Hashable]) -> Iterator[list[Case]]:
    groups = defaultdict(list)
    for case, key in zip(cases, keys, strict=True):
        groups[key].append(case)
    return (group for group in groups.values() if len(group) > 1)


def _splits_crossed(group: list[Case]) -> str:
    present = {case.split or "train" for case in group}
    return " and ".join(split for split in SPLITS if split in present) if len(present) > 1 else ""
