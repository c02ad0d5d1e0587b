"""Refitting a model's calibration and threshold on a site's own films."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import compress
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

    Args:
        data: Folders of class folders, or label tables, with films that the model has never seen.
        out: The new model file, with the probabilities and the threshold refitted.
        model: A model, its file or its run folder; by default the bundled one.
        split: By default the validation split, else the training split and films without a split.
        sensitivity: What the threshold must reach, above 0 and at most 1.
        label_map: New names for labels. An empty name leaves those films out.
        columns: A table's column for a role, such as `{"label": "Diagnosis"}`.
        positive: The finding to detect, against all other labels.

    Example:
        >>> model = pneumokit.calibrate("site.csv", "site.onnx", sensitivity=0.95)
        >>> prediction = model.predict("film.dcm")
    """
    path = Path(out)
    if path.exists():
        raise UsageError(f"{path} exists. Choose a new name for the refitted model.")
    if not 0 < sensitivity <= 1:
        raise UsageError(f"sensitivity is {sensitivity}; it must be above 0 and at most 1.")
    source = model if isinstance(model, Model) else load_model(model)
    collection = load_cases(data, label_map=label_map, columns=columns, positive=positive)
    _, chosen = select_split(collection, [split] if split else ["val", "train"])
    cases = match_classes(chosen.cases, source.classes)
    scored = score_cases(cases, {"the model": source}, force=False)
    used = load_used_films(source.file.path, source.card.run_id)
    for issue in overlap_issues(scored.films, used, "the model"):
        if issue.severity == "leak":
            raise UsageError(f"{issue.message} Refit on films that it has never seen.")

    assessed = scored.assessed("the model")
    scores = scored.assessed_scores("the model")
    cases = list(compress(scored.films.cases, assessed))
    shares = summarise(cases)
    lines = ["Refitting on:", *summary_lines(shares), f"  Not assessed: {(~assessed).sum()}"]
    log.info("\n".join(lines + skipped_lines(chosen.skipped + scored.films.unreadable)))
    for index, name in enumerate(source.classes):
        if (count := (scores.truth == index).sum()) < _FEWEST_OF_A_CLASS:
            raise UsageError(
                f"Only {count} films of {name!r} were assessed. Refitting needs at least "
                f"{_FEWEST_OF_A_CLASS} of each class, and 100 or more to be steady."
            )
    # Up to a constant for each film, which the softmax ignores, these are the network's logits.
    old = source.card.calibration
    logits = (np.log(scores.probabilities.clip(1e-300)) - np.array(old.offsets)) / old.scale
    calibration = fit_calibration(logits, scores.truth)
    threshold = fit_threshold(calibration.probabilities(logits), scores.truth, cases, sensitivity)
    note = {"source_sha256": source.file.sha256, "sensitivity": sensitivity, "data": shares}
    refitted = replace(source.card, calibration=calibration, threshold=threshold)
    card = replace(refitted, validation={}, recalibration=note)
    path.parent.mkdir(parents=True, exist_ok=True)
    seen = scored.films.fingerprints[assessed]
    used = used or UsedFilms(card.run_id, seen[:0], seen[:0])
    used.refitted(source.file.path, seen).save(path)
    write_model_file(path, source.file.path.read_bytes(), card)
    return load_model(path)
