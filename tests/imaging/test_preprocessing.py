import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from making import chest, phantom
from PIL import Image, ImageDraw

from pneumokit.imaging.preprocessing.pipeline import Preprocessing
from pneumokit.imaging.reader import read_scan

sides = st.tuples(st.integers(0, 300), st.integers(0, 300))


def prepared(pixels):
    return Preprocessing(128).apply(read_scan(pixels))[0]


@given(down=sides, across=sides, shade=st.sampled_from([0, 90, 255]))
def test_a_border_changes_nothing_but_the_place(down, across, shade):
    plain = prepared(chest())
    framed = prepared(np.pad(chest(), (down, across), constant_values=shade))
    np.testing.assert_allclose(
        framed.placement.area, np.add(plain.placement.area, (across[0], down[0], 0, 0)), atol=3
    )
    assert np.abs(framed.pixels.astype(int) - plain.pixels).mean() < 3


@pytest.mark.parametrize(
    "pads", [((90, 90), (90, 90)), ((0, 0), (200, 0)), ((0, 150), (0, 0)), ((30, 120), (0, 60))]
)
@pytest.mark.parametrize(
    ("shade", "noise", "ramp"), [(20, 5, 0), (230, 5, 0), (128, 15, 0), (0, 10, 0), (200, 4, 70)]
)
def test_a_noisy_or_shaded_margin_is_not_part_of_the_film(pads, shade, noise, ramp):
    exposed = 1.0 * chest()[15:-15, 15:-15]  # Without its own collimation.
    film = np.pad(exposed, pads, constant_values=np.nan)
    slope = np.indices(film.shape).sum(axis=0) / sum(film.shape) - 0.5
    margin = np.random.default_rng(0).normal(shade + ramp * slope, noise).clip(0, 255)
    plate = prepared(np.where(np.isnan(film), margin, film))
    expected = np.add(prepared(exposed).placement.area, (pads[1][0], pads[0][0], 0, 0))
    np.testing.assert_allclose(plate.placement.area, expected, atol=4)


def test_a_noisy_films_anatomy_and_a_cropped_ct_slices_chest_wall_are_no_margin():
    noise = np.random.default_rng(0).normal(0, 8, chest().shape)
    np.testing.assert_allclose(
        prepared(chest() + noise).placement.area, prepared(chest()).placement.area, atol=15
    )
    wall = phantom(size=400, slices=1)[0, 70:330, 45:355].clip(-1350, 150)
    assert prepared(wall + 4 * noise[:260, :310]).placement.area == (0, 0, 310, 260)


def test_a_line_that_shrinking_blends_with_the_border_is_trimmed():
    film = chest().repeat(2, axis=0).repeat(2, axis=1)[:-1]
    plain, framed = (
        Preprocessing(160).apply(read_scan(pixels, detail=336))[0].pixels.astype(int)
        for pixels in (film, np.pad(film, ((0, 101), (0, 0))))
    )
    assert np.abs(framed[-1] - plain[-1]).mean() < 3


def test_a_caption_in_the_border_goes_with_it():
    framed = Image.fromarray(np.pad(chest(), 100))
    ImageDraw.Draw(framed).text((60, 20), "PORTABLE CHEST 2020-01-01 AP", fill=255, font_size=36)
    np.testing.assert_array_equal(prepared(framed).pixels, prepared(chest()).pixels)


def test_a_saturated_mediastinum_does_not_cost_a_lung():
    film = chest().copy()
    film[:, 200:260] = 255
    assert prepared(film).placement.area[2] > 0.95 * film.shape[1]


@given(gain=st.floats(0.01, 200), offset=st.floats(-2000, 2000))
def test_the_scale_of_the_greys_does_not_matter(gain, offset):
    difference = (
        prepared(chest() * gain + offset).pixels.astype(int) - prepared(1.0 * chest()).pixels
    )
    assert np.abs(difference).max() <= 1


def test_a_marker_far_brighter_than_the_film_does_not_flatten_it():
    film = chest().astype("u2")
    film[10:40, 10:60] = 65535
    assert np.abs(prepared(film).pixels[20:].astype(int) - prepared(chest()).pixels[20:]).mean() < 2
