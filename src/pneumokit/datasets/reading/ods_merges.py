"""The merged cells of an OpenDocument spreadsheet, which calamine does not report."""

from pathlib import Path
from xml.etree.ElementTree import iterparse
from zipfile import ZipFile

Merge = tuple[tuple[int, int], tuple[int, int]]
"""The row and column, from 0, of the first and of the last cell."""
_TABLE = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


def ods_merges(path: Path) -> dict[str, list[Merge]]:
    """For each sheet's name, the cells that are merged over several rows."""
    sheets: dict[str, list[Merge]] = {}
    merges: list[Merge] = []
    row = column = 0
    with ZipFile(path) as book, book.open("content.xml") as content:
        for _, element in iterparse(content):
            tag = element.tag.removeprefix(_TABLE)
            if tag in ("table-cell", "covered-table-cell"):
                rows = int(element.get(f"{_TABLE}number-rows-spanned", 1))
                if rows > 1:
                    merges.append(((row, column), (row + rows - 1, column)))
                column += int(element.get(f"{_TABLE}number-columns-repeated", 1))
            elif tag == "table-row":
                row, column = row + int(element.get(f"{_TABLE}number-rows-repeated", 1)), 0
                element.clear()
            elif tag == "table":
                sheets[element.get(f"{_TABLE}name", "")], merges, row = merges, [], 0
    return sheets
