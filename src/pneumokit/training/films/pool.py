"""Which unlabelled films may be learned from."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from pneumokit.datasets.cases import Case
from pneumokit.datasets.duplicates import Indexes
from pneumokit.datasets.splits import LEAKED, patient_groups


def admit(
    labelled: Sequence[Case],
    pool: Sequence[Case],
    copies: Indexes,
    unfit: Mapping[int, str],
) -> tuple[list[int], dict[str, int]]:
    """The places in `pool` that are let in, and a count of the others by reason.

    `copies` numbers the copy groups of both lists in turn. `unfit` has the gate's refusals.
    """
    cases = [*labelled, *pool]
    groups = patient_groups(cases, copies)
    held_out = np.isin(groups, groups[[case.split in ("val", "test", LEAKED) for case in cases]])
    seen = set(copies[: len(labelled)].tolist())
    admitted, reasons = [], Counter[str]()
    for place, (held, copy) in enumerate(
        zip(held_out[len(labelled) :], copies[len(labelled) :], strict=True)
    ):
        if held:
            reasons["of a validation or test patient, or a copy of such a film"] += 1
        elif place in unfit:
            reasons[unfit[place]] += 1
        elif copy in seen:
            reasons["already there, or a copy of a film that is"] += 1
        else:
            admitted.append(place)
            seen.add(copy)
    return admitted, dict(reasons)
