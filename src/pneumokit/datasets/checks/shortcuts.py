"""How well the label can be told without looking at the lungs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score
from sklearn.tree import DecisionTreeClassifier

from pneumokit.datasets.cases import Case, split_named
from pneumokit.datasets.checks.issues import Issue
from pneumokit.datasets.duplicates import Indexes
from pneumokit.datasets.labels import label_key
from pneumokit.datasets.likeness import Fingerprints
from pneumokit.datasets.splits import deal_folds
from pneumokit.datasets.subgroups import MOST_VALUES, divisions
from pneumokit.datasets.survey import Survey

_MOST_FILMS = 8_000
_FOLDS = 5
_BEYOND_CHANCE = 3.5  # In standard errors; high, because every cue is tried on every class.
_WORTH_TELLING = 0.55
_STRONG = 0.7
_FILE_ADVICE = (
    "The classes were gathered or saved differently, and a network can learn that instead of the "
    "disease. Take every class from the same sources, and test on another hospital's films."
)
_COLUMN_ADVICE = (
    "Unless the column restates the label, a network can learn it instead of the disease. Report "
    "results within each of its values, as `pneumokit evaluate` does."
)


@dataclass(frozen=True)
class Shortcut:
    """The held-out AUC with which `cue` alone tells `label`, its best-told class, from the rest."""

    cue: str
    label: str
    auc: float
    beyond_chance: bool
    detail: str = ""


def measure_shortcuts(films: Survey, groups: Indexes) -> list[Shortcut]:
    """Try each cue that varies, in folds that keep each of `groups` together."""
    random = np.random.default_rng(0)
    picks = np.sort(random.permutation(len(films.cases))[:_MOST_FILMS])
    cases = [films.cases[i] for i in picks]
    facts = [films.facts[i] for i in picks]
    labels = np.array([case.label for case in cases])
    patients = np.unique(groups[picks], return_inverse=True)[1]
    folds = deal_folds(labels, patients, _FOLDS, random)

    cues: dict[str, NDArray[Any]] = {
        "image size": np.array([(f.width, f.height, f.width / f.height) for f in facts]),
        "file size": np.array([[f.file_size] for f in facts]),
        "border": _border(films.fingerprints[picks]),
    }
    categories = {"file format": [fact.format for fact in facts], "folder": _folders(cases)}
    categories |= {f"column {name}": values for name, values in divisions(cases).items()}
    for cue, values in categories.items():
        cues[cue] = np.array(values)[:, None] == np.unique(values)

    measured = []
    for cue, features in cues.items():
        if (features == features[0]).all():
            continue
        scores = _held_out_scores(features, labels, folds, linear=cue == "border")
        results = [_judge(cue, name, labels == name, scores[name], patients) for name in scores]
        if judged := [result for result in results if result is not None]:
            # Two classes tell each other equally well, and the message reads best for the later.
            best = max(reversed(judged), key=lambda s: (s.beyond_chance, round(s.auc, 6)))
            shares = _shares(categories[cue], labels == best.label) if cue in categories else ""
            measured.append(Shortcut(cue, best.label, best.auc, best.beyond_chance, shares))
    return measured


def shortcut_issues(shortcuts: Sequence[Shortcut]) -> Iterator[Issue]:
    """A finding for each cue that does better than chance."""
    for shortcut in sorted(shortcuts, key=lambda shortcut: -shortcut.auc):
        if shortcut.beyond_chance and shortcut.auc >= _WORTH_TELLING:
            cue = "border, with the lungs hidden," if shortcut.cue == "border" else shortcut.cue
            yield Issue(
                "shortcut",
                "warning" if shortcut.auc >= _STRONG else "note",
                f"The {cue} alone tells {shortcut.label} with an AUC of {shortcut.auc:.2f}."
                + (f" Its share of the films: {shortcut.detail}." if shortcut.detail else ""),
                _COLUMN_ADVICE if cue.startswith("column") else _FILE_ADVICE,
            )


def _held_out_scores(
    features: NDArray[Any], labels: NDArray[np.str_], folds: Indexes, *, linear: bool
) -> dict[str, NDArray[np.float64]]:
    scores = {str(name): np.zeros(len(labels)) for name in np.unique(labels)}
    for fold in np.unique(folds):
        held, rest = folds == fold, folds != fold
        if len(set(labels[rest])) < 2:
            continue
        if linear:
            model = RidgeClassifier(alpha=10).fit(features[rest], labels[rest])
            guesses = model.decision_function(features[held])
            guesses = np.stack([-guesses, guesses], axis=1) if guesses.ndim == 1 else guesses
        else:
            leaf = max(2, int(rest.sum()) // 200)
            model = DecisionTreeClassifier(max_leaf_nodes=16, min_samples_leaf=leaf, random_state=0)
            guesses = model.fit(features[rest], labels[rest]).predict_proba(features[held])
        for name, column in zip(model.classes_, guesses.T, strict=True):
            scores[name][held] = column
    return scores


def _judge(
    cue: str, label: str, truth: NDArray[np.bool_], scores: NDArray[np.float64], patients: Indexes
) -> Shortcut | None:
    inside, outside = len(set(patients[truth])), len(set(patients[~truth]))
    if min(inside, outside) < _FOLDS:
        return None
    auc = float(roc_auc_score(truth, scores))
    chance_error = ((inside + outside + 1) / (12 * inside * outside)) ** 0.5
    return Shortcut(cue, label, auc, auc - 0.5 > _BEYOND_CHANCE * chance_error)


def _border(fingerprints: Fingerprints) -> NDArray[np.float32]:
    """The outer sixteenth on each side, standardised by itself so that no lung sways it."""
    cells = fingerprints.reshape(-1, 16, 4, 16, 4).mean(axis=(2, 4), dtype=np.float32)
    ring = cells[:, np.pad(np.zeros((14, 14), bool), 1, constant_values=True)]
    ring -= ring.mean(axis=1, keepdims=True)
    standard: NDArray[np.float32] = ring / (ring.std(axis=1, keepdims=True) + 1)
    return standard


def _folders(cases: Sequence[Case]) -> list[str]:
    """The top folder of each film, where folders are neither classes nor splits."""
    paths = [case.path.parent.parts for case in cases]
    depth = len(os.path.commonprefix(paths))
    folders = ["".join(parts[depth : depth + 1]) for parts in paths]
    names, classes = set(folders), {label_key(case.label) for case in cases}
    by_class = all(label_key(name) in classes for name in names) or len(
        {(folder, case.label) for folder, case in zip(folders, cases, strict=True)}
    ) == len(names) == len(classes)
    if by_class or len(names) > MOST_VALUES or any(map(split_named, names)):
        return [""] * len(cases)
    return folders


def _shares(values: list[str], truth: NDArray[np.bool_]) -> str:
    column = np.array(values)
    return ", ".join(
        f"{truth[column == value].mean():.0%} for {value}" for value in np.unique(column)
    )
