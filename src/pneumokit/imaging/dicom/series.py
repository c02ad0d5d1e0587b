"""DICOM CT images, grouped into series and put in order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset

from pneumokit.errors import UnfitError, UnreadableError, unreadable
from pneumokit.imaging.ct.anatomy import Hounsfield
from pneumokit.imaging.ct.stack import STEP_MM, Stack, read_stack
from pneumokit.imaging.dicom.codecs import stored_values
from pneumokit.imaging.dicom.dataset import (
    dataset_of,
    open_dicom,
    patient_key,
    read_dicom,
    tags_of,
    text_of,
)
from pneumokit.imaging.dicom.greyscale import hounsfield
from pneumokit.imaging.dicom.slices import Frame, Member, frames_of
from pneumokit.imaging.limits import check_shape, reserve
from pneumokit.imaging.orientation import to_standard
from pneumokit.imaging.scan import CT, Scan
from pneumokit.imaging.sources.files import Entry, path_of, size_of

_SAME_PLACE_MM = 0.01
_WIDEST_GAP_MM = 10.0
_MOST_REPEATS = 0.25  # As a share of the positions. More is a second pass, not an overlap.
_FEWEST_IN_A_STACK = 3
_HEADER_BYTES = 2**14
_RECONSTRUCTION = ("Rows", "Columns", "PixelSpacing", "SliceThickness", "ConvolutionKernel")


@dataclass(eq=False)
class Series:
    """The CT files of one stack of slices. `name` stands for them in results."""

    header: Dataset
    name: str = ""
    members: list[Member] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    fault: UnreadableError | None = None

    @property
    def paths(self) -> list[Path]:
        """Those of its members that are files on disk."""
        return [member for member in self.members if isinstance(member, Path)]

    @property
    def study(self) -> str:
        """Its StudyInstanceUID, or an empty string."""
        return text_of(self.header, "StudyInstanceUID")

    @property
    def is_original(self) -> bool:
        """Whether the scanner reconstructed it, and no workstation derived it."""
        return "ORIGINAL" in text_of(self.header, "ImageType")

    def ordered(self) -> tuple[list[Frame], list[float]]:
        """Each slice once, from head to feet, and their depths in mm. Raises why they are unfit."""
        if self.fault:
            raise self.fault
        frames = list({(f.uid or id(f), f.index, f.depth): f for f in self.frames}.values())
        if not (frames := [frame for frame in frames if frame.is_axial]):
            raise UnfitError("a scout view or a reformatted series, not axial slices")
        if not (frames := [frame for frame in frames if not frame.projection]):
            raise UnfitError("a projection (MIP, MinIP or average); give the original slices")
        if len({frame.shape for frame in frames}) > 1:
            raise UnfitError("the series' slices differ in size")
        check_shape(*frames[0].shape, len(frames))
        depths: list[Any] = [frame.depth for frame in frames]
        if len(frames) > 1 and None in depths:
            numbers: list[Any] = [frame.number for frame in frames]
            if None in numbers or len(set(numbers)) < len(numbers):
                raise UnfitError("the slices have neither positions nor distinct numbers")
            depths = [n * STEP_MM for n in numbers]  # At this step, all are sampled.
        frames, depths = _one_at_each_position(frames, [depth or 0 for depth in depths])
        _check_gaps(np.diff(depths))
        return frames, depths

    def stack(self) -> Stack:
        """The slices, which are decoded only when asked for."""
        frames, depths = self.ordered()
        # A file of many frames is parsed once, not once for each.
        parsed = {id(one.source): dataset_of(one.source) for one in frames if one.index == 1}

        def read(place: int) -> Hounsfield:
            frame = frames[place]
            dataset = parsed.get(id(frame.source)) or dataset_of(frame.source)
            stored = stored_values(dataset, frame.index, frame.count, None)
            return to_standard(hounsfield(stored, dataset, frame.index), frame.orientation)

        width, height = frames[0].shape
        affines = [frame.affine() for frame in frames]
        return Stack(depths, read, width * height, "DICOM", tags_of(self.header), affines)

    def read(self) -> Scan:
        """Decode the slices that are worth scoring."""
        held = [frame.source for frame in self.frames if frame.index == 1]
        with reserve(sum(size_of(one) for one in held if not isinstance(one, Dataset))):
            return read_stack(self.stack())


def read_dicom_file(file: IO[bytes], detail: int | None) -> Scan:
    """One DICOM file by itself."""
    return read_film_or_slices(open_dicom(file), detail)


def read_film_or_slices(dataset: Dataset, detail: int | None) -> Scan:
    """A CT data set as a series of its frames, and any other as a film."""
    found = group_series([dataset])
    return found[0].read() if found else read_dicom(dataset, detail)


def is_ct_image(dataset: Dataset) -> bool:
    """Whether this holds CT slices or a scout view, and not a report or a screen capture."""
    kind = str(dataset.get("SOPClassUID", ""))
    captured = kind.startswith("1.2.840.10008.5.1.4.1.1.7") and "RescaleIntercept" not in dataset
    grey = str(dataset.get("PhotometricInterpretation", "")).startswith("MONOCHROME")
    return str(dataset.get("Modality", "")).strip().upper() == CT and grey and not captured


def group_series(sources: Iterable[Member]) -> list[Series]:
    """The series among `sources`, in order of first appearance. All else is ignored."""
    parts: dict[Hashable, Series] = {}
    for source in sources:
        if part := _read_header(source):
            key = (_identity(part), _folder(part))
            if parts.setdefault(key, part) is not part:
                _absorb(parts[key], part)
    found = _merged(list(parts.values()), _identity, _spread_over_folders)
    # Some exporters and anonymisers give each slice a series of its own, or even a study.
    found = _merged(found, lambda s: (_reconstruction(s), s.study, _folder(s)), _pieces_of_a_stack)
    found = _merged(found, lambda s: (_reconstruction(s), s.study), _pieces_of_a_stack)
    found = _merged(found, lambda s: (_reconstruction(s), _folder(s)), _evenly_spaced_slices)
    _refuse_lone_slices(found)
    return found


def _read_header(source: Member) -> Series | None:
    """One file as a series of its own, or None where it is no CT image."""
    try:
        return _as_series(source, _header(source))
    except Exception as error:
        # An archive's member that fails its check sum still says which series it spoils.
        with suppress(Exception):
            if isinstance(source, Entry):
                header = dataset_of(source.read(_HEADER_BYTES), pixels=False)
                if is_ct_image(header):
                    return Series(header, members=[source], fault=_fault(source, error))
        return None  # Read by itself, the file gets its own reason.


def _fault(source: Member, error: Exception) -> UnreadableError:
    name = path.name if (path := path_of(source)) else "a slice"
    return UnreadableError(f"{name}: {unreadable(error, 'the header is damaged')}")


def _header(source: Member) -> Dataset:
    with suppress(Exception):
        if "Modality" in (dataset := dataset_of(source, defer=2**12)):
            return dataset
    # Compressed pixels that are cut short take the whole header with them.
    return dataset_of(source, pixels=False)


def _as_series(source: Member, dataset: Dataset) -> Series | None:
    if not is_ct_image(dataset):
        return None
    series = Series(dataset, members=[source])
    try:
        series.frames = list(frames_of(source, dataset))
    except Exception as error:
        series.fault = _fault(source, error)
    if dataset is not source and not isinstance(source, Path):
        _release_buffer(dataset)
    return series


def _release_buffer(dataset: Any) -> None:
    """pydicom keeps a file in memory for its deferred values, of which a header needs none."""
    for tag in list(dataset.keys()):
        element = dataset.get_item(tag, keep_deferred=True)
        if element.value is None and getattr(element, "length", None):
            del dataset[tag]
    dataset.buffer = None


def _identity(series: Series) -> Hashable:
    uid = text_of(series.header, "SeriesInstanceUID")
    return uid or ("no UID", series.study), patient_key(series.header)


def _folder(series: Series) -> Path | None:
    return path.parent if (path := path_of(series.members[0])) else None


def _reconstruction(series: Series) -> Hashable:
    """What the slices of one reconstruction share. A file without frames is told by its header."""
    texts = [text_of(series.header, keyword) for keyword in (*_RECONSTRUCTION, "ImageType")]
    usable = all(frame.is_axial and not frame.projection for frame in series.frames)
    return patient_key(series.header), usable, *texts


def _absorb(series: Series, other: Series) -> None:
    series.members += other.members
    series.frames += other.frames
    series.fault = series.fault or other.fault


def _merged(
    found: list[Series],
    key: Callable[[Series], Hashable],
    choose: Callable[[list[Series]], list[Series]],
) -> list[Series]:
    """Group the series by `key`, and in each group merge those that `choose(group)` returns."""
    alike = defaultdict(list)
    for series in found:
        alike[key(series)].append(series)
    absorbed = set()
    for candidates in alike.values():
        chosen = choose(candidates) if len(candidates) > 1 else []
        for other in chosen[1:]:
            _absorb(chosen[0], other)
            absorbed.add(other)
    return [series for series in found if series not in absorbed]


def _positions(parts: Iterable[Series]) -> list[float]:
    """Their distinct depths, rising. A slice without a position is placed by its number."""
    frames = (frame for part in parts for frame in part.frames)
    depths = ((f.number or 0) * STEP_MM if f.depth is None else f.depth for f in frames)
    return sorted({round(depth, 2) for depth in depths})


def _is_even(parts: Sequence[Series]) -> bool:
    """Whether these lie as one scan's slices do: at one step, but for a few that are missing."""
    steps = np.diff(_positions(parts))
    if len(steps) < _FEWEST_IN_A_STACK - 1 or (usual := np.median(steps)) > _WIDEST_GAP_MM:
        return False
    return bool(np.isclose(steps, usual, rtol=0.1).mean() >= 0.8)


