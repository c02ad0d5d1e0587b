"""The content of the structured report, on template TID 1500."""

from collections.abc import Sequence
from importlib.metadata import version

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code

from pneumokit.clinic.dicom.origin import derived_uid
from pneumokit.datasets.labels import has_normal_class, label_key
from pneumokit.imaging.scan import MAKER
from pneumokit.inference.model import Model
from pneumokit.inference.prediction import NOTICE, SLICES_SHOWN, Prediction

VERSION = version("pneumokit")

_PNEUMONIA = Code("233604007", "SCT", "Pneumonia")
_PRESENT, _ABSENT = Code("52101004", "SCT", "Present"), Code("2667000", "SCT", "Absent")
_INDETERMINATE = Code("82334004", "SCT", "Indeterminate")
_CERTAINTY, _PERCENT = Code("111012", "DCM", "Certainty of Finding"), Code("%", "UCUM", "Percent")
_COMMENT = Code("121106", "DCM", "Comment")
_DEVICE = Code("121007", "DCM", "Device")
_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")


def report_content(
    model: Model, prediction: Prediction, shown: Sequence[Dataset], tracking_uid: str, scope: str
) -> sr.MeasurementReport:
    """`shown` are the images to point to, and `scope` says in words what was looked at."""
    # A model of other classes gives its call in words only.
    coded = has_normal_class(model.classes) and [*map(label_key, model.classes[1:])] == [
        "pneumonia"
    ]
    state, measurements = _INDETERMINATE, []
    if prediction.probabilities and prediction.label:
        state = _ABSENT if prediction.label == model.classes[0] else _PRESENT
        chance = prediction.probabilities[model.classes[1] if coded else prediction.label]
        measurements.append(sr.Measurement(_CERTAINTY, round(100 * chance, 2), _PERCENT))
    parameters = [f"Model: {model.name}", f"SHA-256: {model.file.sha256}"]
    parameters += [f"Threshold: {model.threshold:.4g}"] if model.threshold else []
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(tracking_uid, f"{MAKER} result"),
        algorithm_id=sr.AlgorithmIdentification(MAKER, VERSION, parameters),
        measurements=measurements,
        qualitative_evaluations=[sr.QualitativeEvaluation(_PNEUMONIA, state)] if coded else [],
        source_images=[
            sr.SourceImageForMeasurementGroup(image.SOPClassUID, image.SOPInstanceUID)
            for image in shown
        ],
    )
    for comment in (summary(prediction, scope), *model.card.caveats.values(), NOTICE):
        group[0].ContentSequence.append(sr.TextContentItem(_COMMENT, comment, "CONTAINS"))
    device = sr.DeviceObserverIdentifyingAttributes(derived_uid(model.file.sha256), name=MAKER)
    context = sr.ObservationContext(
        observer_device_context=sr.ObserverContext(sr.CodedConcept.from_code(_DEVICE), device)
    )
    return sr.MeasurementReport(context, _PROCEDURE, [group])


def summary(prediction: Prediction, scope: str) -> str:
    """The result in words, such that a refusal cannot be read as a negative."""
    if prediction.status != "assessed":
        return f"NOT ASSESSED: {prediction.reason}. This is not a negative result. {scope}".strip()
    numbers = ", ".join(str(one.number) for one in prediction.slices[:SLICES_SHOWN])
    where = f"Most suspicious slices, counted from the head: {numbers}." if numbers else ""
    return " ".join(filter(None, (f"Result: {prediction.headline()}.", scope, where)))
