"""One pass over the films that decodes each once, for every later use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pneumokit.datasets.cases import Case, Fault, Skipped
from pneumokit.datasets.likeness import FINGERPRINT_SIZE, Fingerprints, empty_fingerprints
from pneumokit.datasets.patients import identify
from pneumokit.errors import NotAnImageError, UnreadableError, UsageError
from pneumokit.imaging.preprocessing import Preprocessed, Preprocessing, grey_range
from pneumokit.imaging.reader import read_scan
from pneumokit.imaging.scan import ScalarImage, Scan, Volume
from pneumokit.parallel import in_order
from pneumokit.progress import track

_FOR_FINGERPRINTS = Preprocessing(128)


@dataclass(frozen=True, slots=True)
class Facts:
    """What a file shows without its anatomy. `darkest` and `lightest` are its raw greys."""

    width: int
    height: int
    format: str
    file_size: int
    darkest: float
    lightest: float
    modality: str


@dataclass(frozen=True, eq=False)
class Survey:
    """The readable cases, each with its facts, its fingerprint and its index in those asked for.

    `patient_keys` has, for each, plain digests of all its patient's ids. Never write them out.
    """

    cases: list[Case]
    facts: list[Facts]
    fingerprints: Fingerprints
    places: list[int]
    unreadable: list[Skipped]
    patient_keys: list[set[str]] = field(default_factory=list, repr=False)

    def first(self, count: int) -> "Survey":
        """Only the first `count` readable cases."""
        own = (self.cases[:count], self.facts[:count], self.fingerprints[:count])
        return Survey(*own, self.places[:count], self.unreadable, self.patient_keys[:count])


def read_case(case: Case, preprocessing: Preprocessing) -> Scan:
    """A case's image, as finely as needed. The table's modality fills in for the file's."""
    scan = read_scan(case.path, detail=preprocessing.detail)
    if scan.modality or scan.tags.modality not in ("", "OT", "SC"):
        return scan
    return replace(scan, tags=replace(scan.tags, modality=case.modality or scan.tags.modality))


def survey(
    cases: Sequence[Case],
    preprocessing: Preprocessing = _FOR_FINGERPRINTS,
    visit: Callable[[int, Scan, list[Preprocessed]], None] | None = None,
) -> Survey:
    """Read every case. `visit(place, scan, inputs)` runs in a worker thread, if it is readable."""
    fingerprints = empty_fingerprints(len(cases))

    def look(place: int) -> tuple[Facts, str, Fingerprints] | Skipped:
        case = cases[place]
        try:
            scan = read_case(case, preprocessing)
        except UnreadableError as error:
            fault: Fault | None = None if isinstance(error, NotAnImageError) else "unreadable"
            return Skipped(str(case.path), str(error), fault, case.split)
        _check_boxes(case, scan)
        middle = len(scan.images) // 2
        image, inputs = scan.images[middle], []
        if visit is not None:
            visit(place, scan, inputs := preprocessing.apply(scan))
        fine = inputs and preprocessing.size >= _FOR_FINGERPRINTS.size
        fingerprint = inputs[middle] if fine else _FOR_FINGERPRINTS.apply(image)[0]
        stored = case.path.stat().st_size if isinstance(scan, ScalarImage) else 0
        greys = grey_range(image.greys())
        facts = Facts(image.width, image.height, image.format, stored, *greys, scan.modality)
        return facts, scan.tags.patient_key, fingerprint.resized(FINGERPRINT_SIZE)

    found = Survey([], [], fingerprints, [], [])
    headers = []
    looks = track(in_order(look, range(len(cases))), "Reading films", len(cases))
    for place, (seen, case) in enumerate(zip(looks, cases, strict=True)):
        if isinstance(seen, Skipped):
            found.unreadable.append(seen)
            continue
        facts, key, fingerprints[len(found.cases)] = seen
        headers.append(key)
        found.cases.append(replace(case, modality=facts.modality or case.modality))
        found.facts.append(facts)
        found.places.append(place)
    named, keys = identify(found.cases, headers)
    return replace(found, cases=named, fingerprints=fingerprints[: len(named)], patient_keys=keys)


def _check_boxes(case: Case, scan: Scan) -> None:
    """Boxes in other units, or for another size of the film, would teach and score wrongly."""
    if isinstance(scan, Volume):
        if case.boxes:
            raise UsageError(f"{case.path} is a CT series, and boxes need single slices.")
        return
    for x, y, width, height in case.boxes:
        outside = x + width > 1.1 * scan.width or y + height > 1.1 * scan.height
        if outside or max(x, y, width, height) <= 1:
            raise UsageError(
                f"{case.path} is {scan.width} x {scan.height}, which its box "
                f"{[x, y, width, height]} does not fit. Give x, y, width and height in its pixels."
            )
