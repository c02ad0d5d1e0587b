"""From cases to cached, audited and split films, ready to train on."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np
from pydantic import TypeAdapter

from pneumokit.datasets.audit import examine
from pneumokit.datasets.cache import CacheWriter, writing_cache
from pneumokit.datasets.cases import Case, Collection, Skipped
from pneumokit.datasets.duplicates import copy_groups
from pneumokit.datasets.findings import Finding
from pneumokit.datasets.split_table import cases_digest, write_split_table
from pneumokit.datasets.splits import LEAKED, leaked_films
from pneumokit.datasets.summary import skipped_lines, summarise, summary_lines
from pneumokit.datasets.survey import Survey, survey
from pneumokit.datasets.used_films import UsedFilms
from pneumokit.errors import UsageError
from pneumokit.imaging.clahe import clahe
from pneumokit.imaging.preprocessing import Film
from pneumokit.imaging.scan import Scan
from pneumokit.outputs import write_json
from pneumokit.progress import log
from pneumokit.training.examples import Examples
from pneumokit.training.protocol import films_in_play, kept_together, split_films
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder
from pneumokit.training.top_up import top_up

_TOLD_BEFORE_TRAINING = ("shortcut", "no_patient_ids", "small_group")


@dataclass(frozen=True, eq=False)
class Prepared:
    """The cases that are used, under their rows in the cache, each with its final split."""

    cases: dict[int, Case]
    classes: tuple[str, ...]
    skipped: list[Skipped]
    findings: list[Finding]
    cache: Path

    def split(self, name: str) -> list[Case]:
        """The cases of one split."""
        return [case for case in self.cases.values() if case.split == name]

    def examples(self, name: str, image_size: int) -> Examples:
        """One split, for the loop."""
        rows = np.array([row for row, case in self.cases.items() if case.split == name], np.intp)
        truth = np.array([self.classes.index(case.label) for case in self.split(name)], np.intp)
        return Examples(self.cache, image_size, rows, truth, [c.data_set for c in self.split(name)])


def prepare_films(
    collection: Collection, classes: tuple[str, ...], recipe: Recipe, run: RunFolder
) -> Prepared:
    """Decode, audit and split the films, unless the run has done so. Says what was understood."""
    cache, listing = run.work / "films.bin", run.work / "cases.json"
    digest = cases_digest(collection.cases, classes)
    if "data_digest" not in run.record:
        with writing_cache(cache, recipe.image_size) as writer:
            cases, skipped, findings = _first_pass(collection, classes, recipe, run, writer)
        write_split_table(run.path / "split.csv", list(cases.values()))
        write_json(
            listing,
            {str(r): asdict(c) | {"path": str(c.path.absolute())} for r, c in cases.items()},
        )
        run.update(
            data_digest=digest,
            skipped=list(map(asdict, skipped)),
            findings=list(map(asdict, findings)),
        )
    elif run.record["data_digest"] != digest:
        raise UsageError(
            f"The run in {run.path} began with other films or labels. Give the same data and "
            "options, or choose a new --out folder."
        )
    prepared = Prepared(
        TypeAdapter(dict[int, Case]).validate_python(json.loads(listing.read_text())),
        classes,
        [Skipped(**item) for item in run.record["skipped"]],
        [Finding(**item) for item in run.record["findings"]],
        cache,
    )
    shares = summarise(list(prepared.cases.values()))
    log.info("\n".join(["Data:", *summary_lines(shares), *skipped_lines(prepared.skipped)]))
    for finding in prepared.findings:
        if finding.severity == "warning" and finding.kind in _TOLD_BEFORE_TRAINING:
            log.info("  Warning: %s", finding.message)
    return prepared


def _first_pass(
    collection: Collection,
    classes: tuple[str, ...],
    recipe: Recipe,
    run: RunFolder,
    writer: CacheWriter,
) -> tuple[dict[int, Case], list[Skipped], list[Finding]]:
    given = films_in_play(collection.cases, recipe, run.path / "copies")
    films = _cached(given, 0, recipe, writer)
    copies = copy_groups(films.fingerprints)
    cases = split_films(films.cases, kept_together(films.cases, copies, recipe), recipe)
    leaked = leaked_films(cases)
    skipped = collection.skipped + films.unreadable + leaked
    _check_every_class_is_present(cases, classes, skipped)

    findings = [
        f for f in examine(films, copies, collection.skipped).findings if f.severity != "leak"
    ]
    if leaked:
        message = (
            f"Films left out, since their patient or a copy is in a later split: {len(leaked)}."
        )
        advice = "Nothing more is needed for this run. `pneumokit audit` shows each pair."
        findings.insert(
            0, Finding("leak_removed", "warning", message, advice, [item.path for item in leaked])
        )
    splits = np.array([case.split for case in cases])
    training = [case for case in cases if case.split == "train"]
    patients = sorted({case.patient for case in training} - {""})
    trained, calibrated = films.fingerprints[splits == "train"], films.fingerprints[splits == "val"]
    UsedFilms(run.record["run_id"], trained, calibrated, patients).save(run.model)

    used = {
        row: case for row, case in zip(films.places, cases, strict=True) if case.split != LEAKED
    }
    if recipe.top_up and recipe.leak != "copies-before-split":
        extra = _cached(
            top_up(training, run.path / "copies", recipe.seed), len(given), recipe, writer
        )
        used |= {
            len(given) + row: case for row, case in zip(extra.places, extra.cases, strict=True)
        }
    return used, skipped, findings


def _cached(cases: Sequence[Case], first_row: int, recipe: Recipe, writer: CacheWriter) -> Survey:
    def store(place: int, _: Scan, film: Film) -> None:
        seen = replace(film, pixels=clahe(film.pixels, recipe.clahe))
        writer.put(first_row + place, seen, cases[place].boxes)

    return survey(cases, size=recipe.image_size, visit=store)


def _check_every_class_is_present(
    cases: list[Case], classes: Sequence[str], skipped: list[Skipped]
) -> None:
    present = {(case.split, case.label) for case in cases}
    for split, purpose in (("train", "train on"), ("val", "validate on")):
        for label in classes:
            if (split, label) not in present:
                raise UsageError(
                    f"No film of {label!r} is left to {purpose}. Each class needs readable films "
                    "of at least two patients outside the test split, and copies of one film count "
                    "as one patient.\n" + "\n".join(skipped_lines(skipped))
                )
