"""One input's result, with all that its DICOM objects are made from."""

import hashlib
import zlib
from dataclasses import dataclass
from functools import cached_property
from importlib.metadata import version

import numpy as np
from pydicom import Dataset

from pneumokit.clinic.dicom.source_reference import (
    PATIENT_AND_STUDY,
    derived_uid,
    instances_of,
    source_references,
)
from pneumokit.imaging.dicom.dataset import text_of
from pneumokit.imaging.reader import Source
from pneumokit.imaging.scan import Scan
from pneumokit.imaging.sources.sniffing import is_series
from pneumokit.inference.model import Model
from pneumokit.inference.prediction import SLICES_SHOWN, Prediction

VERSION = version("pneumokit")


@dataclass(frozen=True, eq=False)
class Result:
    """A prediction, with the model and the DICOM source that gave it."""

    model: Model
    source: Source
    header: Dataset
    scan: Scan | None
    prediction: Prediction

    @cached_property
    def images(self) -> dict[str, Dataset]:
        """The source's instances by UID. Raises `FaultyTagError` where a tag rules them out."""
        return source_references(self.source, self.header)

    @property
    def first_image(self) -> Dataset:
        """The instance that carries the patient and the study."""
        return next(iter(self.images.values()))

    def series_uid(self, *kind: str) -> str:
        """The series of this model's objects of one kind, for the source's series."""
        first, model_hash = self.first_image, self.model.file.sha256
        return derived_uid(first.StudyInstanceUID, first.SeriesInstanceUID, model_hash, *kind)

    @cached_property
    def key_images(self) -> list[Dataset]:
        """The film, or the most suspicious slices of a series."""
        if not (is_series(self.source) and self.prediction.slices):
            return [self.first_image]
        frames = self.source.ordered()[0]
        uids = [frames[one.number - 1].uid for one in self.prediction.slices[:SLICES_SHOWN]]
        return [self.images[uid] for uid in dict.fromkeys(uids)]

    @cached_property
    def summary(self) -> str:
        """The result in words, such that a refusal cannot be read as a negative."""
        prediction = self.prediction
        if prediction.status == "assessed":
            sentences = [f"Result: {prediction.headline()}."]
        else:
            sentences = [f"NOT ASSESSED: {prediction.reason}. This is not a negative result."]
        if prediction.impression:
            sentences.append(prediction.impression)
        if is_series(self.source):
            count = self.scan.frames if self.scan else len(self.source.frames)
            sentences.append(f"This covers {count} slices.")
        if prediction.slices:
            numbers = ", ".join(str(one.number) for one in prediction.slices[:SLICES_SHOWN])
            sentences.append(f"Most suspicious slices, counted from the head: {numbers}.")
        return " ".join(sentences)

    @cached_property
    def fingerprint(self) -> str:
        """A digest of all that the objects say and show, whatever the source's transfer syntax."""
        keywords = ("StudyInstanceUID", "SOPClassUID", *PATIENT_AND_STUDY)
        scans = self.scan.images if self.scan else []
        content = (
            (VERSION, self.model.name, self.model.file.sha256),
            [text_of(self.header, keyword) for keyword in keywords],
            instances_of(self.source, self.header),
            self.summary,
            [round(value, 6) for value in (self.prediction.probabilities or {}).values()],
            [zlib.crc32(np.ascontiguousarray(scan.pixels).data) for scan in scans],
        )
        return hashlib.sha256(ascii(content).encode()).hexdigest()
