"""Which of a model's classes, if any, means that nothing was found."""

from collections.abc import Sequence

from pneumokit.datasets.labels import has_negative_class, negates


def negative_class(classes: Sequence[str]) -> str | None:
    """Such as `normal`, `no COVID-19` or `other`. A model of `bacterial` and `viral` has none."""
    found = negates(*classes) if len(classes) == 2 else has_negative_class(classes)
    return classes[0] if found else None
