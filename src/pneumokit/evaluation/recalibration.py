"""Refitting a model's calibration and threshold on a site's own films."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from pneumokit.datasets.labels import match_classes
from pneumokit.datasets.reading.loading import AnyPath, Data, load_cases
from pneumokit.datasets.splits import select_split
from pneumokit.datasets.summary import skipped_lines, summarise, summary_lines
from pneumokit.datasets.used_films import UsedFilms, load_used_films, overlap_issues
from pneumokit.errors import UsageError
from pneumokit.evaluation.calibration import fit_calibration, fit_threshold
from pneumokit.evaluation.scoring import score_cases
from pneumokit.inference.model import Model, load_model
from pneumokit.inference.model_file import write_model_file
from pneumokit.progress import log

_FEWEST_OF_A_CLASS = 10


def calibrate(
    data: Data,
    out: AnyPath,
    *,
    model: Model | AnyPath | None = None,
    split: str | None = None,
    sensitivity: float = 0.9,
    label_map: Mapping[str, str] | None = None,
    columns: Mapping[str, str] | None = None,
    positive: str | None = None,
) -> Model:
    """Save the model as the new file `out`, with its network untouched, and return it.

    `split` defaults to the validation split, else the training split, else films without a split.
    """
    path = Path(out)
    if path.exists():
        raise UsageError(f"{path} exists. Choose a new name for the refitted model.")
    if not 0 < sensitivity <= 1:
        raise UsageError(f"sensitivity is {sensitivity}; it must be above 0 and at most 1.")
    source = model if isinstance(model, Model) else load_model(model)
    collection = load_cases(data, label_map=label_map, columns=columns, positive=positive)
    _, chosen = select_split(collection, split or ("val", "train"))
    scored = score_cases(
        match_classes(chosen.cases, source.classes), {"the model": source}, force=False
    )
    used = load_used_films(source.file.path, source.card.run_id)
    for finding in overlap_issues(scored.films, used, "the model"):
        if finding.severity == "leak":
            raise UsageError(f"{finding.message} Refit on films that it has never seen.")

    assessed = scored.assessed("the model")
    scores = scored.scores("the model").subset(assessed)
    cases = [case for case, kept in zip(scored.films.cases, assessed, strict=True) if kept]
    shares = summarise(cases)
    lines = ["Refitting on:", *summary_lines(shares), f"  Not assessed: {(~assessed).sum()}"]
    log.info("\n".join(lines + skipped_lines(chosen.skipped + scored.films.unreadable)))
    for name, count in zip(
        source.classes, np.bincount(scores.truth, minlength=len(source.classes)), strict=True
    ):
        if count < _FEWEST_OF_A_CLASS:
            raise UsageError(
                f"Only {count} films of {name!r} were assessed. Refitting needs at least "
                f"{_FEWEST_OF_A_CLASS} of each class, and 100 or more to be steady."
            )
    # Up to a constant for each film, which the softmax ignores, these are the network's logits.
    old = source.card.calibration
    logits = (np.log(scores.probabilities.clip(1e-300)) - np.array(old.offsets)) / old.scale
    calibration = fit_calibration(logits, scores.truth)
    card = replace(
        source.card,
        calibration=calibration,
        threshold=fit_threshold(
            calibration.probabilities(logits), scores.truth, cases, sensitivity
        ),
        validation={},
        recalibration={
            "source_sha256": source.file.sha256,
            "sensitivity": sensitivity,
            "data": shares,
        },
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    seen = scored.films.fingerprints[assessed]
    if used is None:
        UsedFilms(card.run_id, seen[:0], seen, []).save(path)
    else:
        used.refitted(source.file.path, seen).save(path)
    write_model_file(path, source.file.path.read_bytes(), card)
    return load_model(path)
