"""Cases with their splits, as a table that `train` and `evaluate` read back."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from pneumokit.datasets.cases import Case
from pneumokit.outputs import TableWriter

_COLUMNS = ("path", "label", "patient", "split", "boxes", "data set")


def write_split_table(path: Path, cases: Sequence[Case]) -> None:
    """One row a case, with its table's other columns."""
    names = dict.fromkeys(name for case in cases for name in case.columns)
    others = [name for name in names if name not in _COLUMNS]
    with closing(TableWriter(path, [*_COLUMNS, *others])) as table:
        for case in cases:
            boxes = json.dumps(case.boxes) if case.boxes else ""
            row = [str(case.path.absolute()), case.label, case.patient, case.split, boxes]
            table.write([*row, case.data_set, *(case.columns.get(name, "") for name in others)])


def cases_digest(cases: Sequence[Case], classes: Sequence[str]) -> str:
    """Of names, not whole paths, so that a run can resume from another working folder."""
    rows = [(case.path.name, case.label, case.patient, case.split, case.boxes) for case in cases]
    return hashlib.sha256(json.dumps([classes, rows]).encode()).hexdigest()
