import csv
import json
import signal
import subprocess
from collections import defaultdict

import pytest
import torch
from making import QUICK, command, dicom, run, save, save_dicom, spotted_table, texture, write_table
from safetensors.torch import load_file

import pneumokit
from pneumokit.errors import UsageError
from pneumokit.training.fitting import loop

SETTINGS = [
    word for key, value in QUICK.items() for word in ("--set", f"{key}={json.dumps(value)}")
]


def split_rows(folder):
    return list(csv.DictReader((folder / "split.csv").read_text().splitlines()))


def same_weights(first, second):
    ours, theirs = (load_file(folder / "weights.safetensors") for folder in (first, second))
    return all(torch.equal(ours[name], theirs[name]) for name in ours)


def test_a_run_learns_and_leaves_its_files(finished_run):
    assert finished_run.metrics["split"] == "test"
    assert finished_run.metrics["auc"]["value"] > 0.9
    names = {path.name for path in finished_run.folder.iterdir()}
    assert names >= {
        "model.onnx",
        "metrics.json",
        "report.html",
        "recipe.toml",
        "weights.safetensors",
    }
    assert "work" not in names
    sides = defaultdict(set)
    for row in split_rows(finished_run.folder):
        sides[row["patient"]].add(row["split"])
    assert sorted(map(len, sides.values())) == [1] * 80


def test_boxes_teach_a_map_that_beats_the_best_fixed_point(spotted, unseen, tmp_path):
    settings = QUICK | {"backbone": "small-narrow", "epochs": 12, "augment.text": 0}
    model = pneumokit.train(spotted, tmp_path / "run", settings=settings).model
    found = pneumokit.evaluate(unseen, tmp_path / "out", model=model)["heat_map"]
    assert found["hits"]["value"] > 0.9 > found["fixed_point_hits"]["high"]


def test_a_finished_run_is_never_overwritten(finished_run, spotted):
    before = {path: path.stat().st_mtime_ns for path in finished_run.folder.rglob("*")}
    with pytest.raises(UsageError, match="finished run"):
        pneumokit.train(spotted, finished_run.folder)
    assert pneumokit.train(spotted, finished_run.folder, resume=True) == finished_run
    assert before == {path: path.stat().st_mtime_ns for path in finished_run.folder.rglob("*")}


def test_a_folder_of_other_things_is_not_taken_over(spotted):
    with pytest.raises(UsageError, match="something else"):
        pneumokit.train(spotted, spotted.parent, resume=True)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    table = spotted_table(folder, 60)
    torch.manual_seed(5)
    pneumokit.train(table, folder / "run", settings=QUICK)
    return table, folder / "run", torch.rand(1)


def test_training_leaves_the_callers_random_numbers_alone(unbroken):
    assert unbroken[2] == torch.rand(1, generator=torch.Generator().manual_seed(5))


@pytest.mark.parametrize("stop", [signal.SIGKILL, signal.SIGINT])
def test_a_stopped_run_resumes_to_the_very_same_weights(unbroken, tmp_path, stop):
    table, reference, _ = unbroken
    arguments = ("train", table, "--out", tmp_path, *SETTINGS)
    with subprocess.Popen(command(*arguments), stderr=subprocess.PIPE, text=True) as process:
        next(line for line in process.stderr if line.startswith("Epoch 1 of"))
        process.send_signal(stop)
        assert "Traceback" not in process.stderr.read()
    with pytest.raises(UsageError, match="--resume"):
        pneumokit.train(table, tmp_path, settings=QUICK)
    with pytest.raises(UsageError, match="another epochs"):
        pneumokit.train(table, tmp_path, settings={"epochs": 9}, resume=True)
    with pytest.raises(UsageError, match="other films"):
        pneumokit.train(table, tmp_path, label_map={"pneumonia": "ill"}, resume=True)
    pneumokit.train(table, tmp_path, resume=True)
    assert same_weights(tmp_path, reference)


def test_a_run_resumes_from_the_middle_of_an_epoch(unbroken, tmp_path, monkeypatch):
    table, reference, _ = unbroken
    take_step = loop._take_step

    def interrupted(state, *rest):
        if state.step == 8:
            raise KeyboardInterrupt
        take_step(state, *rest)

    with monkeypatch.context() as patch:
        patch.setattr(loop, "_SECONDS_BETWEEN_CHECKPOINTS", 0)
        patch.setattr(loop, "_take_step", interrupted)
        with pytest.raises(KeyboardInterrupt):
            pneumokit.train(table, tmp_path, settings=QUICK)
    pneumokit.train(table, tmp_path, resume=True)
    assert same_weights(tmp_path, reference)


