"""Cases with their splits, as a table that `train` and `evaluate` read back."""

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

from pneumokit.datasets.cases import MASKS, Case
from pneumokit.imaging.sources.folders import is_litter, walk
from pneumokit.parallel import in_order
from pneumokit.progress import track
from pneumokit.writing import TableWriter

_COLUMNS = ("path", "label", "patient", "split", "boxes", "data set", "written label")


def write_split_table(path: Path, cases: Sequence[Case]) -> None:
    """One row a case, with its table's other columns."""
    names = dict.fromkeys(name for case in cases for name in case.columns)
    others = [name for name in names if name not in _COLUMNS]
    masks = [name for name in MASKS if any(name in case.masks for case in cases)]
    with closing(TableWriter(path, [*_COLUMNS, *masks, *others])) as table:
        for case in cases:
            boxes = json.dumps(case.boxes) if case.boxes else ""
            row = [str(case.path.absolute()), case.label, case.patient, case.split, boxes]
            row += [case.data_set, case.written_label]
            row += [str(case.masks[m].absolute()) if m in case.masks else "" for m in masks]
            table.write([*row, *(case.columns.get(name, "") for name in others)])


def cases_digest(cases: Sequence[Case], classes: Sequence[str]) -> str:
    """Of names, not whole paths, so that a run can resume from another working folder."""
    rows = [(case.path.name, case.label, case.patient, case.split, case.boxes) for case in cases]
    return hashlib.sha256(json.dumps([classes, rows]).encode()).hexdigest()


def files_digest(cases: Sequence[Case]) -> str:
    """Of every byte of the cases' files, and nothing of where they lie. No film is decoded."""
    whole = hashlib.sha256()
    paths = [path for case in cases for path in (case.path, *case.masks.values())]
    for content in track(in_order(_content_digest, paths), "Checking films", len(paths)):
        whole.update(content)
    return whole.hexdigest()


def _content_digest(path: Path) -> bytes:
    files = [f for f in walk(path) if not is_litter(f, path)] if path.is_dir() else [path]
    digests = []
    for file in filter(os.path.isfile, files):
        with suppress(OSError), file.open("rb") as content:  # The survey names unreadable films.
            digests.append(hashlib.file_digest(content, "sha256").digest())
    return hashlib.sha256(b"".join(sorted(digests))).digest()
