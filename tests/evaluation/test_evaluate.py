import csv
import html
import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import numpy as np
import pytest
from making import chest, save, texture, write_table
from sklearn.metrics import roc_auc_score

import pneumokit
from pneumokit.datasets.reading.loading import load_cases
from pneumokit.errors import UsageError
from pneumokit.imaging.reader import read_scan
from pneumokit.inference.model_file import write_model_file


def kinds(metrics):
    return {finding["kind"] for finding in metrics["findings"]}


def test_the_files_agree_with_each_other_and_with_predict(finished_run, unseen, tmp_path):
    metrics = pneumokit.evaluate(unseen, tmp_path, model=finished_run.model, prevalence=0.1)
    assert json.loads((tmp_path / "metrics.json").read_text()) == metrics
    rows = list(csv.DictReader((tmp_path / "predictions.csv").read_text().splitlines()))
    probabilities = [float(row["probability pneumonia"]) for row in rows]
    truth = [row["truth"] == "pneumonia" for row in rows]
    assert metrics["auc"]["value"] == pytest.approx(roc_auc_score(truth, probabilities))
    assert (
        pneumokit.load_model(finished_run.model).predict(rows[0]["path"]).probabilities["pneumonia"]
        == probabilities[0]
    )
    assert {view: group["films"] for view, group in metrics["by_column"]["view"].items()} == {
        "AP": 30,
        "PA": 30,
    }
    found, alarms = (
        0.1 * metrics["sensitivity"]["value"],
        0.9 * (1 - metrics["specificity"]["value"]),
    )
    assert metrics["predictive_values"][0]["positive"]["value"] == pytest.approx(
        found / (found + alarms)
    )
    boxes = {str(case.path): case.boxes[0] for case in load_cases(unseen).cases if case.boxes}
    offsets = [
        np.subtract([int(r["peak x"]), int(r["peak y"])], boxes[r["path"]][:2])
        for r in rows
        if r["path"] in boxes
    ]
    assert metrics["heat_map"]["hits"]["value"] == np.mean(
        [min(o) >= 0 and max(o) <= 28 for o in offsets]
    )
    assert not kinds(metrics) & {"training_overlap", "training_overlap_unchecked"}
    for name in ("roc", "confusion", "precision-recall", "calibration", "learning-loss"):
        assert ElementTree.parse(tmp_path / "figures" / f"{name}.svg").getroot().tag.endswith("svg")


def test_scoring_training_films_is_a_loud_finding_even_when_they_are_altered(
    finished_run, tmp_path
):
    rows = [["path", "label"]]
    for row in csv.DictReader((finished_run.folder / "split.csv").read_text().splitlines()):
        if row["split"] == "train" and len(rows) <= 10:
            pixels = read_scan(row["path"]).pixels[1:, ::-1]
            rows.append([save(tmp_path / f"{len(rows)}.jpg", pixels), row["label"]])
    metrics = pneumokit.evaluate(
        write_table(tmp_path / "t.csv", rows), tmp_path / "out", model=finished_run.model
    )
    assert metrics["findings"][0]["message"] == "10 of 10 films were in the training set of spots."
    page = (tmp_path / "out" / "report.html").read_text()
    assert page.index("10 of 10 films were in") < page.index("ROC AUC")


def test_a_model_file_alone_says_that_overlap_was_not_checked(finished_run, unseen, tmp_path):
    alone = shutil.copy(finished_run.model, tmp_path / "alone.onnx")
    metrics = pneumokit.evaluate(unseen, tmp_path / "out", model=[alone, finished_run.model])
    assert "training_overlap_unchecked" in kinds(metrics)
    assert [model["model"]["name"] for model in metrics["models"]] == ["alone", "spots"]
    assert {(c["difference"]["value"], c["p_value"]) for c in metrics["comparisons"]} == {(0, 1)}


