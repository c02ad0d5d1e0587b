"""One model's metrics, as `metrics.json` holds them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn.metrics import confusion_matrix

from pneumokit.evaluation.intervals import estimate_metrics, shares
from pneumokit.evaluation.localisation import output_metrics, pointing_game
from pneumokit.evaluation.metrics import Scores
from pneumokit.evaluation.provenance import pretraining_data
from pneumokit.evaluation.scoring import Scored

_OTHER_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7, 0.9)


def model_results(
    scored: Scored,
    name: str,
    unreadable: int,
    columns: Mapping[str, list[str]],
    prevalences: Sequence[float],
) -> dict[str, Any]:
    """Metrics over the assessed films, with the others counted beside them."""
    model, classes = scored.models[name], scored.classes
    everything, assessed = scored.scores(name), scored.assessed(name)
    scores = everything.subset(assessed)
    overall, by_class = estimate_metrics(scores)
    confusion = confusion_matrix(scores.truth, scores.predicted, labels=range(len(classes)))
    among = everything.denominators()
    as_errors = shares(everything, [(everything.correct, films) for films in among.values()])
    refused = [p for p in scored.predictions[name] if p.status != "assessed"]
    results: dict[str, Any] = {
        **overall,
        "model": {
            "name": name,
            "sha256": model.file.sha256,
            "pretraining_data": pretraining_data(model.card),
            "training_data": model.card.training_data,
            "selection_data": model.card.selection_data,
        },
        "classes": list(classes),
        "threshold": model.threshold,
        "films": {
            "total": len(assessed) + unreadable,
            "assessed": len(scores.truth),
            "not_assessed": len(refused),
            "unreadable": unreadable,
            "patients": scores.patient_count(),
        },
        "refusals": dict(Counter(prediction.reason for prediction in refused).most_common()),
        "refusals_as_errors": dict(zip(among, as_errors, strict=True)),
        "confusion": confusion.tolist(),
        "by_class": dict(zip(classes, by_class, strict=True)),
        "by_column": {
            c: _subgroups(everything, np.array(cells), classes) for c, cells in columns.items()
        },
        "heat_map": pointing_game(scored, name),
        "outputs": output_metrics([scored, *filter(None, [scored.unlabelled])], name),
    }
    if model.threshold is not None:
        results["thresholds"] = _thresholds(scores, sorted({model.threshold, *_OTHER_THRESHOLDS}))
        results["predictive_values"] = [_predictive_values(overall, p) for p in prevalences]
    return results


def _subgroups(scores: Scores, cells: Any, classes: Sequence[str]) -> dict[str, Any]:
    groups = {}
    for value in np.unique(cells).tolist():
        inside = (cells == value) & (scores.predicted >= 0)
        counts = np.bincount(scores.truth[inside], minlength=len(classes)).tolist()
        groups[value] = {
            "films": int(inside.sum()),
            "not_assessed": int((cells == value).sum() - inside.sum()),
            "classes": dict(zip(classes, counts, strict=True)),
            **(estimate_metrics(scores.subset(inside))[0] if inside.any() else {}),
        }
    return groups


def _thresholds(scores: Scores, thresholds: Sequence[float]) -> list[dict[str, Any]]:
    ill, probability = scores.truth == 1, scores.probabilities[:, 1]
    found = shares(scores, [(probability >= threshold, ill) for threshold in thresholds])
    cleared = shares(scores, [(probability < threshold, ~ill) for threshold in thresholds])
    return [
        {"threshold": threshold, "sensitivity": sensitivity, "specificity": specificity}
        for threshold, sensitivity, specificity in zip(thresholds, found, cleared, strict=True)
    ]


def _predictive_values(overall: Mapping[str, Any], prevalence: float) -> dict[str, Any]:
    """PPV and NPV by Bayes' rule, with intervals from both metrics' ends, which errs wide."""
    positive: dict[str, float | None] = dict.fromkeys(("value", "low", "high"))
    negative = dict(positive)
    for end in positive:
        sensitivity, specificity = overall["sensitivity"][end], overall["specificity"][end]
        if sensitivity is not None and specificity is not None:
            found, cleared = sensitivity * prevalence, specificity * (1 - prevalence)
            flagged = found + (1 - prevalence) - cleared
            positive[end] = min(1, found / flagged) if flagged > 1e-12 else None
            negative[end] = min(1, cleared / (1 - flagged)) if flagged < 1 - 1e-12 else None
    return {"prevalence": prevalence, "positive": positive, "negative": negative}
