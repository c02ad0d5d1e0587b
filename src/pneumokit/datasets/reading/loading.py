"""Any number of folders and tables as one collection of cases."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

from pneumokit.datasets.cases import NO_LABEL, Case, Collection, Skipped, split_named, split_rank
from pneumokit.datasets.labels import settle_labels
from pneumokit.datasets.patients import patient_in_name
from pneumokit.datasets.reading.class_folders import films_under, may_be_film, read_class_folders
from pneumokit.datasets.reading.columns import check_named
from pneumokit.datasets.reading.mask_tables import with_masks_joined
from pneumokit.datasets.reading.repeats import each_file_once
from pneumokit.datasets.reading.sheets import TABLE_SUFFIXES
from pneumokit.datasets.reading.tables import read_table
from pneumokit.datasets.summary import label_lines, skipped_lines
from pneumokit.errors import UsageError
from pneumokit.imaging.reader import IMAGE_SUFFIXES
from pneumokit.imaging.sources.folders import is_litter
from pneumokit.progress import log

AnyPath: TypeAlias = str | os.PathLike[str]
Data: TypeAlias = AnyPath | Sequence[AnyPath]

_OWN_TABLE = re.compile(r"labels|stage_\d_train_labels|data_entry_2017.*", re.IGNORECASE)


def as_paths(given: Data) -> list[Path]:
    """One path or several, as a list."""
    return [Path(path) for path in ([given] if isinstance(given, str | os.PathLike) else given)]


def load_cases(
    data: Data,
    *,
    label_map: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    positive: str | None = None,
    needs_labels: bool = True,
) -> Collection:
    """Read the labels of `data`, and log which became which class. No film is decoded."""
    sources = as_paths(data)
    cases: list[Case] = []
    skipped: list[Skipped] = []
    unlabelled: list[Case] = []
    headers = []
    for source, name in zip(sources, _names(sources), strict=True):
        collection = _read(source, columns or {}, positive)
        if not (collection.cases or any(c.has_outline_reference for c in collection.unlabelled)):
            raise UsageError(
                f"{source} has no labelled films. Give a folder of class folders, or a table of "
                "paths and labels.\n" + "\n".join(skipped_lines(collection.skipped))
            )
        # Of several sources, one called `test` is the test split.
        split = split_named(source.stem) if len(sources) > 1 else ""
        for whole, own in ((cases, collection.cases), (unlabelled, collection.unlabelled)):
            whole += [
                replace(c, data_set=c.columns.get("data set") or name, split=c.split or split)
                for c in own
            ]
        # A table of masks alone has no labels to miss.
        skipped += [one for one in collection.skipped if collection.cases or one.reason != NO_LABEL]
        headers.append(collection.header)
    if any(headers):
        check_named(columns or {}, headers)
    cases, unlabelled = with_masks_joined(cases, unlabelled)
    if not cases and needs_labels:
        raise UsageError(
            "The data has outlines, but no labels. Give a table or folder of labels too."
        )
    if not cases:
        return Collection([], skipped, unlabelled)
    settled = settle_labels(cases, label_map or {}, positive)
    unique = each_file_once(settled.cases)
    unsettled = {item.path for item in settled.skipped}
    left_out = [
        replace(case, label="left out", written_label=case.written_label or case.label)
        for case in cases
        if str(case.path) in unsettled
    ]
    lines = label_lines(unique.cases) + label_lines(left_out)
    log.info("\n".join(["Classes, from the labels as written:", *lines]))
    return Collection(unique.cases, skipped + settled.skipped + unique.skipped, unlabelled)


def load_unlabelled(data: Data, columns: Mapping[str, str] | None = None) -> list[Case]:
    """Every film in folders, tables or single files. Any labels that they have are not read."""
    cases: list[Case] = []
    for source in as_paths(data):
        if not source.exists():
            raise UsageError(f"{source} does not exist.")
        if source.is_file() and source.suffix.lower() in TABLE_SUFFIXES:
            own = read_table(source, columns or {}, None, labelled=False).unlabelled
        else:
            paths = films_under(source) if source.is_dir() else [source]
            films = (path for path in paths if not is_litter(path, source) and may_be_film(path))
            own = [Case(f, "", patient_in_name(f), _split_above(f, source)) for f in films]
        if not own:
            raise UsageError(f"{source} holds no films.")
        cases += own
    return cases


def _split_above(path: Path, root: Path) -> str:
    splits = map(split_named, path.parts[len(root.parts) : -1])
    return max(splits, key=split_rank, default="")


def _read(source: Path, columns: Mapping[str, str], positive: str | None) -> Collection:
    if source.is_dir():
        named = sorted(path for path in source.iterdir() if _OWN_TABLE.fullmatch(path.stem))
        tables = [p for p in named if p.suffix.lower() in TABLE_SUFFIXES and p.suffix != ".txt"]
        if not tables and (source / "images").is_dir():  # Cohen's collection
            tables = list(source.glob("metadata.csv"))
        if len(tables) > 1:
            raise UsageError(f"{source} has several label tables. Give one, such as {tables[0]}.")
        return read_table(tables[0], columns, positive) if tables else read_class_folders(source)
    if not source.is_file():
        raise UsageError(f"{source} does not exist.")
    if source.suffix.lower() in IMAGE_SUFFIXES:
        raise UsageError(f"{source} is one image. Give a folder of class folders, or a table.")
    return read_table(source, columns, positive)


def _names(sources: list[Path]) -> list[str]:
    """Short names for reports. They go into the model file, so they are never whole paths."""
    names: list[str] = []
    for source in sources:
        source = Path(os.path.abspath(source))  # noqa: PTH100 (a link keeps its own name)
        name = source.name if source.is_dir() else source.stem
        name = source.parent.name if name.lower() == "labels" else name
        names.append(f"{name} ({len(names) + 1})" if name in names else name)
    return names
