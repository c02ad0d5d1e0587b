"""What a kind of output defines. A new kind subclasses `OutputKind` and joins `table.KINDS`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.cases import Case
from pneumokit.imaging.preprocessing.pipeline import Placement
from pneumokit.imaging.scan import Tags
from pneumokit.inference.card import Card, Output

if TYPE_CHECKING:
    from torch import Tensor, nn

    from pneumokit.inference.prediction import Prediction

Values = NDArray[np.float32]


@dataclass(frozen=True)
class Decoding:
    """What one image's outputs are decoded with. `values` has them all, by name."""

    card: Card
    values: Mapping[str, Values]
    placement: Placement
    tags: Tags


class OutputKind:
    """Prediction needs no PyTorch, so only the methods for training import it, when called.

    Attributes:
        name: The output's name in the ONNX graph.
        weight: The recipe's key for the weight of its loss; at 0 the output is left out.
        fine: Whether its head reads the feature pyramid, at stride 4, or the last feature map.
        methods: Its loss, as a paper's Methods section would name it.
        columns: What it adds to `Prediction.measurements`, and so to JSON and CSV. Spaces lead
            into nested values, as in `lungs right extent`.
        metrics: The report's title for each key that `score` gives.
    """

    name: ClassVar[str]
    weight: ClassVar[str] = ""
    fine: ClassVar[bool] = False
    methods: ClassVar[str] = ""
    columns: ClassVar[tuple[str, ...]] = ()
    metrics: ClassVar[Mapping[str, str]] = {}

    def classes(self, cases: Sequence[Case], classes: Sequence[str]) -> tuple[str, ...]:
        """The output's channels, or none where these training cases cannot supervise it."""
        return ()

    def facts(self, cases: Sequence[Case]) -> dict[str, int]:
        """Counts of the training cases that the model file records, for `decode` to go by."""
        return {}

    def masks(self, case: Case, placement: Placement, size: int) -> NDArray[np.bool_] | None:
        """Targets (planes, side, side) for an input of `size`. Augmentation moves them with it."""
        return None

    def labels(self, cases: Sequence[Case], classes: Sequence[str]) -> NDArray[Any]:
        """Numbers (cases, any) that the loss needs of each case, such as which masks are known."""
        return np.zeros((len(cases), 0))

    def head(self, channels: int, output: Output) -> "nn.Module":
        """The layers from a feature map (n, channels, h, w) to the output."""
        raise NotImplementedError

    def loss(self, values: "Tensor", masks: "Tensor | None", labels: "Tensor") -> "Tensor":
        """A batch's loss, from the head's `values` and that batch's `masks` and `labels`."""
        raise NotImplementedError

    def vote(self, values: "Tensor") -> "Tensor | None":
        """Each film's log-odds of not being normal by this output alone, if it has a say."""
        return None

    def decode(self, output: Output, image: Decoding, found: "Prediction") -> "Prediction":
        """`found`, which the card's earlier outputs have filled in, with this one's results."""
        return found

    def score(self, case: Case, found: "Prediction") -> dict[str, Any]:
        """One film's metrics against its reference, from 0 to 1. `evaluate` gives their means.

        Of a pair (ours, the reference's) it gives Spearman's correlation.
        """
        return {}
