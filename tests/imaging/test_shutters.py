import numpy as np
import pytest
from making import chest, dicom, unit

from pneumokit.imaging.preprocessing.pipeline import Preprocessing
from pneumokit.imaging.reader import read_scan

ROWS, COLUMNS = np.indices((100, 140)) + 1
PLATE = (1000 + ROWS + COLUMNS).astype("u2")


def rectangle(left, right, upper, lower):
    return {
        "ShutterShape": "RECTANGULAR",
        "ShutterLeftVerticalEdge": left,
        "ShutterRightVerticalEdge": right,
        "ShutterUpperHorizontalEdge": upper,
        "ShutterLowerHorizontalEdge": lower,
    }


CIRCLE = {
    "ShutterShape": "CIRCULAR",
    "CenterOfCircularShutter": [45, 80],
    "RadiusOfCircularShutter": 40,
}
TRIANGLE = {"ShutterShape": "POLYGONAL", "VerticesOfThePolygonalShutter": [1, 1, 1, 120, 60, 1]}
IN_CIRCLE = np.hypot(ROWS - 45, COLUMNS - 80) < 40.5


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    ("shutter", "inside"),
    [
        (rectangle(11, 500, -5, 70), (COLUMNS >= 11) & (ROWS <= 70)),
        (CIRCLE, IN_CIRCLE),
        (TRIANGLE, 2 * ROWS + COLUMNS <= 122),
        (
            rectangle(1, 90, 1, 100) | CIRCLE | {"ShutterShape": ["RECTANGULAR", "CIRCULAR"]},
            IN_CIRCLE & (COLUMNS <= 90),
        ),
        (CIRCLE | {"ShutterShape": ["RECTANGULAR", "CIRCULAR"]}, IN_CIRCLE),
    ],
)
def test_what_a_shutter_hides_is_black(photometric, shutter, inside):
    pixels = read_scan(dicom(PLATE, photometric, **shutter)).pixels
    assert np.mean((pixels > pixels.min()) == inside) > 0.99


@pytest.mark.parametrize(
    "shutter",
    [
        {"ShutterShape": "RECTANGULAR"},
        rectangle(0, 0, 0, 0),
        rectangle(90, 10, 1, 100),
        rectangle(None, 90, 1, 100),
        rectangle(500, 900, 1, 100),
        CIRCLE | {"RadiusOfCircularShutter": -40},
        CIRCLE | {"CenterOfCircularShutter": 45},
        TRIANGLE | {"VerticesOfThePolygonalShutter": [1, 1, 1, 120, 60]},
        TRIANGLE | {"VerticesOfThePolygonalShutter": [1, 1, 90, 120]},
    ],
)
def test_a_malformed_shutter_is_ignored(shutter):
    np.testing.assert_allclose(unit(read_scan(dicom(PLATE, **shutter)).pixels), unit(PLATE), 1e-5)


def test_a_turned_film_behind_a_shutter_is_prepared_like_the_film_alone():
    height, width = chest().shape
    plate = np.random.default_rng(0).integers(0, 256, (height + 400, width + 400), "u1")
    plate[101 : 101 + height, 51 : 51 + width] = np.fliplr(chest())
    tags = rectangle(52, 51 + width, 102, 101 + height) | {"PatientOrientation": ["R", "F"]}
    film = Preprocessing(128).apply(read_scan(dicom(plate, **tags), detail=336))[0]
    assert (
        np.abs(
            film.pixels.astype(int) - Preprocessing(128).apply(read_scan(chest()))[0].pixels
        ).mean()
        < 3
    )
