"""Something wrong with the data, and what to do about it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, get_args

from pneumokit.datasets.cases import group_by

Severity = Literal["leak", "warning", "note"]
_BESIDE_THE_METRICS = ("validation_overlap", "patient_overlap", "gate", "substitute")


@dataclass(frozen=True)
class Issue:
    """A `leak` makes test metrics wrong; a `warning` may; a `note` limits what they show."""

    kind: str
    severity: Severity
    message: str
    advice: str
    paths: list[str] = field(default_factory=list)

    @property
    def spoils_metrics(self) -> bool:
        """Whether this belongs beside the headline metrics, and not only in the audit."""
        return self.severity == "leak" or self.kind in _BESIDE_THE_METRICS


def caveat_issues(caveats: Mapping[str, str]) -> list[Issue]:
    """What a model file says about itself."""
    return [
        Issue(kind, "leak", message, "Its own metrics show what the leak is worth, and no more.")
        if kind == "leaky_protocol"
        else Issue(kind, "warning", message, "Say so wherever its metrics appear.")
        for kind, message in caveats.items()
    ]


def grouped(issues: Iterable[Issue]) -> list[list[Issue]]:
    """Issues that call for the same action together, the gravest first."""
    ordered = sorted(issues, key=lambda issue: get_args(Severity).index(issue.severity))
    return list(group_by(ordered, ((i.severity, i.kind, i.advice) for i in ordered)).values())
