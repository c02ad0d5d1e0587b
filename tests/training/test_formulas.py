import math

import cv2
import numpy as np
import pytest
import torch
from making import chest

from pneumokit.imaging.preprocessing.clahe import clahe
from pneumokit.inference.outputs.classification import class_loss
from pneumokit.training.fitting.objective import class_weights
from pneumokit.training.fitting.schedule import is_over, learning_rate
from pneumokit.training.networks.heads import HEADS
from pneumokit.training.recipe_files import load_recipe


def history(*losses):
    return [{"validation_loss": loss} for loss in losses]


def test_ipef_weights_of_a_worked_example():
    # 0.1 + 0.9 / e^0.6, 0.1 + 0.9 / e^2.4 and 0.1 + 0.9 / e^3, for shares of 10, 40 and 50%.
    weights = class_weights(load_recipe("ipef-resnet18-weighted"), np.array([10, 40, 50]))
    assert weights.tolist() == pytest.approx([0.593930, 0.181646, 0.144808], abs=1e-6)
    assert class_weights(load_recipe("ipef-resnet18-plain"), np.array([10, 90])).tolist() == [1, 1]


def test_the_weighted_loss_is_divided_by_the_batch_size():
    logits = torch.tensor([[0.0, 0.0], [0.0, math.log(3)]])
    loss = class_loss(logits, torch.tensor([0, 1]), torch.tensor([0.5, 0.1]), 0)
    assert loss.item() == pytest.approx((0.5 * math.log(2) + 0.1 * math.log(4 / 3)) / 2)


@pytest.mark.parametrize(
    ("head", "shape"), [("standard", (256, 7)), ("multiscale", (288, 7)), ("strided", (256, 4))]
)
def test_the_mish_heads_have_their_shapes_and_mishs_floor(head, shape):
    torch.manual_seed(0)
    features = HEADS[f"mish-{head}"](8)(torch.randn(4, 8, 7, 7))
    assert features.shape[1:3] == shape
    assert features.min().item() == pytest.approx(-0.30884, abs=1e-4)


def test_the_step_schedule_halves_every_five_epochs():
    rates = [
        learning_rate(load_recipe("ipef-vgg16-plain"), history(*[1] * n), 0) for n in (0, 4, 5, 29)
    ]
    assert rates == pytest.approx([0.01, 0.01, 0.005, 0.01 / 32])


def test_the_plateau_schedule_cuts_after_five_epochs_without_gain_and_stops_after_ten():
    recipe = load_recipe("transfer-custom")
    stalled = [history(0.9, 0.5, *[0.6] * waited) for waited in (4, 5, 9, 10)]
    assert [learning_rate(recipe, past, 0) for past in stalled] == pytest.approx(
        [1e-3, 2e-4, 2e-4, 4e-5]
    )
    assert [is_over(recipe, past) for past in stalled] == [False, False, False, True]
    assert learning_rate(load_recipe("mish-densenet201-standard"), history(*range(40)), 0) == 5e-7


@pytest.mark.parametrize("limit", [2, 4])
def test_clahe_matches_opencv(limit):
    film = np.ascontiguousarray(chest()[:384, :384])
    expected = cv2.createCLAHE(limit, (8, 8)).apply(film)
    assert np.abs(clahe(film, limit).astype(int) - expected).mean() < 2
    assert np.abs(film.astype(int) - expected).mean() > 10
