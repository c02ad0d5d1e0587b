import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from outline_making import lungs_of
from scipy import ndimage

from pneumokit.imaging.ages import header_age, years
from pneumokit.imaging.preprocessing.pipeline import Placement
from pneumokit.inference.extent import impression, measure
from pneumokit.inference.outline import Outline, components

RIGHT, LEFT = lungs_of(0, 48)
ROWS = np.indices(RIGHT.shape)[0]
WHOLE = Placement(480, 480, (0, 0, 480, 480))


def outline(lungs=RIGHT | LEFT, opacity=RIGHT & False, placement=WHOLE):
    log_odds = (np.where(mask, 5, -5).astype("f4") for mask in (lungs, opacity))
    return Outline.from_log_odds(*log_odds, placement, frontal=True)


def below(lung, share):
    """The lowest `share` of a lung's height."""
    top, bottom = ROWS[lung].min(), ROWS[lung].max() + 1
    return lung & (bottom - share * (bottom - top) <= ROWS + 0.5)


@given(arrays(bool, (9, 13)))
def test_components_are_scipys(mask):
    ours, (theirs, count) = components(mask), ndimage.label(mask)
    assert np.array_equal(ours > 0, mask)
    assert len(set(zip(ours[mask], theirs[mask], strict=True))) == len(set(ours[mask])) == count


def test_opacity_on_the_images_left_is_in_the_right_lung_and_its_lower_zone():
    opacity = below(RIGHT, 1 / 3)
    found = measure(outline(opacity=opacity))
    assert found["extent"] == pytest.approx(opacity.sum() / (RIGHT | LEFT).sum(), abs=0.01)
    zones = {"upper": 0, "middle": 0, "lower": 1}
    assert found["lungs"]["right"]["zones"] == pytest.approx(zones, abs=0.05)
    assert found["lungs"]["left"] == {"extent": 0, "zones": dict.fromkeys(zones, 0)}


def test_the_label_map_lies_on_the_source_and_agrees_with_the_extent():
    one = outline(opacity=below(LEFT, 0.5), placement=Placement(700, 500, (100, 10, 480, 480)))
    labels = one.label_map()
    assert (labels.shape, set(np.unique(labels))) == ((500, 700), {0, 1, 2, 4})
    assert ((labels[15:490:10, 105:580:10] == 1) == RIGHT).all()
    assert (labels > 2).sum() / (labels > 0).sum() == pytest.approx(
        measure(one)["extent"], abs=0.005
    )


def test_gas_below_the_lungs_and_specks_of_opacity_are_dropped_and_joined_lungs_are_parted():
    lungs, speck = RIGHT | LEFT, RIGHT & False
    lungs[45:47, 30:34] = lungs[20, 15:35] = speck[24, 13] = True
    labels = outline(lungs, speck).label_map(48, 48)
    assert not labels[45:47].any()
    assert (labels[RIGHT] == 1).all()
    assert (labels[LEFT] == 2).all()


@pytest.mark.parametrize(
    ("lungs", "fault"),
    [
        (RIGHT | LEFT, None),
        (RIGHT & False, "no lung was found"),
        (RIGHT, "only one lung was found"),
        (RIGHT | below(LEFT, 0.35), "the lungs' outline has no plausible shape"),
    ],
)
def test_a_failed_outline_says_why(lungs, fault):
    assert outline(lungs).fault == fault


@given(arrays("f4", (2, 6, 6), elements=st.floats(-9, 9, width=32)), st.booleans())
def test_any_output_of_a_network_gives_a_fault_or_a_measure_and_a_sentence(values, frontal):
    smooth = ndimage.zoom(values, (1, 4, 4), order=1)
    one = Outline.from_log_odds(*smooth, WHOLE, frontal=frontal)
    if not one.fault:
        found = measure(one)
        assert 0 <= found["extent"] <= 1
        assert impression(found, "pneumonia", True, None).endswith("lungs.")


@pytest.mark.parametrize(
    ("opacity", "positive", "sentence"),
    [
        (
            below(RIGHT, 0.6),
            True,
            r"Opacity in the right middle and lower zones; 3\d% of the lungs",
        ),
        (below(RIGHT, 0.3) | below(LEFT, 0.3), True, "Opacity in both lower zones;"),
        (RIGHT | LEFT, True, "Opacity in all zones of both lungs; 100%"),
        (
            below(LEFT, 0.3),
            False,
            "Called clear, although opacity is outlined in the left lower zone",
        ),
        (RIGHT & False, True, "Called ill, but not localised"),
        (RIGHT & False, False, "No opacity is outlined"),
    ],
)
def test_the_sentence_reconciles_the_call_and_the_outline(opacity, positive, sentence):
    said = impression(
        measure(outline(opacity=opacity)), "ill" if positive else "clear", positive, None
    )
    assert re.match(sentence, said)


def test_the_chest_holds_the_heart_and_not_the_shoulders():
    chest = outline().chest()
    assert chest[RIGHT | LEFT].all()
    assert chest[30, 24]
    assert not np.r_[chest[:3], chest[:, :3].T, chest[-1:]].any()


def test_ages_are_read_as_people_and_headers_write_them():
    written = ["7", "058Y", "006M", "18 months", "4,5 yrs", "90+", "", "n/a", "412", "-1"]
    assert list(map(years, written)) == [7, 58, 0.5, 1.5, 4.5, 90, None, None, None, None]
    assert header_age("", "20200101", "20230101") == pytest.approx(3, abs=0.01)
    assert header_age("000Y", "", "") is header_age("", "19000101", "19000105") is None
