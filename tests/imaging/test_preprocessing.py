import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from making import chest
from PIL import Image, ImageDraw

from pneumokit.imaging.preprocessing import prepare
from pneumokit.imaging.reader import read_scan

sides = st.tuples(st.integers(0, 300), st.integers(0, 300))


def prepared(pixels):
    return prepare(read_scan(pixels), 128)


@given(down=sides, across=sides, shade=st.sampled_from([0, 90, 255]))
def test_a_border_changes_nothing_but_the_place(down, across, shade):
    plain = prepared(chest())
    framed = prepared(np.pad(chest(), (down, across), constant_values=shade))
    np.testing.assert_allclose(framed.area, np.add(plain.area, (across[0], down[0], 0, 0)), atol=3)
    assert np.abs(framed.pixels.astype(int) - plain.pixels).mean() < 3


def test_a_caption_in_the_border_goes_with_it():
    framed = Image.fromarray(np.pad(chest(), 100))
    ImageDraw.Draw(framed).text((60, 20), "PORTABLE CHEST 2020-01-01 AP", fill=255, font_size=36)
    np.testing.assert_array_equal(prepared(framed).pixels, prepared(chest()).pixels)


def test_a_saturated_mediastinum_does_not_cost_a_lung():
    film = chest().copy()
    film[:, 200:260] = 255
    assert prepared(film).area[2] > 0.95 * film.shape[1]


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
