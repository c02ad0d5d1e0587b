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
Port = Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes any free port.")]
Certificate = Annotated[
    Path | None,
    Option("--tls-cert", metavar="FILE", help="Listen with TLS, under this certificate."),
]
Key = Annotated[Path | None, Option("--tls-key", metavar="FILE", help="The certificate's key.")]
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
        help="Name the path, label, patient, split or boxes column. Repeatable.",
    ),
]
Positive = Annotated[
    str | None,
    Option(metavar="LABEL", help="The finding to detect. Of several, it faces all the rest."),
]


class LabelOptions(TypedDict):
    """The keyword arguments that every function which reads labels takes."""

    label_map: dict[str, str]
    columns: dict[str, str]
    positive: str | None


def label_options(label_map: LabelMap, columns: Columns, positive: Positive) -> LabelOptions:
    """The three options, parsed."""
    return {
        "label_map": pairs("--map", label_map),
        "columns": pairs("--column", columns),
        "positive": positive,
    }


def typed_settings(given: Settings) -> dict[str, Any]:
    """Each value as TOML reads it, or else as plain text."""
    settings: dict[str, Any] = {}
    for item in given or []:  # As layers: each goes on top of the recipe and those before it.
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
