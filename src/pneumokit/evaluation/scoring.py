"""Running models over labelled films."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.cases import Case
from pneumokit.datasets.duplicates import Indexes, copy_groups
from pneumokit.datasets.splits import patient_groups
from pneumokit.datasets.survey import Survey, survey
from pneumokit.evaluation.metrics import Scores
from pneumokit.imaging.preprocessing.pipeline import Preprocessed
from pneumokit.imaging.scan import Scan
from pneumokit.inference.model import Model
from pneumokit.inference.outputs.table import KINDS
from pneumokit.inference.prediction import Prediction


@dataclass(frozen=True, eq=False)
class Scored:
    """The readable films, and for each of them each model's prediction and its outputs' metrics.

    `unlabelled` has the films with a reference for the outlines alone.
    """

    films: Survey
    copies: Indexes
    models: Mapping[str, Model]
    predictions: Mapping[str, list[Prediction]]
    film_metrics: Mapping[str, list[dict[str, Any]]]
    forced: bool = False
    unlabelled: "Scored | None" = None

    @cached_property
    def classes(self) -> tuple[str, ...]:
        """The first model's classes, whose order every table follows."""
        return next(iter(self.models.values())).classes

    @cached_property
    def _patients(self) -> Indexes:
        return patient_groups(self.films.cases, self.copies)

    def assessed(self, model: str) -> NDArray[np.bool_]:
        """Which films a model scored."""
        return np.array([p.status == "assessed" for p in self.predictions[model]], bool)

    def assessed_scores(self, model: str) -> Scores:
        """`scores` of only the films that a model scored."""
        return self.scores(model).subset(self.assessed(model))

    def scores(self, model: str) -> Scores:
        """For all films; one not assessed has the prediction -1. Copies count as one patient."""
        predictions = self.predictions[model]
        index = {name: place for place, name in enumerate(self.classes)}
        rows = [[(p.probabilities or {}).get(name, 0) for name in index] for p in predictions]
        return Scores(
            np.array([index[case.label] for case in self.films.cases], np.intp),
            np.array(rows, np.float64).reshape(-1, len(index)),
            np.array([index.get(p.label or "", -1) for p in predictions], np.intp),
            self._patients,
        )


def score_cases(cases: Sequence[Case], models: Mapping[str, Model], *, force: bool) -> Scored:
    """Decode each film once, for every model and for the audit."""
    finest = max((model.preprocessing for model in models.values()), key=lambda one: one.size)
    found: dict[str, dict[int, tuple[Prediction, dict[str, Any]]]] = {name: {} for name in models}

    def visit(place: int, scan: Scan, inputs: list[Preprocessed]) -> None:
        case = cases[place]
        for name, model in models.items():
            own = model.assess(scan, inputs if model.preprocessing == finest else (), force=force)
            kinds = (KINDS[output.kind] for output in model.card.outputs)
            metrics = {key: value for kind in kinds for key, value in kind.score(case, own).items()}
            kept = replace(own, path=str(case.path), heat_map=None, outline=None, slices=())
            found[name][place] = kept, metrics

    films = survey(cases, finest, visit)
    predictions = {name: [found[name][place][0] for place in films.places] for name in models}
    by_film = {name: [found[name][place][1] for place in films.places] for name in models}
    return Scored(films, copy_groups(films.fingerprints), models, predictions, by_film, force)
