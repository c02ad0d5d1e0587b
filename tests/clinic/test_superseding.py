"""One current result for each input, however its images arrive."""

import copy
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from clinic_making import Orthanc, film, is_drained, needs, peer, store, until, variant
from making import chest, ct_slices, phantom
from pydicom import uid

from pneumokit.clinic.pacs import node, retention
from pneumokit.clinic.pacs.queue import ScoringQueue
from pneumokit.clinic.pacs.settings import Peer, Settings
from pneumokit.clinic.pacs.spool import Spool


@pytest.fixture
def ct_model(bundled):
    return variant(bundled, modality="CT", gate=False)


@contextmanager
def sending_node(model, folder, **options):
    """Its `send` returns when all is delivered, with the results that this brought."""
    results = []
    with peer() as (pacs, stored):
        settings = Settings(folder, port=0, destination=pacs, quiet_seconds=1, **options)
        with node.running_node(model, settings, results.append) as port:

            def send(*images):
                before = len(results)
                assert set(store(port, *images)) == {0}
                until(lambda: not list(folder.glob("incoming/*.dcm")))
                until(lambda: is_drained(folder))
                return results[before:]

            yield SimpleNamespace(send=send, stored=stored)


def reports(objects):
    return [one for one in objects if one.Modality == "SR"]


def predecessors(report):
    return {
        study.ReferencedSeriesSequence[0].ReferencedSOPSequence[0].ReferencedSOPInstanceUID
        for study in report.get("PredecessorDocumentsSequence", ())
    }


def changed(dataset, **elements):
    other = copy.deepcopy(dataset)
    other.update(elements)
    return other


def test_each_change_to_a_film_supersedes_the_last_result_and_a_repeat_does_not(bundled, tmp_path):
    intact = film()
    versions = [
        changed(intact, PixelData=intact.PixelData[:1000]),
        intact,
        changed(intact, PixelData=(chest() // 2 + chest() // 3).tobytes()),
        changed(intact, PatientID="ANOTHER"),
        intact,
    ]
    with sending_node(bundled, tmp_path) as pacs:
        results = [pacs.send(version, version) for version in versions]
    assert [[one["status"] for one in own] for own in results] == [["error"]] + 4 * [["assessed"]]
    assert len({one.SOPInstanceUID for one in pacs.stored}) == len(pacs.stored) == 9
    chain = reports(pacs.stored)
    assert [predecessors(one) for one in chain[1:]] == [{one.SOPInstanceUID} for one in chain[:-1]]
    assert [one.InstanceNumber for one in chain] == [1, 2, 3, 4, 5]
    assert chain[3].PatientID == "ANOTHER"


@needs("Orthanc")
@needs("dciodvfy")
def test_orthanc_holds_a_valid_retraction_of_a_film_that_proves_to_be_a_knee(bundled, tmp_path):
    source = film()
    with Orthanc(tmp_path / "orthanc") as pacs:
        destination = Peer("ORTHANC", "127.0.0.1", pacs.port)
        settings = Settings(tmp_path / "node", port=0, destination=destination)
        with node.running_node(bundled, settings) as port:
            store(port, source, changed(source, BodyPartExamined="KNEE"))
            until(lambda: pacs.count() == 3)
        query = {"Level": "Instance", "Query": {"InstanceNumber": "2"}}
        (second,) = pacs.api.post("/tools/find", json=query).json()
        content = pacs.api.get(f"/instances/{second}/file").content
    assert b"NOT ASSESSED" in content
    assert b"supersedes" in content
    (path := tmp_path / "second.dcm").write_bytes(content)
    assert b"Error" not in subprocess.run(["dciodvfy", path], capture_output=True).stderr


@pytest.mark.parametrize("uid_a_slice", [False, True])
def test_late_slices_give_a_result_for_the_whole_series(ct_model, tmp_path, uid_a_slice):
    slices = ct_slices(phantom(60, slices=8, lesion=[6]))
    if uid_a_slice:
        slices = [changed(one, SeriesInstanceUID=uid.generate_uid()) for one in slices]
    with sending_node(ct_model, tmp_path) as pacs:
        (part,) = pacs.send(*slices[4::-1])
    with sending_node(ct_model, tmp_path) as restarted:
        (whole,) = restarted.send(*slices[4:])
        assert restarted.send(slices[0]) == []
    assert (part["images"], whole["images"]) == (5, 8)
    assert whole["probabilities"] == ct_model.predict(slices)[0].probabilities
    (first,), (second,) = reports(pacs.stored), reports(restarted.stored)
    assert predecessors(second) == {first.SOPInstanceUID}
    evidence = second.CurrentRequestedProcedureEvidenceSequence[0].ReferencedSeriesSequence
    assert {one.SeriesInstanceUID for one in evidence} == {one.SeriesInstanceUID for one in slices}
    assert not any(path.stat().st_mode & 0o077 for path in tmp_path.glob("kept/**/*"))


def test_slices_that_outlive_the_rest_are_not_assessed_until_all_come_again(
    ct_model, tmp_path, monkeypatch
):
    monkeypatch.setattr(node, "_WATCH_SECONDS", 0.05)
    slices = ct_slices(phantom(60, slices=8))
    with sending_node(ct_model, tmp_path, keep_hours=0) as pacs:
        results = []
        for images in (slices[:5], slices[:2], slices[5:], slices):
            results.append([(one["status"], one["images"]) for one in pacs.send(*images)])
            until(lambda: not list(tmp_path.glob("kept/*")))
    assert results == [[("assessed", 5)], [], [("not_assessed", 3)], [("assessed", 8)]]
    *earlier, last = reports(pacs.stored)
    assert predecessors(last) == {one.SOPInstanceUID for one in earlier}


@pytest.mark.parametrize("lone_first", [False, True])
def test_a_lone_slice_ends_as_predict_leaves_it(ct_model, tmp_path, lone_first):
    series = ct_slices(phantom(slices=4))
    lone = ct_slices(phantom(1, slices=1), StudyInstanceUID=series[0].StudyInstanceUID)
    with sending_node(ct_model, tmp_path) as pacs:
        first, second = (lone, series) if lone_first else (series, lone)
        results = pacs.send(*first) + pacs.send(*second)
    last = {result["images"]: (result["status"], result["reason"]) for result in results}
    assert [last[4], last[1]] == [(p.status, p.reason) for p in ct_model.predict(series + lone)]
    assert last[1][0] == "not_assessed"


def test_the_oldest_studies_give_way_to_the_bound_on_space(tmp_path, monkeypatch):
    monkeypatch.setattr(retention, "MOST_KEPT_BYTES", 250)
    spool = Spool(tmp_path)
    for study in "abcd":
        (spool.kept / study).mkdir(parents=True)
        (spool.kept / study / "slice.dcm").write_bytes(bytes(100))
    retention.expire_slices(spool, ScoringQueue(30, ["a-late.1.dcm"]), 24)
    assert sorted(path.name for path in spool.kept.iterdir()) == ["a", "d"]
