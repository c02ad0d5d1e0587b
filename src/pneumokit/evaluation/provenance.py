"""What a reader needs in order to repeat an evaluation: its command, data and recipe."""

import json
import os
import re
import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pneumokit.datasets.reading.loading import Data, as_paths
from pneumokit.inference.card import Card


def command_line(command: str, data: Data, options: Mapping[str, Any]) -> str:
    """The shell command for a call. Of each path it keeps only the name, as reports are shared.

    An option's value is a flag, one value, several, or a mapping whose pairs are joined by `=`.
    """
    names = [Path(os.path.abspath(path)).name for path in as_paths(data)]  # noqa: PTH100
    words = ["pneumokit", command, *names]
    for option, given in options.items():
        if given is True:
            words.append(option)
        elif isinstance(given, Mapping):
            for key, value in given.items():
                words += [option, f"{key}={value}"]
        elif given:
            for value in [given] if isinstance(given, str) else given:
                words += [option, str(value)]
    return shlex.join(words)


def pretraining_data(card: Card) -> list[str]:
    """What the starting weights had learned from. Before format 3, only the recipe says."""
    if card.pretraining_data or not card.recipe.get("pretrained"):
        return card.pretraining_data
    weights, teacher = card.recipe.get("weights"), card.settings().get("teacher.backbone")
    found = [f"Unknown data, in {weights}"] if weights else []
    for name in filter(None, [None if weights else card.recipe["backbone"], teacher]):
        tag = name.partition(".")[2]
        data = "ImageNet" if re.search(r"^$|in\d+k", tag) else f"The data of the timm tag {tag}"
        found.append(f"{data}, in {name}")
    return found


def recipe_lines(card: Card) -> list[str]:
    """The card's recipe as the lines of a TOML file, whose values are written as in JSON."""
    settings = card.settings().items()
    return [f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in settings]
