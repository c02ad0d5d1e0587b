"""A label table as cases."""

import json
import math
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
    patient_in_name,
    split_named,
)
from pneumokit.datasets.labels import UNCERTAIN
from pneumokit.datasets.reading.columns import BOX_PARTS, find_roles, known_keys, usual_name
from pneumokit.datasets.reading.film_finder import FilmFinder
from pneumokit.datasets.reading.sheets import column_key, read_sheet
from pneumokit.errors import UnreadableError, UsageError
from pneumokit.imaging.preprocessing import Box
from pneumokit.imaging.scan import modality_named

_BLANK = re.compile(r"n/?a|nan|null|[-\u2013\u2014]|#(n/a|name\?|[a-z/0]+!)", re.IGNORECASE)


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
    is_rsna = roles["path"] == roles.get("patient") and "target" in keys
    finder = FilmFinder(table.parent)

    def case_of(path: Path, label: str, cells: list[str], where: str) -> Case:
        row = {role: cells[index] for role, index in roles.items()}
        other = {name: cells[index] for name, index in others.items()}
        return Case(
            path,
            label,
            patient=row.get("patient") or patient_in_name(path) or _chexpert_patient(path),
            split=_split(row.get("split", ""), where),
            boxes=_boxes(row.get("boxes", ""), [cells[index] for index in corners], where),
            columns=other,
            modality=modality_named(other.get("modality", "")),
        )

    cases: dict[Path, Case] = {}
    skipped, unlabelled = [], []
    for line, cells in sheet.rows.items():
        cells = ["" if _BLANK.fullmatch(cell) else cell for cell in cells]
        row = {role: cells[index] for role, index in roles.items()}
        where = f"{table}, line {line}"
        if not labelled:
            label = ""
        elif "finding" in row:
            label = _finding(row["finding"], str(positive), where)
        elif is_rsna and row["label"]:
            label = _finding(row["label"], "pneumonia", where)
        else:
            label = _whole(row["label"])
        if not label or not row["path"]:
            skipped.append(Skipped(row["path"] or where, NO_LABEL if row["path"] else "no path"))
            if row["path"]:
                with suppress(UnreadableError, UsageError):
                    unlabelled.append(case_of(finder.find(row["path"]), "", cells, where))
            continue
        split = _split(row.get("split", ""), where)
        try:
            path = finder.find(row["path"])
        except UnreadableError as error:
            skipped.append(
                Skipped(str(table.parent / row["path"]), str(error), "unreadable", split)
            )
            continue
        case = case_of(path, label, cells, where)
        if earlier := cases.get(path):
            if (earlier.split or "train") != (case.split or "train"):
                skipped.append(Skipped(str(path), IN_TWO_SPLITS, "duplicate"))
            case = _joined(earlier, case)
        cases[path] = case
    return Collection(list(cases.values()), skipped, unlabelled, sheet.header)


def _joined(earlier: Case, later: Case) -> Case:
    split = max(earlier.split, later.split, key=STAGES.index)
    labels = dict.fromkeys([*earlier.label.split("|"), *later.label.split("|")])
    boxes = tuple(dict.fromkeys(earlier.boxes + later.boxes))
    return replace(earlier, label="|".join(labels), split=split, boxes=boxes)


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
    except (ValueError, TypeError, LookupError, AttributeError) as error:
        raise UsageError(
            f"{where}: boxes must be [[x, y, width, height], ...] in pixels, with a width and "
            f"height above 0, not {listed or corners}."
        ) from error
    return boxes
