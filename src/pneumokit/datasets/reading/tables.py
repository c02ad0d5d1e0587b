"""A label table as cases."""

import json
import math
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pneumokit.datasets.cases import MASKS, NO_LABEL, Case, Collection, Skipped, split_named
from pneumokit.datasets.labels import UNCERTAIN
from pneumokit.datasets.patients import is_film_id, patient_in_name
from pneumokit.datasets.reading.columns import BOX_PARTS, find_roles, known_keys, usual_name
from pneumokit.datasets.reading.film_finder import FilmFinder
from pneumokit.datasets.reading.repeats import each_file_once
from pneumokit.datasets.reading.sheets import Rows, column_key, read_sheet
from pneumokit.errors import PneumokitError, UnreadableError, UsageError
from pneumokit.imaging.preprocessing.pipeline import Box
from pneumokit.imaging.scan import modality_named

_BLANK = re.compile(
    r"n/?a|nan|null|[-\u2013\u2014]|#(n/a|name\?|[a-z/0]+!)|\[[\s'\"]*\]", re.IGNORECASE
)


def read_table(
    table: Path, columns: Mapping[str, str], positive: str | None, *, labelled: bool = True
) -> Collection:
    """One case a film. Rows of the same film pool their boxes, and their labels joined by `|`."""
    header, rows = read_sheet(table, known_keys(columns, positive))
    roles = find_roles(table, header, columns, positive, labelled=labelled)
    keys = [column_key(name) for name in header]
    corners = [keys.index(part) for part in BOX_PARTS] if set(BOX_PARTS) <= set(keys) else []
    used = {*roles.values(), *corners}
    others = {usual_name(name): i for i, name in enumerate(header) if name and i not in used}
    by_patient_id = "path" in roles and roles["path"] == roles.get("patient")
    is_rsna = by_patient_id and "target" in keys
    if "study" in roles:
        rows, roles["path"] = _with_films_of_studies(table, rows, roles), len(header)
    finder = FilmFinder(table.parent, (cells[roles["path"]] for cells in rows.values()))
    named_masks = (cells[roles[m]] for cells in rows.values() for m in MASKS if m in roles)
    mask_finder = FilmFinder(table.parent, named_masks, masks=True)
    labelled = labelled and ("label" in roles or "finding" in roles)

    def label_of(cells: list[str], where: str) -> tuple[str, str]:
        """A row's label, and how the table wrote it."""
        column = roles["finding" if "finding" in roles else "label"]
        cell = _whole(cells[column])
        if "finding" in roles or (is_rsna and cell):
            name = str(positive) if "finding" in roles else "pneumonia"
            return _finding(cell, name, where), f"{header[column]}: {cell or 'blank'}"
        return cell, cell

    def find_mask(written: str, where: str) -> Path:
        try:
            return mask_finder.find(written)
        except UnreadableError as error:
            raise UsageError(f"{where}: the mask {written!r} cannot be found: {error}.") from error

    def case_of(cells: list[str], label: str, written: str, where: str) -> Case:
        row = {role: cells[index] for role, index in roles.items()}
        other = {name: cells[index] for name, index in others.items()}
        path = table.parent / other.get("folder", "") / row["path"]  # As in Cohen's table.
        if "folder" not in other or not os.path.isfile(path):  # noqa: PTH113 (overlong names raise)
            path = finder.find(row["path"])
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
            masks={name: find_mask(row[name], where) for name in MASKS if row.get(name)},
        )

    cases, skipped, unlabelled = [], [], []
    for line, cells in rows.items():
        cells = ["" if _BLANK.fullmatch(cell) else cell for cell in cells]
        path, where = cells[roles["path"]], f"{table}, line {line}"
        label, written = label_of(cells, where) if labelled else ("", "")
        if not path:
            skipped.append(Skipped(where, "no path"))
        elif not label:
            skipped.append(Skipped(path, NO_LABEL))
            # A row with a mask is used, so its faults count.
            has_mask = any(cells[roles[name]] for name in MASKS if name in roles)
            with suppress(UnreadableError if has_mask else PneumokitError):
                unlabelled.append(case_of(cells, "", "", where))
        else:
            try:
                cases.append(case_of(cells, label, written, where))
            except UnreadableError as error:
                split = _split(cells[roles["split"]], where) if "split" in roles else ""
                skipped.append(Skipped(str(table.parent / path), str(error), "unreadable", split))
    films = each_file_once(cases, pool_labels=True)
    return Collection(films.cases, skipped + films.skipped, unlabelled, header)


def _with_films_of_studies(table: Path, studies: Rows, roles: Mapping[str, int]) -> Rows:
    """The rows of a table of studies, each with its film's path as a last cell."""
    finder, rows, found = FilmFinder(table.parent), {}, False
    cause = f"{table} has a row for each study, and names no film."
    advice = (
        "Give it a row for each film, with the columns path and view (MIMIC-CXR's metadata table "
        "has both, as dicom_id and ViewPosition), or name its path column with --column path=NAME."
    )
    for line, cells in studies.items():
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
    return rows


def _whole(cell: str) -> str:
    """`1.0`, as a data frame writes a whole number, is the label `1`."""
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell.replace("\u2212", "-"))


def _finding(cell: str, name: str, where: str) -> str:
    value = cell.lower()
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
        # Every number is read as a float, so that a huge one is infinite and not an overflow.
        found = json.loads(listed.replace("(", "[").replace(")", "]") or "[]", parse_int=float)
        found = [found] if found and not isinstance(found[0], list) else found
        if any(corners):
            found = [*found, [corner.replace(",", ".") for corner in corners]]
        boxes = tuple((float(x), float(y), float(w), float(h)) for x, y, w, h in found)
        if not all(math.isfinite(sum(box)) and min(box[2:]) > 0 for box in boxes):
            raise ValueError
    except (ValueError, TypeError, LookupError, RecursionError) as error:
        raise UsageError(
            f"{where}: boxes must be [[x, y, width, height], ...] in pixels, with a width and "
            f"height above 0, not {listed or corners}."
        ) from error
    return boxes
