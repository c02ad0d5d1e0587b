"""Which films a recipe uses and how it splits them, the papers' leaky ways included."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from pneumokit.datasets.cases import Case
from pneumokit.datasets.duplicates import Indexes
from pneumokit.datasets.splits import assign_splits, patient_groups
from pneumokit.training.preparing.oversampling import oversample
from pneumokit.training.recipe import Recipe

PROTOCOL_KEYS = ("splits", "leak", "split_seed", "validation_share", "test_share")
_LEAKS = {
    "split-by-film": "films were split one by one, so a patient can be on both sides",
    "copies-before-split": "copies were made before the split, so a film can be on both sides",
}


def is_leaky(recipe: Recipe) -> bool:
    """Whether the recipe repeats a paper's leak on purpose."""
    return recipe.leak != "none"


def before_split(cases: Sequence[Case], recipe: Recipe, copies_folder: Path) -> list[Case]:
    """The cases that go into the split."""
    if recipe.splits == "train-only":
        cases = [case for case in cases if case.split in ("", "train")]
    if recipe.splits != "given":
        cases = [replace(case, split="") for case in cases]
    if recipe.leak == "copies-before-split" and not any(case.split == "val" for case in cases):
        held_out = [case for case in cases if case.split == "test"]
        pool = [case for case in cases if case.split != "test"]
        return [*pool, *oversample(pool, copies_folder, recipe.split_seed), *held_out]
    return list(cases)


def after_split(cases: Sequence[Case], recipe: Recipe, copies_folder: Path) -> list[Case]:
    """The oversampled copies that join the training split, unless a leak has made them already."""
    if not recipe.top_up or recipe.leak == "copies-before-split":
        return []
    return oversample([case for case in cases if case.split == "train"], copies_folder, recipe.seed)


def kept_together(cases: Sequence[Case], copies: Indexes, recipe: Recipe) -> Indexes:
    """The groups that no split may part: patients with their copies or, in a leak, single films."""
    return np.arange(len(cases)) if is_leaky(recipe) else patient_groups(cases, copies)


def split_films(cases: Sequence[Case], groups: Indexes, recipe: Recipe) -> list[Case]:
    """The cases with their splits. A leak holds out just one part, to both steer and score."""
    validation, test = recipe.validation_share, recipe.test_share
    if is_leaky(recipe):
        validation, test = test or validation, 0
    splits = assign_splits(cases, groups, validation=validation, test=test, seed=recipe.split_seed)
    return [replace(case, split=split) for case, split in zip(cases, splits, strict=True)]


def caveats(recipe: Recipe) -> dict[str, str]:
    """What must be said wherever the model's metrics are, by kind of issue."""
    said = {}
    if is_leaky(recipe):
        leak = _LEAKS[recipe.leak]
        said["leaky_protocol"] = f"This model was trained with a deliberate leak: {leak}."
    if recipe.paper_backbone and recipe.paper_backbone != recipe.backbone.split(".")[0]:
        said["substitute"] = f"{recipe.backbone} stands in for the paper's {recipe.paper_backbone}."
    return said
