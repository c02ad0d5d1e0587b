"""Which unlabelled films may be learned from."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pneumokit.datasets.cases import Case
from pneumokit.datasets.duplicates import Indexes
from pneumokit.datasets.splits import LEAKED, patient_groups
from pneumokit.training.preparing.caching import Cached
from pneumokit.training.preparing.modalities import UNWANTED
from pneumokit.training.preparing.prepared import POOL


def admit(
    labelled: Sequence[Case],
    pool: Sequence[Case],
    cached: Sequence[Cached],
    copies: Indexes,
    modalities: Sequence[str],
) -> tuple[dict[int, Case], dict[str, int]]:
    """The films that are let in, by their place in `labelled + pool`; and the others' reasons.

    `cached` is of the pool, and `copies` numbers the copy groups of both lists.
    """
    cases = [*labelled, *pool]
    groups = patient_groups(cases, copies)
    held_out = np.isin(groups, groups[[case.split in ("val", "test", LEAKED) for case in cases]])
    seen = set(copies[: len(labelled)].tolist())
    admitted, reasons = {}, Counter[str]()
    for place, stored in enumerate(cached, len(labelled)):
        modality = stored.modality or modalities[0]
        if held_out[place]:
            reasons["of a validation or test patient, or a copy of such a film"] += 1
        elif stored.refused:
            reasons["refused by the gate"] += 1
        elif modality not in modalities:
            reasons[UNWANTED] += 1
        elif copies[place] in seen:
            reasons["already there, or a copy of a film that is"] += 1
        else:
            admitted[place] = replace(cases[place], modality=modality, split=POOL)
            seen.add(copies[place])
    return admitted, dict(reasons)
