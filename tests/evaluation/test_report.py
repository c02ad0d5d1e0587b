import html
import os
import re
import shlex
import tarfile
import tomllib
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from making import chest, run, save, texture, write_table
from ungated import ungated_model

import pneumokit
from pneumokit.evaluation.provenance import pretraining_data, recipe_lines
from pneumokit.training.recipe_files import flat_settings, load_recipe

STEERING = "\u202e\x1b[2J\n"


def text_of(page, opening, closing):
    part = page[page.index(opening) :]
    return html.unescape(re.sub(r"<[^>]*>", "", part[: part.index(closing)]))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """An evaluation by the bundled model, of four films and of one that it refuses."""
    folder = tmp_path_factory.mktemp("report")
    rows = [["path", "verdict"], [save(folder / "texture.png", texture(0, 300)), "ill"]]
    for crop, label in enumerate(["ill", "ill", "opacity", "well"]):
        rows.append([save(folder / f"{crop}.png", chest()[5 * crop :]), label])
    options = ["--map", "ill=pneumonia", "--map", "opacity=pneumonia", "--map", "well=no pneumonia"]
    options += ["--column", "label=verdict", "--positive", "pneumonia"]
    result = run("evaluate", write_table(folder / "t.csv", rows), "--out", folder / "out", *options)
    assert result.returncode == 0, result.stderr
    return folder


@pytest.fixture
def page(folder):
    return (folder / "out/report.html").read_text(encoding="utf-8")


def test_the_printed_recipe_is_a_recipe_file(page, bundled, tmp_path):
    printed = text_of(page, '<pre class="settings">', "</pre>")
    (tmp_path / "pasted.toml").write_text(printed)
    assert tomllib.loads(printed) == bundled.card.recipe
    assert load_recipe(tmp_path / "pasted.toml").teacher == load_recipe("bundled").teacher


def test_the_recipe_of_a_format_1_card_is_not_filled_in_with_later_defaults(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "released/format-1.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    card = pneumokit.load_model(tmp_path / "finished").card
    card = replace(
        card, recipe=card.recipe | {"description": 'A "quoted" \\ café 🫁\nof two lines'}
    )
    (tmp_path / "pasted.toml").write_text("\n".join(recipe_lines(card)), encoding="utf-8")
    settings = flat_settings(load_recipe(tmp_path / "pasted.toml"))
    assert settings["description"] == card.recipe["description"]
    assert (settings["backbone"], settings["epochs"]) == ("small-narrow", 3)
    assert settings["augment.graft"] == settings["lesion_vote"] == settings["pseudo.rounds"] == 0


def test_methods_counts_scored_films_and_its_command_repeats_the_evaluation(folder, page):
    methods = text_of(page, "<h2>Methods", "<h2>Recipe")
    assert "evaluated on 4 films" in methods
    assert "“ill” or “opacity” were counted as pneumonia" in methods
    assert str(folder) not in methods
    before = (folder / "out/metrics.json").read_text().replace(f"{folder}{os.sep}", "")
    command = shlex.split(text_of(page, '<pre class="command">', "</pre>"))
    assert run(*command[1:], cwd=folder).returncode == 0
    assert (folder / "out/metrics.json").read_text().replace(f"{folder}{os.sep}", "") == before


def test_it_shows_which_labels_became_which_class(page):
    films = " ".join(text_of(page, "<h2>Films", "<h2>Results").split())
    assert "no pneumonia“well” (1) pneumonia“ill” (3), “opacity” (1)" in films


def test_it_names_the_data_that_trained_and_chose_the_model(page):
    data = text_of(page, "Data that trained or chose bundled", "</ul>")
    assert "Trained on kermany (4446 films), rsna (3417 films), qata (4564 films)" in data
    assert "Cohen" in data
    assert re.search(r"Pretraining: ImageNet\S*, in mobilenetv2", data)


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, ["ImageNet, in resnet18"]),
        ({"pretrained": False}, []),
        ({"weights": "own.safetensors"}, ["Unknown data, in own.safetensors"]),
        (
            {"teacher": {"backbone": "vit.laion2b"}},
            ["ImageNet, in resnet18", "The data of the timm tag laion2b, in vit.laion2b"],
        ),
    ],
)
def test_an_older_cards_pretraining_data_follows_from_its_recipe(bundled, changes, expected):
    recipe = {"backbone": "resnet18", "pretrained": True} | changes
    assert pretraining_data(replace(bundled.card, pretraining_data=[], recipe=recipe)) == expected


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
def test_all_that_it_writes_is_private(folder):
    written = [folder / "out", *(folder / "out").rglob("*")]
    assert any(path.suffix == ".svg" for path in written)
    assert {path.stat().st_mode & 0o077 for path in written} == {0}


@pytest.mark.skipif(os.name != "posix", reason="needs control characters in file names")
def test_names_that_would_steer_a_display_stay_text(tmp_path):
    classes = ("bacterial", "vi\u202e\x1bral")
    rows = [["path", "label", f"ward{STEERING}x"]]
    for seed in range(8):
        path = save(tmp_path / f"a{STEERING}{seed}.png", texture(seed))
        rows.append([path, classes[seed % 2], f"b{STEERING}{seed // 4}"])
    models = [ungated_model(tmp_path / f"{n}{STEERING}.onnx", classes=classes) for n in "mn"]
    table = write_table(tmp_path / "t.csv", rows)
    pneumokit.evaluate(table, tmp_path / "out", model=models, force=True)
    page = (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert r"a\u202e\x1b[2J\n" in page
    assert not re.search("[\u202e\x1b]", page)
    assert "was overridden" in page
    assert "--force" in page
    assert "Holm-adjusted p" in page
    assert "Worst misses" in page or "Worst false alarms" in page
    assert "pneumonia" not in text_of(page, "<h1>", "<h2>").lower()
    for name in ("roc", "confusion"):
        drawn = "".join(
            ElementTree.parse(tmp_path / f"out/figures/{name}.svg").getroot().itertext()
        )
        assert r"\u202e\x1b" in drawn


def test_the_terminal_names_holms_p(tmp_path):
    for seed, label in enumerate(["pneumonia", "no pneumonia"] * 2):
        save(tmp_path / f"in/{label}/{seed}.png", np.roll(chest(), 3 * seed, 1))
    models = ["--model", "bundled", "--model", ungated_model(tmp_path / "other.onnx")]
    printed = run("evaluate", tmp_path / "in", "--out", tmp_path / "out", *models).stdout
    assert re.search(r"Difference in AUC, bundled minus other: .*, Holm-adjusted p = 1", printed)