def _are_copies(parts: Sequence[Series]) -> bool:
    return sum(len(_positions([part])) for part in parts) > 1.5 * len(_positions(parts))


def _spread_over_folders(parts: list[Series]) -> list[Series]:
    """All the parts, unless they are copies, or unnamed patients who were given the same UIDs."""
    one_patient = patient_key(parts[0].header) or _is_even(parts)
    return parts if one_patient and not _are_copies(parts) else []


def _pieces_of_a_stack(parts: list[Series]) -> list[Series]:
    if not parts[0].study:
        return []
    if len(parts) >= _FEWEST_IN_A_STACK and _is_even(parts) and _are_end_to_end(parts):
        return parts
    single = _single_slices(parts)
    return single if len(single) >= _FEWEST_IN_A_STACK else []


def _are_end_to_end(parts: Sequence[Series]) -> bool:
    spans = sorted(filter(None, (_positions([part]) for part in parts)))
    return all(above[-1] < below[0] for above, below in pairwise(spans))


def _evenly_spaced_slices(parts: list[Series]) -> list[Series]:
    single = [p for p in _single_slices(parts) if all(f.depth is not None for f in p.frames)]
    return single if _is_even(single) and not _are_copies(single) else []


def _single_slices(parts: list[Series]) -> list[Series]:
    single = (part for part in parts if len(_positions([part])) <= 1)
    return [part for part in single if all(frame.is_axial for frame in part.frames)]


