"""Recipes by name or from a TOML file, with settings changed on top."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import asdict, fields
from pathlib import Path
from typing import Any, get_args, get_type_hints

from pneumokit.errors import UsageError, suggestion
from pneumokit.training.recipe import TABLES, Recipe

_FOLDER = Path(__file__).parent / "recipes"


def recipe_names() -> list[str]:
    """The recipes that ship with the package, `default` first."""
    return sorted((path.stem for path in _FOLDER.glob("*.toml")), key=lambda n: (n != "default", n))


def recipe_path(recipe: str | os.PathLike[str]) -> Path:
    """The file that a name or a path means."""
    if recipe in recipe_names():
        return _FOLDER / f"{recipe}.toml"
    if not os.path.isfile(recipe):  # noqa: PTH113 (Path.is_file raises on an overlong name)
        raise UsageError(
            f"There is no recipe {str(recipe)!r}. {suggestion(str(recipe), recipe_names())}"
        )
    return Path(recipe)


def read_settings(recipe: str | os.PathLike[str], _seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A recipe's settings over those of its `base`, under dotted keys such as `augment.zoom`."""
    path = recipe_path(recipe).resolve()
    if path in _seen:
        raise UsageError(f"The recipe {path} is its own base.")
    try:
        own = _flat(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The recipe {path} is not valid TOML in UTF-8: {error}") from error
    if path == recipe_path("default").resolve():
        return own
    base = str(own.pop("base", "default"))
    inherited = read_settings(
        base if base in recipe_names() else path.parent / base, (*_seen, path)
    )
    return inherited | {"description": path.stem} | own


def load_recipe(recipe: str | os.PathLike[str], changes: Mapping[str, Any] | None = None) -> Recipe:
    """A checked recipe. Numbers and truth values may be given as text."""
    from pydantic import TypeAdapter, ValidationError

    settings = read_settings(recipe) | _flat(changes or {})
    known = [field.name for field in fields(Recipe) if field.name not in TABLES]
    known += [f"{table}.{field.name}" for table, kind in TABLES.items() for field in fields(kind)]
    nested: dict[str, Any] = {table: {} for table in TABLES}
    for key, value in settings.items():
        if key not in known:
            raise UsageError(f"A recipe has no setting {key!r}. {suggestion(key, known)}")
        table, _, name = key.rpartition(".")
        (nested[table] if table else nested)[name] = value
    try:
        return TypeAdapter(Recipe).validate_python(nested)
    except ValidationError as error:
        fault = error.errors()[0]
        if cause := fault.get("ctx", {}).get("error"):
            raise UsageError(str(cause)) from error
        key = ".".join(map(str, fault["loc"]))
        advice = f"{fault['msg']}."
        if fault["type"] == "literal_error":
            advice = suggestion(str(fault["input"]), get_args(get_type_hints(Recipe)[key]))
        raise UsageError(f"{key} is {fault['input']!r}. {advice}") from error


def recipe_text(recipe: str) -> str:
    """A recipe as one file that works anywhere: its own lines and its bases', comments kept."""
    read_settings(recipe)
    path, lines, stated = recipe_path(recipe), [], {"base"}
    while path.parent.is_relative_to(_FOLDER):
        text = path.read_text(encoding="utf-8")
        own = tomllib.loads(text)
        lines += [line for line in text.splitlines() if line.split(" =")[0] not in stated]
        if "base" not in own:
            return "\n".join(lines)
        path, stated = path.parent / own["base"], stated | set(_flat(own))
    return path.read_text(encoding="utf-8-sig")


def flat_settings(recipe: Recipe) -> dict[str, Any]:
    """Every setting, under its dotted key."""
    return _flat(asdict(recipe))


def differences(first: Recipe, second: Recipe) -> list[str]:
    """The keys whose values differ."""
    ours, theirs = flat_settings(first), flat_settings(second)
    return [key for key in ours if ours[key] != theirs[key]]


def _flat(settings: Mapping[str, Any]) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{name}": inner for name, inner in value.items()}
        else:
            flat[key] = value
    return flat
