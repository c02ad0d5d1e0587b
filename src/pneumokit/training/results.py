"""From a trained network to the run's model file, figures and report."""

from collections import Counter
from dataclasses import asdict, replace
from importlib.metadata import version
from io import BytesIO
from pathlib import Path

import numpy as np
import torch

from pneumokit.datasets.cache import read_rows
from pneumokit.datasets.findings import Finding, caveat_findings
from pneumokit.datasets.splits import patient_groups
from pneumokit.datasets.summary import summarise
from pneumokit.evaluation.calibration import fit_calibration, fit_threshold
from pneumokit.evaluation.evaluate import write_evaluation
from pneumokit.evaluation.intervals import estimate_metrics
from pneumokit.evaluation.metrics import Scores
from pneumokit.evaluation.scoring import score_cases
from pneumokit.inference.card import Card
from pneumokit.inference.model import load_model
from pneumokit.inference.model_file import open_session, run_session, write_model_file
from pneumokit.parallel import in_order
from pneumokit.progress import log, track
from pneumokit.training.cam_pictures import grid_row, sheet
from pneumokit.training.explain import Explainer
from pneumokit.training.export import export
from pneumokit.training.methods import describe
from pneumokit.training.network import Network
from pneumokit.training.preparation import Prepared
from pneumokit.training.protocol import caveats
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder

_FILMS_TO_CHECK = 8


def write_model(network: Network, recipe: Recipe, prepared: Prepared, run: RunFolder) -> None:
    """Export the network, and fit calibration and threshold on the exported file's own answers."""
    log.info("Exporting and calibrating.")
    validation = prepared.examples("val", recipe.image_size)
    picks = np.linspace(0, len(validation) - 1, _FILMS_TO_CHECK).astype(np.intp)
    graph = export(network, validation.batch(picks, torch.device("cpu"))[0])
    session = open_session(graph)
    films = (
        read_rows(validation.cache, recipe.image_size, row)[0][0]
        for row in validation.rows[:, None]
    )
    answers = in_order(lambda film: run_session(session, film)[0], films)
    logits = np.array(list(track(answers, "Calibrating", len(validation))))
    likeliest = recipe.decision == "likeliest"
    calibration = fit_calibration(logits, validation.truth, keep_calls=likeliest)
    probabilities = calibration.probabilities(logits)
    sensitivity = 0 if likeliest else recipe.sensitivity
    data = summarise(list(prepared.cases.values()))
    card = Card(
        classes=prepared.classes,
        image_size=recipe.image_size,
        clahe=recipe.clahe,
        heat_map="activation" if network.lesions is None else "lesion",
        calibration=calibration,
        threshold=fit_threshold(probabilities, validation.truth, validation.data_sets, sensitivity),
        methods=describe(
            recipe, data, run.record["history"], lesion_map=network.lesions is not None
        ),
        caveats=caveats(recipe),
        gate=recipe.gate,
        run_id=run.record["run_id"],
        recipe=asdict(recipe) | {"weights": Path(recipe.weights).name},
        training_data=[dict(share) for share in data],
        versions={name: version(name) for name in ("pneumokit", "torch", "timm", "onnx")},
    )
    patients = patient_groups(prepared.split("val"))
    scores = Scores(validation.truth, probabilities, card.decide(probabilities), patients)
    write_model_file(run.model, graph, replace(card, validation=estimate_metrics(scores)[0]))


def write_figures(recipe: Recipe, prepared: Prepared, run: RunFolder) -> None:
    """Score the model file on the original films, just as `evaluate` would."""
    split = "test" if recipe.score_test and prepared.split("test") else "val"
    name = run.path.absolute().name
    cases, models = prepared.split(split), {name: load_model(run.model)}
    findings = caveat_findings(caveats(recipe)) + prepared.findings
    if split == "val":
        message = "These validation films also set the calibration and the threshold."
        advice = "The figures are a little too good. Run `pneumokit evaluate` on a test split."
        findings.append(Finding("validation_overlap", "warning", message, advice))
    # A leaky protocol scores what its paper scored, upside-down copies included.
    scored = score_cases(cases, models, force=recipe.leak != "none")
    refusals = Counter(p.reason for p in scored.predictions[name] if p.status == "not_assessed")
    if refusals.total() > len(cases) / 2:
        message = (
            f"The gate refuses {refusals.total()} of these {len(cases)} films "
            f"({refusals.most_common(1)[0][0]}), so the figures were measured without it."
        )
        advice = "For other images than frontal chest films, train with --set gate=false."
        findings.append(Finding("gate", "warning", message, advice))
        scored = score_cases(cases, models, force=True)
    skipped = [item for item in prepared.skipped if item.split == split] + scored.films.unreadable
    write_evaluation(
        run.path,
        scored,
        split,
        skipped,
        findings,
        history=run.record["history"],
        grid=_grid(prepared, run),
    )


def _grid(prepared: Prepared, run: RunFolder) -> bytes:
    """A JPEG of the first validation films of each class, across the saved epochs."""
    explainer, rows = Explainer(run), []
    for label in prepared.classes[:6]:
        cases = [case for case in prepared.split("val") if case.label == label]
        for case in cases[:: -(-len(cases) // 2)] if len(prepared.classes) == 2 else cases[:1]:
            scan = explainer.read(case.path)
            rows.append(grid_row(scan, f"Labelled {label}", explainer.views(scan)[label]))
    sheet(rows).save(jpeg := BytesIO(), "JPEG", quality=85)
    return jpeg.getvalue()
