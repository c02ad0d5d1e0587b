"""What `tune` searches, from text such as `1e-4:3e-3` or `16,32,64`."""

from collections.abc import Mapping
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)

from pneumokit.datasets.reading.loading import AnyPath
from pneumokit.errors import UsageError
from pneumokit.training.preparing.splitting import PROTOCOL_KEYS
from pneumokit.training.recipe_files import flat_settings, load_recipe

DEFAULT_SEARCH = {"learning_rate": "1e-4:3e-3", "dropout": "0:0.5", "batch_size": "16,32,64"}
# Trials share one cache and split, and are judged on the network before anything is added to it.
_FIXED = (
    *PROTOCOL_KEYS,
    "image_size",
    "clahe",
    "top_up",
    "masks_only",
    "children",
    "modality",
    "gate",
    "score_test",
    "decision",
    "sensitivity",
    "cascade.",
    "pseudo.",
)


def search_space(
    search: Mapping[str, str], recipe: AnyPath, settings: Mapping[str, Any]
) -> dict[str, BaseDistribution]:
    """Each key's distribution. A range that spans tenfold is searched on a log scale."""
    space: dict[str, BaseDistribution] = {}
    for key, text in search.items():
        if key.startswith(_FIXED):
            raise UsageError(f"tune cannot search {key}. Use `pneumokit compare` for that.")
        parts = text.split(":" if ":" in text else ",")
        # The recipe checks and converts each value, just as it would for --set.
        recipes = (load_recipe(recipe, {**settings, key: part.strip()}) for part in parts)
        values = [flat_settings(one)[key] for one in recipes]
        if ":" not in text:
            space[key] = CategoricalDistribution(values)
        elif len(values) == 2 and type(values[0]) in (int, float) and values[0] < values[1]:
            kind: Any = IntDistribution if isinstance(values[0], int) else FloatDistribution
            space[key] = kind(*values, log=0 < 10 * values[0] <= values[1])
        else:
            raise UsageError(f"--search {key}={text}: give LOW:HIGH, or choices such as A,B,C.")
    return space
