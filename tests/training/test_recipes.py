import shutil
import tomllib
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st
from making import spotted_table, texture

import pneumokit
from pneumokit.cli.options import typed_settings
from pneumokit.errors import UsageError
from pneumokit.training.networks.network import Network
from pneumokit.training.recipe_files import load_recipe, recipe_names, recipe_text


def test_every_papers_recipes_are_there():
    papers = Counter(name.split("-")[0] for name in recipe_names() if "-" in name)
    assert papers == {"ipef": 12, "transfer": 3, "mish": 12, "hybrid": 7, "baseline": 9}


@pytest.mark.parametrize("name", recipe_names())
def test_a_printed_recipe_is_a_file_that_means_the_same(name, tmp_path):
    (tmp_path / "mine.toml").write_text(recipe_text(name))
    assert "base" not in tomllib.loads(recipe_text(name))
    assert load_recipe(tmp_path / "mine.toml") == load_recipe(name)


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    return spotted_table(tmp_path_factory.mktemp("few"), 14)


# Exporting these backbones is slow, so each goes with one head, and each head with one or two.
FULL_SIZE_MISH = (
    "mish-densenet201-standard",
    "mish-inceptionresnetv2-multiscale",
    "mish-inceptionv3-strided",
    "mish-mobilenetv2-multiscale",
)


@pytest.mark.parametrize("name", recipe_names())
def test_every_recipe_trains_exports_and_predicts_with_a_heat_map(name, few, tmp_path):
    settings = {"epochs": 1, "image_size": 80, "pretrained": False, "gate": False}
    if name.startswith("mish-") and name not in FULL_SIZE_MISH:
        settings["backbone"] = "resnet10t"
    # A short run of a fresh network is more stable at a low rate.
    run = pneumokit.train(
        few, tmp_path / "run", recipe=name, settings=settings | {"learning_rate": 1e-4}
    )
    prediction = pneumokit.load_model(run.model).predict(
        texture(99, spot=(40, 40)), heatmaps=tmp_path
    )
    assert prediction.status == "assessed"
    assert np.isfinite(prediction.heat_map.heat(8, 8)).all()
    assert all(0 <= place < 96 for place in prediction.peak)
    shutil.rmtree(run.folder)


@pytest.mark.parametrize(
    ("name", "classes", "published"),
    [
        ("ipef-alexnet-plain", 4, pytest.approx(5.70e7, abs=5e4)),
        ("ipef-vgg16-plain", 4, pytest.approx(1.34e8, abs=5e5)),
        ("ipef-googlenet-plain", 4, pytest.approx(9.94e6, abs=5e3)),
        ("ipef-resnet18-plain", 4, pytest.approx(1.12e7, abs=5e4)),
        ("hybrid-small", 2, 534_385),
        ("hybrid-resnet50", 2, 262_401),
    ],
)
def test_trainable_parameters_match_the_papers(name, classes, published):
    recipe = load_recipe(name)
    network = Network(recipe, classes, pretrained=False)
    network.freeze(recipe.freeze)
    assert (
        sum(weight.numel() for weight in network.parameters() if weight.requires_grad) == published
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"epoch": 3}, "Did you mean 'epochs'"),
        ({"augment": {"rotat": 3}}, "Did you mean 'augment.rotate'"),
        ({"head": "mish-stride"}, "Did you mean 'mish-strided'"),
        ({"epochs": 0}, "epochs is 0. Input should be greater than or equal to 1"),
        ({"epochs": "many"}, "epochs is 'many'"),
    ],
)
def test_a_mistaken_setting_is_explained(change, message):
    with pytest.raises(UsageError, match=message):
        load_recipe("default", change)


def test_a_recipe_file_builds_on_its_base(tmp_path):
    (tmp_path / "mine.toml").write_text(
        'base = "gate"\nepochs = 2\n[augment]\nflip = 0\n', "utf-8-sig"
    )
    recipe, gate = load_recipe(tmp_path / "mine.toml", {"pretrained": "False"}), load_recipe("gate")
    assert (recipe.epochs, recipe.pretrained, recipe.backbone) == (2, False, gate.backbone)
    assert recipe.augment == replace(gate.augment, flip=0)


ODD_VALUES = ["nan", "-1", "[]", "[2, 1]", "{a = 1}", "1979-05-27", '"."', '"mine.toml"', "true"]
ODD_VALUES += ["9" * 5000, "[" * 600 + "]" * 600, f'"{"a" * 5000}"', '"\\u0000"']


@given(
    st.sampled_from(["base", "epochs", "augment", "augment.zoom", "head"]),
    st.sampled_from(ODD_VALUES),
)
@example("base", f'"{"a" * 5000}"')
@example("head", "[" * 600 + "]" * 600)
@example("epochs", "9" * 5000)
@example("augment.zoom", "[2, 1]")
@example("epochs", "{a = 1}")
def test_an_odd_value_in_a_file_or_an_option_gets_a_message(tmp_path_factory, key, value):
    assume((key, value) != ("epochs", "true"))
    file = tmp_path_factory.mktemp("odd") / "mine.toml"
    file.write_text(f"{key} = {value}")
    with pytest.raises(UsageError):
        load_recipe(file)
    with pytest.raises(UsageError):
        load_recipe("default", typed_settings([f"{key}={value}"]))
