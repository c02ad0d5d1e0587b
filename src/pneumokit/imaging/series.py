"""DICOM CT images, grouped into series and put in order."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from pydicom import Dataset
from pydicom.uid import DeflatedExplicitVRLittleEndian

from pneumokit.errors import UnfitError, UnreadableError
from pneumokit.imaging.dicom import checked_shape, open_dicom, patient_key, stored_values, tags_of
from pneumokit.imaging.greyscale import first_number, holder_of, hounsfield
from pneumokit.imaging.limits import check_bytes, check_shape
from pneumokit.imaging.scan import CT
from pneumokit.imaging.volume import STEP_MM, Hounsfield, Volume

Member = Path | bytes | Dataset

_AXIAL = (1.0, 0.0, 0.0, 0.0, 1.0, 0.0)
_SAME_PLACE_MM = 0.01
_WIDEST_GAP_MM = 10.0


@dataclass(frozen=True, eq=False)
class Frame:
    """Slice `index` of a file's `count`, and where it lies. `depth` rises towards the feet."""

    source: Member
    index: int
    count: int
    uid: str
    depth: float | None
    number: float | None
    directions: tuple[float, ...]
    shape: tuple[int, int]


@dataclass(eq=False)
class Series:
    """The CT files that share a series UID. `name` stands for them in results."""

    header: Dataset
    name: str = ""
    members: list[Member] = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    fault: UnreadableError | None = None

    @property
    def paths(self) -> list[Path]:
        """Those of its members that are files."""
        return [member for member in self.members if isinstance(member, Path)]

    def ordered(self) -> tuple[list[Frame], list[float]]:
        """Each slice once from head to feet, with their depths, or the reason why not."""
        if self.fault:
            raise self.fault
        frames = list({(f.uid or id(f), f.index, f.depth): f for f in self.frames}.values())
        frames = [frame for frame in frames if _is_axial(frame.directions)]
        if not frames:
            raise UnfitError("a scout view or a reformatted series, not axial slices")
        if len({frame.shape for frame in frames}) > 1:
            raise UnfitError("the series' slices differ in size")
        check_shape(*frames[0].shape, len(frames))
        depths: list[Any] = [frame.depth for frame in frames]
        if len(frames) > 1 and None in depths:
            numbers: list[Any] = [frame.number for frame in frames]
            if None in numbers or len(set(numbers)) < len(numbers):
                raise UnfitError("the slices have neither positions nor distinct numbers")
            depths = [n * STEP_MM for n in numbers]  # At this step none is passed over.
        order = sorted(range(len(frames)), key=lambda place: depths[place] or 0)
        depths = [depths[place] or 0 for place in order]
        _check_spacing(np.diff(depths))
        return [frames[place] for place in order], depths

    def volume(self) -> Volume:
        """The slices, which are decoded only when asked for."""
        frames, depths = self.ordered()
        # A file of many frames is parsed once, not once for each.
        opened = {id(frame.source): _whole(frame.source) for frame in frames if frame.index == 1}

        def read(place: int) -> Hounsfield:
            frame = frames[place]
            dataset = opened.get(id(frame.source)) or _whole(frame.source)
            stored = stored_values(dataset, frame.index, frame.count, None)
            return _upright(hounsfield(stored, dataset, frame.index), frame.directions)

        return Volume(depths, read, "DICOM", tags_of(self.header), patient_key(self.header))


def is_ct_image(dataset: Dataset) -> bool:
    """Whether this holds CT slices or a scout view, and not a report or a screen capture."""
    kind = str(dataset.get("SOPClassUID", ""))
    captured = kind.startswith("1.2.840.10008.5.1.4.1.1.7") and "RescaleIntercept" not in dataset
    grey = str(dataset.get("PhotometricInterpretation", "")).startswith("MONOCHROME")
    return str(dataset.get("Modality", "")).strip().upper() == CT and grey and not captured


def group_series(sources: Iterable[Member]) -> list[Series]:
    """The series among `sources`, in order of first appearance. All else is passed over."""
    found: dict[object, Series] = {}
    for source in sources:
        try:
            dataset = _header(source)
            if not is_ct_image(dataset):
                continue
            key = (str(dataset.get("SeriesInstanceUID", "")), patient_key(dataset))
        except Exception:  # Read by itself, the file gets its own reason.
            continue
        series = found.setdefault(key, Series(dataset))
        series.members.append(source)
        try:
            series.frames += _frames(source, dataset)
        except Exception as error:
            name = source.name if isinstance(source, Path) else "a slice"
            reason = error if isinstance(error, UnreadableError) else "the header is damaged"
            series.fault = UnreadableError(f"{name}: {reason}")
    _refuse_lone_slices(list(found.values()))
    return list(found.values())


