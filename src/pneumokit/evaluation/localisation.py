"""How often the heat map's peak is in a box, beside a model that never looks at the film."""

from typing import Any

import numpy as np

from pneumokit.datasets.cache import MASK_SIZE, box_mask
from pneumokit.evaluation.intervals import shares
from pneumokit.evaluation.scoring import Scored
from pneumokit.imaging.preprocessing import Box


def heat_map_hits(scored: Scored, model: str) -> dict[str, Any] | None:
    """Hits over the assessed films that have boxes, or None when there are none."""
    cases, facts = scored.films.cases, scored.films.facts
    boxed = np.array([bool(case.boxes) for case in cases], bool) & scored.assessed(model)
    if not boxed.any():
        return None
    picks = np.flatnonzero(boxed).tolist()
    covered = np.zeros((MASK_SIZE, MASK_SIZE), np.intp)
    for i in picks:
        covered += box_mask(cases[i].boxes, (0, 0, facts[i].width, facts[i].height))
    # Chosen on these very films, which favours the fixed point.
    down, across = ((place + 0.5) / MASK_SIZE for place in divmod(int(covered.argmax()), MASK_SIZE))
    hits = [_inside(scored.predictions[model][i].peak or (-1, -1), cases[i].boxes) for i in picks]
    lucky = [
        _inside((across * facts[i].width, down * facts[i].height), cases[i].boxes) for i in picks
    ]
    everyone = np.ones(len(picks), bool)
    asked = [(np.array(hits), everyone), (np.array(lucky), everyone)]
    ours, fixed = shares(scored.scores(model).subset(boxed), asked)
    return {
        "films": len(picks),
        "hits": ours,
        "fixed_point_hits": fixed,
        "fixed_point": [across, down],
    }


def _inside(point: tuple[float, float], boxes: tuple[Box, ...]) -> bool:
    return any(x <= point[0] <= x + w and y <= point[1] <= y + h for x, y, w, h in boxes)
