"""Settling each training film's modality, and so which encoders a run trains."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from pneumokit.datasets.cases import Case
from pneumokit.datasets.checks.issues import Issue
from pneumokit.datasets.survey import read_case
from pneumokit.imaging.preprocessing.pipeline import Preprocessing
from pneumokit.imaging.scan import CT, XRAY
from pneumokit.inference.gate import modality_of
from pneumokit.training.recipe import Recipe

_FILMS_TO_LOOK_AT = 15
_PREPROCESSING = Preprocessing(128)
UNWANTED = "of a modality that is not wanted, or that has too few films to train on"


def with_modalities(cases: Sequence[Case], recipe: Recipe) -> list[Case]:
    """Where neither file nor table says, a data set is what most of a sample of it looks like."""
    silent: dict[str, list[Case]] = {}
    for case in cases:
        if not case.modality:
            silent.setdefault(case.data_set, []).append(case)
    stated = recipe.modality
    taken = {name: _look(own) if stated == "auto" else stated for name, own in silent.items()}
    return [replace(case, modality=case.modality or taken[case.data_set]) for case in cases]


def trainable(cases: Sequence[Case], recipe: Recipe) -> list[str]:
    """The modalities that have two classes to train on and a film to validate on, if any has."""
    if recipe.modality != "auto":
        return [recipe.modality]
    validated = (modality for modality in (XRAY, CT) if _labels(cases, modality, "val"))
    fit = [modality for modality in validated if len(_labels(cases, modality, "train")) > 1]
    commonest = Counter(case.modality for case in cases).most_common(1)
    return fit or [modality for modality, _ in commonest]


def missing_classes(cases: Sequence[Case], classes: Sequence[str]) -> list[Issue]:
    """An encoder cannot give a class that it never saw, and it speaks against it in a pair."""
    return [
        Issue(
            "class_missing_in_modality",
            "warning",
            f"No {modality} training film is labelled {', '.join(missing)}, so the model will not "
            f"find that on {modality}.",
            "Add such films, or train on one modality with --set modality=X-ray or CT.",
        )
        for modality in dict.fromkeys(case.modality for case in cases)
        if (missing := [name for name in classes if name not in _labels(cases, modality, "train")])
    ]


def _labels(cases: Sequence[Case], modality: str, split: str) -> set[str]:
    return {case.label for case in cases if (case.modality, case.split) == (modality, split)} - {""}


def _look(cases: Sequence[Case]) -> str:
    sample = cases[:: -(-len(cases) // _FILMS_TO_LOOK_AT)]
    scans = (read_case(case, _PREPROCESSING) for case in sample)
    looks = Counter(modality_of(scan, _PREPROCESSING.apply(scan)[0]) for scan in scans)
    return CT if looks[CT] > looks[XRAY] else XRAY
