"""What a reader needs in order to repeat an evaluation: its command, labels and recipe."""

import json
import os
import shlex
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pneumokit.datasets.cases import Case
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


def written_labels(cases: Sequence[Case]) -> dict[str, dict[str, int]]:
    """For each class, the labels as written that became it, with their films, commonest first."""
    counts = Counter((case.label, case.written_label) for case in cases if case.written_label)
    classes: dict[str, dict[str, int]] = {}
    for (label, written), films in counts.most_common():
        classes.setdefault(label, {})[written] = films
    return classes


def recipe_lines(card: Card) -> list[str]:
    """The card's recipe as the lines of a TOML file, whose values are written as in JSON."""
    return [
        f"{key} = {json.dumps(value, ensure_ascii=False)}" for key, value in card.settings().items()
    ]
