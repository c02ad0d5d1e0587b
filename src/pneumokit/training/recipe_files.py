"""Recipes by name or from a TOML file, with settings changed on top."""

import os
import tomllib
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, get_args, get_type_hints

from pydantic import TypeAdapter, ValidationError

from pneumokit.errors import UsageError, suggestion
from pneumokit.inference.card import dotted
from pneumokit.training.recipe import Recipe
from pneumokit.writing import replacing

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


def stated_settings(path: Path) -> dict[str, Any]:
    """The settings that a file itself states, under dotted keys."""
    try:
        return dotted(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The recipe {path} is not valid TOML in UTF-8: {error}") from error


def read_settings(recipe: str | os.PathLike[str], _seen: tuple[Path, ...] = ()) -> dict[str, Any]:
    """A recipe's settings over those of its `base`, under dotted keys such as `augment.zoom`."""
    path = recipe_path(recipe).resolve()
    if path in _seen:
        raise UsageError(f"The recipe {path} is its own base.")
    own = stated_settings(path)
    if path == recipe_path("default").resolve():
        return own
    base = str(own.pop("base", "default"))
    source = base if base in recipe_names() else path.parent / base
    inherited = read_settings(source, (*_seen, path))
    return inherited | {"description": path.stem} | own


def load_recipe(recipe: str | os.PathLike[str], changes: Mapping[str, Any] | None = None) -> Recipe:
    """A checked recipe. Numbers and truth values may be given as text."""
    settings = read_settings(recipe) | dotted(changes or {})
    tables: dict[str, dict[str, Any]] = {"": {}}
    for key, value in settings.items():
        table, _, name = key.rpartition(".")
        tables.setdefault(table, {})[name] = value
    top = tables.pop("")
    for name in sorted(top.keys() & tables.keys()):
        raise UsageError(f"{name} is given both as one value and as a table of settings.")
    try:
        return TypeAdapter(Recipe).validate_python(tables | top)
    except ValidationError as error:
        fault = error.errors()[0]
        key, advice = ".".join(part for part in fault["loc"] if isinstance(part, str)), fault["msg"]
        if fault["type"] == "unexpected_keyword_argument":
            key = next(one for one in settings if one == key or one.startswith(f"{key}."))
            known = suggestion(key, read_settings("default"))
            raise UsageError(f"A recipe has no setting {key!r}. {known}") from error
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
        path, stated = path.parent / own["base"], stated | set(dotted(own))
    return path.read_text(encoding="utf-8-sig")


def flat_settings(recipe: Recipe) -> dict[str, Any]:
    """Every setting, under its dotted key."""
    return dotted(asdict(recipe))


def write_recipe(path: Path, recipe: Recipe) -> None:
    """Write every setting, as a file that `load_recipe` reads."""
    import tomli_w

    with replacing(path) as draft:
        draft.write_text(tomli_w.dumps(asdict(recipe)), encoding="utf-8")
