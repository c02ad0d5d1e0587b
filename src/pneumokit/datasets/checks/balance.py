"""Issues about how the films are spread over classes, columns and splits."""

from collections import Counter
from collections.abc import Iterator, Sequence

from pneumokit.datasets.cases import Case
from pneumokit.datasets.checks.issues import Issue
from pneumokit.datasets.labels import is_normal
from pneumokit.datasets.subgroups import UNKNOWN, divisions

_IMBALANCED = 2.5
_FEW_PATIENTS = 10
_FEW_FILMS = 50  # At 50 films, a sensitivity of 85% is uncertain by 10 points either way.


def balance_issues(cases: Sequence[Case]) -> Iterator[Issue]:
    """Class imbalance, groups too small to measure, and missing values."""
    films = Counter(case.label for case in cases).most_common()
    (largest, most), (smallest, fewest) = films[0], films[-1]
    if most >= _IMBALANCED * fewest:
        message = f"There are {most / fewest:.1f} films of {largest} for each of {smallest}."
        advice = "Report sensitivity and specificity, not accuracy alone. Train with balance on."
        yield Issue("imbalance", "note", message, advice)
    advice = "Collect more, or draw no conclusion about this group."
    for label, _ in films:
        patients = len({case.patient or case.path for case in cases if case.label == label})
        if patients < _FEW_PATIENTS:
            message = f"Patients with {label}: only {patients}."
            yield Issue("small_group", "warning", message, advice)
    for split in ("val", "test"):
        if 0 < (count := sum(case.split == split for case in cases)) < _FEW_FILMS:
            message = f"The {split} split has only {count} films."
            yield Issue("small_group", "warning", message, advice)

    positives = [i for i, c in enumerate(cases) if c.split == "test" and not is_normal(c.label)]
    for name, values in divisions(cases).items():
        if (blank := values.count(UNKNOWN)) >= 0.05 * len(cases):
            message = f"{blank} of {len(cases)} films have no {name}."
            yield Issue("missing_values", "note", message, "Fill them in where they are known.")
        tested = Counter(values[index] for index in positives)
        small = sorted(value for value in tested if tested[value] < _FEW_FILMS)
        few = [f"{tested[value]} with {name} {value}" for value in small if value != UNKNOWN]
        if few and tested.total() >= _FEW_FILMS:
            message = f"Of the test split's positive films, only {', '.join(few)}."
            yield Issue("small_group", "note", message, advice)

    boxed = {(case.data_set, case.label) for case in cases if case.boxes}
    if bare := [c for c in cases if not c.boxes and (c.data_set, c.label) in boxed]:
        message = f"{len(bare)} positive films have no boxes, though others of their class do."
        advice = "The pointing game is scored on the boxed films alone; say so beside its result."
        yield Issue("missing_values", "note", message, advice)
