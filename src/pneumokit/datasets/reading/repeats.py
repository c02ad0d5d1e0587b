"""A film that is listed more than once, in one table or by several sources, as one case."""

import os
from dataclasses import replace

from pneumokit.datasets.cases import Case, Collection, Skipped, group_by, split_rank, splits_of
from pneumokit.datasets.labels import label_key


def each_file_once(cases: list[Case], *, pool_labels: bool = False) -> Collection:
    """Each file in its latest split. One table's rows pool their labels; sources must agree."""
    kept, skipped = [], []
    for same in group_by(cases, (os.path.abspath(c.path) for c in cases)).values():  # noqa: PTH100
        path = str(same[0].path)
        if not pool_labels and len({label_key(case.label) for case in same}) > 1:
            skipped.append(Skipped(path, "listed with different labels", "label_conflict"))
            continue
        latest = max(same, key=lambda case: split_rank(case.split))
        kept.append(_pooled(same, latest.split) if pool_labels and len(same) > 1 else latest)
        if len(splits_of(same)) > 1:
            reason = "listed in two splits, and kept in the later one"
            skipped.append(Skipped(path, reason, "duplicate"))
        elif len(same) > 1 and not pool_labels:
            skipped.append(Skipped(path, "listed again"))
    return Collection(kept, skipped)


def _pooled(rows: list[Case], split: str) -> Case:
    return replace(
        rows[0],
        label="|".join(dict.fromkeys(part for row in rows for part in row.label.split("|"))),
        written_label="|".join(dict.fromkeys(row.written_label for row in rows)),
        patient=next((row.patient for row in rows if row.patient), ""),
        split=split,
        boxes=tuple(box for row in rows for box in row.boxes),
        masks={name: path for row in rows for name, path in row.masks.items()},
        box_labels=tuple(label for row in rows for label in row.box_labels),
    )
