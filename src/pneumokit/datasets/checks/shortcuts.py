"""Shortcut learning: how well the label can be predicted without looking at the lungs."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.linear_model import Ridge
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.tree import DecisionTreeRegressor

from pneumokit.datasets.cases import Case, split_named
from pneumokit.datasets.checks.issues import Issue, Severity
from pneumokit.datasets.duplicates import Indexes
from pneumokit.datasets.labels import label_key
from pneumokit.datasets.likeness import Fingerprints
from pneumokit.datasets.splits import deal_folds
from pneumokit.datasets.subgroups import MOST_VALUES, divisions
from pneumokit.datasets.survey import Survey

_MOST_FILMS = 8_000
_FOLDS = 5
_BEYOND_CHANCE = 3.5  # In standard errors; high, because every cue is tried on every class.
_WORTH_REPORTING = 0.55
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
    """The cross-validated AUC of `cue` alone, for the class `label` that it predicts best."""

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
    classes = np.unique(labels).tolist()
    if len(classes) < 2 or len(set(patients)) < _FOLDS:
        return []
    folds = PredefinedSplit(deal_folds(labels, patients, _FOLDS, random))
    # Regression on one-hot labels ranks as a classifier does, even if a fold lacks a class.
    one_hot = labels[:, None] == classes
    leaf = max(2, len(labels) // 250)
    tree = DecisionTreeRegressor(max_leaf_nodes=16, min_samples_leaf=leaf, random_state=0)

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
        model = Ridge(alpha=10) if cue == "border" else tree
        scores = cross_val_predict(model, features, one_hot.astype(float), cv=folds)
        by_class = zip(classes, one_hot.T, scores.T, strict=True)
        results = [_judge(cue, name, truth, own, patients) for name, truth, own in by_class]
        if judged := [result for result in results if result is not None]:
            # Of two classes both have the same AUC, and the message reads best for the later.
            best = max(reversed(judged), key=lambda s: (s.beyond_chance, round(s.auc, 6)))
            shares = _shares(categories[cue], labels == best.label) if cue in categories else ""
            measured.append(Shortcut(cue, best.label, best.auc, best.beyond_chance, shares))
    return measured


def shortcut_issues(shortcuts: Sequence[Shortcut]) -> Iterator[Issue]:
    """An issue for each cue that does better than chance."""
    for shortcut in sorted(shortcuts, key=lambda shortcut: -shortcut.auc):
        if shortcut.beyond_chance and shortcut.auc >= _WORTH_REPORTING:
            cue = "border, with the lungs hidden," if shortcut.cue == "border" else shortcut.cue
            message = f"The {cue} alone tells {shortcut.label} with an AUC of {shortcut.auc:.2f}."
            if shortcut.detail:
                message += f" Its share of the films: {shortcut.detail}."
            severity: Severity = "warning" if shortcut.auc >= _STRONG else "note"
            advice = _COLUMN_ADVICE if cue.startswith("column") else _FILE_ADVICE
            yield Issue("shortcut", severity, message, advice)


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
    contents = {(folder, case.label) for folder, case in zip(folders, cases, strict=True)}
    by_class = set(map(label_key, names)) <= classes or len(contents) == len(names) == len(classes)
    if by_class or len(names) > MOST_VALUES or any(map(split_named, names)):
        return [""] * len(cases)
    return folders


def _shares(values: list[str], truth: NDArray[np.bool_]) -> str:
    column = np.array(values)
    shares = (f"{truth[column == value].mean():.0%} for {value}" for value in np.unique(column))
    return ", ".join(shares)
