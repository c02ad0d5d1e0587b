"""Arguments and options that several commands share."""

import tomllib
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, TypedDict

from typer import Argument, Option

from pneumokit.errors import UsageError

Data = Annotated[
    list[Path],
    Argument(metavar="DATA", help="Folders of class folders, or CSV, TSV or Excel tables."),
]
ModelPath = Annotated[
    Path | None,
    Option("--model", metavar="FILE", help="A model file, in place of the bundled one."),
]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a recipe setting. Repeatable."),
]
Force = Annotated[bool, Option("--force", help="Score even what the gate refuses.")]
LabelMap = Annotated[
    list[str] | None,
    Option(
        "--map",
        metavar="OLD=NEW",
        help="Rename a label; with nothing after =, leave its films out. Repeatable.",
    ),
]
Columns = Annotated[
    list[str] | None,
    Option(
        "--column",
        metavar="ROLE=NAME",
        help="Name the column of path, label, patient, split, boxes or a mask. Repeatable.",
    ),
]
Positive = Annotated[
    str | None,
    Option(metavar="LABEL", help="The positive class. Of several labels, one versus the rest."),
]


class LabelOptions(TypedDict):
    """The keyword arguments that every function which reads labels takes."""

    label_map: dict[str, str]
    columns: dict[str, str]
    positive: str | None


def label_options(label_map: LabelMap, columns: Columns, positive: Positive) -> LabelOptions:
    """`--map`, `--column` and `--positive` as keyword arguments."""
    return {
        "label_map": pairs("--map", label_map),
        "columns": pairs("--column", columns),
        "positive": positive,
    }


def typed_settings(given: Settings) -> dict[str, Any]:
    """The `--set` options, with each value parsed as TOML, or else kept as text."""
    settings: dict[str, Any] = {}
    for item in given or []:  # One at a time, since a later value may override an earlier one.
        settings |= pairs("--set", [item])
    for key, text in settings.items():
        with suppress(ValueError, RecursionError):
            settings[key] = tomllib.loads(f"value = {text}")["value"]
    return settings


def pairs(option: str, given: list[str] | None) -> dict[str, str]:
    """Each `KEY=VALUE` of a repeated option."""
    parsed: dict[str, str] = {}
    for item in given or []:
        key, equals, value = item.partition("=")
        if not (equals and key.strip()):
            raise UsageError(f"{option} takes two parts joined by =, not {item!r}.")
        if parsed.setdefault(key.strip(), value.strip()) != value.strip():
            raise UsageError(f"{option} gives two values for {key.strip()!r}. Keep one.")
    return parsed
