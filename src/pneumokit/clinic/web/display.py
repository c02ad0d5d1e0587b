"""What the viewer needs to show an image: its greys, and the heat to lay over them."""

from base64 import b64encode
from io import BytesIO
from typing import Any

import numpy as np

from pneumokit.imaging.scan import ScalarImage, Scan
from pneumokit.inference.heatmap import HeatMap
from pneumokit.inference.overlay import shown_range, tint
from pneumokit.inference.prediction import Prediction

DETAIL = 1200
"""A large film is shrunk until its shorter side has between this many pixels and twice that."""
_HEAT_SIDE = 128


def frames_of(scan: Scan, prediction: Prediction) -> list[dict[str, Any]]:
    """The film, or each sampled slice of a series from head to feet."""
    if isinstance(scan, ScalarImage):
        return [_frame(scan, prediction.heat_map) | {"probabilities": prediction.probabilities}]
    scored = {one.number: one for one in prediction.slices}
    return [
        _frame(own, scored[number].heat_map if scored else None)
        | {"number": number, "probabilities": scored[number].probabilities if scored else None}
        for number, own in scan.slices.items()
    ]


def _frame(scan: ScalarImage, heat_map: HeatMap | None) -> dict[str, Any]:
    """`greys` are 8 or 16 bits, little-endian, row by row, and `window` is on their scale."""
    greys, window = scan.pixels, np.array(shown_range(scan))
    if scan.units == "HU":
        greys, window = scan.greys(), np.array([0, 255])
    if greys.dtype != np.uint8:
        lowest, scale = greys.min(), 65535 / (float(np.ptp(greys)) or 1)
        greys, window = ((greys - lowest) * scale).astype("<u2"), (window - lowest) * scale
    frame = {
        "width": scan.width,
        "height": scan.height,
        "rows": greys.shape[0],
        "columns": greys.shape[1],
        "bits": 8 * greys.itemsize,
        "greys": b64encode(greys.tobytes()).decode(),
        "window": window.tolist(),
    }
    if heat_map is None:
        return frame
    tint(heat_map.heat(_HEAT_SIDE, _HEAT_SIDE)).save(png := BytesIO(), "PNG", compress_level=1)
    heat = "data:image/png;base64," + b64encode(png.getvalue()).decode()
    return frame | {"heat": heat, "area": heat_map.area}
