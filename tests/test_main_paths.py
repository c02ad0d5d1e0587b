"""Each main path once, through the commands. `scripts/test-lowest` runs these on old libraries."""

import json
import re
import zipfile

import httpx
import pydicom
from clinic_making import film, free_port, started, until
from making import (
    SAMPLES,
    chest,
    ct_slices,
    phantom,
    run,
    save,
    save_dicom,
    save_series,
    spotted_table,
)
from pydicom import uid
from pynetdicom import AE, AllStoragePresentationContexts, evt
from ungated import ungated_model


def results_of(*arguments):
    finished = run("predict", *arguments, "--json")
    assert finished.returncode == 0, finished.stdout + finished.stderr
    return [json.loads(line) for line in finished.stdout.splitlines()]


def test_predict_reads_pictures_archives_and_compressed_dicom(tmp_path):
    for suffix in ("png", "jpg", "tif", "webp", "avif"):
        save(tmp_path / f"in/film.{suffix}", chest())
    for syntax in (uid.RLELossless, uid.JPEGLSLossless):
        dataset = film()
        dataset.compress(syntax)
        save_dicom(tmp_path / f"in/{syntax.keyword}.dcm", dataset)
    with zipfile.ZipFile(tmp_path / "in/films.zip", "w") as archive:
        archive.write(tmp_path / "in/film.png", "film.png")
    inputs = [tmp_path / "in", SAMPLES / "RG1_J2KI.dcm"]
    results = results_of(*inputs, "--heatmaps", tmp_path / "pictures")
    assert [result["status"] for result in results] == ["assessed"] * 9


def test_predict_writes_dicom_for_a_film_and_a_series(tmp_path):
    path = save_dicom(tmp_path / "film.dcm", film())
    series = save_series(tmp_path / "ct", ct_slices(phantom(), PatientID="P1"))
    model = ungated_model(tmp_path / "ct.onnx", modality="CT")
    for arguments, kinds in (
        ([path], ["SR", "OT", "SEG"]),
        ([series, "--model", model], ["SR", "OT"]),
    ):
        (result,) = results_of(*arguments, "--dicom", tmp_path / "results")
        written = [pydicom.dcmread(path) for path in result["dicom"]]
        assert [dataset.Modality for dataset in written] == kinds


def test_serve_scores_and_keeps_an_answer(tmp_path):
    files = {"file": save(tmp_path / "film.png", chest()).read_bytes()}
    with started(tmp_path / "log", "serve", "--port", 0, "--feedback", tmp_path / "f"):
        address, token = re.search(
            r"(http\S+)#token=(\S+)", (tmp_path / "log").read_text()
        ).groups()
        headers = {"Authorization": f"Bearer {token}"}
        with httpx.Client(base_url=address, headers=headers, trust_env=False, timeout=60) as api:
            assert api.post("api/predict", files=files).json()["status"] == "assessed"
            assert api.post("api/feedback?label=pneumonia", files=files).is_success
            for path in ("", "openapi.json", "api/feedback/export"):
                assert api.get(path).is_success


def test_the_node_sends_its_results(tmp_path):
    received, port, dataset = [], free_port(), film()
    peer = AE()
    peer.supported_contexts = AllStoragePresentationContexts
    peer.add_requested_context(dataset.SOPClassUID, uid.ExplicitVRLittleEndian)
    handlers = [(evt.EVT_C_STORE, lambda event: received.append(event.dataset) or 0)]
    peer.start_server(("127.0.0.1", port), block=False, evt_handlers=handlers)
    options = ["--folder", tmp_path / "node", "--send-to", f"PEER@127.0.0.1:{port}"]
    try:
        with started(tmp_path / "log", "pacs", "--port", 0, *options) as node:
            association = peer.associate("127.0.0.1", node.port, ae_title="PNEUMOKIT")
            assert association.send_c_store(dataset).Status == 0
            association.release()
            until(lambda: len(received) == 3)
    finally:
        peer.shutdown()
    assert {result.StudyInstanceUID for result in received} == {dataset.StudyInstanceUID}


def test_a_cascade_is_trained_exported_and_evaluated(tmp_path):
    table = spotted_table(tmp_path / "films", 40)
    settings = ["backbone=resnet10t", "image_size=32", "epochs=1", "pretrained=false", "gate=false"]
    settings += ["batch_size=8", "cascade.layers=1", "cascade.trees=4"]
    options = [word for setting in settings for word in ("--set", setting)]
    trained = run("train", table, "--out", tmp_path / "run", *options)
    assert trained.returncode == 0, trained.stderr
    options = ["--model", tmp_path / "run/model.onnx", "--text-metrics"]
    evaluated = run("evaluate", table, "--out", tmp_path / "results", *options)
    assert evaluated.returncode == 0, evaluated.stderr
    assert json.loads((tmp_path / "results/metrics.json").read_text())["films"]["assessed"] == 40
