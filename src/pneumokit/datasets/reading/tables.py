"""A label table as cases."""

import json
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from pneumokit.datasets.cases import (
    IN_TWO_SPLITS,
    NO_LABEL,
    STAGES,
    Case,
    Collection,
    Skipped,
    is_film_id,
    patient_in_name,
    split_named,
)
from pneumokit.datasets.labels import UNCERTAIN
from pneumokit.datasets.reading.columns import BOX_PARTS, find_roles, known_keys, usual_name
from pneumokit.datasets.reading.film_finder import FilmFinder
from pneumokit.datasets.reading.sheets import Sheet, column_key, read_sheet
from pneumokit.errors import UnreadableError, UsageError
from pneumokit.imaging.preprocessing import Box
from pneumokit.imaging.scan import modality_named

_BLANK = re.compile(
    r"n/?a|nan|null|[-\u2013\u2014]|#(n/a|name\?|[a-z/0]+!)|\[[\s'\"]*\]", re.IGNORECASE
)


def read_table(
    table: Path, columns: Mapping[str, str], positive: str | None, *, labelled: bool = True
) -> Collection:
    """One case a film. Rows of the same film pool their boxes, and their labels joined by `|`."""
    sheet = read_sheet(table, known_keys(columns, positive))
    roles = find_roles(table, sheet.header, columns, positive, labelled=labelled)
    keys = [column_key(name) for name in sheet.header]
    corners = [keys.index(part) for part in BOX_PARTS] if set(BOX_PARTS) <= set(keys) else []
    used = {*roles.values(), *corners}
    others = {usual_name(name): i for i, name in enumerate(sheet.header) if name and i not in used}
    by_patient_id = "path" in roles and roles["path"] == roles.get("patient")
    is_rsna = by_patient_id and "target" in keys
    if "study" in roles:
        sheet, roles["path"] = _with_films_of_studies(table, sheet, roles), len(sheet.header)
    finder = FilmFinder(table.parent, (cells[roles["path"]] for cells in sheet.rows.values()))

    def find(written: str, cells: list[str]) -> Path:
        if "folder" in others:  # As in Cohen's table.
            path = table.parent / cells[others["folder"]] / written
            if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises on an overlong name)
                return path
        return finder.find(written)

    def case_of(path: Path, label: str, written: str, cells: list[str], where: str) -> Case:
        row = {role: cells[index] for role, index in roles.items()}
        other = {name: cells[index] for name, index in others.items()}
        patient = row.get("patient", "")
        id_names_film = is_rsna or (patient == path.stem and is_film_id(patient))
        patient = patient or patient_in_name(path) or _chexpert_patient(path)
        boxes = _boxes(row.get("boxes", ""), [cells[index] for index in corners], where)
        return Case(
            path,
            label,
            patient="" if id_names_film else patient,
            split=_split(row.get("split", ""), where),
            boxes=boxes,
            written_label=other.pop("written label", "") or written,
            columns=other,
            modality=modality_named(other.get("modality", "")),
            box_labels=(label,) * len(boxes),
            id_names_film=id_names_film,
        )

    listings: dict[Path, list[Case]] = {}
    skipped, unlabelled = [], []
    for line, cells in sheet.rows.items():
        cells = ["" if _BLANK.fullmatch(cell) else cell for cell in cells]
        row = {role: cells[index] for role, index in roles.items()}
        where = f"{table}, line {line}"
        if not labelled:
            label = written = ""
        elif "finding" in row:
            label = _finding(row["finding"], str(positive), where)
            written = f"{sheet.header[roles['finding']]}: {_whole(row['finding']) or 'blank'}"
        elif is_rsna and row["label"]:
            label = _finding(row["label"], "pneumonia", where)
            written = f"{sheet.header[roles['label']]}: {_whole(row['label'])}"
        else:
            label = written = _whole(row["label"])
        if not label or not row["path"]:
            skipped.append(Skipped(row["path"] or where, NO_LABEL if row["path"] else "no path"))
            if row["path"]:
                with suppress(UnreadableError, UsageError):
                    unlabelled.append(case_of(find(row["path"], cells), "", "", cells, where))
            continue
        split = _split(row.get("split", ""), where)
        try:
            path = find(row["path"], cells)
        except UnreadableError as error:
            skipped.append(
                Skipped(str(table.parent / row["path"]), str(error), "unreadable", split)
            )
            continue
        listings.setdefault(path, []).append(case_of(path, label, written, cells, where))
    for path, rows in listings.items():
        if len({case.split or "train" for case in rows}) > 1:
            skipped.append(Skipped(str(path), IN_TWO_SPLITS, "duplicate"))
    return Collection(list(map(_joined, listings.values())), skipped, unlabelled, sheet.header)


