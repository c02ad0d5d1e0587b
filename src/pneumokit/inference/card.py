"""The record that travels inside every model file."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from pneumokit.imaging.scan import LUNG_WINDOW

FORMAT_VERSION = 3
METADATA_KEY = "pneumokit"
BEFORE_FORMAT_2 = {
    "modality": "X-ray",
    "class_balance": 1,
    "balance_by": (),
    "lesion_vote": 0,
    "augment.graft": 0,
    "pseudo.rounds": 0,
}
"""What a recipe of format 1 is too old to state, and today's defaults must not fill in."""


def dotted(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A recipe's settings, those of its tables under keys such as `augment.zoom`."""
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        is_table = isinstance(value, Mapping)
        flat |= {f"{key}.{name}": own for name, own in value.items()} if is_table else {key: value}
    return flat


@dataclass(frozen=True)
class Calibration:
    """Probabilities are the softmax of `scale * logits + offsets`."""

    scale: float
    offsets: tuple[float, ...]

    def probabilities(self, logits: NDArray[np.floating]) -> NDArray[np.float64]:
        """Logits (..., classes) to calibrated probabilities of the same shape."""
        scores = self.scale * logits.astype(np.float64) + np.array(self.offsets)
        odds = np.exp(scores - scores.max(axis=-1, keepdims=True))
        probabilities: NDArray[np.float64] = odds / odds.sum(axis=-1, keepdims=True)
        return probabilities


@dataclass(frozen=True)
class Output:
    """An output of the graph: its `name` there, its key in `outputs.table.KINDS`, its channels.

    `facts` counts what supervised it.
    """

    name: str
    kind: str
    classes: tuple[str, ...]
    facts: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Card:
    """`docs/model-file.md` describes each field. Of two classes, the last is the positive one."""

    classes: tuple[str, ...]
    image_size: int
    outputs: tuple[Output, ...]
    calibration: Calibration
    threshold: float | None
    gate: bool
    run_id: str
    modality: str = "X-ray"
    preprocessing: str = "trim-squash-stretch"
    clahe: float = 0
    window: tuple[float, float] = LUNG_WINDOW
    methods: str = ""
    caveats: dict[str, str] = field(default_factory=dict)
    recipe: dict[str, Any] = field(default_factory=dict)
    pretraining_data: list[str] = field(default_factory=list)
    training_data: list[dict[str, Any]] = field(default_factory=list)
    selection_data: list[str] = field(default_factory=list)
    model_labelled: int = 0
    validation: dict[str, Any] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    recalibration: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        count = len(self.classes)
        decides = self.threshold is None if count > 2 else 0 <= (self.threshold or -1) <= 1
        if count < 2 or not decides or len(self.calibration.offsets) != count:
            raise ValueError("the classes, calibration and threshold do not agree")

    @property
    def modalities(self) -> list[str]:
        """What the model reads, in the order of its input's channels."""
        return self.modality.split("+")

    @property
    def heat_map(self) -> Literal["lesion", "activation"]:
        """Whether its heat is a lesion map that boxes supervised, or Grad-CAM."""
        return "activation" if any(one.kind == "grad_cam" for one in self.outputs) else "lesion"

    def settings(self) -> dict[str, Any]:
        """The recipe under dotted keys such as `augment.zoom`, with what an old one implies."""
        flat = dotted(self.recipe)
        return BEFORE_FORMAT_2 | flat if flat and "modality" not in flat else flat

    def decide(self, probabilities: NDArray[np.float64]) -> NDArray[np.intp]:
        """Probabilities (..., classes) to class indexes (...)."""
        if self.threshold is None:
            return np.asarray(probabilities.argmax(axis=-1))
        return np.asarray(probabilities[..., 1] >= self.threshold, np.intp)

    def to_json(self) -> str:
        """The text stored in the file's metadata."""
        derived = {"format_version": FORMAT_VERSION, "heat_map": self.heat_map}
        return json.dumps(derived | asdict(self), allow_nan=False)

    @classmethod
    def from_fields(cls, stored: dict[str, Any]) -> Self:
        """The inverse of `to_json`, from its parsed text."""
        fields = {k: v for k, v in stored.items() if k not in ("format_version", "heat_map")}
        calibration, classes = fields["calibration"], tuple(fields["classes"])
        if "outputs" in fields:
            outputs = [Output(**o | {"classes": tuple(o["classes"])}) for o in fields["outputs"]]
        else:  # Up to format 2, every model had the same two.
            maps = Output("maps", "grad_cam", classes)
            if stored["heat_map"] == "lesion":
                maps = Output("maps", "lesions", ("lesion",))
            outputs = [Output("logits", "classification", classes), maps]
        fields["calibration"] = Calibration(calibration["scale"], tuple(calibration["offsets"]))
        fields["window"] = tuple(fields.get("window", LUNG_WINDOW))
        fields.update(classes=classes, outputs=tuple(outputs))
        return cls(**fields)
