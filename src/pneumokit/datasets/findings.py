"""Something wrong with the data, and what to do about it."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

Severity = Literal["leak", "warning", "note"]
SEVERITIES: tuple[Severity, ...] = ("leak", "warning", "note")


@dataclass(frozen=True)
class Finding:
    """A `leak` makes test figures wrong; a `warning` may; a `note` limits what they show."""

    kind: str
    severity: Severity
    message: str
    advice: str
    paths: list[str] = field(default_factory=list)

    @property
    def spoils_figures(self) -> bool:
        """Whether this belongs beside the headline figures, and not only in the audit."""
        return self.severity == "leak" or self.kind in (
            "validation_overlap",
            "patient_overlap",
            "gate",
        )


def grouped(findings: Iterable[Finding]) -> list[list[Finding]]:
    """Findings that call for the same action together, the gravest first."""
    groups: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity)):
        groups.setdefault((finding.severity, finding.kind, finding.advice), []).append(finding)
    return list(groups.values())
