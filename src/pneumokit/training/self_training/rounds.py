"""The self-training stage: rounds of pseudo-labels, for as long as the validation loss falls."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.torch import load_file

from pneumokit.inference.card import Calibration
from pneumokit.inference.outputs.classification import class_indexes
from pneumokit.progress import log
from pneumokit.training.fitting.loop import Fitted, fit
from pneumokit.training.fitting.objective import Objective
from pneumokit.training.fitting.sampling import sampling_weights
from pneumokit.training.fitting.state import save_tensors
from pneumokit.training.fitting.validation import calibrated_metrics, network_logits
from pneumokit.training.preparing.prepared import POOL, Prepared
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder
from pneumokit.training.self_training.confident import confident_portion

PseudoLabels = dict[int, tuple[str, float]]
"""A label and its confidence, by a pool case's key."""


@dataclass(frozen=True)
class SelfTrained:
    """An encoder before and after, each round's metrics, and the labels of the last round kept."""

    supervised: Fitted
    final: Fitted
    rounds: list[dict[str, Any]] = field(default_factory=list)
    labels: PseudoLabels = field(default_factory=dict)


def self_train(
    fitted: Fitted, recipe: Recipe, prepared: Prepared, modality: str, run: RunFolder
) -> SelfTrained:
    """Go on from `fitted`, and leave the best round's weights in its place. Rounds can resume."""
    if not (pool := prepared.keys(POOL, modality)):
        return SelfTrained(fitted, fitted)
    best = supervised = replace(fitted, weights=run.work / "supervised.safetensors")
    if not supervised.weights.exists():
        save_tensors(supervised.weights, load_file(fitted.weights))
    validation = prepared.examples(prepared.keys("val", modality))
    truth = class_indexes(prepared.split("val", modality), prepared.classes)
    counts = np.bincount(truth, minlength=len(prepared.classes))

    def validate(one: Fitted) -> tuple[dict[str, Any], Calibration]:
        return calibrated_metrics(network_logits(one.load(), validation, recipe), validation)

    def pool_probabilities(calibration: Calibration) -> NDArray[np.float64]:
        """As if the classes were equally common, or hardly a film of a rare one would be sure."""
        unlabelled = prepared.examples(pool)
        logits = unlabelled.by_case(network_logits(best.load(), unlabelled, recipe))[0]
        evened = calibration.probabilities(logits) / np.maximum(counts, 1)
        return np.asarray(evened / evened.sum(axis=1, keepdims=True))

    metrics, calibration = validate(best)
    rounds = [{"modality": modality, "round": 0, "added": {}, **metrics, "kept": True}]
    labels: PseudoLabels = {}
    for number in range(1, recipe.pseudo.rounds + 1):
        if rounds[-1]["kept"]:
            probabilities = pool_probabilities(calibration)
        portion = number / recipe.pseudo.rounds
        sure = confident_portion(probabilities, recipe.pseudo.threshold, portion)
        given = {
            key: (prepared.classes[own.argmax()], float(own.max()))
            for key, own, chosen in zip(pool, probabilities, sure, strict=True)
            if chosen
        }
        if not given:
            break
        log.info("Round %d, with %d model-labelled films.", number, len(given))
        trained = _fit_round(best, given, number, recipe, prepared, modality, run)
        metrics, calibration = validate(trained)
        loss, lowest = metrics["validation_loss"], min(one["validation_loss"] for one in rounds)
        kept, added = loss < lowest, dict(Counter(label for label, _ in given.values()))
        log.info(
            f"Round {number} is {'kept' if kept else 'rolled back'}: after calibration its "
            f"validation loss is {loss:.3f}, against {lowest:.3f}."
        )
        entry = {"modality": modality, "round": number, "added": added, **metrics, "kept": kept}
        rounds.append(entry)
        if kept:
            best, labels = trained, given
        elif not rounds[-2]["kept"]:  # One miss may be noise, or too small a portion.
            break
    save_tensors(fitted.weights, load_file(best.weights))
    return SelfTrained(supervised, fitted, rounds, labels)


def _fit_round(
    start: Fitted,
    given: Mapping[int, tuple[str, float]],
    number: int,
    recipe: Recipe,
    prepared: Prepared,
    modality: str,
    run: RunFolder,
) -> Fitted:
    short = replace(
        recipe,
        epochs=recipe.pseudo.epochs,
        learning_rate=recipe.learning_rate * recipe.pseudo.rate,
        frozen_epochs=0,
        snapshots=0,
        seed=recipe.seed ^ number,
    )
    guessed = {
        key: replace(prepared.cases[key], label=label, data_set=POOL)
        for key, (label, _) in given.items()
    }
    labelled = prepared.keys("train", modality, masks_only=True)
    training = replace(prepared, cases=prepared.cases | guessed).examples([*labelled, *guessed])
    # Model-labelled films fill at most half of an epoch, or they drown the hard cases that only
    # people have labelled. They are not balanced: few of a hard class are confident.
    weights = sampling_weights(prepared.examples(labelled), recipe)
    added = len(training) - len(weights)
    share = min(0.5, added / len(training))
    return fit(
        Objective(start.load(), short, training),
        prepared.examples(prepared.keys("val", modality)),
        RunFolder(run.work / f"round-{number}"),
        weights=np.r_[(1 - share) * weights, np.full(added, share / added)],
    )
