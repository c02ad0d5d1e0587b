"""The manual's commands, snippets, recipes and links work, and so do the public docstrings'."""

import doctest
import json
import re
import shlex
import shutil
import tomllib
from inspect import signature
from operator import attrgetter
from typing import get_type_hints

import pytest
from manual import (
    PAGES,
    PROGRAM,
    ROOT,
    Shell,
    anchors,
    blocks,
    commands,
    make_stand_ins,
    parse,
    prose,
)

import pneumokit
from pneumokit.cli.options import typed_settings
from pneumokit.training import recipe_files
from pneumokit.training.recipe_files import load_recipe, read_settings, recipe_path

TINY = {
    "backbone": "small-narrow",
    "image_size": 32,
    "epochs": 1,
    "batch_size": 8,
    "pretrained": False,
    "gate": False,
    "snapshots": 1,
    "teacher.epochs": 1,
    "pseudo.epochs": 1,
}
# These install, start processes of their own, or need the public data sets. They are only parsed.
NOT_RUN = re.compile(
    r"(\S*/)?pip |python3 -m venv |\. \.venv/|scripts/|python (scripts|benchmarks)/|torchrun "
    r"|pneumokit train (DATA/|runs/gate-table )"
)


def make_tiny(monkeypatch):
    """Every recipe is checked as it is written, and then shrunk."""
    validator = recipe_files.TypeAdapter

    class Shrinking:
        def __init__(self, kind):
            self.check = validator(kind).validate_python

        def validate_python(self, settings):
            if self.check(settings).teacher.backbone:
                settings["teacher"]["backbone"] = TINY["backbone"]
            for key, value in TINY.items():
                table, _, name = key.rpartition(".")
                (settings[table] if table else settings)[name] = value
            return self.check(settings)

    monkeypatch.setattr(recipe_files, "TypeAdapter", Shrinking)
    # The bundled model's gate would refuse the stand-ins, which are not chests.
    monkeypatch.setattr("pneumokit.inference.model.refusal", lambda *_: None)


@pytest.fixture(scope="session")
def stand_ins(tmp_path_factory):
    make_stand_ins(folder := tmp_path_factory.mktemp("stand-ins"))
    return folder


@pytest.fixture(scope="session")
def my_run(stand_ins, tmp_path_factory):
    with pytest.MonkeyPatch.context() as monkeypatch:
        make_tiny(monkeypatch)
        return pneumokit.train(stand_ins / "labelled", tmp_path_factory.mktemp("mine")).folder


@pytest.fixture
def enter(stand_ins, tmp_path, monkeypatch, request):
    """Moves into a fresh folder that holds what a snippet needs."""

    def enter(snippet):
        shutil.copytree(stand_ins, tmp_path / "here")
        if "runs/mine" in snippet and not re.search(r"train\b.*runs/mine", snippet):
            shutil.copytree(request.getfixturevalue("my_run"), tmp_path / "here/runs/mine")
        make_tiny(monkeypatch)
        monkeypatch.chdir(tmp_path / "here")
        monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "home"))
        monkeypatch.delenv("PNEUMOKIT_TOKEN", raising=False)

    return enter


def check_without_running(words):
    for word in words:
        if word.startswith(("scripts/", "benchmarks/")):
            assert (ROOT / word).is_file()
        if extra := re.fullmatch(r"\.\[(\w+)\]", word):
            project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
            assert extra[1] in project["optional-dependencies"]
    if "pneumokit" in words[:-1]:
        given = parse(words[words.index("pneumokit") + 1 :])
        load_recipe(given.get("recipe") or "default", typed_settings(given.get("settings")))


@pytest.mark.parametrize("block", blocks("sh"), ids=str)
def test_commands_run(block, enter, monkeypatch):
    enter(block.text)
    with Shell(monkeypatch) as shell:
        for words in commands(block):
            if NOT_RUN.match(" ".join(words)):
                check_without_running(words)
            else:
                shell.run(words)


@pytest.mark.parametrize("block", blocks("python"), ids=str)
def test_python_snippets_run(block, enter):
    enter(block.text)
    exec(compile(block.text, block.place, "exec"), {"pneumokit": pneumokit})


@pytest.mark.parametrize("name", pneumokit.__all__)
def test_docstring_examples_run(name, enter):
    found = doctest.DocTestFinder().find(getattr(pneumokit, name), globs={"pneumokit": pneumokit})
    tests = [test for test in found if test.examples]
    if not tests:
        pytest.skip("it has no example")
    enter("".join(example.source for test in tests for example in test.examples))
    for test in tests:
        assert not doctest.DocTestRunner(verbose=False).run(test).failed


@pytest.mark.parametrize("block", blocks("toml"), ids=str)
def test_recipes_load(block, tmp_path):
    (tmp_path / "recipe.toml").write_text(block.text)
    assert load_recipe(tmp_path / "recipe.toml") != load_recipe("default")


def test_the_service_starts_a_real_command():
    (unit,) = blocks("ini")
    program, *arguments = shlex.split(re.search(r"ExecStart=(.*)", unit.text)[1])
    assert program.endswith("/pneumokit")
    assert parse(arguments)["send_to"]


