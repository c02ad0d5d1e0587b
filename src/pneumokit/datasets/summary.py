"""What was understood of the data, in numbers and in lines to print."""

from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

from pneumokit.datasets.cases import SPLITS, Case, Skipped, group_by

_MOST_LISTED = 30


class Share(TypedDict):
    """One split of one data set. A film without a known patient counts as a patient."""

    data_set: str
    split: str
    films: int
    patients: int
    classes: dict[str, int]


def summarise(cases: Sequence[Case]) -> list[Share]:
    """Films, patients and classes for each data set and split."""
    parts = group_by(cases, ((case.data_set, case.split) for case in cases))
    return [
        Share(
            data_set=data_set,
            split=split,
            films=len(part),
            patients=len({case.patient or case.path for case in part}),
            classes=dict(sorted(Counter(case.label or "masks only" for case in part).items())),
        )
        for data_set in dict.fromkeys(case.data_set for case in cases)
        for split in (*SPLITS, "")
        if (part := parts.get((data_set, split)))
    ]


def summary_lines(shares: Sequence[Share]) -> list[str]:
    """One aligned line for each share."""
    width = max((len(share["data_set"]) for share in shares), default=0)
    return [
        f"  {share['data_set']:<{width}}  {share['split'] or 'all':<5} {share['films']:>6} films "
        f"{share['patients']:>6} patients   "
        + ", ".join(f"{label}: {count}" for label, count in share["classes"].items())
        for share in shares
    ]


def written_labels(cases: Sequence[Case]) -> dict[str, dict[str, int]]:
    """For each class, the labels as written that became it, with their films, commonest first."""
    written = group_by((c.written_label or c.label for c in cases), (c.label for c in cases))
    return {label: dict(Counter(names).most_common()) for label, names in written.items()}


def label_lines(cases: Sequence[Case]) -> list[str]:
    """`written_labels` as one line a class."""
    lines = []
    for label, counts in sorted(written_labels(cases).items())[:_MOST_LISTED]:
        names = [f"{name!r} ({count})" for name, count in counts.items()][:_MOST_LISTED]
        if len(counts) > _MOST_LISTED:
            names.append(f"and {len(counts) - _MOST_LISTED} more")
        lines.append(f"  {label}: {', '.join(names)}")
    return lines


def skipped_lines(skipped: Sequence[Skipped]) -> list[str]:
    """The first unreadable films by name, and a count for every other reason."""
    failed = [item for item in skipped if item.failed]
    lines = [f"  Unreadable: {item.path}: {item.reason}" for item in failed[:20]]
    if len(failed) > 20:
        lines.append(f"  Unreadable: {len(failed) - 20} more")
    reasons = Counter(item.reason for item in skipped if not item.failed)
    return lines + [f"  Skipped {count}: {reason}" for reason, count in reasons.items()]
