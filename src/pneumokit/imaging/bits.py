"""The bits of each DICOM pixel cell that are the image, and not an overlay or filling."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset


def stored_bits(cells: NDArray[Any], dataset: Dataset, *, compressed: bool) -> NDArray[Any]:
    """BitsStored bits, ending at HighBit.

    Cells that already fit are left alone, because some writers always give HighBit as 15.
    """
    count, size = dataset.get("BitsStored") or 0, 8 * cells.itemsize
    if cells.dtype.kind == "f" or not 0 < count < size:
        return cells
    least = -(2 ** (count - 1)) if cells.dtype.kind == "i" else 0
    if least <= cells.min() and cells.max() < least + 2**count:
        return cells
    high_bit = dataset.get("HighBit") or 0
    values = bit_field(cells, count, high_bit + 1 if count <= high_bit < size else count)
    # A codestream may truly be deeper than its header says, and would then wrap round.
    return cells if compressed and _roughness(values) > _roughness(cells) else values


def bit_field(cells: NDArray[Any], count: int, end: int) -> NDArray[Any]:
    """The `count` bits below bit `end`, with the sign extended where the cells are signed."""
    size = 8 * cells.itemsize
    values: NDArray[Any] = cells << (size - end)
    values >>= size - count
    return values


def _roughness(values: NDArray[Any]) -> float:
    rows = values[:: 1 + len(values) // 128]
    return float(np.abs(np.diff(rows.astype(np.float64), axis=1)).sum())
