"""The metrics of a model's other outputs, each a mean over the films that have a reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.masks import box_mask, in_a_box
from pneumokit.datasets.splits import patient_groups
from pneumokit.evaluation.intervals import Estimate, draws, most_trials, shares, widened
from pneumokit.evaluation.metrics import Scores, ratio
from pneumokit.evaluation.scoring import Scored
from pneumokit.inference.outputs.table import KINDS

_GRID = 56


def output_metrics(parts: Sequence[Scored], model: str) -> dict[str, dict[str, Any]]:
    """By each metric's key: its title, how many films have it, and its estimate."""
    by_film = [one for part in parts for one in part.film_metrics[model]]
    patients = patient_groups([case for part in parts for case in part.films.cases])
    blank = np.zeros(len(by_film), np.intp)
    everyone, found = Scores(blank, np.zeros((len(blank), 0)), blank, patients), {}
    for output in parts[0].models[model].card.outputs:
        for key, title in KINDS[output.kind].metrics.items():
            if values := [one[key] for one in by_film if key in one]:
                scores = everyone.subset(np.array([key in one for one in by_film]))
                estimate = _estimate(np.array(values, float), scores)
                found[key] = {"name": title, "films": len(values), **estimate}
    return found


def _estimate(values: NDArray[np.float64], scores: Scores) -> Estimate:
    """The mean of values (films,), or the rank correlation of pairs (films, 2)."""
    trials = most_trials(scores.patient_count())
    if values.ndim == 1:
        return widened(np.hstack([scores.mean(b, values) for b in draws(scores)]), trials)
    correlations = [_spearman(values, block[scores.patients]) for block in draws(scores)]
    return widened(np.hstack(correlations), trials, least=-1)


def _spearman(pairs: NDArray[np.float64], counts: NDArray[np.float64]) -> NDArray[np.float64]:
    """Of pairs (films, 2), in each resample that holds them `counts` (films, resamples) times."""
    centred = []
    for column in pairs.T:
        levels = np.unique(column, return_inverse=True)[1]
        np.add.at(ties := np.zeros((levels.max() + 1, counts.shape[1])), levels, counts)
        centred.append((ties.cumsum(axis=0) - ties / 2)[levels] - counts.sum(axis=0) / 2)
    first, second = centred
    spread = np.sqrt((counts * first**2).sum(axis=0) * (counts * second**2).sum(axis=0))
    return ratio((counts * first * second).sum(axis=0), spread)


def pointing_game(scored: Scored, model: str) -> dict[str, Any] | None:
    """The pointing game, for the heat map and for the best fixed point; None without boxes."""
    by_film = scored.film_metrics[model]
    if not (picks := [i for i, one in enumerate(by_film) if "pointing_game" in one]):
        return None
    films = [(scored.films.cases[i].boxes, scored.films.facts[i]) for i in picks]
    covered = np.sum([box_mask(boxes, (0, 0, f.width, f.height), _GRID) for boxes, f in films], 0)
    # Chosen on these very films, which favours the fixed point.
    down, across = ((place + 0.5) / _GRID for place in divmod(int(covered.argmax()), _GRID))
    hits = [by_film[i]["pointing_game"] for i in picks]
    lucky = [in_a_box((across * f.width, down * f.height), boxes) for boxes, f in films]
    asked = [(np.array(own), np.ones(len(picks), bool)) for own in (hits, lucky)]
    ours, fixed = shares(scored.scores(model).subset(np.array(picks)), asked)
    point = [across, down]
    return {"films": len(picks), "hits": ours, "fixed_point_hits": fixed, "fixed_point": point}
