import platform
import resource
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import logit
from torch.nn import functional

from pneumokit.datasets.cases import Case
from pneumokit.inference.card import Output
from pneumokit.inference.outputs.lesions import LesionMap
from pneumokit.training.fitting.augmentation import augment
from pneumokit.training.fitting.cutmix import cutmix
from pneumokit.training.fitting.depthwise import StridedDepthwise, quick_depthwise
from pneumokit.training.fitting.device import has_fast_bfloat16, keeping_freed_memory
from pneumokit.training.fitting.objective import Objective, short_of_boxes
from pneumokit.training.fitting.sampling import draw, sampling_weights
from pneumokit.training.networks.network import Network
from pneumokit.training.preparing.cache import Cache
from pneumokit.training.preparing.examples import Batch, Examples
from pneumokit.training.recipe_files import load_recipe

SMALL = load_recipe("default", {"backbone": "small-narrow", "image_size": 32})


def with_lesion_map(classes=2, recipe=SMALL):
    network = Network(recipe, classes, pretrained=False)
    return network.with_outputs([Output("maps", "lesions", ("lesion",))], recipe).eval()


def test_each_film_is_altered_differently_and_its_mask_moves_with_it():
    torch.manual_seed(0)
    films = torch.zeros(16, 1, 56, 56)
    films[..., 10:24, 8:20] = 1
    altered, masks = augment(films, {"": films}, replace(SMALL.augment, text=0))
    masks = masks[""]
    assert len({mask.numpy().tobytes() for mask in masks}) == 16
    assert ((altered > 0.5) == (masks > 0.5)).float().mean() > 0.99


