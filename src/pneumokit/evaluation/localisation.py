"""The metrics of a model's outputs beside its call, each a mean over the films with a reference."""

from typing import Any

import numpy as np

from pneumokit.datasets.masks import box_mask, in_a_box
from pneumokit.evaluation.intervals import draws, most_trials, shares, widened
from pneumokit.evaluation.metrics import ratio
from pneumokit.evaluation.scoring import Scored
from pneumokit.inference.outputs.table import KINDS

_GRID = 56


def output_metrics(scored: Scored, model: str) -> dict[str, dict[str, Any]]:
    """By each metric's key: its title, how many films have it, and its estimate."""
    by_film, found = scored.film_metrics[model], {}
    for output in scored.models[model].card.outputs:
        for key, title in KINDS[output.kind].metrics.items():
            known = np.array([key in one for one in by_film], bool)
            if not known.any():
                continue
            scores = scored.scores(model).subset(known)
            values = np.array([one[key] for one in by_film if key in one], np.float64)
            means = [
                ratio(scores.total(b, values), scores.total(b, np.ones(len(values))))
                for b in draws(scores)
            ]
            estimate = widened(np.concatenate(means), most_trials(int(scores.patients.max()) + 1))
            found[key] = {"name": title, "films": len(values), **estimate}
    return found


def pointing_game(scored: Scored, model: str) -> dict[str, Any] | None:
    """How often the peak is in a box, beside the best fixed point; None without any boxes."""
    known = np.array(["pointing_game" in one for one in scored.film_metrics[model]], bool)
    if not (picks := np.flatnonzero(known).tolist()):
        return None
    films = [(scored.films.cases[i].boxes, scored.films.facts[i]) for i in picks]
    covered = np.sum([box_mask(boxes, (0, 0, f.width, f.height), _GRID) for boxes, f in films], 0)
    # Chosen on these very films, which favours the fixed point.
    down, across = ((place + 0.5) / _GRID for place in divmod(int(covered.argmax()), _GRID))
    hits = [scored.film_metrics[model][i]["pointing_game"] for i in picks]
    lucky = [in_a_box((across * f.width, down * f.height), boxes) for boxes, f in films]
    asked = [(np.array(own), np.ones(len(picks), bool)) for own in (hits, lucky)]
    ours, fixed = shares(scored.scores(model).subset(known), asked)
    return {
        "films": len(picks),
        "hits": ours,
        "fixed_point_hits": fixed,
        "fixed_point": [across, down],
    }
