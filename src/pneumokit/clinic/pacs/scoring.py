"""From spooled images to one current result for each film or series."""

import re
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydicom import Dataset

from pneumokit.clinic.dicom.result import Result
from pneumokit.clinic.dicom.results import cause_of, file_contents, result_objects
from pneumokit.clinic.dicom.source_reference import instances_of
from pneumokit.clinic.pacs.health import Health
from pneumokit.clinic.pacs.ledger import Entry, Ledger, Revision
from pneumokit.clinic.pacs.spool import Spool, image_of, is_slice, job_of
from pneumokit.clinic.pacs.storage_scu import StorageScu
from pneumokit.clinic.storage import private_folder, write_durably
from pneumokit.imaging.dicom.dataset import text_of
from pneumokit.imaging.dicom.headers import header_of
from pneumokit.imaging.dicom.series import Series, group_series
from pneumokit.imaging.reader import Source
from pneumokit.imaging.scan import Scan
from pneumokit.inference.model import Model
from pneumokit.inference.prediction import Prediction
from pneumokit.progress import log

_MOST_DEATHS = 3
_DEADLY = f"the node died {_MOST_DEATHS} times while scoring this, and has set it aside"
_INCOMPLETE = "these slices came when the rest were no longer kept; send the whole series again"


@dataclass(frozen=True, eq=False)
class _Input:
    """A film or series, with the results that a new one would supersede.

    It is `incomplete` when an earlier result had slices of it that the node no longer has.
    """

    job: str
    source: Source
    paths: list[Path]
    checksums: dict[str, int]
    superseded: list[Entry]
    incomplete: bool = False


@dataclass(frozen=True, eq=False)
class Scorer:
    """Scores jobs and records their results. With an `scu`, it also spools DICOM objects."""

    model: Model
    spool: Spool
    ledger: Ledger
    health: Health
    scu: StorageScu | None
    on_result: Callable[[dict[str, Any]], object]

    def score_job(self, names: Sequence[str]) -> None:
        """Score a job's files. They are deleted last, so a kill only repeats the same result."""
        job, paths = job_of(names[0]), [self.spool.incoming / name for name in names]
        paths = [path for path in paths if path.exists()]
        if paths and is_slice(names[0]):
            self._score_study(job, paths)
        for path in paths:
            if not is_slice(path.name):
                self._score(_Input(job, path, [path], {job: 0}, self.ledger.current(job)))
            path.unlink(missing_ok=True)

    def _score_study(self, job: str, arrived: list[Path]) -> None:
        """Group all of a study that is here as `predict` would, and score what has changed."""
        with self.spool.attempt(job, "headers") as deaths:
            # All in one folder, since a file's folder is evidence to `group_series`.
            new = sorted({self.spool.keep(path) for path in arrived})
            if deaths >= _MOST_DEATHS:
                self._set_aside(_Input(job, new[0], new, _checksums(new), []), deaths)
                return
            paths = sorted(new[0].parent.glob("*.dcm"))
            found = group_series(paths)
        in_study, ungrouped = {image_of(path.name) for path in paths}, set(new)
        for series in found:
            ungrouped -= set(series.paths)
            checksums = _checksums(series.paths)
            covered, uncovered = _earlier(self.ledger.current(job), series, in_study)
            same = [e for e in covered + uncovered if checksums.items() <= e.checksums.items()]
            # A later series can turn what was scored into a lone slice beside it.
            now_refused = series.fault and any(entry.status == "assessed" for entry in same)
            sent_again = not set(new).isdisjoint(series.paths)
            if not same or (not uncovered and (now_refused or sent_again)):
                self._score(_Input(job, series, series.paths, checksums, covered, bool(uncovered)))
        for path in sorted(ungrouped):
            checksums = _checksums([path])
            earlier = [e for e in self.ledger.current(job) if set(e.checksums) == set(checksums)]
            self._score(_Input(job, path, [path], checksums, earlier))

    def _score(self, given: _Input) -> None:
        with self.spool.attempt(given.job, min(given.checksums)) as deaths:
            if deaths >= _MOST_DEATHS:
                self._set_aside(given, deaths)
            else:
                self._publish(given, *self._examine(given))

    def _set_aside(self, given: _Input, deaths: int) -> None:
        # If even this report has killed the node, the ledger alone gets the result.
        scorer = self if deaths == _MOST_DEATHS else replace(self, scu=None)
        scorer._publish(given, None, Prediction(None, "error", reason=_DEADLY))
        folder = private_folder(self.spool.set_aside / given.job)
        for path in given.paths:
            path.replace(folder / path.name)
        log.info("Set aside in %s, as the node died on it %d times.", folder, deaths)

    def _examine(self, given: _Input) -> tuple[Scan | None, Prediction]:
        try:
            scan, prediction = self.model.examine(given.source)
        except Exception as error:  # One image must not stop the node, nor go unanswered.
            reason = f"scoring failed ({type(error).__name__})"
            self.health.report("model", reason)
            return None, Prediction(None, "error", reason=reason)
        self.health.report("model", None)
        if given.incomplete and prediction.status == "assessed":
            return None, Prediction(None, "not_assessed", reason=_INCOMPLETE)
        if prediction.reason:  # A spooled file's name means nothing to a reader.
            reason = re.sub(r"[\w.-]+\.dcm", "a slice", prediction.reason)
            prediction = replace(prediction, reason=reason)
        return scan, prediction

    def _publish(self, given: _Input, scan: Scan | None, prediction: Prediction) -> None:
        """Spool and record a result, unless it equals the current one."""
        header = header_of(given.source) or Dataset()
        result = Result(self.model, given.source, header, scan, prediction)
        earlier = given.superseded
        is_same = [entry.fingerprint for entry in earlier] == [result.fingerprint]
        if is_same and not earlier[0].dicom_error:
            return
        version = 1 + max((entry.version for entry in earlier), default=0)
        reports = [report for entry in earlier for report in entry.reports]
        fault = None
        try:
            objects = result_objects(result, version, reports) if self.scu else []
            contents = file_contents(objects)
        except Exception as error:
            contents, fault = {}, cause_of(error)
            self.health.report("reporting", f"a result got no DICOM objects, as {fault}")
        for name, content in contents.items():
            write_durably(self.spool.outgoing / name, content)
        if contents:
            first = objects[0]
            reports = [[first.SOPClassUID, first.SeriesInstanceUID, first.SOPInstanceUID]]
            self.health.report("reporting", None)
        record = _record(result, len(given.paths)) | {"dicom_error": fault, "version": version}
        merged = len(set(instances_of(given.source, header).values())) > 1
        revision = Revision(version, result.fingerprint, given.checksums, reports, merged)
        self.ledger.add(given.job, record, revision, earlier)
        if self.scu:
            self.scu.wake()
        with suppress(Exception):  # Such as a full log. The ledger has the result.
            self.on_result(record)


