"""The splits that every recipe in a comparison shares."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pneumokit.datasets.cases import Case
from pneumokit.datasets.duplicates import Indexes
from pneumokit.datasets.splits import deal_folds
from pneumokit.datasets.subgroups import chosen_divisions
from pneumokit.errors import UsageError
from pneumokit.training.preparing.splitting import is_leaky, split_films
from pneumokit.training.recipe import Recipe


def plan_folds(
    cases: Sequence[Case],
    groups: Indexes,
    recipe: Recipe,
    *,
    folds: int | None,
    leave_out: str | None,
) -> dict[str, list[Case]]:
    """Each fold's cases with their splits. Folds and sites leave a given test split untouched."""
    if folds is None and leave_out is None:
        return {"holdout": split_films(cases, groups, recipe)}
    tested = np.isin(groups, groups[[case.split == "test" for case in cases]])
    cases = [case for case, untouched in zip(cases, tested, strict=True) if not untouched]
    groups = groups[~tested]
    if folds is not None:
        if not 2 <= folds <= len(set(groups)):
            raise UsageError(f"folds is {folds}; it must be from 2 to the number of patients.")
        labels = np.array([case.label for case in cases])
        dealt = deal_folds(labels, groups, folds, np.random.default_rng(recipe.split_seed))
        parts = {f"fold-{fold + 1}": dealt == fold for fold in range(folds)}
    else:
        (cells,) = chosen_divisions(cases, [str(leave_out)]).values()
        if len(sites := sorted(set(cells))) < 2:
            raise UsageError(f"The column {leave_out!r} has one value, so none can be left out.")
        # Numbered as well as named, since two names may differ only in what a file's can't hold.
        names = ["-".join(re.findall(r"\w+", site[:40])) for site in sites]
        parts = {
            f"site-{number}-{name}": np.array(cells) == site
            for number, (name, site) in enumerate(zip(names, sites, strict=True), 1)
        }
    scored = "val" if is_leaky(recipe) else "test"
    plans = {}
    for name, held in parts.items():
        splits = [scored if is_held else "train" for is_held in held]
        marked = [replace(case, split=own) for case, own in zip(cases, splits, strict=True)]
        plans[name] = split_films(marked, groups, recipe)
    return plans
