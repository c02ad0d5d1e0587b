"""From spooled images to their one result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydicom import Dataset

from pneumokit.clinic.dicom.origin import FaultyTagError, text_of
from pneumokit.clinic.dicom.results import encoded, result_objects
from pneumokit.clinic.pacs.ledger import Ledger
from pneumokit.clinic.pacs.spool import Spool, series_of
from pneumokit.clinic.storage import write_durably
from pneumokit.imaging.headers import header_of
from pneumokit.imaging.reader import Source
from pneumokit.imaging.series import group_series
from pneumokit.inference.model import Model
from pneumokit.inference.prediction import Prediction


@dataclass(frozen=True, eq=False)
class Scorer:
    """`sends` says whether results are also made into DICOM objects. `told` hears each result."""

    model: Model
    spool: Spool
    ledger: Ledger
    sends: bool
    told: Callable[[dict[str, Any]], object]

    def answer(self, names: Sequence[str]) -> None:
        """Results, then the ledger, then removal: a kill between only repeats the same UIDs."""
        paths = [self.spool.incoming / name for name in names if not self.ledger.has(name)]
        series = series_of(names[0])
        late = bool(series) and self.ledger.has(series)
        rest = set(paths)
        for found in group_series(paths) if series else ():
            self._answer(found, found.paths, series, late=late)
            rest -= set(found.paths)
        for path in rest:
            self._answer(path, [path], "", late=False)
        for name in names:
            (self.spool.incoming / name).unlink(missing_ok=True)

    def _answer(self, source: Source, paths: Sequence[Path], series: str, *, late: bool) -> None:
        scan, fault = None, None
        try:
            scan, prediction = self.model.examine(source)
        except Exception as error:  # One image must not stop the node, nor go unanswered.
            prediction = Prediction(
                None, "error", reason=f"scoring failed ({type(error).__name__})"
            )
        try:
            objects = (
                result_objects(self.model, source, scan, prediction, late=late)
                if self.sends
                else []
            )
            contents = {f"{one.SOPInstanceUID}.dcm": encoded(one) for one in objects}
        except Exception as error:
            contents = {}
            fault = str(error) if isinstance(error, FaultyTagError) else type(error).__name__
        for name, content in contents.items():
            write_durably(self.spool.outgoing / name, content)
        header = header_of(source) or Dataset()
        result = {
            "time": datetime.now(UTC).isoformat(timespec="seconds"),
            "study": _logged_uid(header, "StudyInstanceUID"),
            "series": _logged_uid(header, "SeriesInstanceUID"),
            "instance": _logged_uid(header, "SOPInstanceUID") if len(paths) == 1 else None,
            "images": len(paths),
            "status": prediction.status,
            "label": prediction.label,
            "probabilities": prediction.probabilities,
            "reason": "only slices that came late"
            if late and prediction.label
            else prediction.reason,
            "dicom_error": fault,
            "model": self.model.file.sha256,
        }
        self.ledger.add([*(path.name for path in paths), *filter(None, [series])], result)
        self.told(result)


def _logged_uid(header: Dataset, keyword: str) -> str | None:
    """Anything but digits and dots could be a name."""
    text = text_of(header, keyword)
    return text[:128] if text.replace(".", "").isdecimal() else None
