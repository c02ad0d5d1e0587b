"""The cascade stage, on a run's exported encoders: fitted, joined to them, and checked."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from pneumokit.datasets.pairs import patient_pairs
from pneumokit.datasets.splits import patient_groups
from pneumokit.errors import PneumokitError
from pneumokit.inference.model_file import open_session, run_session
from pneumokit.inference.outputs.classification import class_indexes
from pneumokit.parallel import in_order
from pneumokit.progress import log, track
from pneumokit.training.cascade.estimator import CascadeForest
from pneumokit.training.cascade.forests import UNLABELLED, Indexes, Table
from pneumokit.training.cascade.nodes import cascade_logits
from pneumokit.training.exporting.graphs import join
from pneumokit.training.preparing.prepared import POOL, Prepared
from pneumokit.training.recipe import Recipe

_MOST_ROWS = 10_000  # Of each split. Trees of so few leaves gain nothing from more.
_ROWS_TO_CHECK = 32
_TOLERANCE = 0.03  # A feature that rounds the other way moves a single tree's vote.
_MISSING = -1


@dataclass(frozen=True, eq=False)
class Cascaded:
    """The whole chain's graph, what to report, and the label of each pool case that it labelled."""

    graph: bytes
    report: dict[str, Any]
    labelled: dict[int, str]


def fit_cascade(
    encoders: Mapping[str, bytes], recipe: Recipe, prepared: Prepared, *, with_pool: bool
) -> Cascaded:
    """Forests are fitted on the exported encoders' own features, so that the file agrees.

    A recipe without a cascade gets the encoders' own logits, fused by their mean.
    """
    if not recipe.cascade.layers:
        return Cascaded(join(list(encoders.values())), {}, {})
    sessions = [open_session(graph) for graph in encoders.values()]
    splits = ["train", POOL] if with_pool else ["train"]
    rows, keys = map(np.concatenate, zip(*(_rows(prepared, s) for s in splits), strict=True))
    check_rows, check_keys = _rows(prepared, "val")
    features, check = (_features(sessions, r, prepared) for r in (rows, check_rows))
    truth = class_indexes([prepared.cases[key] for key in keys], prepared.classes)
    check_truth = class_indexes([prepared.cases[key] for key in check_keys], prepared.classes)
    cells = sessions[0].get_outputs()[-1].shape[1]
    log.info("Growing the cascade on %d films.", len(rows))
    cascade = CascadeForest(
        trees=recipe.cascade.trees,
        max_layers=recipe.cascade.layers,
        max_leaves=recipe.cascade.leaves,
        modalities=len(sessions),
        side=round(cells**0.5),
        windows=recipe.cascade.windows,
        confidence=recipe.pseudo.threshold,
        random_state=recipe.seed,
    ).fit(
        features,
        truth,
        groups=patient_groups([prepared.cases[key] for key in keys]),
        validation=(check, check_truth),
        unlabelled=truth == UNLABELLED,
    )
    graph = join(list(encoders.values()), partial(cascade_logits, cascade))
    picks = np.linspace(0, len(check) - 1, _ROWS_TO_CHECK).astype(np.intp)
    session = open_session(graph)
    films = (_films(row, prepared) for row in check_rows[picks])
    logits = np.array([run_session(session, own)["logits"] for own in films])
    probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
    if not (gap := np.abs(probabilities - cascade.predict_proba(check[picks])).max()) <= _TOLERANCE:
        raise PneumokitError(f"The exported cascade differs from the estimator by {gap:.2g}.")

    names = {None: "all", 0: "network features"}
    importances = []
    for (place, window), rise in cascade.importances(check, check_truth).items():
        group = names.get(window, f"{window} x {window} windows")
        importances.append({"modality": list(encoders)[place], "group": group, "loss_rise": rise})
    report = {"layers": cascade.history_, "importances": importances, "export_gap": float(gap)}
    guessed = np.flatnonzero(cascade.transduction_ != truth)
    labelled = {int(keys[row]): prepared.classes[cascade.transduction_[row]] for row in guessed}
    return Cascaded(graph, {"cascade": report}, labelled)


def _rows(prepared: Prepared, split: str) -> tuple[Indexes, Indexes]:
    """Cache rows (n, modalities), of each film alone and then of each pair, and each one's case."""
    keys, modalities = prepared.keys(split), prepared.modalities
    entries = []
    for key in keys:
        for row in prepared.rows(key):
            own = prepared.cases[key].modality
            entries.append([key, *(row if m == own else _MISSING for m in modalities)])
    for pair in patient_pairs(prepared.split(split))[0] if split != POOL else ():
        middles = (rows[len(rows) // 2] for rows in (prepared.rows(keys[place]) for place in pair))
        entries.append([keys[pair[0]], *middles])
    table = np.array(entries, np.intp).reshape(-1, 1 + len(modalities))
    table = table[np.sort(np.random.default_rng(0).permutation(len(table))[:_MOST_ROWS])]
    return table[:, 1:], table[:, 0]


def _films(rows: Indexes, prepared: Prepared) -> Any:
    films = prepared.cache.read(rows.clip(0))["film"]
    return films * (rows != _MISSING)[:, None, None]


def _features(sessions: list[Any], rows: Indexes, prepared: Prepared) -> Table:
    shape = sessions[0].get_outputs()[-1].shape[1:]
    grids = np.zeros((len(rows), len(sessions), *shape), np.float32)

    def encode(place: int) -> None:
        for channel, film in enumerate(_films(rows[place], prepared)):
            if rows[place, channel] != _MISSING:
                feed = {"films": film.astype(np.float32)[None, None]}
                grids[place, channel] = sessions[channel].run(["grid"], feed)[0][0]

    for _ in track(in_order(encode, range(len(rows))), "Encoding", len(rows)):
        pass
    return grids.reshape(len(rows), -1)
