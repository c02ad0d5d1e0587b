"""From trained encoders to the run's model files."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors.torch import load_file

from pneumokit.datasets.cache import read_rows
from pneumokit.datasets.splits import patient_groups
from pneumokit.datasets.summary import summarise
from pneumokit.evaluation.calibration import fit_calibration, fit_threshold
from pneumokit.evaluation.intervals import estimate_metrics
from pneumokit.evaluation.metrics import Scores
from pneumokit.inference.card import Card
from pneumokit.inference.model_file import (
    Logits,
    open_model_file,
    open_session,
    run_session,
    write_model_file,
)
from pneumokit.parallel import in_order
from pneumokit.progress import log, track
from pneumokit.training.cascade.chain import Fitted, fit_cascade
from pneumokit.training.exporting.export import export
from pneumokit.training.exporting.graphs import join
from pneumokit.training.exporting.methods import describe
from pneumokit.training.films.prepared import POOL, Prepared
from pneumokit.training.films.protocol import caveats
from pneumokit.training.fitting.pseudo_labels import (
    supervised_weights,
    write_label_next,
    write_pseudo_labels,
)
from pneumokit.training.networks.network import Network
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder

_FILMS_TO_CHECK = 8


def write_models(
    network: Network, recipe: Recipe, prepared: Prepared, run: RunFolder
) -> tuple[list[Path], dict[str, Any]]:
    """Write the model and the plainer ones that it is held against, and give their story."""
    log.info("Exporting and calibrating.")
    parts = run.encoders(prepared.modalities)
    labels = [
        (*entry, "the network")
        for part in parts.values()
        for entry in part.record.get("pseudo_labels", ())
    ]
    encoders = _exported(network, recipe, prepared, {m: p.weights for m, p in parts.items()})
    chain = _chain(encoders, recipe, prepared, with_pool=True)
    graphs = {run.model: (chain.graph, recipe, len({*chain.labelled, *(e[0] for e in labels)}))}
    if recipe.cascade.layers:
        plain = replace(recipe, cascade=replace(recipe.cascade, layers=0))
        graphs[run.path / "plain-head.onnx"] = (join(list(encoders.values())), plain, len(labels))
    if labels:
        earlier = {m: supervised_weights(p) for m, p in parts.items()}
        earlier = {m: path if path.exists() else parts[m].weights for m, path in earlier.items()}
        encoders = _exported(network, recipe, prepared, earlier)
    if labels or chain.labelled:
        graph = _chain(encoders, recipe, prepared, with_pool=False).graph
        graphs[run.path / "without-pseudo-labels.onnx"] = (graph, recipe, 0)
    for path, (graph, own, count) in graphs.items():
        card = _card(
            graph, own, prepared, run, lesion_map=network.lesions is not None, pseudo=count
        )
        write_model_file(path, graph, card)

    story: dict[str, Any] = {"cascade": chain.report} if chain.report else {}
    if len(parts) > 1:
        story["encoders"] = {m: {"history": part.record["history"]} for m, part in parts.items()}
    if "pool_left_out" in run.record:
        labels += [(key, label, None, "the cascade") for key, label in chain.labelled.items()]
        write_pseudo_labels(run.path / "pseudo-labels.csv", prepared, labels)
        story["pseudo_labels"] = {
            "pool": len(prepared.keys(POOL)),
            "left_out": run.record["pool_left_out"],
            "model_labelled": graphs[run.model][2],
            "rounds": [r for part in parts.values() for r in part.record.get("pseudo_rounds", ())],
        }
    if pool := prepared.keys(POOL):
        model = open_model_file(run.model)
        chances = model.card.calibration.probabilities(_answers(model.session, prepared, pool)[0])
        write_label_next(
            run.path / "label-next.csv", prepared, dict(zip(pool, chances, strict=True))
        )
    return list(graphs), story


def _exported(
    network: Network, recipe: Recipe, prepared: Prepared, weights: Mapping[str, Path]
) -> dict[str, bytes]:
    graphs = {}
    for modality, path in weights.items():
        network.load_state_dict(load_file(path))
        validation = prepared.examples(prepared.keys("val", modality))
        picks = np.linspace(0, len(validation) - 1, _FILMS_TO_CHECK).astype(np.intp)
        films = next(validation.batches([picks], torch.device("cpu"))).films
        graphs[modality] = export(network, films, with_grid=recipe.cascade.layers > 0)
    return graphs


def _chain(
    encoders: Mapping[str, bytes], recipe: Recipe, prepared: Prepared, *, with_pool: bool
) -> Fitted:
    if recipe.cascade.layers:
        return fit_cascade(encoders, recipe, prepared, with_pool=with_pool)
    return Fitted(join(list(encoders.values())), {}, {})


def _answers(
    session: Any, prepared: Prepared, keys: Sequence[int]
) -> tuple[Logits, NDArray[np.intp]]:
    """The exported graph's logits for each of these cases alone, and their classes."""
    examples, modalities = prepared.examples(keys), np.array(prepared.modalities)

    def answer(place: int) -> Logits:
        film = read_rows(examples.cache, examples.image_size, examples.rows[[place]])[0]
        own = modalities == prepared.cases[keys[examples.cases[place]]].modality
        return run_session(session, film * own[:, None, None])[0]

    answers = track(in_order(answer, range(len(examples))), "Scoring", len(examples))
    return examples.by_case(np.array(list(answers)))


def _card(
    graph: bytes,
    recipe: Recipe,
    prepared: Prepared,
    run: RunFolder,
    *,
    lesion_map: bool,
    pseudo: int,
) -> Card:
    """Calibration and threshold are fitted on the exported graph's own answers."""
    cases = prepared.split("val")
    logits, truth = _answers(open_session(graph), prepared, prepared.keys("val"))
    likeliest = recipe.decision == "likeliest"
    calibration = fit_calibration(logits, truth, keep_calls=likeliest)
    probabilities = calibration.probabilities(logits)
    kinds = [f"{case.data_set} {case.modality}" for case in cases]
    data = summarise([case for case in prepared.cases.values() if case.split != POOL])
    card = Card(
        classes=prepared.classes,
        modality="+".join(prepared.modalities),
        image_size=recipe.image_size,
        clahe=recipe.clahe,
        heat_map="lesion" if lesion_map else "activation",
        calibration=calibration,
        threshold=fit_threshold(
            probabilities, truth, kinds, 0 if likeliest else recipe.sensitivity
        ),
        methods=describe(
            recipe,
            data,
            run.record["history"],
            prepared.modalities,
            lesion_map=lesion_map,
            series=any(len(prepared.rows(key)) > 1 for key in prepared.cases),
            model_labelled=pseudo,
        ),
        caveats=caveats(recipe),
        gate=recipe.gate,
        run_id=run.record["run_id"],
        recipe=asdict(recipe) | {"weights": Path(recipe.weights).name},
        training_data=[dict(share) for share in data],
        model_labelled=pseudo,
        versions={name: version(name) for name in ("pneumokit", "torch", "timm", "onnx")},
    )
    scores = Scores(truth, probabilities, card.decide(probabilities), patient_groups(cases))
    return replace(card, validation=estimate_metrics(scores)[0])
