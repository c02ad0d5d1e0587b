"""The first stage: from cases to cached, audited and split films."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace

from pydantic import TypeAdapter

from pneumokit.datasets.cases import NO_LABEL, Case, Collection, Skipped, has_other_view
from pneumokit.datasets.checks.audit import examine
from pneumokit.datasets.checks.issues import Issue
from pneumokit.datasets.duplicates import Indexes, copy_groups
from pneumokit.datasets.likeness import picked
from pneumokit.datasets.split_table import cases_digest, files_digest, write_split_table
from pneumokit.datasets.splits import LEAKED, leaked_films
from pneumokit.datasets.summary import skipped_lines, summarise, summary_lines
from pneumokit.datasets.survey import Survey
from pneumokit.datasets.used_films import UsedFilms
from pneumokit.errors import UsageError
from pneumokit.imaging.scan import XRAY
from pneumokit.progress import log
from pneumokit.training.preparing import modalities, splitting
from pneumokit.training.preparing.cache import Cache, CacheWriter
from pneumokit.training.preparing.caching import Cached, cache_cases, mask_shapes
from pneumokit.training.preparing.prepared import POOL, Prepared
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder, RunRecord
from pneumokit.training.self_training.pool import admit
from pneumokit.writing import write_json

_LOGGED_ISSUES = ("shortcut", "no_patient_ids", "small_group", "class_missing_in_modality")
_NOT_FRONTAL = "not a frontal chest film, so the model would refuse it"


def prepare(
    collection: Collection, classes: tuple[str, ...], recipe: Recipe, run: RunFolder
) -> Prepared:
    """Decode, audit and split the films, unless the run has done so. Logs what was understood."""
    if not run.record().data_digest:
        run.start(recipe)
    record = _with_digests(run, collection, classes)
    listing = run.work / "cases.json"
    if not run.record().data_digest:
        record = replace(record, masks=mask_shapes(collection.cases, classes, recipe.image_size))
        cache = Cache(run.work / "films.bin", recipe.image_size, record.masks)
        with cache.path.open("wb") as file:
            writer = CacheWriter(cache, file)
            used, record = _select(collection, classes, recipe, run, record, writer)
        write_split_table(run.path / "split.csv", [c for c in used.values() if c.split != POOL])
        write_json(listing, {str(rows.start): _listed(case, rows) for rows, case in used.items()})
        run.save(record)
    listed = json.loads(listing.read_text())
    prepared = Prepared(
        TypeAdapter(dict[int, Case]).validate_python(listed),
        {int(key): case["slices"] for key, case in listed.items()},
        classes,
        Cache(run.work / "films.bin", recipe.image_size, record.masks),
    )
    _log_summary(prepared, record)
    return prepared


def _listed(case: Case, rows: range) -> dict[str, object]:
    masks = {name: str(path.absolute()) for name, path in case.masks.items()}
    return asdict(case) | {"path": str(case.path.absolute()), "masks": masks, "slices": len(rows)}


def _with_digests(run: RunFolder, collection: Collection, classes: Sequence[str]) -> RunRecord:
    """The run's record, once it is known to be about this very data."""
    begun = run.record()
    record = replace(
        begun,
        data_digest=cases_digest(collection.cases, classes),
        pool_digest=cases_digest(collection.unlabelled, ()),
        files_digest=files_digest([*collection.cases, *collection.unlabelled]),
    )
    if begun.data_digest and replace(record, files_digest=begun.files_digest) != begun:
        raise UsageError(
            f"The run in {run.path} began with other films or labels. Give the same data and "
            "options, or choose a new --out folder."
        )
    if begun.files_digest not in ("", record.files_digest):
        raise UsageError(
            f"The run in {run.path} began with other films: their files have changed since. "
            "Restore them, or choose a new --out folder."
        )
    return record