def _size(source: Path | bytes) -> int:
    return len(source) if isinstance(source, bytes) else source.stat().st_size


def _opened(source: Path | bytes) -> AbstractContextManager[IO[bytes]]:
    check_bytes(_size(source))
    # Bytes stay open, for the values whose reading is put off.
    return nullcontext(BytesIO(source)) if isinstance(source, bytes) else source.open("rb")


def _header(source: Member) -> Dataset:
    if isinstance(source, Dataset):
        return source
    with _opened(source) as file:
        with suppress(Exception):
            if "Modality" in (dataset := open_dicom(file, defer=2**12)):
                return dataset
        # Compressed pixels that are cut short take the whole header with them.
        return open_dicom(file, defer=None, pixels=False)


def _whole(source: Member) -> Dataset:
    if isinstance(source, Dataset):
        return source
    with _opened(source) as file:
        return open_dicom(file, defer=None)


def _frames(source: Member, dataset: Dataset) -> list[Frame]:
    width, height, count = checked_shape(dataset)
    # Only some slices are decoded, so the others' faults must show here.
    stored: Any = dataset.get_item("PixelData", keep_deferred=True)
    length = getattr(stored, "length", 0) % 0xFFFFFFFF
    syntax = getattr(dataset, "file_meta", Dataset()).get("TransferSyntaxUID")
    stated = length and syntax != DeflatedExplicitVRLittleEndian
    if stated and not isinstance(source, Dataset) and stored.value_tell + length > _size(source):
        raise UnreadableError("the pixel data is cut short")
    scout = tags_of(dataset).scout
    frames = []
    for index in range(count):
        plane = holder_of(dataset, "PlaneOrientationSequence", index)
        directions = tuple(map(float, plane.get("ImageOrientationPatient") or _AXIAL))
        place = holder_of(dataset, "PlanePositionSequence", index).get("ImagePositionPatient")
        ax, ay, az, bx, by, bz = directions
        normal = (ay * bz - az * by, az * bx - ax * bz, ax * by - ay * bx)
        depth = None
        if place and (count == 1 or "PerFrameFunctionalGroupsSequence" in dataset):
            along = sum(float(at) * towards for at, towards in zip(place, normal, strict=True))
            depth = -along if normal[2] > 0 else along
        frames.append(
            Frame(
                source,
                index,
                count,
                str(dataset.get("SOPInstanceUID", "")),
                depth,
                index if count > 1 else first_number(dataset, "InstanceNumber"),
                () if scout else directions,
                (width, height),
            )
        )
    return frames


def _is_axial(directions: Sequence[float]) -> bool:
    """Within 30 degrees, which allows for a tilted gantry."""
    return bool(directions) and max(abs(directions[2]), abs(directions[5])) <= 0.501


def _upright(values: Hounsfield, directions: Sequence[float]) -> Hounsfield:
    across, down = directions[:3], directions[3:]
    if abs(across[1]) > abs(across[0]):
        values, across, down = values.T, down, across
    return values[:: 1 if down[1] > 0 else -1, :: 1 if across[0] > 0 else -1]


def _check_spacing(steps: NDArray[np.float64]) -> None:
    if not len(steps):
        return
    if steps.min() < _SAME_PLACE_MM:
        raise UnfitError("several slices lie at one position; export one acquisition a series")
    usual = np.sort(steps)[(len(steps) - 1) // 2]
    if steps.max() > max(_WIDEST_GAP_MM, 1.5 * usual):
        raise UnfitError(f"slices are missing: a gap of {steps.max():.0f} mm could hide a finding")


def _refuse_lone_slices(found: list[Series]) -> None:
    """Beside a study's stacks, a single slice is a locator or a bolus check."""
    studies = [str(series.header.get("StudyInstanceUID", "")) for series in found]
    stacked = {study for study, s in zip(studies, found, strict=True) if len(s.frames) > 2}
    for study, series in zip(studies, found, strict=True):
        lone = len(series.frames) == 1 and _is_axial(series.frames[0].directions)
        if lone and study in stacked:
            series.fault = series.fault or UnfitError("a lone slice beside its study's series")
