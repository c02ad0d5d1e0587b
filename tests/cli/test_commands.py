import csv
import json
import subprocess
import sys

import numpy as np
import pytest
from making import chest, command, dicom, run, save, save_dicom, texture
from PIL import Image


def test_demo_scores_a_real_film_and_draws_it(tmp_path):
    result = run("demo", cwd=tmp_path)
    assert result.returncode == 0
    assert "research only" in result.stdout
    (picture,) = (tmp_path / "pneumokit-demo").iterdir()
    assert np.asarray(Image.open(picture)).std() > 30


def test_json_lines_follow_the_contract_in_input_order_past_a_bad_file(tmp_path):
    paths = [
        save(tmp_path / "z.png", chest()),
        tmp_path / "gone.png",
        save(tmp_path / "a.png", chest().T),
    ]
    result = run("predict", *paths, "--json")
    lines = [json.loads(line) for line in result.stdout.splitlines()]
    assert result.returncode == 1
    assert [line["path"] for line in lines] == list(map(str, paths))
    assert [line["status"] for line in lines] == ["assessed", "error", "not_assessed"]
    assert list(lines[0]) == [
        "path",
        "status",
        "label",
        "probabilities",
        "threshold",
        "peak",
        "reason",
        "extent",
        "impression",
        "lungs",
        "not_measured",
    ]
    assert (lines[0]["label"] == "pneumonia") == (
        lines[0]["probabilities"]["pneumonia"] >= lines[0]["threshold"]
    )
    assert all(
        line["reason"] and line["label"] is line["probabilities"] is None for line in lines[1:]
    )
    assert 'does not mean "normal"' in result.stderr


def test_litter_is_counted_namesakes_keep_their_pictures_and_inputs_are_untouched(tmp_path):
    films = [save(tmp_path / folder / "film.png", chest()) for folder in "ab"]
    for name in ("Thumbs.db", "._film.png", "notes.docx", "DICOMDIR"):
        (tmp_path / "a" / name).write_text("litter")
    (tmp_path / "b" / "loop").symlink_to(tmp_path)
    before = [film.read_bytes() for film in films]
    for _ in range(2):
        result = run("predict", tmp_path, "--heatmaps", tmp_path / "a")
        assert (result.returncode, len(result.stdout.splitlines())) == (0, 3)
    assert "Skipped as not films: 6" in result.stderr
    assert len(list(tmp_path.glob("a/*.heatmap.png"))) == 2
    assert [film.read_bytes() for film in films] == before


def test_formulas_stay_text_and_patients_stay_unnamed(tmp_path):
    with pytest.warns(UserWarning, match="length"):
        dataset = dicom(chest(), PatientName="Zyx^Wvu", PatientID="MRN-4471" * 9)
    save_dicom(tmp_path / "=1+1.dcm", dataset)
    result = run("predict", "=1+1.dcm", "--csv", "out.csv", "--heatmaps", "maps", cwd=tmp_path)
    (row,) = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (row["path"], row["status"]) == ("'=1+1.dcm", "assessed")
    written = (result.stdout + result.stderr + str(row)).encode() + (
        tmp_path / row["picture"]
    ).read_bytes()
    assert b"Zyx^" not in written
    assert b"MRN-4471" not in written


def test_the_table_never_replaces_an_input_or_a_label_table(tmp_path):
    film = save(tmp_path / "a.png", chest())
    (tmp_path / "labels.csv").write_text("path,label\na.png,normal\n")
    for target in (film, tmp_path / "labels.csv"):
        before = target.read_bytes()
        assert run("predict", film, "--csv", target).returncode == 2
        assert target.read_bytes() == before


def test_a_closed_pipe_is_no_error_and_a_killed_run_keeps_its_rows(tmp_path):
    films = [save(tmp_path / "a.png", chest())] * 2000
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command("predict", *films), **options) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)
    with subprocess.Popen(
        command("predict", *films, "--json", "--csv", tmp_path / "o.csv"), **options
    ) as process:
        assert all(process.stdout.readline() for _ in range(5))
        process.kill()
    assert 5 < (tmp_path / "o.csv").read_text().count("\n") < 2000


def test_audit_exits_with_1_only_for_a_leak(tmp_path):
    save(tmp_path / "train/normal/a.png", texture(1))
    save(tmp_path / "train/normal/b.png", texture(1))
    assert run("audit", tmp_path).returncode == 0
    save(tmp_path / "test/normal/c.png", texture(1))
    result = run("audit", tmp_path, "--json")
    finding = json.loads(result.stdout)["findings"][0]
    assert (result.returncode, finding["kind"], len(finding["paths"])) == (1, "duplicate", 3)


def test_recipes_are_listed_by_name_and_printed():
    assert run("recipes").stdout.split()[0] == "default"
    assert "image_size = 160" in run("recipes", "default").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("recipes defualt", "Did you mean 'default'"),
        ("predict a.png --model gone.onnx", "no model file"),
        ("evaluate gone --out out", "does not exist"),
        ("audit . --positive A --positive B", "--positive takes one value"),
        ("predict a.png --model a.onnx --model=b.onnx", "--model takes one value"),
        ("audit . --map a=b --map a=c", "two values for 'a'"),
        ("audit . --map normal", "joined by ="),
        ("train . --out out --set epoch=3", "Did you mean 'epochs'"),
    ],
)
def test_wrong_usage_exits_with_2_and_says_why(tmp_path, arguments, message):
    result = run(*arguments.split(), cwd=tmp_path)
    assert result.returncode == 2
    assert message in result.stderr


def test_without_pytorch_evaluate_works_and_train_names_the_extra(finished_run, unseen, tmp_path):
    (tmp_path / "torch.py").write_text("raise ModuleNotFoundError(name='torch')")
    program = [sys.executable, "-m", "pneumokit"]
    options = {"capture_output": True, "text": True, "cwd": tmp_path}
    result = subprocess.run([*program, "train", unseen, "--out", "run"], **options)
    assert result.returncode == 2
    assert 'pip install ".[train]"' in result.stderr
    result = subprocess.run(
        [*program, "evaluate", unseen, "--out", "o", "--model", finished_run.model], **options
    )
    assert (result.returncode, "ROC AUC" in result.stdout) == (0, True)
