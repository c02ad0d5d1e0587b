"""A recipe: every setting of a training run."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import AfterValidator, ConfigDict, Field

Share = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, le=0.95)]
Epochs = Annotated[int, Field(ge=1, le=10_000)]
EpochsOrNone = Annotated[int, Field(ge=0, le=10_000)]
LearningRate = Annotated[float, Field(ge=1e-8, le=10)]
Factor = Annotated[float, Field(ge=0, le=10)]
Weight = Annotated[float, Field(ge=0, le=100)]
Seed = Annotated[int, Field(ge=0, le=2**31)]
_Zoom = Annotated[float, Field(ge=0.2, le=5)]


def _least_first(ends: tuple[float, float]) -> tuple[float, float]:
    if ends[0] > ends[1]:
        raise ValueError("give the least first")
    return ends


class _Table:
    __pydantic_config__ = ConfigDict(extra="forbid", allow_inf_nan=False)


@dataclass(frozen=True)
class Augment(_Table):
    """The strength of each random change. `recipes/default.toml` gives the units."""

    rotate: Annotated[float, Field(ge=0, le=180)]
    zoom: Annotated[tuple[_Zoom, _Zoom], AfterValidator(_least_first)]
    stretch: Share
    shift: Annotated[float, Field(ge=0, le=0.5)]
    flip: Share
    equalise: Share
    gamma: Annotated[float, Field(ge=0, le=2)]
    local_contrast: Annotated[float, Field(ge=0, le=5)]
    sharpness: Annotated[float, Field(ge=0, le=5)]
    noise: Share
    compression: Share
    text: Share
    graft: Share


@dataclass(frozen=True)
class Cascade(_Table):
    """The cascade forest that takes the place of the network's own output, given any `layers`."""

    layers: Annotated[int, Field(ge=0, le=20)]
    trees: Annotated[int, Field(ge=1, le=2000)]
    leaves: Annotated[int, Field(ge=2, le=4096)]
    windows: tuple[Annotated[int, Field(ge=1, le=4)], ...]


@dataclass(frozen=True)
class Pseudo(_Table):
    """How unlabelled films are learned from."""

    rounds: Annotated[int, Field(ge=0, le=100)]
    epochs: Epochs
    rate: Annotated[float, Field(ge=0.001, le=10)]
    threshold: Annotated[float, Field(ge=0.5, le=1)]


@dataclass(frozen=True)
class Teacher(_Table):
    """A larger network that is trained first, given a `backbone`, and then distilled."""

    backbone: str
    epochs: Epochs
    learning_rate: LearningRate
    backbone_rate: Factor
    share: Share


@dataclass(frozen=True)
class Recipe(_Table):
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
    masks_only: tuple[str, ...]
    children: tuple[str, ...]
    gate: bool
    score_test: bool
    device: str
    augment: Augment
    cascade: Cascade
    pseudo: Pseudo
    teacher: Teacher
    image_size: Annotated[int, Field(ge=32, le=1024)]
    epochs: Epochs
    batch_size: Annotated[int, Field(ge=2, le=4096)]
    learning_rate: LearningRate
    weight_decay: Factor
    class_balance: Share
    dropout: Dropout
    drop_path: Dropout
    label_smoothing: Annotated[float, Field(ge=0, le=0.5)]
    lesion_weight: Weight
    mask_weight: Weight
    age_weight: Weight
    lesion_vote: Annotated[float, Field(ge=0, le=0.9)]
    averaging: Share
    sensitivity: Annotated[float, Field(ge=0.01, le=1)]
    validation_share: Annotated[float, Field(ge=0.01, le=0.5)]
    test_share: Annotated[float, Field(ge=0, le=0.4)]
    seed: Seed
    split_seed: Seed
    dense: tuple[Annotated[int, Field(ge=1, le=16_384)], ...]
    feature_dropout: Dropout
    freeze: Share
    frozen_epochs: EpochsOrNone
    backbone_rate: Factor
    clahe: Annotated[float, Field(ge=0, le=256)]
    ipef_base: Weight
    ipef_bias: Share
    decay: Share
    decay_epochs: Epochs
    least_rate: Factor
    patience: EpochsOrNone
    snapshots: EpochsOrNone
    paper_accuracy: Share
