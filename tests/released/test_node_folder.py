"""A node's folder in format 1, as release 0.2.0 left it while its PACS was away.

Studies 2.25.1 and 2.25.2 have results, of which three objects wait for delivery. The film of 2.25.3
and three CT slices of 2.25.4 wait for a score. The model is the one in `format-1.tar.xz`.
"""

import csv

import pydicom
import pytest
from clinic_making import film, is_drained, peer, store, until
from making import run, texture
from released.unpacking import unpack

import pneumokit
from pneumokit.clinic.pacs.node import running_node
from pneumokit.clinic.pacs.settings import Settings


@pytest.fixture
def stored(tmp_path):
    for name in ("format-1.tar.xz", "node-format-1.tar.xz"):
        unpack(name, tmp_path)
    return tmp_path


def rows(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def exported(folder):
    run("pacs", "--folder", folder / "node", "--export", folder / "now.csv", check=True)
    return rows(folder / "now.csv")


def test_its_results_are_the_same_and_its_work_gets_done(stored):
    before = [row | {"superseded": ""} for row in rows(stored / "results.csv")]
    assert exported(stored) == before
    undelivered = {path.stem for path in stored.glob("node/outgoing/*")}
    model = pneumokit.load_model(stored / "finished")
    with peer() as (pacs, delivered):
        settings = Settings(stored / "node", port=0, destination=pacs, quiet_seconds=0)
        with running_node(model, settings):
            until(lambda: len(delivered) == 6 and is_drained(settings.folder))
    assert len(undelivered) == 3
    assert undelivered < {one.SOPInstanceUID for one in delivered}
    *old, waiting_film, waiting_series = exported(stored)
    assert old == before
    assert (waiting_film["study"], waiting_film["status"]) == ("2.25.3", "assessed")
    assert (waiting_series["study"], waiting_series["images"]) == ("2.25.4", "3")


def test_a_changed_film_supersedes_the_report_that_it_had(stored):
    objects = map(pydicom.dcmread, stored.glob("node/outgoing/*"))
    (old,) = (one for one in objects if (one.StudyInstanceUID, one.Modality) == ("2.25.1", "SR"))
    uids = {"StudyInstanceUID": "2.25.1", "SeriesInstanceUID": "2.25.1.1"}
    model = pneumokit.load_model(stored / "finished")
    with peer() as (pacs, delivered):
        settings = Settings(stored / "node", port=0, destination=pacs)
        with running_node(model, settings) as port:
            store(port, film(texture(1, spot=(40, 40)), SOPInstanceUID="2.25.1.1.1", **uids))
            (new,) = until(
                lambda: [one for one in delivered if "PredecessorDocumentsSequence" in one]
            )
    (series,) = new.PredecessorDocumentsSequence[0].ReferencedSeriesSequence
    assert series.SeriesInstanceUID == old.SeriesInstanceUID
    assert series.ReferencedSOPSequence[0].ReferencedSOPInstanceUID == old.SOPInstanceUID
    assert [bool(row["superseded"]) for row in exported(stored)[:2]] == [True, False]