def test_the_sample_result_has_the_real_fields(bundled):
    (sample,) = [block for block in blocks("json") if '"status"' in block.text]
    assert list(json.loads(sample.text)) == list(bundled.predict(b"no film").to_dict())


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_resolve(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", prose(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors(target), link


def test_the_readme_lists_every_page():
    assert all(f"](docs/{page.name}) |" in prose(PAGES[0]) for page in PAGES[1:])


def options_of(name):
    return {option for parameter in PROGRAM.commands[name].params for option in parameter.opts}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_options_settings_and_source_files_in_the_text_exist(page):
    of_other_programs = {"--only", "--memory", "--system"}
    known = of_other_programs.union(*map(options_of, PROGRAM.commands))
    for span in re.findall(r"`([^`]+)`", prose(page)):
        assert set(re.findall(r"(?<!\S)--[a-z-]+", span)) <= known, span
        assert set(re.findall(r"--set\s+'?([a-z_.]+)=", span)) <= set(read_settings("default"))
        for path in re.findall(r"[\w/]+/\w+\.py\b", span):
            assert (ROOT / path).exists() or (ROOT / "src/pneumokit" / path).exists(), path


# What the manual of 0.2.0 shows. Users' scripts rely on all of it.
LABELS = "--map --column --positive"
RELEASED_OPTIONS = {
    "demo": "",
    "predict": "--model --json --csv --heatmaps --dicom --together --force",
    "train": f"--out --recipe --set --unlabelled --resume {LABELS}",
    "evaluate": f"--out --model --split --by --prevalence --text-metrics {LABELS}",
    "calibrate": f"--out --sensitivity {LABELS}",
    "audit": f"--json {LABELS}",
    "explain": "--run --out --class --epoch --grid",
    "compare": f"--recipe --out --set --seeds --folds --leave-out {LABELS}",
    "tune": f"--out --recipe --search --trials {LABELS}",
    "recipes": "",
    "serve": "--port --model --host --name --feedback --max-upload --tls-cert --tls-key",
    "pacs": "--send-to --status --export --title --host --port --folder --quiet --allow "
    "--tls-cert --tls-key --tls-ca --send-tls",
}
RELEASED_KEYS = """
    description modality image_size normalisation clahe backbone pretrained weights join head dense
    one_output dropout feature_dropout drop_path freeze frozen_epochs loss ipef_base ipef_bias
    label_smoothing lesion_weight lesion_vote balance class_balance balance_by top_up epochs
    batch_size optimiser learning_rate backbone_rate weight_decay schedule decay decay_epochs
    least_rate patience keep averaging snapshots seed device splits validation_share test_share
    split_seed score_test leak decision sensitivity gate paper paper_accuracy paper_backbone
    cascade.layers cascade.trees cascade.leaves cascade.windows teacher.backbone teacher.epochs
    teacher.learning_rate teacher.backbone_rate teacher.share pseudo.rounds pseudo.epochs
    pseudo.rate pseudo.threshold augment.rotate augment.zoom augment.stretch augment.shift
    augment.flip augment.gamma augment.local_contrast augment.sharpness augment.noise
    augment.compression augment.text augment.graft
"""
RELEASED_RECIPES = "default bundled gate ct cascade transfer-custom hybrid-small"
LABEL_ARGUMENTS = "label_map columns positive"
RELEASED_CALLS = {
    "load_model": "",
    "train": f"data out settings {LABEL_ARGUMENTS}",
    "evaluate": f"data out model {LABEL_ARGUMENTS}",
    "calibrate": f"data out {LABEL_ARGUMENTS}",
    "audit": f"data {LABEL_ARGUMENTS}",
    "compare": f"data out recipes {LABEL_ARGUMENTS}",
    "tune": f"data out {LABEL_ARGUMENTS}",
    "explain": "paths run out",
    "Model.predict": "heatmaps",
    "Model.stream": "then",
    "Model.predict_together": "",
    "Prediction.to_dict": "",
    "CascadeForest": "",
    "DicomWriter": "",
}
RELEASED_FIELDS = "path status label probabilities threshold peak reason picture slices parts dicom"


@pytest.mark.parametrize("name", RELEASED_OPTIONS)
def test_released_commands_keep_their_options(name):
    assert set(RELEASED_OPTIONS[name].split()) <= options_of(name)


def test_released_recipes_and_their_keys_remain():
    assert set(RELEASED_KEYS.split()) <= set(read_settings("default"))
    assert all(recipe_path(name).is_file() for name in RELEASED_RECIPES.split())


def test_released_python_names_remain(bundled):
    for name, arguments in RELEASED_CALLS.items():
        assert set(arguments.split()) <= set(signature(attrgetter(name)(pneumokit)).parameters)
    assert issubclass(pneumokit.PneumokitError, Exception)
    assert bundled.card.classes
    result = bundled.predict(b"no film")
    assert all(hasattr(result, name) for name in [*RELEASED_FIELDS.split(), "dicom_error"])
    run = get_type_hints(pneumokit.train)["return"]
    assert {"metrics", "model", "report"} <= set(get_type_hints(run))
    assert "findings" in get_type_hints(get_type_hints(pneumokit.audit)["return"])
