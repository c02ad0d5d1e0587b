import numpy as np
import pydicom
import pytest
from making import SAMPLES, chest, dicom, texture
from PIL import Image, ImageOps
from pydicom import uid
from sklearn.datasets import load_sample_images

from pneumokit.datasets.reading.loading import load_cases


@pytest.mark.parametrize(
    ("alter", "reason"),
    [
        (np.rot90, "sideways"),
        (lambda film: np.rot90(film, 3), "sideways"),
        (lambda film: film[::-1], "upside down"),
        (lambda film: 255 - film, "inverted"),
        (lambda film: film[::12, ::12], "too small"),
        (lambda film: film[:, :230], "look"),
        (lambda _: texture(0, 300), "look"),
    ],
)
def test_a_film_that_is_not_upright_and_whole_is_refused_unless_forced(bundled, alter, reason):
    prediction = bundled.predict(alter(chest()))
    assert (prediction.status, prediction.label, prediction.probabilities) == (
        "not_assessed",
        None,
        None,
    )
    assert reason in prediction.reason
    assert bundled.predict(alter(chest()), force=True).status == "assessed"


@pytest.mark.parametrize(
    ("tags", "reason"),
    [
        ({"Modality": "CT"}, "modality is CT"),
        ({"BodyPartExamined": "LSPINE"}, "body part is LSPINE"),
        ({"ViewPosition": "LL"}, "view is LL"),
        ({"PresentationIntentType": "FOR PROCESSING"}, "FOR PROCESSING"),
        ({"SOPClassUID": uid.DigitalXRayImageStorageForProcessing}, "FOR PROCESSING"),
        ({"PatientOrientation": ["R", "H"]}, "disagree with PatientOrientation"),
        ({"PatientOrientation": ["F", "R"]}, "disagree with PatientOrientation"),
    ],
)
def test_dicom_tags_count_against_a_film(bundled, tags, reason):
    assert reason in bundled.predict(dicom(chest(), **tags)).reason


@pytest.mark.parametrize("part", ["CHEST", "THORAX", "CHESTABDOMEN", "PECHO", ""])
def test_chest_tags_in_any_wording_pass(bundled, part):
    assert (
        bundled.predict(dicom(chest(), BodyPartExamined=part, ViewPosition="AP")).status
        == "assessed"
    )


def test_chest_tags_do_not_carry_other_pixels_through(bundled):
    leg = pydicom.dcmread(SAMPLES / "RG3_UNCR.dcm").pixel_array
    dataset = dicom(leg, "MONOCHROME1", BodyPartExamined="CHEST", ViewPosition="PA")
    assert bundled.predict(dataset).status == "not_assessed"


def test_several_frames_and_photographs_are_refused(bundled):
    assert "2 frames" in bundled.predict(dicom(np.stack([chest()] * 2))).reason
    assert [p.status for p in bundled.predict(load_sample_images().images)] == ["not_assessed"] * 2


def hung(degrees, surround):
    film = ImageOps.expand(Image.fromarray(chest()), 45, surround)
    return np.asarray(film.rotate(degrees, Image.Resampling.BILINEAR, fillcolor=surround))


@pytest.mark.parametrize("degrees", [-5, 0, 2])
def test_a_photograph_of_a_film_on_a_light_box_is_refused(bundled, degrees):
    box = hung(degrees, 235)
    down, across = (np.linspace(-1, 1, side) ** 2 for side in box.shape)
    noise = np.random.default_rng(0).normal(0, 2, box.shape)
    photograph = box * (1 - 0.12 * np.add.outer(down, across)) + noise
    assert "photograph" in bundled.predict(photograph).reason


@pytest.mark.parametrize(("degrees", "surround"), [(3, 0), (0, 255)])
def test_a_film_that_software_rotated_or_framed_is_no_photograph(bundled, degrees, surround):
    assert bundled.predict(hung(degrees, surround)).status == "assessed"


def test_other_hospitals_frontal_films_pass_and_their_laterals_and_ct_do_not(bundled, data):
    cases = [case for case in load_cases(data / "cohen").cases if case.split != "train"]
    refused = np.array(
        [p.status == "not_assessed" for p in bundled.predict([c.path for c in cases])]
    )
    frontal = np.array([case.columns["view"] in ("AP", "PA") for case in cases])
    assert refused[frontal].mean() < 0.01
    assert refused[~frontal].mean() >= 0.95
