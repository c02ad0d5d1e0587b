"""What a run with unlabelled films reports about them."""

from collections.abc import Iterable, Mapping
from contextlib import closing
from typing import Any

import numpy as np

from pneumokit.datasets.cases import Case
from pneumokit.inference.model_file import open_model_file
from pneumokit.training.exporting.cards import exported_logits
from pneumokit.training.preparing.prepared import POOL, Prepared
from pneumokit.training.run_folder import RunFolder
from pneumokit.training.self_training.rounds import SelfTrained
from pneumokit.writing import TableWriter

_MOST_TO_LABEL_NEXT = 100


def report_pool(
    prepared: Prepared,
    encoders: Iterable[SelfTrained],
    by_cascade: Mapping[int, str],
    run: RunFolder,
) -> dict[str, Any]:
    """Write the pool's two tables, and give the entry of `metrics.json`, if there was a pool."""
    if (left_out := run.record().pool_left_out) is None:
        return {}
    rounds, rows = [], []
    for one in encoders:
        rounds += one.rounds
        rows += [(key, *label, "the network") for key, label in one.labels.items()]
    rows += [(key, label, None, "the cascade") for key, label in by_cascade.items()]  # type: ignore[misc]
    # Its column is not `label`, so that no command reads these as people's labels.
    header = ["path", "model label", "confidence", "given by"]
    with closing(TableWriter(run.path / "pseudo-labels.csv", header)) as table:
        for key, *cells in rows:
            table.write([prepared.cases[key].path, *cells])
    if pool := prepared.keys(POOL):
        _write_label_next(prepared, pool, run)
    counts = {"pool": len(pool), "model_labelled": len({row[0] for row in rows})}
    return {"pseudo_labels": counts | {"left_out": left_out, "rounds": rounds}}


def _write_label_next(prepared: Prepared, pool: list[int], run: RunFolder) -> None:
    """The pool's closest calls, one a patient, as a table whose blank labels can be filled in."""
    model = open_model_file(run.model)
    logits = exported_logits(model.session, prepared, pool)[0]
    margins = np.diff(np.sort(model.card.calibration.probabilities(logits)))[:, -1]
    closest: dict[object, Case] = {}
    for place in margins.argsort(kind="stable"):
        case = prepared.cases[pool[place]]
        closest.setdefault(case.patient or pool[place], case)
    header = ["path", "label", "patient", "modality"]
    with closing(TableWriter(run.path / "label-next.csv", header)) as table:
        for case in list(closest.values())[:_MOST_TO_LABEL_NEXT]:
            table.write([case.path, "", case.patient, case.modality])
