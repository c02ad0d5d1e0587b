"""Which of a model's answers on unlabelled films may serve as labels."""

import math

import numpy as np
from numpy.typing import NDArray


def confident_portion(
    probabilities: NDArray[np.floating], threshold: float, portion: float
) -> NDArray[np.bool_]:
    """A `portion` of each class's films that reach `threshold`, of (films, classes).

    It is spread evenly over them, since the model learns nothing from the very surest.
    """
    predicted, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
    chosen = np.zeros(len(probabilities), bool)
    for label in np.unique(predicted):
        sure = np.flatnonzero((predicted == label) & (confidence >= threshold))
        surest = sure[np.argsort(-confidence[sure], kind="stable")]
        count = math.ceil(portion * len(sure))
        chosen[surest[np.arange(count) * len(sure) // max(1, count)]] = True
    return chosen
