"""Calibrating an exported graph, and writing its card."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.splits import patient_groups
from pneumokit.datasets.summary import summarise
from pneumokit.evaluation.calibration import fit_calibration, fit_threshold
from pneumokit.evaluation.intervals import estimate_metrics
from pneumokit.evaluation.metrics import Scores
from pneumokit.inference.card import Card
from pneumokit.inference.model_file import open_session, run_session, write_model_file
from pneumokit.inference.outputs.kind import Values
from pneumokit.parallel import in_order
from pneumokit.progress import track
from pneumokit.training.exporting.methods import describe
from pneumokit.training.fitting.loop import Fitted
from pneumokit.training.networks.backbones import pretraining_data
from pneumokit.training.preparing.prepared import POOL, Prepared
from pneumokit.training.preparing.splitting import caveats
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder


@dataclass(frozen=True)
class Exported:
    """A whole model's graph, with its file's name, its recipe and how many pseudo-labels it had."""

    name: str
    graph: bytes
    recipe: Recipe
    model_labelled: int = 0


def exported_logits(
    session: Any, prepared: Prepared, keys: Sequence[int]
) -> tuple[Values, NDArray[np.intp]]:
    """An exported graph's logits for each of these cases alone, and their classes."""
    examples, modalities = prepared.examples(keys), np.array(prepared.modalities)

    def answer(place: int) -> Values:
        film = examples.cache.read(examples.rows[[place]])["film"]
        own = modalities == examples.cases[place].modality
        return run_session(session, film * own[:, None, None])["logits"]

    answers = track(in_order(answer, range(len(examples))), "Scoring", len(examples))
    return examples.by_case(np.array(list(answers)))


def write_model(model: Exported, encoder: Fitted, prepared: Prepared, run: RunFolder) -> Path:
    """Fit calibration and threshold on the graph's own validation logits, and write the file."""
    recipe, cases = model.recipe, prepared.split("val")
    logits, truth = exported_logits(open_session(model.graph), prepared, prepared.keys("val"))
    likeliest = recipe.decision == "likeliest"
    calibration = fit_calibration(logits, truth, keep_calls=likeliest)
    probabilities = calibration.probabilities(logits)
    data = summarise([case for case in prepared.cases.values() if case.split != POOL])
    card = Card(
        classes=prepared.classes,
        outputs=encoder.network.outputs(prepared.classes),
        modality="+".join(prepared.modalities),
        image_size=recipe.image_size,
        clahe=recipe.clahe,
        calibration=calibration,
        threshold=fit_threshold(
            probabilities, truth, cases, 0 if likeliest else recipe.sensitivity
        ),
        methods=describe(recipe, data, encoder, prepared, model.model_labelled),
        caveats=caveats(recipe),
        gate=recipe.gate,
        run_id=run.record().run_id,
        recipe=asdict(recipe) | {"weights": Path(recipe.weights).name},
        pretraining_data=pretraining_data(recipe),
        training_data=[dict(share) for share in data],
        model_labelled=model.model_labelled,
        versions={name: version(name) for name in ("pneumokit", "torch", "timm", "onnx")},
    )
    scores = Scores(truth, probabilities, card.decide(probabilities), patient_groups(cases))
    card = replace(card, validation=estimate_metrics(scores)[0])
    write_model_file(run.path / model.name, model.graph, card)
    return run.path / model.name
