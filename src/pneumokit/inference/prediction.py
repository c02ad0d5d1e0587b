"""The answer for one input."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from pneumokit.datasets.labels import detects_pneumonia
from pneumokit.inference.heatmap import HeatMap
from pneumokit.inference.outline import Outline

SLICES_SHOWN = 5
RESEARCH_ONLY = "For research only; not a medical device."


def notice(classes: Sequence[str]) -> str:
    """What goes with every result of a model with these classes."""
    if detects_pneumonia(classes):
        limit = '"No pneumonia" does not mean "normal": other disease is not looked for.'
    else:
        limit = "The model only tells its own classes apart: other disease is not looked for."
    return f"{RESEARCH_ONLY} {limit}"


def measurement_columns() -> list[str]:
    """The columns of every kind of output, whether or not a model has it."""
    from pneumokit.inference.outputs.table import KINDS  # The kinds import this module.

    return [column for kind in KINDS.values() for column in kind.columns]


def _no_measurements() -> dict[str, Any]:
    return dict.fromkeys(column.split()[0] for column in measurement_columns())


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
        found = {"number": self.number, "probabilities": self.probabilities, "peak": [*self.peak]}
        return found | ({"picture": self.picture} if self.picture else {})


@dataclass(frozen=True)
class Prediction:
    """`not_assessed` and `error` carry a `reason`, and nothing else.

    `peak` is the heat map's strongest point: x and y in the source's pixels, in standard display.
    A CT series has its scored `slices`, the most suspicious first, and that one's peak and map.
    An X-ray and a CT that were scored together have each one's own prediction as `parts`.
    `overridden` is the reason for which the gate would have refused an image that was forced.
    `measurements` has the results of a model's further outputs, which are attributes too:
    `extent`, `lungs`, `impression` and `not_measured`. `outline.label_map()` gives the masks.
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
    outline: Outline | None = field(default=None, repr=False, compare=False)
    mask: str | None = None
    measurements: Mapping[str, Any] = field(default_factory=_no_measurements, hash=False)

    def __getattr__(self, name: str) -> Any:
        if name not in self.__dict__.get("measurements", ()):
            raise AttributeError(f"A prediction has no {name!r}.")
        return self.measurements[name]

    def headline(self) -> str:
        """The result in a line, for people."""
        if self.probabilities is None or self.label is None:
            return f"{self.status.replace('_', ' ')}: {self.reason}"
        if self.overridden:
            return f"{self.result()}, {self.forced_note()}"
        return self.result()

    def result(self) -> str:
        """An assessed image's label, and the probability behind it."""
        assert self.probabilities is not None
        assert self.label is not None
        if self.threshold is None:
            return f"{self.label} (probability {percent(self.probabilities[self.label])})"
        finding, probability = list(self.probabilities.items())[-1]
        decimals = decimals_to_tell(probability, self.threshold)
        shown, threshold = percent(probability, decimals), percent(self.threshold, decimals)
        return f"{self.label} ({shown} {finding}; threshold {threshold})"

    def forced_note(self) -> str:
        """The check that was overridden, in words, or an empty string."""
        return f"FORCED although {self.overridden}" if self.overridden else ""

    def to_dict(self) -> dict[str, Any]:
        """The object that `predict --json` prints. The last keys come only if they apply."""
        more = {
            "overridden": self.overridden,
            "picture": self.picture,
            "mask": self.mask,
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
            **self.measurements,
        } | {key: value for key, value in more.items() if value}


def table_header(classes: Sequence[str]) -> list[str]:
    """The columns that `table_cells` fills."""
    probabilities = [f"probability {name}" for name in classes]
    return ["status", "label", "threshold", *probabilities, "peak x", "peak y", "reason"]


def table_cells(prediction: Prediction, classes: Sequence[str]) -> list[object]:
    """A prediction as a table's cells, None where it has no value."""
    probabilities = [(prediction.probabilities or {}).get(name) for name in classes]
    call = [prediction.status, prediction.label, prediction.threshold]
    return [*call, *probabilities, *(prediction.peak or (None, None)), prediction.reason]


def measurement_cells(prediction: Prediction) -> list[object]:
    """The cells under `measurement_columns`."""
    cells = []
    for column in measurement_columns():
        value: Any = prediction.measurements
        for key in column.split():
            value = value and value.get(key)
        cells.append(value)
    return cells


def percent(probability: float, decimals: int = 0) -> str:
    """A probability as a percentage, which never reads as certain."""
    step = 10 ** -(decimals + 2)
    if probability < step:
        return f"<{step:.{decimals}%}"
    if probability > 1 - step:
        return f">{1 - step:.{decimals}%}"
    return f"{probability:.{decimals}%}"


def decimals_to_tell(probability: float, threshold: float) -> int:
    """The fewest at which `percent` shows which side of the threshold a probability is on."""
    apart = (n for n in range(15) if percent(probability, n) != percent(threshold, n))
    return next(apart, 1)  # Equal ones are shown as finely as a table shows its threshold.
