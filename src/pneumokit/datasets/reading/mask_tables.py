"""Masks that one table gives for the films of another, joined on the film's file."""

import os
from dataclasses import replace
from pathlib import Path

from pneumokit.datasets.cases import Case, split_named, split_rank
from pneumokit.errors import UsageError


def with_masks_joined(cases: list[Case], unlabelled: list[Case]) -> tuple[list[Case], list[Case]]:
    """Every row of a film gets all its masks. A row that only adds masks to another is dropped."""
    every = [*cases, *unlabelled]
    if not any(case.masks for case in every):
        return cases, unlabelled
    file_of = {case.path: os.path.realpath(case.path) for case in every}
    masks: dict[str, dict[str, Path]] = {}
    for case in every:
        for name, path in case.masks.items():
            if not path.samefile(masks.setdefault(file_of[case.path], {}).setdefault(name, path)):
                raise UsageError(f"{case.path} is given two different files as its {name}.")

    without_label = masks.keys() - {file_of[case.path] for case in cases}
    # A film's folder may name its split, as Kermany's do. Its row in the latest split stays.
    rows = [
        replace(
            case, masks=masks[file], split=case.split or split_named(case.path.parent.parent.name)
        )
        for case in unlabelled
        if (file := file_of[case.path]) in without_label
    ]
    latest = {file_of[c.path]: c for c in sorted(rows, key=lambda case: split_rank(case.split))}
    return (
        [replace(case, masks=masks.get(file_of[case.path], {})) for case in cases],
        [*(case for case in unlabelled if file_of[case.path] not in masks), *latest.values()],
    )
