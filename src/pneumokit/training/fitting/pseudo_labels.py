"""Learning from unlabelled films, a portion at a time, for as long as validation gains."""

from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.torch import load_file

from pneumokit.inference.card import Calibration
from pneumokit.outputs import TableWriter
from pneumokit.progress import log
from pneumokit.training import team
from pneumokit.training.films.prepared import POOL, Prepared
from pneumokit.training.fitting.confident import confident_portion
from pneumokit.training.fitting.judging import calibrated_figures
from pneumokit.training.fitting.loop import fit
from pneumokit.training.fitting.passes import network_logits
from pneumokit.training.fitting.state import save_tensors
from pneumokit.training.networks.network import Network
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder

_MOST_TO_LABEL_NEXT = 100


def supervised_weights(run: RunFolder) -> Path:
    """Where an encoder's weights from before any pseudo-label are, until the run finishes."""
    return run.work / "supervised.safetensors"


def self_train(
    network: Network, recipe: Recipe, prepared: Prepared, modality: str, run: RunFolder
) -> None:
    """Go on from `run.weights`, and leave the best round's there. Each round can be resumed.

    The record gains `pseudo_rounds`, and `pseudo_labels`: the labels of the last round kept.
    """
    pool, best = prepared.keys(POOL, modality), supervised_weights(run)
    if not best.exists():
        save_tensors(best, load_file(run.weights))
    team.wait()
    validation = prepared.examples(prepared.keys("val", modality))
    counts = np.bincount(
        prepared.truth(prepared.keys("val", modality)), minlength=len(prepared.classes)
    )

    def judge(weights: Path) -> tuple[dict[str, Any], Calibration]:
        network.load_state_dict(load_file(weights))
        return calibrated_figures(
            network_logits(network, validation, recipe.batch_size), validation
        )

    def pool_chances(calibration: Calibration) -> NDArray[np.float64]:
        """As if the classes were equally common, or hardly a film of a rare one would be sure."""
        unlabelled = prepared.examples(pool)
        pooled = unlabelled.by_case(network_logits(network, unlabelled, recipe.batch_size))[0]
        chances = calibration.probabilities(pooled) / np.maximum(counts, 1)
        return np.asarray(chances / chances.sum(axis=1, keepdims=True))

    figures, calibration = judge(best)
    rounds = [{"modality": modality, "round": 0, "added": {}, **figures, "kept": True}]
    labels: dict[int, tuple[str, float]] = {}
    for number in range(1, recipe.pseudo.rounds + 1):
        if rounds[-1]["kept"]:
            chances = pool_chances(calibration)
        sure = confident_portion(chances, recipe.pseudo.threshold, number / recipe.pseudo.rounds)
        given = {
            pool[place]: (prepared.classes[chances[place].argmax()], float(chances[place].max()))
            for place in np.flatnonzero(sure)
        }
        if not given:
            break
        log.info("Round %d, with %d model-labelled films.", number, len(given))
        stage = RunFolder(run.work / f"round-{number}", {})
        stage.work.mkdir(parents=True, exist_ok=True)
        widened = prepared.with_labels({key: label for key, (label, _) in given.items()})
        short = replace(
            recipe,
            epochs=recipe.pseudo.epochs,
            learning_rate=recipe.learning_rate * recipe.pseudo.rate,
            frozen_epochs=0,
            snapshots=0,
            seed=recipe.seed ^ number,
        )
        fit(network, short, widened.examples(widened.keys("train", modality)), validation, stage)
        figures, calibration = judge(stage.weights)
        loss, lowest = figures["validation_loss"], min(one["validation_loss"] for one in rounds)
        kept = loss < lowest
        log.info(
            "Round %d is %s: after calibration its validation loss is %.3f, against %.3f.",
            number,
            "kept" if kept else "rolled back",
            loss,
            lowest,
        )
        added = dict(Counter(label for label, _ in given.values()))
        rounds.append(
            {"modality": modality, "round": number, "added": added, **figures, "kept": kept}
        )
        if kept:
            best, labels = stage.weights, given
            continue
        network.load_state_dict(load_file(best))
        if not rounds[-2]["kept"]:  # One miss may be noise, or too small a portion.
            break
    save_tensors(run.weights, load_file(best))
    run.update(pseudo_rounds=rounds, pseudo_labels=[[key, *own] for key, own in labels.items()])


def write_pseudo_labels(path: Path, prepared: Prepared, labels: Sequence[Sequence[Any]]) -> None:
    """Its column is not `label`, so that no command reads these as people's labels."""
    with closing(TableWriter(path, ["path", "model label", "confidence", "given by"])) as table:
        for key, *cells in labels:
            table.write([prepared.cases[key].path, *cells])


def write_label_next(
    path: Path, prepared: Prepared, chances: Mapping[int, NDArray[np.float64]]
) -> None:
    """The pool's closest calls, one a patient, as a table whose blank labels can be filled in."""
    closest: dict[object, int] = {}
    for key in sorted(chances, key=lambda key: float(np.diff(np.sort(chances[key]))[-1])):
        closest.setdefault(prepared.cases[key].patient or key, key)
    header = ["path", "label", "patient", "modality"]
    with closing(TableWriter(path, header)) as table:
        for key in list(closest.values())[:_MOST_TO_LABEL_NEXT]:
            case = prepared.cases[key]
            table.write([case.path, "", case.patient, case.modality])
