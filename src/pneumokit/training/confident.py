"""Which of a model's answers on unlabelled films may serve as labels."""

import math

import numpy as np
from numpy.typing import NDArray


def confident_portion(
    chances: NDArray[np.floating], threshold: float, portion: float
) -> NDArray[np.bool_]:
    """The surest `portion` of each class's films that reach `threshold`, of (films, classes).

    Class by class, or the first portions would hold only the easiest class.
    """
    called, confidence = chances.argmax(axis=1), chances.max(axis=1)
    chosen = np.zeros(len(chances), bool)
    for label in np.unique(called):
        sure = np.flatnonzero((called == label) & (confidence >= threshold))
        surest = sure[np.argsort(-confidence[sure], kind="stable")]
        chosen[surest[: math.ceil(portion * len(sure))]] = True
    return chosen
