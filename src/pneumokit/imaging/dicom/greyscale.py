"""DICOM's grey pipeline: padding, the modality step, one VOI step, inversion and the shutter."""

import math
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.multival import MultiValue
from pydicom.pixels.processing import apply_modality_lut, apply_voi

from pneumokit.imaging.dicom.shutters import shutter_opening
from pneumokit.imaging.pictures.arrays import to_grey
from pneumokit.imaging.preprocessing.borders import exposed_area
from pneumokit.imaging.scan import Grey

Values = NDArray[np.float32]

# The shares of the chest that a VOI step may clip. Black loses lung; white loses the abdomen first.
_MOST_BLACK, _MOST_WHITE = 0.025, 0.08


def displayed(stored: NDArray[Any], dataset: Dataset, detail: int | None) -> Values:
    """Stored monochrome values to what a viewer shows, higher for whiter."""
    # The photometric tag alone decides: a presentation shape of INVERSE only restates it.
    negative = dataset.PhotometricInterpretation == "MONOCHROME1"
    values = to_grey(_black_padding(stored, dataset, negative=negative), detail)
    units = modality_step(values.astype(np.float32), dataset)
    sign = np.float32(-1 if negative else 1)
    source = holder_of(dataset, "FrameVOILUTSequence")
    for step in (_through_table, _through_window):
        shown = step(units, source)
        if shown is not None and _shows_chest(shown := sign * shown, sign * units, dataset):
            return shown
    return sign * units


def behind_shutter(pixels: Grey, dataset: Dataset) -> Grey:
    """Displayed pixels, at any of `shrink_factor`'s scales, with what a shutter hides black."""
    inside = _inside_shutter(pixels, dataset)
    return pixels if inside is None else np.where(inside, pixels, pixels[inside].min())


def _inside_shutter(pixels: Grey, dataset: Dataset) -> NDArray[np.bool_] | None:
    shutter = holder_of(dataset, "FrameDisplayShutterSequence")
    opening = shutter_opening(shutter, (dataset.Columns, dataset.Rows))
    if opening is None:
        return None
    inside = np.asarray(opening.reduce(round(dataset.Columns / pixels.shape[1]))) == 255
    return inside if inside.any() else None


def hounsfield(stored: NDArray[Any], dataset: Dataset, frame: int) -> Values:
    """One frame of a CT image in Hounsfield units, with its padding as air."""
    values = _black_padding(stored, dataset, negative=False).astype(np.float32)
    return modality_step(values, dataset, frame)


def modality_step(stored: Values, dataset: Dataset, frame: int = 0) -> Values:
    """Stored values to the modality's units, such as Hounsfield's."""
    if dataset.get("ModalityLUTSequence"):
        return apply_modality_lut(np.rint(stored).astype(np.int64), dataset).astype(np.float32)
    slope, intercept = _rescale(dataset, frame)
    return stored * np.float32(slope) + np.float32(intercept)


def first_number(dataset: Dataset, keyword: str) -> float | None:
    """An element's first value, or None when it is absent, empty or not a number."""
    with suppress(ValueError, TypeError, IndexError):
        value: Any = dataset.get(keyword)
        number = float(value[0] if isinstance(value, MultiValue) else value)
        return number if math.isfinite(number) else None
    return None


def _rescale(dataset: Dataset, frame: int = 0) -> tuple[float, float]:
    source = holder_of(dataset, "PixelValueTransformationSequence", frame)
    return first_number(source, "RescaleSlope") or 1, first_number(source, "RescaleIntercept") or 0


def holder_of(dataset: Dataset, macro: str, frame: int = 0) -> Dataset:
    """Where a frame's elements are: enhanced objects keep them in functional groups."""
    for kind, place in (("PerFrame", frame), ("Shared", 0)):
        groups = dataset.get(f"{kind}FunctionalGroupsSequence") or ()
        if place < len(groups) and groups[place].get(macro):
            item: Dataset = groups[place][macro][0]
            return item
    return dataset


def _black_padding(stored: NDArray[Any], dataset: Dataset, *, negative: bool) -> NDArray[Any]:
    """Give padding the darkest true value, so that it sways no statistic."""
    value = first_number(dataset, "PixelPaddingValue")
    if value is None or stored.dtype.kind == "f":
        return stored
    limit = first_number(dataset, "PixelPaddingRangeLimit")
    # The cast mends a signed value that was written as unsigned.
    ends = np.array([value, value if limit is None else limit], np.int64).astype(stored.dtype)
    true = (stored < ends.min()) | (stored > ends.max())
    if true.all() or not true.any():
        return stored
    highest_is_black = negative != (_rescale(dataset)[0] < 0)
    return np.where(true, stored, stored[true].max() if highest_is_black else stored[true].min())


def _shows_chest(shown: Values, values: Values, dataset: Dataset) -> bool:
    """Whether a VOI step left the chest's greys. A stale one was set for other pixels."""
    low, high = shown.min(), shown.max()
    if low == high:
        return False
    if (inside := _inside_shutter(values, dataset)) is not None:
        values = np.where(inside, values, values.min())
    left, top, right, bottom = exposed_area(values)
    # A sound window may clip the air and the abdomen, which lie in the outer fifths.
    down, across = (bottom - top) // 5, (right - left) // 5
    chest = np.s_[top + down : bottom - down, left + across : right - across]
    near = 0.01 * (high - low)  # A sigmoid never quite reaches its ends.
    black = (shown[chest] <= low + near) & (values[chest] > values.min())
    white = (shown[chest] >= high - near) & (values[chest] < values.max())
    return bool(black.mean() <= _MOST_BLACK and white.mean() <= _MOST_WHITE)


def _through_table(values: Values, source: Dataset) -> Values | None:
    if not source.get("VOILUTSequence"):
        return None
    try:
        entries, first, _ = source.VOILUTSequence[0].LUTDescriptor
        # pydicom indexes an 8-bit table with 8-bit numbers, so give it a 16-bit one.
        table = Dataset()
        table.add(source.VOILUTSequence[0]["LUTData"])
        table.add_new("LUTDescriptor", "US" if first >= 0 else "SS", [entries, first, 16])
        holder = Dataset()
        holder.set_original_encoding(False, source.original_encoding[1] is not False)
        holder.VOILUTSequence = [table]
        # It also wraps round past the table's end unless the values are clipped first.
        indexes = np.rint(values).clip(first, first + (entries or 2**16) - 1)
        return apply_voi(indexes.astype(np.int64), holder).astype(np.float32)
    except MemoryError:
        raise
    except Exception:  # A malformed table fails in many ways, and all mean the same.
        return None


def _through_window(values: Values, source: Dataset) -> Values | None:
    centre, width = first_number(source, "WindowCenter"), first_number(source, "WindowWidth")
    function = str(source.get("VOILUTFunction") or "").upper()
    if centre is None or width is None:
        return None
    if function not in ("SIGMOID", "LINEAR_EXACT"):
        centre, width = centre - 0.5, width - 1
    if width <= 0:
        return None
    offsets = (values - np.float32(centre)) / np.float32(width)
    return np.tanh(2 * offsets) if function == "SIGMOID" else offsets.clip(-0.5, 0.5)