def _one_at_each_position(
    frames: list[Frame], depths: list[float]
) -> tuple[list[Frame], list[float]]:
    """Sort from head to feet. At a repeated position, keep the longer or earlier acquisition."""
    lengths = Counter(frame.acquisition for frame in frames)

    def rank(frame: Frame) -> tuple[int, float, float, str]:
        return -lengths[frame.acquisition], frame.acquisition, frame.number or 0, frame.uid

    kept: list[Frame] = []
    places: list[float] = []
    for frame, depth in sorted(zip(frames, depths, strict=True), key=lambda pair: pair[1]):
        if places and depth - places[-1] < _SAME_PLACE_MM:
            kept[-1] = min(kept[-1], frame, key=rank)
        else:
            kept.append(frame)
            places.append(depth)
    if len(frames) - len(kept) > _MOST_REPEATS * len(kept):
        raise UnfitError("several slices lie at one position; export one acquisition a series")
    return kept, places


def _check_gaps(steps: NDArray[np.float64]) -> None:
    if not len(steps):
        return
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    if steps.max() > max(_WIDEST_GAP_MM, 1.5 * usual):
        raise UnfitError(f"slices are missing: a gap of {steps.max():.0f} mm could hide a finding")


def _refuse_lone_slices(found: list[Series]) -> None:
    """Beside a study's stacks, a single slice is a locator or a bolus check."""

    def study_of(series: Series) -> Hashable:
        return series.study or _folder(series), patient_key(series.header)

    stacked = {study_of(series) for series in found if len(series.frames) >= _FEWEST_IN_A_STACK}
    for series in _single_slices(found):
        if len(series.frames) < _FEWEST_IN_A_STACK and study_of(series) in stacked:
            series.fault = series.fault or UnfitError("a lone slice beside its study's series")