def _checksums(slices: Sequence[Path]) -> dict[str, int]:
    return {image_of(path.name): zlib.crc32(path.read_bytes()) for path in slices}


def _earlier(
    entries: list[Entry], series: Series, in_study: set[str]
) -> tuple[list[Entry], list[Entry]]:
    """A series' earlier results: those whose slices are all here, and those with some gone."""
    images = {image_of(path.name) for path in series.paths}
    uids = set(instances_of(series, series.header).values())
    covered: list[Entry] = []
    uncovered: list[Entry] = []
    for entry in entries:
        if not images.isdisjoint(entry.checksums) or entry.series in uids:
            is_here = images.issuperset(entry.checksums) and entry.images <= len(images)
            if entry.merged:  # More slices can show that it was several series.
                is_here = in_study.issuperset(entry.checksums)
            (covered if is_here else uncovered).append(entry)
        elif in_study.isdisjoint(entry.checksums):
            # With no series UID to go by, these could belong with slices that are now gone.
            is_lone = len(series.frames) == 1 and entry.images > 2
            if is_lone or (entry.merged and len(uids) == len(series.frames)):
                uncovered.append(entry)
    return covered, uncovered


def _record(result: Result, images: int) -> dict[str, Any]:
    header, prediction = result.header, result.prediction
    return {
        "time": datetime.now(UTC).isoformat(timespec="seconds"),
        "study": _logged_uid(header, "StudyInstanceUID"),
        "series": _logged_uid(header, "SeriesInstanceUID"),
        "instance": _logged_uid(header, "SOPInstanceUID") if images == 1 else None,
        "images": images,
        "status": prediction.status,
        "label": prediction.label,
        "probabilities": prediction.probabilities,
        "reason": prediction.reason,
        "model": result.model.file.sha256,
    }


def _logged_uid(header: Dataset, keyword: str) -> str | None:
    """A UID for the log, or None unless it is digits and dots, since it could be a name."""
    text = text_of(header, keyword)
    return text[:128] if text.replace(".", "").isdecimal() else None
