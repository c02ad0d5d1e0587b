"""From cases to cached, audited and split films, ready to train on."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace

from pydantic import TypeAdapter

from pneumokit.datasets.cache import CacheWriter, writing_cache
from pneumokit.datasets.cases import NO_LABEL, Case, Collection, Skipped, has_other_view
from pneumokit.datasets.checks.audit import examine
from pneumokit.datasets.checks.findings import Finding
from pneumokit.datasets.duplicates import Indexes, copy_groups
from pneumokit.datasets.likeness import picked
from pneumokit.datasets.split_table import cases_digest, files_digest, write_split_table
from pneumokit.datasets.splits import LEAKED, leaked_films
from pneumokit.datasets.summary import skipped_lines, summarise, summary_lines
from pneumokit.datasets.survey import Survey, survey
from pneumokit.datasets.used_films import UsedFilms
from pneumokit.errors import UsageError
from pneumokit.imaging.clahe import clahe
from pneumokit.imaging.preprocessing import Film, prepare
from pneumokit.imaging.scan import CT, XRAY, Scan
from pneumokit.inference.gate import modality_of, refusal
from pneumokit.outputs import write_json
from pneumokit.progress import log
from pneumokit.training.films.modalities import missing_classes, trainable, with_modalities
from pneumokit.training.films.pool import admit
from pneumokit.training.films.prepared import POOL, Prepared
from pneumokit.training.films.protocol import films_in_play, kept_together, split_films
from pneumokit.training.films.top_up import top_up
from pneumokit.training.recipe import Recipe
from pneumokit.training.run_folder import RunFolder

_TOLD_BEFORE_TRAINING = ("shortcut", "no_patient_ids", "small_group", "class_missing_in_modality")
_NOT_FRONTAL = "not a frontal chest film, so the model would refuse it"
_OTHER_MODALITY = "of a modality that is not wanted, or that has too few films to train on"


def prepare_films(
    collection: Collection, classes: tuple[str, ...], recipe: Recipe, run: RunFolder
) -> Prepared:
    """Decode, audit and split the films, unless the run has done so. Says what was understood."""
    cache, listing = run.work / "films.bin", run.work / "cases.json"
    digest = cases_digest(collection.cases, classes)
    pool_digest = cases_digest(collection.unlabelled, ())
    contents = files_digest([*collection.cases, *collection.unlabelled])
    if run.record.get("files_digest", contents) != contents:
        raise UsageError(
            f"The run in {run.path} began with other films: their files have changed since. "
            "Restore them, or choose a new --out folder."
        )
    if "data_digest" not in run.record:
        with writing_cache(cache, recipe.image_size) as writer:
            used = _first_pass(collection, classes, recipe, run, writer)
        write_split_table(run.path / "split.csv", [c for c in used.values() if c.split != POOL])
        stored = {
            str(rows.start): asdict(case) | {"path": str(case.path.absolute()), "slices": len(rows)}
            for rows, case in used.items()
        }
        write_json(listing, stored)
        run.update(data_digest=digest, pool_digest=pool_digest, files_digest=contents)
    elif (run.record["data_digest"], run.record.get("pool_digest", pool_digest)) != (
        digest,
        pool_digest,
    ):
        raise UsageError(
            f"The run in {run.path} began with other films or labels. Give the same data and "
            "options, or choose a new --out folder."
        )
    # Format 1 listed single X-rays only.
    listed = {
        int(k): {"modality": XRAY, "slices": 1} | c
        for k, c in json.loads(listing.read_text()).items()
    }
    prepared = Prepared(
        TypeAdapter(dict[int, Case]).validate_python(listed),
        {key: case["slices"] for key, case in listed.items()},
        classes,
        [Skipped(**item) for item in run.record["skipped"]],
        [Finding(**item) for item in run.record["findings"]],
        cache,
        recipe.image_size,
    )
    _tell(prepared, run)
    return prepared


def _tell(prepared: Prepared, run: RunFolder) -> None:
    lines = summary_lines(summarise(list(prepared.cases.values())))
    if "pool_left_out" in run.record:
        lines.append(f"  Unlabelled films to learn from: {len(prepared.keys(POOL))}")
        lines += [
            f"  Unlabelled, left out {n}: {why}" for why, n in run.record["pool_left_out"].items()
        ]
    lines += skipped_lines(prepared.skipped)
    lines += [
        f"  Warning: {finding.message}"
        for finding in prepared.findings
        if finding.severity == "warning" and finding.kind in _TOLD_BEFORE_TRAINING
    ]
    log.info("\n".join([f"Data ({' and '.join(prepared.modalities)}):", *lines]))


def _first_pass(
    collection: Collection,
    classes: tuple[str, ...],
    recipe: Recipe,
    run: RunFolder,
    writer: CacheWriter,
) -> dict[range, Case]:
    """The cases that are used, under their rows in the cache. The record gets all else."""
    given = films_in_play(collection.cases, recipe, run.path / "copies")
    offered = collection.unlabelled if recipe.pseudo.rounds else []
    read, rows, verdicts = _cached([*given, *offered], recipe, writer)
    all_copies = copy_groups(read.fingerprints)
    count = sum(place < len(given) for place in read.places)
    films, copies = read.first(count), all_copies[:count]
    settled = with_modalities(films.cases, recipe)
    cases = split_films(settled, kept_together(settled, copies, recipe), recipe)
    modalities = trainable(cases, recipe)
    used = {i: c for i, c in enumerate(cases) if c.split != LEAKED and c.modality in modalities}
    leaked = leaked_films(cases)
    refused = _refused(used, {i for i in used if verdicts[read.places[i]][1]}, recipe)
    used = {i: case for i, case in used.items() if i not in refused}
    skipped = [item for item in collection.skipped if not (offered and item.reason == NO_LABEL)]
    skipped += read.unreadable + leaked
    skipped += [Skipped(str(cases[i].path), _NOT_FRONTAL, split=cases[i].split) for i in refused]
    skipped += [
        Skipped(str(c.path), _OTHER_MODALITY) for c in cases if c.modality not in modalities
    ]
    _check_every_class_is_present(list(used.values()), classes, skipped)
    findings = _audit(films, copies, collection.skipped, leaked)
    findings += missing_classes(list(used.values()), classes)
    run.record.update(skipped=list(map(asdict, skipped)), findings=list(map(asdict, findings)))

    if offered:
        pool, unfit = [], {}
        for place, case in enumerate(read.cases[count:]):
            modality, refused = verdicts[read.places[count + place]]
            pool.append(replace(case, modality=modality or modalities[0]))
            if refused or pool[-1].modality not in modalities:
                unfit[place] = "refused by the gate" if refused else _OTHER_MODALITY
        admitted, run.record["pool_left_out"] = admit(cases, pool, all_copies, unfit)
        used |= {count + place: replace(pool[place], split=POOL) for place in admitted}

    learned = [i for i, case in used.items() if case.split in ("train", POOL)]
    calibrated = [i for i, case in used.items() if case.split == "val"]
    patients = sorted({used[i].patient for i in learned} - {""})
    keys = [read.patient_keys[i] for i in learned]
    trained, tuned = (picked(read.fingerprints, own) for own in (learned, calibrated))
    UsedFilms(run.record["run_id"], trained, tuned, patients, keys).save(run.model)

    placed = {rows[read.places[i]]: case for i, case in used.items()}
    if recipe.top_up and recipe.leak != "copies-before-split":
        training = [case for case in used.values() if case.split == "train"]
        extra, rows, _ = _cached(top_up(training, run.path / "copies", recipe.seed), recipe, writer)
        placed |= {rows[place]: case for place, case in zip(extra.places, extra.cases, strict=True)}
    return placed


def _refused(cases: dict[int, Case], by_gate: set[int], recipe: Recipe) -> set[int]:
    """The X-rays that a gated model must not learn from. Test films stay, to count as refusals."""
    films = {i for i, c in cases.items() if c.modality == XRAY and c.split != "test"}
    other_views = {i for i in films if recipe.gate and has_other_view(cases[i])}
    by_gate = (by_gate & films) - other_views
    # Where it refuses most films, the gate is wrong for this data, and the report says so.
    if 2 * len(by_gate) > len(films - other_views) or recipe.leak == "copies-before-split":
        return other_views
    return other_views | by_gate


def _audit(
    films: Survey, copies: Indexes, skipped: Sequence[Skipped], leaked: Sequence[Skipped]
) -> list[Finding]:
    """Leaks are left out of the run, so they are only counted."""
    findings = [f for f in examine(films, copies, skipped).findings if f.severity != "leak"]
    if not leaked:
        return findings
    message = f"Films left out, since their patient or a copy is in a later split: {len(leaked)}."
    advice = "Nothing more is needed for this run. `pneumokit audit` shows each pair."
    return [
        Finding("leak_removed", "warning", message, advice, [i.path for i in leaked]),
        *findings,
    ]


def _cached(
    cases: Sequence[Case], recipe: Recipe, writer: CacheWriter
) -> tuple[Survey, dict[int, range], dict[int, tuple[str, bool]]]:
    """By place: each case's rows, an unlabelled one's modality, and whether it is refused."""
    rows, verdicts = {}, {}

    def store(place: int, scan: Scan, film: Film) -> None:
        films = [prepare(one, recipe.image_size) for one in scan.slices.values()] or [film]
        seen = [replace(one, pixels=clahe(one.pixels, recipe.clahe)) for one in films]
        rows[place] = writer.add(seen, cases[place].boxes)
        modality = scan.modality
        if recipe.gate and not cases[place].label:
            modality = modality_of(scan, film)
        judged = recipe.gate and (modality != CT or not cases[place].label)
        verdicts[place] = modality, bool(judged and refusal(scan, film, modality or XRAY))

    return survey(cases, size=recipe.image_size, visit=store), rows, verdicts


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
