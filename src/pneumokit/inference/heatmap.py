"""Where on the film the finding is, on an absolute scale."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from pneumokit.imaging.preprocessing.pipeline import Box

_PEAK_GRID = 64


@dataclass(frozen=True, eq=False)
class HeatMap:
    """`log_odds` (h, w) covers `area` of the source. Heat is their sigmoid times `ceiling`.

    The ceiling is the film's probability of the finding, so that a clear film looks clear.
    There is no heat outside `within`, a mask of any size over the same area.
    """

    log_odds: NDArray[np.float32]
    area: Box
    ceiling: float = 1.0
    within: NDArray[np.bool_] | None = None

    def heat(self, width: int, height: int) -> NDArray[np.float32]:
        """Heat from 0 to 1 over `area`, of shape (height, width)."""
        heat: NDArray[np.float32] = (1 + np.tanh(self._smooth(width, height) / 2)) / 2
        return heat * np.float32(self.ceiling)

    def peak(self) -> tuple[int, int]:
        """The strongest point, as x and y in the source's pixels."""
        row, column = divmod(int(self._smooth(_PEAK_GRID, _PEAK_GRID).argmax()), _PEAK_GRID)
        x, y, width, height = self.area
        across, down = (column + 0.5) * width / _PEAK_GRID, (row + 0.5) * height / _PEAK_GRID
        return int(x + across), int(y + down)

    def _smooth(self, width: int, height: int) -> NDArray[np.float32]:
        coarse = Image.fromarray(self.log_odds)
        smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
        if self.within is None:
            return smooth
        inside = Image.fromarray(self.within.astype(np.float32))
        share = np.asarray(inside.resize((width, height), Image.Resampling.BILINEAR))
        return np.asarray(smooth + 4 * np.log(share.clip(1e-6)), np.float32)
