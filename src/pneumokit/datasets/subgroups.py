"""The ways in which a table's columns divide its films."""

import math
import re
from collections.abc import Sequence

import numpy as np

from pneumokit.datasets.cases import Case
from pneumokit.datasets.reading.columns import usual_name
from pneumokit.errors import UsageError, suggestion
from pneumokit.imaging.ages import years

UNKNOWN = "unknown"
MOST_VALUES = 12
_MOST_ASKED_VALUES = 100
_AGE_BANDS = ((18, "0-17"), (40, "18-39"), (60, "40-59"), (80, "60-79"), (math.inf, "80+"))


def column_names(cases: Sequence[Case]) -> list[str]:
    """Every other column that any case has, and `data set` when there are several."""
    names = list(dict.fromkeys(name for case in cases for name in case.columns))
    several = len({case.data_set for case in cases}) > 1
    return ["data set", *(name for name in names if name != "data set")] if several else names


def column_values(cases: Sequence[Case], name: str) -> list[str]:
    """Each case's value in a column, with ages in bands and other numbers in quartiles."""
    cells = [c.columns.get(name, c.data_set if name == "data set" else "") for c in cases]
    distinct = [cell for cell in dict.fromkeys(cells) if cell]
    parsed = {cell: years(cell) if name == "age" else number(cell) for cell in distinct}
    numbers = {cell: number for cell, number in parsed.items() if number is not None}
    # A few stray words in a column of numbers count as unknown.
    numeric = bool(numbers) and sum(c in numbers for c in cells) >= 0.75 * sum(map(bool, cells))
    if numeric and name == "age":
        shown = {c: next(band for top, band in _AGE_BANDS if n < top) for c, n in numbers.items()}
    elif numeric and len(distinct) > MOST_VALUES:
        values = [numbers[cell] for cell in cells if cell in numbers]
        edges = np.unique(np.quantile(values, [0, 0.25, 0.5, 0.75, 1]))
        places = np.searchsorted(edges[1:-1], list(numbers.values()), side="right")
        tops = edges[np.minimum(places + 1, len(edges) - 1)]
        shown = {
            c: f"{edges[i]:g} to {top:g}" for c, i, top in zip(numbers, places, tops, strict=True)
        }
    else:
        spellings: dict[str, str] = {}
        shown = {cell: spellings.setdefault(cell.casefold(), cell) for cell in distinct}
    return [shown.get(cell, UNKNOWN) for cell in cells]


def divisions(cases: Sequence[Case]) -> dict[str, list[str]]:
    """The columns that divide the films into a few groups, which names and free text do not."""
    found = {name: column_values(cases, name) for name in column_names(cases)}
    most = min(MOST_VALUES, len(cases) // 2)
    return {name: values for name, values in found.items() if 2 <= len(set(values)) <= most}


def chosen_divisions(cases: Sequence[Case], wanted: Sequence[str]) -> dict[str, list[str]]:
    """The `wanted` columns or, when none is named, all of `divisions`."""
    known = column_names(cases)
    chosen = {}
    for name in map(usual_name, [wanted] if isinstance(wanted, str) else wanted):
        if name not in known:
            raise UsageError(
                f"The data has no column {name!r} to report by. {suggestion(name, known)}"
            )
        chosen[name] = column_values(cases, name)
        if len(set(chosen[name])) > _MOST_ASKED_VALUES:
            raise UsageError(f"The column {name!r} has more than {_MOST_ASKED_VALUES} values.")
    return chosen or divisions(cases)


def number(cell: str) -> float | None:
    """A cell's number, with a point or a comma; None for anything else."""
    if re.fullmatch(r"-?\d+([.,]\d+)?([eE][-+]?\d\d?)?", cell):
        return float(cell.replace(",", "."))
    return None
