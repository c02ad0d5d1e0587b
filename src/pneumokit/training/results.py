"""From a trained network to the run's model file, figures and report."""

from collections import Counter
from dataclasses import asdict, replace
from importlib.metadata import version

import numpy as np
import torch

from pneumokit.datasets.cache import read_rows
from pneumokit.datasets.findings import Finding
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
from pneumokit.training.export import export
from pneumokit.training.network import Network
from pneumokit.training.preparation import Prepared
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder
from pneumokit.training.state import save_tensors

_FILMS_TO_CHECK = 8


def write_model(network: Network, recipe: Recipe, prepared: Prepared, run: RunFolder) -> None:
    """Export the network, and fit calibration and threshold on the exported file's own answers."""
    log.info("Exporting and calibrating.")
    save_tensors(run.path / "weights.safetensors", network.state_dict())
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
    calibration = fit_calibration(logits, validation.truth)
    probabilities = calibration.probabilities(logits)
    card = Card(
        classes=prepared.classes,
        image_size=recipe.image_size,
        heat_map="activation" if network.lesions is None else "lesion",
        calibration=calibration,
        threshold=fit_threshold(
            probabilities, validation.truth, validation.data_sets, recipe.sensitivity
        ),
        gate=recipe.gate,
        run_id=run.record["run_id"],
        recipe=asdict(recipe),
        training_data=[dict(share) for share in summarise(list(prepared.cases.values()))],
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
    findings = list(prepared.findings)
    if split == "val":
        message = "These validation films also set the calibration and the threshold."
        advice = "The figures are a little too good. Run `pneumokit evaluate` on a test split."
        findings.append(Finding("validation_overlap", "warning", message, advice))
    scored = score_cases(cases, models, force=False)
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
    write_evaluation(run.path, scored, split, skipped, findings, history=run.record["history"])
