"""Deciding whether an image is what a model is for, from its tags and its pixels."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from pneumokit.imaging.orientation import STANDARD
from pneumokit.imaging.pictures.ct_pictures import is_unwindowed
from pneumokit.imaging.pictures.photographs import is_photograph
from pneumokit.imaging.preprocessing.pipeline import Preprocessed, Preprocessing
from pneumokit.imaging.scan import CT, XRAY, Scan, Tags, Volume, modality_named
from pneumokit.inference.model_file import BUNDLED, ModelFile, open_model_file

FRONTAL = "frontal"
# The highest round figure that passes 99.5% of frontal validation films.
SURE_ENOUGH = 0.9
# No X-ray and 1 in 338 other images reach this; 159 of 160 CT slices do.
_SURE_ENOUGH_OF_CT = 0.05

_TRAIN_FOR_CT = (
    "This model reads X-rays; train one for CT with: pneumokit train CT_DATA --recipe ct"
)
_NOT_FOR_XRAYS = "the image is an X-ray, and this model reads CT"
_PHOTOGRAPH = "the image looks like a photograph of a film; give the original file or a scan"
_UNWINDOWED = (
    "the picture's values are neither Hounsfield units nor a lung window; give the DICOM slice"
)
_LOOKS = {
    "lateral": "looks like a lateral view",
    "CT": f"looks like a CT slice. {_TRAIN_FOR_CT}",
    "sideways": "looks sideways; turn it head up",
    "upside down": "looks upside down; turn it head up",
    "inverted": "looks inverted; bone should be white",
    "other": "does not look like a whole frontal chest film",
}
# Secondary captures and digitised films may be anything, so their pixels decide.
_FILM_MODALITIES = ("", "CR", "DX", "DR", "RG", "XR", "OT", "SC", "DF")
_CHEST = re.compile(r"CHEST|TH?ORAX|LUNG")
# Body parts are often free text in the local language, so only known others count against a film.
_OTHER_PARTS = re.compile(
    r"\b(ABDOMEN\w*|ANKLE|\w*ARM|BRAIN|BREAST|CALCANEUS|CLAVICLE|COCCYX|ELBOW|EXTREMITY|FEMUR|"
    r"FINGER|FOOT|HAND|HEAD|HIP|HUMERUS|JAW|KNEE|KUB|LEG|NECK|PATELLA|PELVIS|SACRUM|SCAPULA|"
    r"SHOULDER|SKULL|\w*SPINE|THIGH|THUMB|TIBIA|TOE|WRIST)\b"
)
_NOT_FRONTAL = re.compile(r"^(LL|RL|LLD|RLD|LLO|RLO|LAO|RAO|LPO|RPO)$|\bLAT|OBL|DECUB")


def modality_of(scan: Scan, film: Preprocessed) -> str:
    """`XRAY` or `CT`, by the file's own word or else by its look."""
    return scan.modality or (CT if _looks(scan, film)[CT] >= _SURE_ENOUGH_OF_CT else XRAY)


def modality_refusal(scan: Scan, modalities: Sequence[str]) -> str | None:
    """Why a file that states its modality is not for a model, which holds even without the gate."""
    if scan.modality in ("", *modalities):
        return None
    return f"the modality is CT. {_TRAIN_FOR_CT}" if scan.modality == CT else _NOT_FOR_XRAYS


def refusal(scan: Scan, film: Preprocessed, modality: str = XRAY) -> str | None:
    """The check that an image fails as a frontal chest film or a chest CT, or None."""
    if reason := _tag_refusal(scan.tags, modality):
        return reason
    if scan.tags.for_processing:
        return "the DICOM image is FOR PROCESSING, a detector's raw data; send the processed film"
    if isinstance(scan, Volume):  # Reading it has found the lungs.
        return None
    if scan.frames > 1:
        return f"the file has {scan.frames} frames, and a chest film has one"
    width, height = film.placement.area[2:]
    if min(width, height) < len(film.pixels) / 2:
        return f"at {width:.0f} x {height:.0f} pixels, the image is too small to judge"
    looks = _looks(scan, film)
    if modality == CT:
        if looks[CT] >= _SURE_ENOUGH_OF_CT:
            return _UNWINDOWED if is_unwindowed(scan) else None
        return _NOT_FOR_XRAYS if looks[FRONTAL] > 0.5 else "the image does not look like a chest CT"
    if looks.pop(FRONTAL) >= SURE_ENOUGH:
        # A detector's own film may be collimated askew.
        from_detector = scan.format == "DICOM" and scan.modality == XRAY
        return _PHOTOGRAPH if not from_detector and is_photograph(scan.greys()) else None
    look = max(looks, key=looks.__getitem__)
    if look in ("sideways", "upside down") and scan.tags.orientation not in ("", STANDARD):
        return f"the pixels disagree with PatientOrientation: turned as it says, they look {look}"
    return f"the image {_LOOKS[look]}"


def is_something_else(tags: Tags) -> bool:
    """Whether the header says that this is neither a chest film nor a CT series."""
    modality = modality_named(tags.modality) or XRAY
    return (modality == CT and tags.scout) or bool(_tag_refusal(replace(tags, view=""), modality))


def _looks(scan: Scan, film: Preprocessed) -> dict[str, float]:
    gate = _gate()
    size = gate.card.image_size
    fine_enough = film if len(film.pixels) >= size else Preprocessing(size).apply(scan)[0]
    return appearance(gate, fine_enough)


def appearance(gate: ModelFile, film: Preprocessed) -> dict[str, float]:
    """The probability that a gate network gives to each kind of image."""
    logits = gate.run(film.resized(gate.card.image_size))["logits"]
    probabilities = np.nan_to_num(gate.card.calibration.probabilities(logits))
    return dict(zip(gate.card.classes, probabilities.tolist(), strict=True))


def _tag_refusal(tags: Tags, modality: str) -> str | None:
    # Only the matched term is quoted: the rest of a free-text tag could hold anything.
    if tags.modality not in _FILM_MODALITIES and modality_named(tags.modality) != modality:
        named = tags.modality if re.fullmatch(r"[A-Z]{2,3}|RT[A-Z]+", tags.modality) else "another"
        return f"the DICOM modality is {named}, not {'CT' if modality == CT else 'a plain X-ray'}"
    if modality == CT:  # One CT often covers several parts, and is tagged with any of them.
        return None
    if (part := _OTHER_PARTS.search(tags.body_part)) and not _CHEST.search(tags.body_part):
        return f"the DICOM body part is {part.group()}, not the chest"
    if (view := _NOT_FRONTAL.search(tags.view)) and not re.search(r"\b(PA|AP)\b.*LAT", tags.view):
        return f"the DICOM view is {view.group()}, not a frontal one"
    return None


@cache
def _gate() -> ModelFile:
    return open_model_file(BUNDLED / "gate.onnx")