def test_awkward_data_trains_and_everything_left_out_is_named(tmp_path):
    films = tmp_path / "films"
    for seed in range(24):
        label = "rare" if seed < 3 else ("normal", "viral")[seed % 2]
        dataset = dicom(texture(seed), PatientID=f"MRN-44{seed}", PatientName="Zyx^Wvu")
        save_dicom(films / "train" / label / f"{seed}.dcm", dataset)
    save(films / "test" / "normal" / "copy.jpg", texture(4))
    (films / "train" / "viral" / "broken.png").write_text("no")
    result = run(
        "train",
        films,
        "--out",
        tmp_path / "run",
        *SETTINGS,
        "--set",
        "gate=true",
        "--set",
        "epochs=1",
    )
    assert result.returncode == 1
    assert result.stderr.index("broken.png") < result.stderr.index("Epoch 1")
    assert "The gate refuses" in result.stdout
    assert not any(row["path"].endswith("/4.dcm") for row in split_rows(tmp_path / "run"))

    model = pneumokit.load_model(tmp_path / "run")
    assert (model.classes, model.threshold) == (("normal", "rare", "viral"), None)
    assert model.predict(texture(99)).status == "not_assessed"
    assert model.predict(texture(99), force=True, heatmaps=tmp_path / "maps").peak
    written = [path.read_bytes() for path in (tmp_path / "run").rglob("*.*")]
    for content in (*written, (result.stdout + result.stderr).encode()):
        assert b"MRN-44" not in content
        assert b"Zyx^Wvu" not in content


def test_a_class_of_one_patient_is_explained(tmp_path):
    for seed in range(8):
        save(tmp_path / "films" / ("normal" if seed else "ill") / f"{seed}.png", texture(seed))
    with pytest.raises(UsageError, match="No film of 'ill' is left to validate on"):
        pneumokit.train(tmp_path / "films", tmp_path / "run", settings=QUICK)


def test_the_default_recipe_learns_from_400_real_films(data, tmp_path):
    rows = ["path,label,split"]
    for label in ("NORMAL", "PNEUMONIA"):
        films = sorted((data / "kermany" / "train" / label).iterdir())
        rows += [f"{path},{label},train" for path in films[:: len(films) // 200][:200]]
        rows += [f"{path},{label},test" for path in (data / "kermany" / "test" / label).iterdir()]
    (tmp_path / "t.csv").write_text("\n".join(rows))
    result = pneumokit.train(
        tmp_path / "t.csv", tmp_path / "run", settings={"epochs": 4, "image_size": 128}
    )
    assert result.metrics["auc"]["value"] >= 0.92


def test_a_run_whose_films_have_changed_is_not_resumed(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    table = spotted_table(tmp_path, 16)
    monkeypatch.setattr(loop, "_take_step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        pneumokit.train(table, tmp_path / "run", settings=QUICK)
    save(tmp_path / "3.png", texture(500))
    with pytest.raises(UsageError, match="their files have changed"):
        pneumokit.train(table, tmp_path / "run", resume=True)


def test_a_gated_model_learns_from_no_view_that_it_would_refuse(data, tmp_path):
    with (data / "cohen/labels.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["split"] == "train"]
    frontal = [data / "cohen" / row["path"] for row in rows if row["view"] == "PA"][:16]
    lateral = [data / "cohen" / row["path"] for row in rows if row["view"] == "L"][:2]
    listed = [(path, "PA") for path in frontal[1:]] + [(frontal[0], "Lateral")]
    listed += [(path, "") for path in lateral]
    rows = [["path", "view", "label"], *((*row, i % 2) for i, row in enumerate(listed))]
    settings = QUICK | {"gate": True, "epochs": 1, "backbone": "small-narrow", "test_share": 0}
    pneumokit.train(write_table(tmp_path / "t.csv", rows), tmp_path / "run", settings=settings)
    assert {row["path"] for row in split_rows(tmp_path / "run")} == set(map(str, frontal[1:]))


def test_only_the_model_file_of_a_run_is_readable_by_other_users(finished_run):
    files = [path for path in finished_run.folder.rglob("[!.]*") if path.is_file()]
    assert [path.name for path in files if path.stat().st_mode & 0o077] == ["model.onnx"]
