"""The structured report, on template TID 1500."""

from typing import Any

from highdicom import sr
from pydicom import Dataset
from pydicom.sr.coding import Code

from pneumokit.clinic.dicom.result import VERSION, Result
from pneumokit.clinic.dicom.segmentation import OPACITY
from pneumokit.clinic.dicom.source_reference import derived_uid
from pneumokit.clinic.negative_class import negative_class
from pneumokit.datasets.labels import detects_pneumonia
from pneumokit.imaging.scan import MAKER
from pneumokit.inference.prediction import Prediction, notice

_PNEUMONIA = Code("233604007", "SCT", "Pneumonia")
_PRESENT, _ABSENT = Code("52101004", "SCT", "Present"), Code("272519000", "SCT", "Absent")
_INDETERMINATE = Code("82334004", "SCT", "Indeterminate")
_CERTAINTY = Code("111012", "DCM", "Certainty of Finding")
_PROBABILITY = Code("122157", "DCM", "Probability")
_PERCENT = Code("%", "UCUM", "Percent")
_FINDING = Code("121071", "DCM", "Finding")
_COMMENT = Code("121106", "DCM", "Comment")
_DEVICE = Code("121007", "DCM", "Device")
_EXTENT = Code("260858005", "SCT", "Extent")
_SITES = {
    "whole": Code("39607008", "SCT", "Lung"),
    "upper": Code("281392002", "SCT", "Upper zone of lung"),
    "middle": Code("281393007", "SCT", "Middle zone of lung"),
    "lower": Code("281394001", "SCT", "Lower zone of lung"),
}
_SIDES = {
    "right": Code("24028007", "SCT", "Right"),
    "left": Code("7771000", "SCT", "Left"),
    "both": Code("51440002", "SCT", "Bilateral"),
}
_PROCEDURE = Code("363679005", "SCT", "Imaging procedure")


def structured_report(result: Result, summary: str, attributes: dict[str, Any]) -> Dataset:
    """An Enhanced SR, which is the simplest SOP class that holds numbers."""
    model, images = result.model, result.images
    parameters = [f"Model: {model.name}", f"SHA-256: {model.file.sha256}"]
    if model.threshold:
        parameters.append(f"Threshold: {model.threshold:.4g}")
    tracking_uid = derived_uid(result.series_uid(), *images)
    group = sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(tracking_uid, f"{MAKER} result"),
        algorithm_id=sr.AlgorithmIdentification(MAKER, VERSION, parameters),
        measurements=_measurements(result),
        qualitative_evaluations=_evaluations(result),
        source_images=[
            sr.SourceImageForMeasurementGroup(image.SOPClassUID, image.SOPInstanceUID)
            for image in result.key_images
        ],
    )
    for comment in (summary, *model.card.caveats.values(), notice(model.classes)):
        group[0].ContentSequence.append(sr.TextContentItem(_COMMENT, comment, "CONTAINS"))
    device = sr.DeviceObserverIdentifyingAttributes(derived_uid(model.file.sha256), name=MAKER)
    observer = sr.ObserverContext(sr.CodedConcept.from_code(_DEVICE), device)
    context = sr.ObservationContext(observer_device_context=observer)
    content = sr.MeasurementReport(context, _PROCEDURE, [group])
    report = sr.EnhancedSR(list(images.values()), content, is_complete=True, **attributes)
    # Added afterwards, since highdicom copies and searches the whole tree several times.
    items = report.ContentSequence[-1].ContentSequence[0].ContentSequence
    first = next(i for i, item in enumerate(items) if item.RelationshipType == "CONTAINS")
    after = first + sum(item.ValueType == "NUM" for item in items)
    for place, extent in enumerate(_extents(result.prediction), after):
        items.insert(place, extent[0])
    return report


def _evaluations(result: Result) -> list[sr.QualitativeEvaluation]:
    """Pneumonia as a coded finding. Any other predicted class is given only in the comment."""
    classes = result.model.classes
    if not detects_pneumonia(classes):
        return []
    states = {None: _INDETERMINATE, classes[0]: _ABSENT, classes[1]: _PRESENT}
    return [sr.QualitativeEvaluation(_PNEUMONIA, states[result.prediction.label])]


def _measurements(result: Result) -> list[sr.Measurement]:
    classes = result.model.classes
    label, probabilities = result.prediction.label, result.prediction.probabilities
    if label is None or probabilities is None:
        return []
    found = []
    if detects_pneumonia(classes):
        probability = _percentage(_PROBABILITY, probabilities[classes[1]])
        of_pneumonia = sr.CodeContentItem(_FINDING, _PNEUMONIA, "HAS CONCEPT MOD")
        probability[0].ContentSequence = sr.ContentSequence([of_pneumonia])
        found.append(probability)
    # PS3.16 defines certainty for a finding that was detected, and a negative has none.
    if label != negative_class(classes):
        found.append(_percentage(_CERTAINTY, probabilities[label]))
    return found


def _extents(prediction: Prediction) -> list[sr.Measurement]:
    """The opaque share of both lungs, of each lung, and of each zone."""
    if prediction.extent is None:
        return []
    parts = [(prediction.extent, sr.FindingSite(_SITES["whole"], _SIDES["both"]))]
    for side, lung in prediction.lungs.items():
        shares = {"whole": lung["extent"], **(lung["zones"] or {})} if lung else {}
        parts += [(own, sr.FindingSite(_SITES[n], _SIDES[side])) for n, own in shares.items()]
    found = [_percentage(_EXTENT, share, [site]) for share, site in parts]
    for one in found:
        one[0].ContentSequence.append(sr.CodeContentItem(_FINDING, OPACITY, "HAS CONCEPT MOD"))
    return found


def _percentage(
    name: Code, share: float, sites: list[sr.FindingSite] | None = None
) -> sr.Measurement:
    return sr.Measurement(name, round(100 * share, 2), _PERCENT, finding_sites=sites)