@pytest.mark.parametrize(("side", "kernel"), [(8, 3), (7, 3), (9, 5), (1, 3)])
def test_the_quick_depthwise_gradient_is_pytorchs(side, kernel):
    features = torch.randn(2, 4, side, side + 1, requires_grad=True)
    weights = torch.randn(4, 1, kernel, kernel, requires_grad=True)
    outputs = (
        StridedDepthwise.apply(features, weights),
        functional.conv2d(features, weights, None, 2, kernel // 2, 1, 4),
    )
    ours, theirs = (
        torch.autograd.grad(output.square().sum(), (features, weights)) for output in outputs
    )
    torch.testing.assert_close(ours, theirs, atol=1e-3, rtol=1e-4)


def test_only_boxed_films_teach_the_lesion_map():
    maps, masks = torch.zeros(2, 1, 8, 8, requires_grad=True), torch.zeros(2, 1, 56, 56)
    masks[0, :, :28] = 1
    LesionMap().loss(maps, masks, torch.tensor([[1.0], [0]])).backward()
    assert maps.grad[0, :, :4].max() < 0 < maps.grad[0, :, 4:].min()
    assert not maps.grad[1].any()


def test_the_vote_moves_the_odds_of_being_ill_and_not_those_between_findings():
    logits, maps = torch.tensor([[1.0, 0.5, -1]]), torch.full((1, 1, 4, 4), -1.3)
    assert LesionMap().vote(maps).item() == pytest.approx(2)
    before, after = (
        own.softmax(1)[0].numpy()
        for own in (
            logits,
            with_lesion_map(3, replace(SMALL, lesion_vote=0.25)).with_votes(
                logits, {"lesions": maps}
            ),
        )
    )
    assert logit(1 - after[0]) == pytest.approx(0.75 * logit(1 - before[0]) + 0.25 * 2, abs=1e-5)
    assert after[1] / after[2] == pytest.approx(before[1] / before[2])


def test_a_network_answers_with_its_maps_vote():
    network = with_lesion_map()
    films = 255 * torch.rand(2, 1, 32, 32)
    before = network(films)[0].diff()
    network.lesions[-1].bias.data += 1
    gain = network(films)[0].diff() - before
    assert gain.flatten().tolist() == pytest.approx([2 * SMALL.lesion_vote] * 2, abs=1e-5)


def test_a_data_set_is_short_of_boxes_when_most_of_its_ill_films_have_none():
    kinds = [("a", 0, ""), ("a", 1, ""), ("b", 0, ""), ("b", 1, ""), ("b", 1, ""), ("b", 1, "")]
    assert short_of_boxes(examples_of(kinds, boxed=[1, 5])).tolist() == [False] * 2 + [True] * 4


def test_the_classifier_makes_up_for_the_vote_only_in_a_data_set_short_of_boxes(tmp_path):
    cache = Cache(tmp_path / "films", 32, {"lesions": (1, 56, 56)})
    np.array([(np.eye(32), 0)] * 4, cache.row).tofile(cache.path)
    kinds = [("boxed", 0, ""), ("boxed", 1, ""), ("bare", 0, ""), ("bare", 1, "")]
    examples, network = replace(examples_of(kinds, boxed=[1]), cache=cache), with_lesion_map()
    objective = Objective(network, SMALL, examples)

    def losses_of_the_clear_films():
        batches = examples.batches(np.array([[0], [2]]), torch.device("cpu"), objective.labels)
        return [objective(batch)[0].item() for batch in batches]

    before = losses_of_the_clear_films()
    network.lesions[-1].bias.data += 1
    after = losses_of_the_clear_films()
    assert after[0] == before[0]
    assert after[1] > before[1] + 0.1


def examples_of(kinds, boxed=()):
    """A film for each (data set, class, view)."""
    cases = [
        Case(
            Path(),
            str(label),
            data_set=name,
            boxes=((0, 0, 2, 2),) * (place in boxed),
            columns={"view": view},
        )
        for place, (name, label, view) in enumerate(kinds)
    ]
    return Examples(None, ("0", "1"), np.arange(len(kinds)), cases)


def drawn(kinds, count, **settings):
    """How often each kind is drawn."""
    examples = examples_of(kinds)
    shares = sampling_weights(examples, load_recipe("default", settings))
    return Counter(kinds[pick] for pick in draw(shares, count, np.random.default_rng(0)))


def test_balanced_draws_even_out_classes_inside_each_data_set():
    counts = {("a", 0, ""): 90, ("a", 1, ""): 10, ("b", 0, ""): 20, ("b", 1, ""): 60}
    kinds = list(Counter(counts).elements())
    assert list(drawn(kinds, 4000, class_balance=1).values()) == pytest.approx([1000] * 4, abs=20)
    assert drawn(kinds, 4000, class_balance=0.5)["a", 1, ""] == pytest.approx(500, abs=20)
    assert drawn(kinds, 180, balance=False) == counts


def test_a_balanced_column_no_longer_predicts_the_class():
    counts = {("a", 0, "AP"): 20, ("a", 0, "PA"): 80, ("a", 1, "AP"): 40, ("a", 1, "PA"): 10}
    found = drawn(
        list(Counter(counts).elements()), 3000, class_balance=1, balance_by=["View Position"]
    )
    assert [found[kind] for kind in counts] == pytest.approx([600, 900, 600, 900], abs=20)


def test_cutmix_moves_only_the_boxed_finding_and_stays_inside_its_data_set():
    films = torch.tensor([200.0, 10, 20, 90])[:, None, None, None].expand(4, 1, 56, 56)
    masks = torch.zeros(4, 1, 56, 56)
    kinds = [("adults", 1, ""), ("adults", 0, ""), ("adults", 0, ""), ("children", 0, "")]
    masks[0, 0, 10:30, 10:30] = 1
    torch.manual_seed(0)
    batch = Batch(np.arange(4), films, None, {"lesions": masks}, {})
    mixed = cutmix(batch, examples_of(kinds, boxed=[0]), 1)
    assert mixed[0, 0, 20, 20] >= 105
    assert mixed[0, 0, 50, 50] in (10, 20)
    assert sorted(len(film.unique()) > 1 for film in mixed[1:3]) == [False, True]
    assert mixed[1:3].max() <= 20
    assert (mixed[3] == 90).all()


def test_the_private_parts_of_pytorch_and_glibc_that_we_use_are_still_there(monkeypatch):
    assert has_fast_bfloat16(torch.device("cpu")) in (True, False)
    layer, calls = torch.nn.Conv2d(4, 4, 3, 2, 1, groups=4, bias=False), []
    monkeypatch.setattr(StridedDepthwise, "apply", lambda *given: calls.append(given))
    with quick_depthwise(layer):
        layer(torch.zeros(1, 4, 8, 8))
    assert len(calls) == 1
    if platform.libc_ver()[0] == "glibc":
        with keeping_freed_memory():
            np.ones(2**23)
            before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
            np.ones(2**23)
            assert resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before < 8
