"""Something wrong with the data, and what to do about it."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["leak", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("leak", "warning", "note")
_BESIDE_THE_FIGURES = ("validation_overlap", "patient_overlap", "gate", "substitute")


@dataclass(frozen=True)
class Issue:
    """A `leak` makes test figures wrong; a `warning` may; a `note` limits what they show."""

    kind: str
    severity: Severity
    message: str
    advice: str
    paths: list[str] = field(default_factory=list)

    @property
    def spoils_metrics(self) -> bool:
        """Whether this belongs beside the headline figures, and not only in the audit."""
        return self.severity == "leak" or self.kind in _BESIDE_THE_FIGURES


def caveat_issues(caveats: Mapping[str, str]) -> list[Issue]:
    """What a model file says about itself."""
    return [
        Issue(kind, "leak", message, "Its own figures show what the leak is worth, and no more.")
        if kind == "leaky_protocol"
        else Issue(kind, "warning", message, "Say so wherever its figures appear.")
        for kind, message in caveats.items()
    ]


def grouped(findings: Iterable[Issue]) -> list[list[Issue]]:
    """Findings that call for the same action together, the gravest first."""
    groups: dict[tuple[str, str, str], list[Issue]] = {}
    for finding in sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)):
        groups.setdefault((finding.severity, finding.kind, finding.advice), []).append(finding)
    return list(groups.values())