def _select(
    collection: Collection,
    classes: Sequence[str],
    recipe: Recipe,
    run: RunFolder,
    record: RunRecord,
    writer: CacheWriter,
) -> tuple[dict[range, Case], RunRecord]:
    """The cases that are used, under their rows in the cache; and the record of all else."""
    given = splitting.before_split(collection.cases, recipe, run.path / "copies")
    offered = collection.unlabelled if recipe.pseudo.rounds else []
    read, cached = cache_cases([*given, *offered], recipe, writer)
    copies = copy_groups(read.fingerprints)
    count = sum(place < len(given) for place in read.places)

    cases = modalities.with_modalities(read.cases[:count], recipe)
    groups = splitting.kept_together(cases, copies[:count], recipe)
    cases = splitting.split_films(cases, groups, recipe)
    wanted = modalities.trainable(cases, recipe)
    used = {i: c for i, c in enumerate(cases) if c.split != LEAKED and c.modality in wanted}
    used = {i: case for i, case in used.items() if case.label or case.split == "train"}
    refused = [used.pop(i) for i in _refused(used, cached, recipe)]

    skipped = [item for item in collection.skipped if not (offered and item.reason == NO_LABEL)]
    leaked = leaked_films(cases)
    skipped += read.unreadable + leaked
    skipped += [Skipped(str(case.path), _NOT_FRONTAL, split=case.split) for case in refused]
    unwanted = (case for case in cases if case.modality not in wanted)
    skipped += [Skipped(str(case.path), modalities.UNWANTED) for case in unwanted]
    _check_every_class_is_present(list(used.values()), classes, skipped)
    labelled = [i for i, case in enumerate(cases) if case.label]
    issues = _audit(read.subset(labelled), copies[labelled], collection.skipped, leaked)
    issues += modalities.missing_classes(list(used.values()), classes)
    record = replace(record, skipped=skipped, findings=issues)

    if offered:
        pool, left_out = admit(cases, read.cases[count:], cached[count:], copies, wanted)
        used, record = used | pool, replace(record, pool_left_out=left_out)
    _used_films(read, used, record.run_id).save(run.model)

    oversampled = splitting.after_split(list(used.values()), recipe, run.path / "copies")
    extra, extra_cached = cache_cases(oversampled, recipe, writer)
    placed = {cached[i].rows: case for i, case in used.items()}
    placed |= {one.rows: case for one, case in zip(extra_cached, extra.cases, strict=True)}
    return placed, record


def _refused(cases: Mapping[int, Case], cached: Sequence[Cached], recipe: Recipe) -> list[int]:
    """The X-rays that a gated model must not learn from. Test films stay, to count as refusals."""
    films = {i for i, case in cases.items() if case.modality == XRAY and case.split != "test"}
    other_views = {i for i in films if recipe.gate and has_other_view(cases[i])}
    by_gate = {i for i in films - other_views if cached[i].refused}
    # Where it refuses most films, the gate is wrong for this data, and the report says so.
    if 2 * len(by_gate) > len(films - other_views) or splitting.is_leaky(recipe):
        return sorted(other_views)
    return sorted(other_views | by_gate)


def _used_films(read: Survey, used: Mapping[int, Case], run_id: str) -> UsedFilms:
    learned = [i for i, case in used.items() if case.split in ("train", POOL)]
    calibrated = [i for i, case in used.items() if case.split == "val"]
    return UsedFilms(
        run_id,
        picked(read.fingerprints, learned),
        picked(read.fingerprints, calibrated),
        sorted({used[i].patient for i in learned} - {""}),
        [read.patient_keys[i] for i in learned],
    )


def _audit(
    films: Survey, copies: Indexes, skipped: Sequence[Skipped], leaked: Sequence[Skipped]
) -> list[Issue]:
    """Leaks are left out of the run, so they are only counted."""
    issues = [one for one in examine(films, copies, skipped).findings if one.severity != "leak"]
    if not leaked:
        return issues
    message = f"Films left out, since their patient or a copy is in a later split: {len(leaked)}."
    advice = "Nothing more is needed for this run. `pneumokit audit` shows each pair."
    return [Issue("leak_removed", "warning", message, advice, [i.path for i in leaked]), *issues]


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


def _log_summary(prepared: Prepared, record: RunRecord) -> None:
    lines = summary_lines(summarise(list(prepared.cases.values())))
    if record.pool_left_out is not None:
        lines.append(f"  Unlabelled films to learn from: {len(prepared.keys(POOL))}")
        lines += [f"  Unlabelled, left out {n}: {why}" for why, n in record.pool_left_out.items()]
    lines += skipped_lines(record.skipped)
    warnings = (issue for issue in record.findings if issue.severity == "warning")
    lines += [f"  Warning: {issue.message}" for issue in warnings if issue.kind in _LOGGED_ISSUES]
    log.info("\n".join([f"Data ({' and '.join(prepared.modalities)}):", *lines]))
