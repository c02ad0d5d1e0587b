"""What each modality gives alone, what both give, and how far one's encoder reads the other."""

from collections.abc import Sequence
from dataclasses import replace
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
    """Figures for a model of both modalities. The three rows on pairs share their patients."""
    model = scored.models[name]
    assessed = scored.assessed(name)
    alone = scored.scores(name).subset(assessed)
    cases = [case for case, kept in zip(scored.films.cases, assessed, strict=True) if kept]

    def crossed(place: int) -> tuple[str, NDArray[np.float64]]:
        scan = read_case(cases[place], model.preprocessing)
        films = model.preprocessing.apply(scan)
        own = model.reads_as(scan, films[0])
        logits = np.array(
            [model.run({CT if own == XRAY else XRAY: film})["logits"] for film in films]
        )
        return own, model.card.calibration.probabilities(series_logits(logits, model.classes))

    def fused(pair: Sequence[int]) -> list[float]:
        scans: list[Scan] = [read_case(cases[place], model.preprocessing) for place in pair]
        parts = [model.assess(scan, force=True) for scan in scans]
        return list((fuse(model, scans, parts).probabilities or {}).values())

    def rescored(places: NDArray[np.intp], answers: Any) -> Scores:
        chances = np.array(answers)
        patients = np.unique(alone.patients[places], return_inverse=True)[1]
        return Scores(alone.truth[places], chances, model.card.decide(chances), patients)

    answers = list(track(in_order(crossed, range(len(cases))), "Crossing modalities", len(cases)))
    cases = [replace(case, modality=own) for case, (own, _) in zip(cases, answers, strict=True)]
    rows: dict[str, Scores] = {}
    for own, other in ((XRAY, CT), (CT, XRAY)):
        if len(places := np.flatnonzero([case.modality == own for case in cases])):
            rows[own] = rescored(places, alone.probabilities[places])
            rows[f"{own} by the {other} encoder"] = rescored(
                places, [answers[p][1] for p in places]
            )
    pairs, conflicts = patient_pairs(cases)
    paired: dict[str, Scores] = {}
    if pairs:
        films, slices = np.array(pairs).T
        paired = {
            "pairs, both": rescored(films, list(in_order(fused, pairs))),
            f"pairs, {XRAY} alone": rescored(films, alone.probabilities[films]),
            f"pairs, {CT} alone": rescored(films, alone.probabilities[slices]),
        }
    return {
        "rows": [
            {"name": title, "films": len(scores.truth), "patients": int(scores.patients.max()) + 1}
            | estimate_metrics(scores)[0]
            for title, scores in (rows | paired).items()
        ],
        "comparisons": compare_models(paired),
        "patients_with_conflicting_labels": conflicts,
    }