def test_models_with_other_names_for_their_classes_are_compared_through_the_map(
    finished_run, unseen, tmp_path
):
    card = replace(pneumokit.load_model(finished_run.model).card, classes=("NORMAL", "PNEUMONIA"))
    write_model_file(tmp_path / "other.onnx", finished_run.model.read_bytes(), card)
    models = [tmp_path / "other.onnx", finished_run.model]
    with pytest.raises(UsageError, match="--map"):
        pneumokit.evaluate(unseen, tmp_path / "out", model=models)
    metrics = pneumokit.evaluate(
        unseen, tmp_path / "out", model=models, label_map={"normal": "no pneumonia"}
    )
    assert metrics["models"][0]["confusion"] == metrics["models"][1]["confusion"]


def test_refused_and_unreadable_films_are_counted_and_shown(tmp_path):
    save(tmp_path / "in/pneumonia/turned.png", np.rot90(chest()))
    save(tmp_path / "in/no pneumonia/film.png", chest())
    (tmp_path / "in/pneumonia/empty.png").touch()
    metrics = pneumokit.evaluate(tmp_path / "in", tmp_path / "out")
    assert metrics["films"] == {
        "total": 3,
        "assessed": 1,
        "not_assessed": 1,
        "unreadable": 1,
        "patients": 1,
    }
    assert metrics["refusals_as_errors"]["sensitivity"]["value"] == 0
    for name in ("report.html", "predictions.csv"):
        assert all(
            film in (tmp_path / "out" / name).read_text() for film in ("turned.png", "empty.png")
        )


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed")
def test_in_a_browser_the_report_is_whole_and_users_text_stays_text(finished_run, tmp_path):
    markup = "<img src=x onerror=document.title='$run$'>"
    rows = [["path", "label", markup]]
    for i in range(12):
        path = save(
            tmp_path / f"{markup}{i}.png", texture(500 + i, spot=(40, 40) if i % 3 else None)
        )
        rows.append([path, ("pneumonia", "no pneumonia")[i % 2], f"{markup}{i % 2}"])
    pneumokit.evaluate(
        write_table(tmp_path / "t.csv", rows), tmp_path / "out", model=finished_run.model
    )
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-background-networking",
        "--disable-component-update",
    ]
    flags += [
        "--disable-quic",
        "--disable-sync",
        "--no-first-run",
        f"--user-data-dir={tmp_path / 'profile'}",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    report = (tmp_path / "out" / "report.html").as_uri()
    page = subprocess.run(
        ["chromium", *flags, "--dump-dom", report], capture_output=True, text=True, timeout=90
    ).stdout
    assert "<title>pneumokit report: spots</title>" in page
    assert html.escape(markup, quote=False) in page
    sources = re.findall(r'<\w[^<>]* (?:src|href)="?([^" ]*)', page)
    assert len(sources) > 4
    assert all(source.startswith("data:image/") for source in sources)


def test_a_run_folder_is_never_written_over(finished_run, unseen):
    with pytest.raises(UsageError, match="training run"):
        pneumokit.evaluate(unseen, finished_run.folder, model=finished_run.model)


def test_refitting_keeps_the_ranking_and_remembers_its_films(finished_run, unseen, tmp_path):
    refitted = pneumokit.calibrate(
        unseen, tmp_path / "site.onnx", model=finished_run.model, sensitivity=1
    )
    metrics = pneumokit.evaluate(unseen, tmp_path / "out", model=[refitted, finished_run.model])
    assert metrics["sensitivity"]["value"] == 1
    assert metrics["auc"]["value"] == pytest.approx(metrics["models"][1]["auc"]["value"])
    assert refitted.card.calibration != pneumokit.load_model(finished_run.model).card.calibration
    assert "validation_overlap" in kinds(metrics)
    with pytest.raises(UsageError, match="exists"):
        pneumokit.calibrate(unseen, tmp_path / "site.onnx", model=finished_run.model)


def test_refitting_on_training_films_is_refused(finished_run, spotted, tmp_path):
    with pytest.raises(UsageError, match="were in the training set"):
        pneumokit.calibrate(spotted, tmp_path / "site.onnx", model=finished_run.model)
