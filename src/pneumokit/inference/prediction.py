"""The answer for one input."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pneumokit.inference.heatmap import HeatMap

NOTICE = (
    'For research only; not a medical device. "No pneumonia" does not mean "normal": '
    "other disease is not looked for."
)


@dataclass(frozen=True)
class Prediction:
    """`not_assessed` and `error` carry a `reason`, and nothing else.

    `peak` is the heat map's strongest point: x and y in the upright source image's pixels.
    """

    path: str | None
    status: Literal["assessed", "not_assessed", "error"]
    label: str | None = None
    probabilities: dict[str, float] | None = None
    threshold: float | None = None
    peak: tuple[int, int] | None = None
    reason: str | None = None
    picture: str | None = None
    heat_map: HeatMap | None = field(default=None, repr=False, compare=False)

    def headline(self) -> str:
        """The result in a line, for people."""
        if self.probabilities is None or self.label is None:
            return f"{self.status.replace('_', ' ')}: {self.reason}"
        if self.threshold is None:
            return f"{self.label} (probability {percent(self.probabilities[self.label])})"
        finding, probability = list(self.probabilities.items())[-1]
        return (
            f"{self.label} ({percent(probability)} {finding}; threshold {percent(self.threshold)})"
        )

    def to_dict(self) -> dict[str, Any]:
        """The object that `predict --json` prints. It has `picture` only when one was written."""
        return {
            "path": self.path,
            "status": self.status,
            "label": self.label,
            "probabilities": self.probabilities,
            "threshold": self.threshold,
            "peak": self.peak and list(self.peak),
            "reason": self.reason,
            **({"picture": self.picture} if self.picture else {}),
        }


def table_header(classes: Sequence[str]) -> list[str]:
    """The columns that `table_cells` fills."""
    chances = [f"probability {name}" for name in classes]
    return ["status", "label", "threshold", *chances, "peak x", "peak y", "reason"]


def table_cells(prediction: Prediction, classes: Sequence[str]) -> list[object]:
    """A prediction as a table's cells, None where it has no value."""
    chances = [(prediction.probabilities or {}).get(name) for name in classes]
    call = [prediction.status, prediction.label, prediction.threshold]
    return [*call, *chances, *(prediction.peak or (None, None)), prediction.reason]


def percent(probability: float) -> str:
    """A probability to the nearest percent, which never reads as certain."""
    return "<1%" if probability < 0.01 else ">99%" if probability > 0.99 else f"{probability:.0%}"