def _with_films_of_studies(table: Path, sheet: Sheet, roles: Mapping[str, int]) -> Sheet:
    """The rows of a table of studies, each with its film's path as a last cell."""
    finder, rows, found = FilmFinder(table.parent), {}, False
    cause = f"{table} has a row for each study, and names no film."
    advice = (
        "Give it a row for each film, with the columns path and view (MIMIC-CXR's metadata table "
        "has both, as dicom_id and ViewPosition), or name its path column with --column path=NAME."
    )
    for line, cells in sheet.rows.items():
        study = cells[roles["study"]]
        films = finder.films_of_study(cells[roles["patient"]] if "patient" in roles else "", study)
        if len(films) > 1:
            raise UsageError(
                f"{cause} The study on line {line} has {len(films)} films, and some may be "
                f"lateral. {advice}"
            )
        found |= bool(films)
        missing = f"study {study}" if study else ""
        rows[line] = [*cells, str(films[0].relative_to(table.parent)) if films else missing]
    if not found:
        raise UsageError(f"{cause} No folder beside it is named like PATIENT/STUDY. {advice}")
    return Sheet(sheet.header, rows)


def _joined(rows: list[Case]) -> Case:
    """The rows of one film as one case."""
    if len(rows) == 1:
        return rows[0]
    return replace(
        rows[0],
        label="|".join(dict.fromkeys(part for row in rows for part in row.label.split("|"))),
        written_label="|".join(dict.fromkeys(row.written_label for row in rows)),
        patient=next((row.patient for row in rows if row.patient), ""),
        split=max((row.split for row in rows), key=STAGES.index),
        boxes=tuple(box for row in rows for box in row.boxes),
        box_labels=tuple(label for row in rows for label in row.box_labels),
    )


def _whole(cell: str) -> str:
    """`1.0`, as a data frame writes a whole number, is the label `1`."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell.replace("\u2212", "-"))


def _finding(cell: str, name: str, where: str) -> str:
    value = _whole(cell).lower()
    if value in ("1", "true", "yes"):
        return name
    if value in ("0", "false", "no", ""):  # Blank: the report did not mention it.
        return f"no {name}"
    if value == "-1":
        return UNCERTAIN
    raise UsageError(f"{where}: {name} is {cell!r}; it must be 1, 0, blank, or -1 for uncertain.")


def _chexpert_patient(path: Path) -> str:
    match = re.search(r"/(patient\d+)/study\d+/", path.as_posix())
    return match.group(1) if match else ""


def _split(cell: str, where: str) -> str:
    if cell and not split_named(cell):
        raise UsageError(f"{where}: the split is {cell!r}; it must be train, val, test or blank.")
    return split_named(cell)


def _boxes(listed: str, corners: list[str], where: str) -> tuple[Box, ...]:
    try:
        found = json.loads(listed.replace("(", "[").replace(")", "]") or "[]")
        found = [found] if found and not isinstance(found[0], list) else found
        if any(corners):
            found.append([corner.replace(",", ".") for corner in corners])
        boxes = tuple((float(x), float(y), float(w), float(h)) for x, y, w, h in found)
        if not all(math.isfinite(sum(box)) and min(box[2:]) > 0 for box in boxes):
            raise ValueError
    except (
        ValueError,
        TypeError,
        LookupError,
        AttributeError,
        OverflowError,
        RecursionError,
    ) as error:
        raise UsageError(
            f"{where}: boxes must be [[x, y, width, height], ...] in pixels, with a width and "
            f"height above 0, not {listed or corners}."
        ) from error
    return boxes
