"""Deciding whether an image is an upright frontal chest film, from its tags and its pixels."""

import re
from functools import cache

import numpy as np

from pneumokit.imaging.preprocessing import Film, prepare
from pneumokit.imaging.scan import Scan, Tags
from pneumokit.inference.model_file import BUNDLED, ModelFile, open_model_file

FRONTAL = "frontal"
# The highest round figure that passes 99.5% of frontal validation films.
SURE_ENOUGH = 0.9

_LOOKS = {
    "lateral": "looks like a lateral view",
    "CT": "looks like a CT slice",
    "sideways": "looks sideways; turn it upright",
    "upside down": "looks upside down; turn it upright",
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


def refusal(scan: Scan, film: Film) -> str | None:
    """The check that an image fails, or None when it may be scored."""
    if reason := _tag_refusal(scan.tags):
        return reason
    if scan.frames > 1:
        return f"the file has {scan.frames} frames, and a chest film has one"
    width, height = film.area[2:]
    if min(width, height) < len(film.pixels) / 2:
        return f"at {width:.0f} x {height:.0f} pixels, the image is too small to judge"
    gate = _gate()
    size = gate.card.image_size
    looks = appearance(gate, film if len(film.pixels) >= size else prepare(scan, size))
    if looks.pop(FRONTAL) >= SURE_ENOUGH:
        return None
    return f"the image {_LOOKS[max(looks, key=looks.__getitem__)]}"


def appearance(gate: ModelFile, film: Film) -> dict[str, float]:
    """The probability that a gate network gives to each kind of image."""
    logits, _ = gate.run(film.resized(gate.card.image_size))
    probabilities = np.nan_to_num(gate.card.calibration.probabilities(logits))
    return dict(zip(gate.card.classes, probabilities.tolist(), strict=True))


def _tag_refusal(tags: Tags) -> str | None:
    # Only the matched term is quoted: the rest of a free-text tag could hold anything.
    if tags.modality not in _FILM_MODALITIES:
        named = tags.modality if re.fullmatch(r"[A-Z]{2,3}|RT[A-Z]+", tags.modality) else "another"
        return f"the DICOM modality is {named}, not a plain X-ray"
    if (part := _OTHER_PARTS.search(tags.body_part)) and not _CHEST.search(tags.body_part):
        return f"the DICOM body part is {part.group()}, not the chest"
    if (view := _NOT_FRONTAL.search(tags.view)) and not re.search(r"\b(PA|AP)\b.*LAT", tags.view):
        return f"the DICOM view is {view.group()}, not a frontal one"
    return None


@cache
def _gate() -> ModelFile:
    return open_model_file(BUNDLED / "gate.onnx")
