"""A recipe: every setting of a training run."""

from dataclasses import dataclass, field, fields
from typing import Any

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


@dataclass(frozen=True)
class Recipe(_Checked):
    """`recipes/default.toml` explains each setting and gives its default."""

    description: str
    backbone: str
    pretrained: bool
    balance: bool
    gate: bool
    score_test: bool
    device: str
    augment: Augment
    image_size: int = _within(32, 1024)
    epochs: int = _within(1, 10_000)
    batch_size: int = _within(2, 4096)
    learning_rate: float = _within(1e-8, 10)
    weight_decay: float = _within(0, 10)
    dropout: float = _within(0, 0.95)
    drop_path: float = _within(0, 0.95)
    label_smoothing: float = _within(0, 0.5)
    lesion_weight: float = _within(0, 100)
    averaging: float = _within(0, 1)
    sensitivity: float = _within(0.01, 1)
    validation_share: float = _within(0.01, 0.5)
    test_share: float = _within(0, 0.4)
    seed: int = _within(0, 2**31)
