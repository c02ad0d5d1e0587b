"""CSV, TSV and spreadsheet files as a header and rows of text."""

import csv
import re
from collections.abc import Container, Iterator
from io import StringIO
from itertools import islice
from pathlib import Path
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import charset_normalizer
from python_calamine import CalamineError, CalamineWorkbook

from pneumokit.datasets.cases import split_named
from pneumokit.datasets.reading.ods_merges import Merge, ods_merges
from pneumokit.errors import UsageError
from pneumokit.imaging.reader import IMAGE_SUFFIXES
from pneumokit.writing import from_text_cell

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
TABLE_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOK_SUFFIXES)
MAX_TABLE_BYTES = 2**29
_HEADER_WITHIN = 30
Rows = dict[int, list[str]]
"""By line number, from 1, as many cells as the header has."""
_Source = tuple[str, str] | list[list[str]]
"""Text and its delimiter, or a sheet's rows."""
_Lines = Iterator[tuple[int, list[str]]]
"""Each line's number, from 1, and its cells."""


def column_key(name: str) -> str:
    """A column's name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def read_sheet(path: Path, known: Container[str]) -> tuple[list[str], Rows]:
    """A header and its rows. In any sheet or delimiter, the header has the most `known` keys."""
    if path.stat().st_size > MAX_TABLE_BYTES:
        raise UsageError(f"{path} is past the limit for a table, {MAX_TABLE_BYTES >> 20} MiB.")
    try:
        header, lines = _best_reading(path, known)
        rows = {}
        for number, line in lines:
            cells = _cleaned(line)
            if any(cells[len(header) :]):
                raise UsageError(
                    f"{path}, line {number}, has more cells than the header. "
                    "Put quotes round any value that holds the delimiter."
                )
            cells = (cells + [""] * len(header))[: len(header)]
            if any(cells) and cells != header and not cells[0].startswith("# "):
                rows[number] = cells
    except UsageError:  # Which is a ValueError too.
        raise
    except (csv.Error, CalamineError, BadZipFile, ParseError, ValueError) as error:
        raise UsageError(f"{path} cannot be read as a table: {error}.") from error
    return header, rows


def _best_reading(path: Path, known: Container[str]) -> tuple[list[str], _Lines]:
    sources = _sources(path)
    best = _best_header(sources, known)
    # Spaces part the cells only where nothing else does, since names and labels hold them too.
    if best is not None and best[0] == (0, 1) and isinstance(sources[0], tuple):
        best = _best_header([(sources[0][0], " ")], known)
    if best is None:
        raise UsageError(f"{path} holds no table.")
    (recognised, _), source, number, header = best
    if not recognised and any(map(_is_film_name, header)):
        return _without_header(path, source, header)
    return header, islice(_lines(source), number, None)


def _best_header(
    sources: list[_Source], known: Container[str]
) -> tuple[tuple[int, int], _Source, int, list[str]] | None:
    """The likeliest header row: its counts of (known, filled) cells, source, line and cells."""
    best = None
    for source in sources:
        try:
            opening = list(islice(_lines(source), _HEADER_WITHIN))
        except csv.Error:  # The wrong delimiter can leave a quote open.
            continue
        for number, line in opening:
            cells = _cleaned(line)
            score = (sum(column_key(cell) in known for cell in cells), sum(map(bool, cells)))
            if score[1] and (best is None or score > best[0]):
                best = (score, source, number, cells)
    return best


def _without_header(path: Path, source: _Source, sample: list[str]) -> tuple[list[str], _Lines]:
    """Only two layouts are plain without names: a path and a label, and COVIDx's."""
    lines = [(n, cells) for n, line in _lines(source) if any(cells := _cleaned(line))]
    places = [next((i for i, c in enumerate(cells) if _is_film_name(c)), -1) for _, cells in lines]
    after = {sum(map(bool, cells[i + 1 :])) for (_, cells), i in zip(lines, places, strict=True)}
    if not any(map(split_named, sample)):
        if set(places) == {0} and after <= {0, 1}:
            return ["path", "label"], iter(lines)
        if isinstance(source, tuple) and source[1] == " " and min(places) > 0 and after <= {1, 2}:
            # Some of COVIDx's patient ids hold a space.
            return ["patient", "path", "label", "source"], (
                (number, [" ".join(cells[:place]), *cells[place:]])
                for (number, cells), place in zip(lines, places, strict=True)
            )
    raise UsageError(
        f"{path} has no header row. Add a first line that names its columns, such as patient, "
        "path and label, parted as the cells below are."
    )


def _is_film_name(cell: str) -> bool:
    return cell.lower().endswith(tuple(IMAGE_SUFFIXES))


def _sources(path: Path) -> list[_Source]:
    """Each way to read the file: a workbook's sheets, or its text with each delimiter."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        book = CalamineWorkbook.from_path(path)
        merges = ods_merges(path) if path.suffix.lower() == ".ods" else None
        return [_sheet_rows(book, name, merges) for name in book.sheet_names]
    encodings = ["utf_8", "utf_16", "cp1252"]
    decoded = charset_normalizer.from_path(path, cp_isolation=encodings, threshold=1).best()
    if decoded is None:
        raise UsageError(f"{path} is not a text table. Save it as CSV in UTF-8, or as .xlsx.")
    return [(str(decoded), delimiter) for delimiter in ",;\t|"]


def _sheet_rows(
    book: CalamineWorkbook, name: str, merges: dict[str, list[Merge]] | None
) -> list[list[str]]:
    """A cell that is merged over several rows, as a patient's id often is, stands in each."""
    sheet = book.get_sheet_by_name(name, load_merged_cells=merges is None)
    rows = [[_cell_text(cell) for cell in row] for row in sheet.to_python(False)]
    ranges = sheet.merged_cell_ranges if merges is None else merges.get(name, [])
    for (top, left), (bottom, _) in ranges:
        for row in rows[top + 1 : bottom + 1]:
            row[left : left + 1] = rows[top][left : left + 1]
    return rows


def _lines(source: _Source) -> _Lines:
    if isinstance(source, list):
        return enumerate(source, 1)
    text = StringIO(source[0], newline="")
    return enumerate(csv.reader(text, delimiter=source[1], skipinitialspace=True), 1)


def _cell_text(cell: object) -> str:
    return str(int(cell)) if isinstance(cell, float) and cell.is_integer() else str(cell)


def _cleaned(line: list[str]) -> list[str]:
    trimmed = (cell.replace("\xa0", " ").strip(" \0\t\r\n\ufeff\u200b") for cell in line)
    return list(map(from_text_cell, trimmed))
