"""A recipe: every setting of a training run."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal

from pneumokit.errors import UsageError


def _within(least: float, most: float) -> Any:
    return field(metadata={"range": (least, most)})


class _Checked:
    def __post_init__(self) -> None:
        for setting in fields(self):  # type: ignore[arg-type]
            if "range" in setting.metadata:
                least, most = setting.metadata["range"]
                value = getattr(self, setting.name)
                numbers = value if isinstance(value, tuple) else (value,)
                if not all(least <= number <= most for number in numbers):
                    raise UsageError(f"{setting.name} is {value}; it must be {least} to {most}.")


@dataclass(frozen=True)
class Augment(_Checked):
    """The strength of each random change. `recipes/default.toml` gives the units."""

    rotate: float = _within(0, 180)
    zoom: tuple[float, float] = _within(0.2, 5)
    stretch: float = _within(0, 1)
    shift: float = _within(0, 0.5)
    flip: float = _within(0, 1)
    gamma: float = _within(0, 2)
    local_contrast: float = _within(0, 5)
    sharpness: float = _within(0, 5)
    noise: float = _within(0, 1)
    compression: float = _within(0, 1)
    text: float = _within(0, 1)
    graft: float = _within(0, 1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.zoom[0] > self.zoom[1]:
            raise UsageError(f"augment.zoom is {list(self.zoom)}; give the least first.")


@dataclass(frozen=True)
class Cascade(_Checked):
    """The cascade forest that takes the place of the network's own output, given any `layers`."""

    layers: int = _within(0, 20)
    trees: int = _within(1, 2000)
    leaves: int = _within(2, 4096)
    windows: tuple[int, ...] = _within(1, 4)


@dataclass(frozen=True)
class Pseudo(_Checked):
    """How unlabelled films are learned from."""

    rounds: int = _within(0, 100)
    epochs: int = _within(1, 10_000)
    rate: float = _within(0.001, 10)
    threshold: float = _within(0.5, 1)


@dataclass(frozen=True)
class Teacher(_Checked):
    """A larger network that is trained first, given a `backbone`, and then imitated."""

    backbone: str
    epochs: int = _within(1, 10_000)
    learning_rate: float = _within(1e-8, 10)
    backbone_rate: float = _within(0, 10)
    share: float = _within(0, 1)


TABLES = {"augment": Augment, "cascade": Cascade, "pseudo": Pseudo, "teacher": Teacher}


@dataclass(frozen=True)
class Recipe(_Checked):
    """`recipes/default.toml` explains each setting and gives its default."""

    description: str
    paper: str
    paper_backbone: str
    backbone: str
    weights: str
    join: str
    head: Literal[
        "plain",
        "own",
        "mish-standard",
        "mish-multiscale",
        "mish-strided",
        "rnn",
        "lstm",
        "gru",
        "attention",
        "transformer",
    ]
    modality: Literal["auto", "X-ray", "CT"]
    one_output: bool
    normalisation: Literal["film", "imagenet"]
    loss: Literal["cross-entropy", "ipef"]
    optimiser: Literal["adamw", "adam", "sgd"]
    schedule: Literal["cosine", "constant", "step", "plateau"]
    keep: Literal["last", "best"]
    top_up: bool
    splits: Literal["given", "pooled", "train-only"]
    leak: Literal["none", "split-by-film", "copies-before-split"]
    decision: Literal["sensitivity", "likeliest"]
    pretrained: bool
    balance: bool
    balance_by: tuple[str, ...]
    gate: bool
    score_test: bool
    device: str
    augment: Augment
    cascade: Cascade
    pseudo: Pseudo
    teacher: Teacher
    image_size: int = _within(32, 1024)
    epochs: int = _within(1, 10_000)
    batch_size: int = _within(2, 4096)
    learning_rate: float = _within(1e-8, 10)
    weight_decay: float = _within(0, 10)
    class_balance: float = _within(0, 1)
    dropout: float = _within(0, 0.95)
    drop_path: float = _within(0, 0.95)
    label_smoothing: float = _within(0, 0.5)
    lesion_weight: float = _within(0, 100)
    lesion_vote: float = _within(0, 0.9)
    averaging: float = _within(0, 1)
    sensitivity: float = _within(0.01, 1)
    validation_share: float = _within(0.01, 0.5)
    test_share: float = _within(0, 0.4)
    seed: int = _within(0, 2**31)
    split_seed: int = _within(0, 2**31)
    dense: tuple[int, ...] = _within(1, 16_384)
    feature_dropout: float = _within(0, 0.95)
    freeze: float = _within(0, 1)
    frozen_epochs: int = _within(0, 10_000)
    backbone_rate: float = _within(0, 10)
    clahe: float = _within(0, 256)
    ipef_base: float = _within(0, 100)
    ipef_bias: float = _within(0, 1)
    decay: float = _within(0, 1)
    decay_epochs: int = _within(1, 10_000)
    least_rate: float = _within(0, 10)
    patience: int = _within(0, 10_000)
    snapshots: int = _within(0, 10_000)
    paper_accuracy: float = _within(0, 1)
