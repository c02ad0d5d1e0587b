"""The answer for one input."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pneumokit.datasets.labels import detects_pneumonia
from pneumokit.inference.heatmap import HeatMap

SLICES_SHOWN = 5
RESEARCH_ONLY = "For research only; not a medical device."


def notice(classes: Sequence[str]) -> str:
    """What goes with every result of a model with these classes."""
    if detects_pneumonia(classes):
        limit = '"No pneumonia" does not mean "normal": other disease is not looked for.'
    else:
        limit = "The model only tells its own classes apart: other disease is not looked for."
    return f"{RESEARCH_ONLY} {limit}"


NOTICE = notice(("no pneumonia", "pneumonia"))


@dataclass(frozen=True)
class Slice:
    """One slice of a CT series, by its `number` from 1 at the head, with its own probabilities."""

    number: int
    probabilities: dict[str, float]
    peak: tuple[int, int]
    heat_map: HeatMap = field(repr=False, compare=False)
    picture: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """Its entry in `predict --json`."""
        found = {
            "number": self.number,
            "probabilities": self.probabilities,
            "peak": list(self.peak),
        }
        return found | ({"picture": self.picture} if self.picture else {})


@dataclass(frozen=True)
class Prediction:
    """`not_assessed` and `error` carry a `reason`, and nothing else.

    `peak` is the heat map's strongest point: x and y in the upright source image's pixels.
    A CT series has its scored `slices`, the most suspicious first, and that one's peak and map.
    An X-ray and a CT that were scored together have each one's own prediction as `parts`.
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
    slices: tuple[Slice, ...] = field(default=(), repr=False)
    parts: "tuple[Prediction, ...]" = field(default=(), repr=False)
    dicom: tuple[str, ...] = field(default=(), repr=False)
    dicom_error: str | None = field(default=None, repr=False)
    overridden: str | None = None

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
        """The object that `predict --json` prints. Keys after `reason` come only if they apply."""
        more = {
            "picture": self.picture,
            "slices": [one.to_dict() for one in self.slices[:SLICES_SHOWN]],
            "parts": [part.to_dict() for part in self.parts],
            "dicom": list(self.dicom),
            "dicom_error": self.dicom_error,
        }
        return {
            "path": self.path,
            "status": self.status,
            "label": self.label,
            "probabilities": self.probabilities,
            "threshold": self.threshold,
            "peak": self.peak and list(self.peak),
            "reason": self.reason,
        } | {key: value for key, value in more.items() if value}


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
