"""A patient's X-ray with the same patient's CT."""

from collections.abc import Sequence

from pneumokit.datasets.cases import Case
from pneumokit.imaging.scan import CT, XRAY


def patient_pairs(cases: Sequence[Case]) -> tuple[list[tuple[int, int]], int]:
    """Index pairs (X-ray, CT), and how many patients were left out for conflicting labels.

    Each of a patient's images is in a pair; those of the rarer modality are used again in turn.
    """
    patients: dict[str, dict[str, list[int]]] = {}
    for place, case in enumerate(cases):
        if case.patient and case.modality:
            own = patients.setdefault(case.patient.casefold(), {XRAY: [], CT: []})
            own[case.modality].append(place)
    pairs, conflicts = [], 0
    for films, slices in (own.values() for own in patients.values() if all(own.values())):
        if len({cases[place].label for place in films + slices}) > 1:
            conflicts += 1
        else:
            turns = range(max(len(films), len(slices)))
            pairs += [(films[turn % len(films)], slices[turn % len(slices)]) for turn in turns]
    return pairs, conflicts
