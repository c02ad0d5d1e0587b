import hashlib
import sys
import uuid

import numpy as np
import pytest
from making import dicom, save, save_dicom, texture, write_table

import pneumokit
from pneumokit.datasets import patients
from pneumokit.datasets.cases import Case
from pneumokit.datasets.survey import survey
from pneumokit.datasets.used_films import UsedFilms, load_used_films, overlap_issues


@pytest.fixture(autouse=True)
def become(tmp_path, monkeypatch):
    def user(name):
        monkeypatch.setattr(patients, "user_data_path", lambda *_, **__: tmp_path / name)
        patients._secret.cache_clear()

    user("first")
    yield user
    patients._secret.cache_clear()


def films(folder, *ids, first_seed=0):
    """A case for each pair of a table's id and a header's. Without the latter, it is a PNG."""
    cases = []
    for seed, (given, header) in enumerate(ids, first_seed):
        if header:
            save_dicom(path := folder / f"{seed}.dcm", dicom(texture(seed), PatientID=header))
        else:
            save(path := folder / f"{seed}.png", texture(seed))
        cases.append(Case(path, "ill", given))
    return cases


def names(cases):
    return [case.patient for case in survey(cases).cases]


def kinds(cases, model):
    findings = overlap_issues(survey(cases), load_used_films(model, "run"), "it")
    return {finding.kind: len(finding.paths) for finding in findings}


def test_a_tables_id_and_the_same_id_in_a_header_leak_across_splits(tmp_path):
    test, train = films(tmp_path, ("mrn1", ""), ("", "MRN1"))
    rows = [["path", "label", "patient", "split"], [test.path, "ill", "mrn1", "test"]]
    table = write_table(tmp_path / "t.csv", [*rows, [train.path, "ill", "", "train"]])
    assert pneumokit.audit(table).has_leak


def test_a_film_with_two_ids_joins_the_films_of_both(tmp_path):
    cases = films(tmp_path, ("A", "H1"), ("", "H1"), ("A", ""), ("B", "H1"), ("C", "H2"))
    assert names(cases) == ["A", "A", "A", "A", "C"]


def test_an_anonymisers_one_id_does_not_join_a_tables_patients(tmp_path):
    assert names(films(tmp_path, *((name, "NOBODY") for name in "ABCDE"))) == [*"ABCDE"]


def test_a_pseudonym_is_the_same_in_any_run_and_needs_the_users_secret(tmp_path, become):
    cases = films(tmp_path, ("", "MRN1"), ("", "MRN2"))
    first = names(cases)
    become("first")
    assert names(cases[::-1]) == first[::-1]
    assert first[0] != first[1]
    assert sys.platform == "win32" or not (tmp_path / "first/pseudonym.key").stat().st_mode & 0o77
    become("second")
    assert not {*names(cases)} & {*first}


def test_a_pseudonym_given_back_keeps_its_patient_whole_for_any_user(tmp_path, become):
    (name,) = names(films(tmp_path, ("", "MRN1")))
    assert names(films(tmp_path, (name, ""), ("", "MRN1"))) == [name, name]
    become("second")
    found = names(films(tmp_path, ("", "MRN2"), (name, "MRN1"), ("", "MRN1")))
    assert found[0] != found[1] == found[2]


def test_numbered_pseudonyms_of_earlier_runs_neither_merge_nor_split_patients(tmp_path):
    ids = [("dicom-1", "H1"), ("dicom-1", "H2"), ("dicom-2", "H1"), ("dicom-2", "")]
    found = names(films(tmp_path, *ids, ("dicom-3", ""), ("dicom-3", "")))
    assert [found.index(name) for name in found] == [0, 1, 0, 0, 4, 4]
    assert all(found)


@pytest.mark.parametrize("ids", [("f1", "f2"), [str(uuid.UUID(int=n)) for n in (1, 2)]])
def test_rsnas_film_ids_are_reported_as_no_patient_ids(tmp_path, ids):
    for seed, name in enumerate(ids):
        save_dicom(tmp_path / "images" / f"{name}.dcm", dicom(texture(seed), PatientID=name))
    table = write_table(tmp_path / "t.csv", [["patientId", "Target"], [ids[0], 0], [ids[1], 1]])
    messages = [finding.message for finding in pneumokit.audit(table).findings]
    assert "2 of 2 films have no patient id." in messages


def test_the_overlap_check_knows_patients_by_any_id_and_stores_none(tmp_path, become):
    read = survey(films(tmp_path, ("Table1", ""), ("", "HEAD1"), ("TABLE2", "HEAD2")))
    model, prints = tmp_path / "model.onnx", read.fingerprints
    given = [case.patient for case in read.cases]
    UsedFilms("run", prints, prints[:0], given, read.patient_keys).save(model)
    stored = (tmp_path / "model.fingerprints.npz").read_bytes()
    for name in ("Table1", "HEAD1", "TABLE2", "HEAD2"):
        digest = hashlib.sha256(name.encode())
        forms = (name.encode(), name.encode("utf-32-le"), digest.digest()[:8])
        assert not any(form in stored for form in forms)
    become("second")
    ids = [("", "TABLE1"), ("head1", ""), ("", "HEAD1"), ("X", "HEAD2"), ("Y", "NEW"), ("", "")]
    assert kinds(films(tmp_path, *ids, first_seed=9), model) == {"patient_overlap": 4}


def test_a_refitted_record_has_no_training_thumbnails_and_still_finds_their_films(tmp_path):
    cases = films(tmp_path, *[("P7", "")] * 3, *[("", "")] * 3)
    prints = survey(cases).fingerprints
    model, site, again = (tmp_path / f"{name}.onnx" for name in ("model", "site", "again"))
    # As 0.1.0 and 0.2.0 wrote it.
    old = tmp_path / "model.fingerprints.npz"
    np.savez(old, run_id="run", trained=prints[:2], calibrated=prints[:0], patients=["P7"])
    load_used_films(model, "run").refitted(model, prints[3:4]).save(site)
    load_used_films(site, "run").refitted(site, prints[3:4]).save(again)
    cases.append(Case(save(tmp_path / "copy.jpg", texture(0)[:, ::-1], quality=90), "ill"))
    expected = {"training_overlap": 3, "patient_overlap": 1, "validation_overlap": 1}
    for refitted in (site, again):
        stored = refitted.with_suffix(".fingerprints.npz").read_bytes()
        assert prints[0].tobytes() not in stored
        assert "P7".encode("utf-32-le") not in stored
        assert kinds(cases, refitted) == expected
    old.unlink()
    assert kinds(cases, again) == expected | {"training_overlap_partial": 0}
