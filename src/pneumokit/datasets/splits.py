"""Splitting by patient, so that no patient and no copy of a film is on two sides."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.cases import (
    SPLITS,
    Case,
    Collection,
    Skipped,
    group_by,
    split_named,
    split_rank,
)
from pneumokit.datasets.duplicates import Indexes, sharing_groups
from pneumokit.errors import UsageError

LEAKED = "leaked"
_USABLE_VALIDATION = 50


def patient_groups(cases: Sequence[Case], copies: Indexes | None = None) -> Indexes:
    """A group number for each case, shared by a patient's films and by their copies."""
    patients = [case.patient.casefold() or ("film", i) for i, case in enumerate(cases)]
    originals = range(len(cases)) if copies is None else copies.tolist()
    return sharing_groups(list(zip(patients, originals, strict=True)))


def leaked_films(cases: Iterable[Case]) -> list[Skipped]:
    """Each film, once, that was given the split `LEAKED`."""
    paths = dict.fromkeys(str(case.path) for case in cases if case.split == LEAKED)
    return [Skipped(path, "its patient or a copy is in a later split") for path in paths]


def select_split(collection: Collection, wanted: Sequence[str]) -> tuple[str, Collection]:
    """The name and the films of the first of the `wanted` splits that has any."""
    for name in wanted:
        if name == "all":
            return name, collection
        split = split_named(name)
        if cases := [case for case in collection.cases if (case.split or "train") == split]:
            skipped = [item for item in collection.skipped if item.split in (split, "")]
            others = [c for c in collection.cases if (c.split or "train") != split]
            skipped += [Skipped(str(case.path), "in another split") for case in others]
            return split, Collection(cases, skipped)
    choices = ", ".join([*sorted({case.split for case in collection.cases} - {""}), "all"])
    raise UsageError(f"The data has no {wanted[0]!r} split. Choose --split from: {choices}.")


def assign_splits(
    cases: Sequence[Case], groups: Indexes, *, validation: float, test: float, seed: int
) -> list[str]:
    """A split for each case, or `LEAKED` where its group also has films in a later given split.

    Given splits stand. A data set with none gets a test split, and one whose validation split is
    absent or too small gets validation patients from its training ones.
    """
    splits = [case.split or "train" for case in cases]
    strata = defaultdict(list)
    for members in group_by(range(len(cases)), groups).values():
        latest = max((cases[index].split for index in members), key=split_rank)
        if latest in ("val", "test"):
            for index in members:
                splits[index] = latest if cases[index].split == latest else LEAKED
        else:
            kinds = Counter((cases[index].data_set, cases[index].label) for index in members)
            strata[kinds.most_common(1)[0][0]].append(members)

    given = Counter((case.data_set, case.split) for case in cases)
    validated = Counter((case.data_set, case.label) for case in cases if case.split == "val")
    random = np.random.default_rng(seed)
    for (data_set, label), pool in sorted(strata.items()):
        pool = [pool[index] for index in random.permutation(len(pool))]
        films = sum(map(len, pool))
        usable = min(_USABLE_VALIDATION, 0.05 * (given[data_set, "train"] + given[data_set, ""]))
        wanted = {}
        if given[data_set, "val"] < usable or not validated[data_set, label]:
            wanted["val"] = validation * films - validated[data_set, label]
        if test and not any(given[data_set, split] for split in SPLITS):
            wanted["test"] = test * films
        for split, count in wanted.items():
            for index in _take(pool, count):
                splits[index] = split
    return splits


def deal_folds(
    labels: NDArray[np.str_], groups: Indexes, folds: int, random: np.random.Generator
) -> Indexes:
    """A fold for each film, by stratified group k-fold: groups are dealt out class by class."""
    # Not StratifiedGroupKFold, which raises where every class has fewer films than there are folds,
    # and for 8,000 patients takes 2 s against 2 ms: `audit` and the cascade deal that many.
    _, first_film, members = np.unique(groups, return_index=True, return_inverse=True)
    order = np.lexsort((random.random(len(first_film)), labels[first_film]))
    dealt: Indexes = (np.argsort(order) % folds)[members]
    return dealt


def _take(pool: list[list[int]], count: float) -> list[int]:
    """Remove groups of about `count` films from `pool`: at least one, but never its last."""
    taken: list[int] = []
    left: list[list[int]] = []
    for position, group in enumerate(pool):
        last = position == len(pool) - 1 and not left
        if len(taken) + len(group) / 2 <= count and not last:
            taken += group
        else:
            left.append(group)
    if not taken and len(left) > 1:
        taken = left.pop(min(range(len(left)), key=lambda position: len(left[position])))
    pool[:] = left
    return taken
