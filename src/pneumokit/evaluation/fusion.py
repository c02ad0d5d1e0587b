"""What each modality gives alone, what both give, and how far one's encoder reads the other."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.pairs import patient_pairs
from pneumokit.datasets.survey import read_case
from pneumokit.evaluation.intervals import estimate_metrics
from pneumokit.evaluation.metrics import Scores
from pneumokit.evaluation.paired import compare_models
from pneumokit.evaluation.scoring import Scored
from pneumokit.imaging.scan import CT, XRAY, Scan
from pneumokit.inference.fusion import fuse
from pneumokit.inference.pooling import series_logits
from pneumokit.parallel import in_order
from pneumokit.progress import track


def modality_results(scored: Scored, name: str) -> dict[str, Any]:
    """Metrics for a model of both modalities. The three rows on pairs share their patients."""
    model = scored.models[name]
    alone = scored.assessed_scores(name)
    cases = list(compress(scored.films.cases, scored.assessed(name)))

    def crossed(place: int) -> tuple[str, NDArray[np.float64]]:
        scan = read_case(cases[place], model.preprocessing)
        films = model.preprocessing.apply(scan)
        own = model.reads_as(scan, films[0])
        other = CT if own == XRAY else XRAY
        logits = np.array([model.run({other: film})["logits"] for film in films])
        return own, model.card.calibration.probabilities(series_logits(logits, model.classes))

    def fused(pair: Sequence[int]) -> list[float]:
        scans: list[Scan] = [read_case(cases[place], model.preprocessing) for place in pair]
        parts = [model.assess(scan, force=True) for scan in scans]
        return list((fuse(model, scans, parts).probabilities or {}).values())

    def rescored(places: NDArray[np.intp], probabilities: NDArray[np.float64]) -> Scores:
        predicted = model.card.decide(probabilities)
        return replace(alone.subset(places), probabilities=probabilities, predicted=predicted)

    answers = list(track(in_order(crossed, range(len(cases))), "Crossing modalities", len(cases)))
    cases = [replace(case, modality=own) for case, (own, _) in zip(cases, answers, strict=True)]
    by_other = np.array([probabilities for _, probabilities in answers])
    rows: dict[str, Scores] = {}
    for own, other in ((XRAY, CT), (CT, XRAY)):
        if len(places := np.flatnonzero([case.modality == own for case in cases])):
            rows[own] = alone.subset(places)
            rows[f"{own} by the {other} encoder"] = rescored(places, by_other[places])
    pairs, conflicts = patient_pairs(cases)
    paired: dict[str, Scores] = {}
    if pairs:
        films, slices = np.array(pairs).T
        paired = {
            "pairs, both": rescored(films, np.array(list(in_order(fused, pairs)))),
            f"pairs, {XRAY} alone": alone.subset(films),
            f"pairs, {CT} alone": rescored(films, alone.probabilities[slices]),
        }
    return {
        "rows": [
            {"name": title, "films": len(scores.truth), "patients": scores.patient_count()}
            | estimate_metrics(scores)[0]
            for title, scores in (rows | paired).items()
        ],
        "comparisons": compare_models(paired),
        "patients_with_conflicting_labels": conflicts,
    }
