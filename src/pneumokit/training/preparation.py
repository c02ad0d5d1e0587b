"""From cases to cached, audited and split films, ready to train on."""

import hashlib
import json
from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import numpy as np

from pneumokit.datasets.audit import examine
from pneumokit.datasets.cache import writing_cache
from pneumokit.datasets.cases import Case, Collection, Skipped
from pneumokit.datasets.duplicates import copy_groups
from pneumokit.datasets.findings import Finding
from pneumokit.datasets.splits import LEAKED, assign_splits, patient_groups
from pneumokit.datasets.summary import skipped_lines, summarise, summary_lines
from pneumokit.datasets.survey import survey
from pneumokit.datasets.used_films import UsedFilms
from pneumokit.errors import UsageError
from pneumokit.outputs import TableWriter
from pneumokit.progress import log
from pneumokit.training.examples import Examples
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder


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
    cache = run.work / "films.bin"
    digest = _digest(collection.cases, classes)
    if "films" not in run.record:
        run.update(data_digest=digest, **_first_pass(collection, classes, recipe, run, cache))
    elif run.record["data_digest"] != digest:
        raise UsageError(
            f"The run in {run.path} began with other films or labels. Give the same data and "
            "options, or choose a new --out folder."
        )
    prepared = Prepared(
        {
            row: replace(collection.cases[row], split=split, patient=patient)
            for row, split, patient in run.record["films"]
        },
        classes,
        [Skipped(**item) for item in run.record["skipped"]],
        [Finding(**item) for item in run.record["findings"]],
        cache,
    )
    shares = summarise(list(prepared.cases.values()))
    log.info("\n".join(["Data:", *summary_lines(shares), *skipped_lines(prepared.skipped)]))
    for finding in prepared.findings:
        if finding.severity == "warning" and finding.kind in (
            "shortcut",
            "no_patient_ids",
            "small_group",
        ):
            log.info("  Warning: %s", finding.message)
    return prepared


def _first_pass(
    collection: Collection, classes: tuple[str, ...], recipe: Recipe, run: RunFolder, cache: Path
) -> dict[str, object]:
    given = collection.cases
    with writing_cache(cache, recipe.image_size) as writer:
        films = survey(
            given,
            size=recipe.image_size,
            visit=lambda row, _, film: writer.put(row, film, given[row].boxes),
        )
    copies = copy_groups(films.fingerprints)
    splits = assign_splits(
        films.cases,
        patient_groups(films.cases, copies),
        validation=recipe.validation_share,
        test=recipe.test_share,
        seed=recipe.seed,
    )
    cases = [replace(case, split=split) for case, split in zip(films.cases, splits, strict=True)]
    leaked = [str(case.path) for case in cases if case.split == LEAKED]
    skipped = collection.skipped + films.unreadable
    skipped += [Skipped(path, "its patient or a copy is in a later split") for path in leaked]
    _check_every_class_is_present(cases, classes, skipped)

    findings = [
        f for f in examine(films, copies, collection.skipped).findings if f.severity != "leak"
    ]
    if leaked:
        message = f"{len(leaked)} films were left out: their patient or a copy is in a later split."
        advice = "Nothing more is needed for this run. `pneumokit audit` shows each pair."
        findings.insert(0, Finding("leak_removed", "warning", message, advice, leaked))
    trained, calibrated = (films.fingerprints[np.array(splits) == s] for s in ("train", "val"))
    patients = sorted({case.patient for case in cases if case.split == "train"} - {""})
    UsedFilms(run.record["run_id"], trained, calibrated, patients).save(run.model)
    used = {row: c for row, c in zip(films.places, cases, strict=True) if c.split != LEAKED}
    _write_split(run.path / "split.csv", list(used.values()))
    return {
        "skipped": [asdict(item) for item in skipped],
        "findings": [asdict(finding) for finding in findings],
        "films": [(row, case.split, case.patient) for row, case in used.items()],
    }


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


def _write_split(path: Path, cases: list[Case]) -> None:
    own = ("path", "label", "patient", "split", "boxes", "data set")
    others = [
        name for name in dict.fromkeys(n for c in cases for n in c.columns) if name not in own
    ]
    with closing(TableWriter(path, [*own, *others])) as table:
        for case in cases:
            boxes = json.dumps(case.boxes) if case.boxes else ""
            row = [str(case.path.absolute()), case.label, case.patient, case.split, boxes]
            table.write([*row, case.data_set, *(case.columns.get(name, "") for name in others)])


def _digest(cases: Sequence[Case], classes: Sequence[str]) -> str:
    """Of names, not whole paths, so that a run can resume from another working folder."""
    rows = [(case.path.name, case.label, case.patient, case.split, case.boxes) for case in cases]
    return hashlib.sha256(json.dumps([classes, rows]).encode()).hexdigest()
