"""One pass over the films that decodes each once, for every later use."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from pneumokit.datasets.cases import AGE_GROUP, Case, Fault, Skipped
from pneumokit.datasets.likeness import FINGERPRINT_SIZE, Fingerprints, empty_fingerprints, picked
from pneumokit.datasets.patients import identify
from pneumokit.errors import NotAnImageError, UnreadableError, UsageError
from pneumokit.imaging.ages import ADULT_FROM, years
from pneumokit.imaging.preprocessing.pipeline import Preprocessed, Preprocessing, grey_range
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
    age: float | None = None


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

    def subset(self, picks: Sequence[int]) -> "Survey":
        """Only these of the readable cases."""
        return Survey(
            [self.cases[i] for i in picks],
            [self.facts[i] for i in picks],
            picked(self.fingerprints, picks),
            [self.places[i] for i in picks],
            self.unreadable,
            [self.patient_keys[i] for i in picks],
        )


def read_case(case: Case, preprocessing: Preprocessing) -> Scan:
    """A case's image, as finely as needed. The table's modality and age stand in its tags."""
    scan = read_scan(case.path, detail=preprocessing.detail)
    tags = scan.tags
    if case.modality and not scan.modality and tags.modality in ("", "OT", "SC"):
        tags = replace(tags, modality=case.modality)
    if case.is_child is not None:
        age = years(case.columns.get("age", ""))
        tags = replace(tags, age=(0 if case.is_child else ADULT_FROM) if age is None else age)
    return replace(scan, tags=tags)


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
        facts = Facts(
            image.width, image.height, image.format, stored, *greys, scan.modality, scan.tags.age
        )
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
        if facts.age is not None and case.is_child is None:
            group = "child" if facts.age < ADULT_FROM else "adult"
            case = replace(case, columns={**case.columns, AGE_GROUP: group})
        found.cases.append(replace(case, modality=facts.modality or case.modality))
        found.facts.append(facts)
        found.places.append(place)
    named, keys = identify(found.cases, headers)
    return replace(found, cases=named, fingerprints=fingerprints[: len(named)], patient_keys=keys)


def _check_boxes(case: Case, scan: Scan) -> None:
    """Boxes in other units, or for another size of the film, would teach and score wrongly."""
    if isinstance(scan, Volume):
        if case.boxes or case.masks:
            raise UsageError(f"{case.path} is a CT series, and boxes and masks need single slices.")
        return
    for x, y, width, height in case.boxes:
        outside = x + width > 1.1 * scan.width or y + height > 1.1 * scan.height
        if outside or max(x, y, width, height) <= 1:
            raise UsageError(
                f"{case.path} is {scan.width} x {scan.height}, which its box "
                f"{[x, y, width, height]} does not fit. Give x, y, width and height in its pixels."
            )
