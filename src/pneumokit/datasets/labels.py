"""From the labels that data sets use to one label a film, and to a model's classes."""

import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pneumokit.datasets.cases import Case, Collection, Skipped
from pneumokit.datasets.label_names import (
    findings_in,
    is_doubtful,
    levels_of,
    may_be_kind_of,
    says_of,
)
from pneumokit.datasets.label_names import is_normal as is_normal
from pneumokit.datasets.label_names import label_key as label_key
from pneumokit.errors import UsageError, suggestion

UNCERTAIN = "uncertain"
MAX_CLASSES = 100
_THE_REST = ("other", "others", "rest")
# "no effusion" stands for an absence. "non-COVID viral" is an illness.
_ABSENCE = re.compile(r"(no|without) .+|.+ negative")
_ALL_BUT = re.compile(r"(non|not) (?!normal|healthy)\w+( \d+)?|no[nt]?covid( ?19)?")


def has_normal_class(classes: Sequence[str]) -> bool:
    """Whether the first of a model's classes means that no disease was found."""
    return is_normal(classes[0])


def has_negative_class(classes: Sequence[str]) -> bool:
    """Whether a model looks for its later classes against its first, which may be a disease too."""
    return len(classes) == 2 or _is_absence(classes[0])


def detects_pneumonia(classes: Sequence[str]) -> bool:
    """Whether a model tells pneumonia from its absence, and so may speak of pneumonia."""
    without = has_normal_class(classes) or label_key(classes[0]) in _THE_REST
    return without and [*map(label_key, classes[1:])] == ["pneumonia"]


def _is_absence(label: str) -> bool:
    return is_normal(label) or _ABSENCE.fullmatch(label_key(label)) is not None


def settle_labels(
    cases: Sequence[Case], label_map: Mapping[str, str], positive: str | None
) -> Collection:
    """Map and unify the labels. Where there are more than two, `positive` faces all the rest."""
    findings = _findings(cases, label_map, positive)
    labels = {case.label for case in cases}
    present = {name for label in labels for name in findings[label]}
    doubtful = {name for name in present if is_doubtful(name) or (name == "-1" and "0" in present)}
    contradicted = {label for label, names in findings.items() if _contradict(names)}
    several = [k for k, names in findings.items() if len(names) > 1 and k not in contradicted]
    if positive is None and (several or doubtful):
        raise UsageError(
            f"Some films have several or uncertain findings, such as {min(several or doubtful)!r}. "
            f"Name the positive one with --positive. The findings are: {_listed(present)}."
        )
    kinds: set[str] = set()
    if positive is not None:
        positive = _spelled(positive, present, doubtful)
        kinds, hedged = _kinds_of(positive, present, doubtful)
        doubtful |= hedged
    has_others = bool(several or kinds - {positive}) or len(present - doubtful) > 2
    one_against_rest = positive is not None and has_others

    if positive is not None and one_against_rest:
        negatives = [findings[label] for label in labels if not findings[label] & kinds]
        rest = sorted(set().union(*negatives))
        _refuse_unclear([name for name in rest if may_be_kind_of(name, positive)], positive)

    def keeps_box(row_label: str) -> bool:
        # A box on a row of several findings could be of any of them.
        names = findings[row_label]
        return bool(names) and (positive is None or names <= kinds)

    kept, skipped = [], []
    for case in cases:
        found, path = findings[case.label], str(case.path)
        if not found:
            skipped.append(Skipped(path, "its label is mapped to nothing"))
        elif case.label in contradicted:
            skipped.append(Skipped(path, "labelled both normal and not", "label_conflict"))
        elif found & doubtful and not found & kinds:
            skipped.append(Skipped(path, "its label is uncertain"))
        else:
            label = min(found)
            if one_against_rest:
                label = str(positive) if found & kinds else f"no {positive}"
            rows = zip(case.boxes, case.box_labels or [case.label] * len(case.boxes), strict=True)
            boxes = {box: None for box, row in rows if keeps_box(row) and not _is_absence(label)}
            written = case.written_label or case.label
            settled = replace(case, label=label, written_label=written)
            kept.append(replace(settled, boxes=tuple(boxes), box_labels=()))
    return Collection(kept, skipped)


def _findings(
    cases: Sequence[Case], label_map: Mapping[str, str], positive: str | None
) -> dict[str, set[str]]:
    """The findings in each label of a film or a box, mapped and in one spelling."""
    renamed = {label_key(old): new.strip() for old, new in label_map.items()}
    labels = dict.fromkeys(label for case in cases for label in (case.label, *case.box_labels))
    alone = {*map(label_key, labels), label_key(positive or "")} - {""}
    spellings = {label_key(new): new for new in renamed.values()}

    def mapped(finding: str) -> str:
        if label_key(finding) in renamed:
            return renamed[label_key(finding)]
        levels = [renamed.get(label_key(level), level) for level in levels_of(finding)]
        if levels == levels_of(finding):
            return finding
        return "/".join(levels) if all(levels) else ""

    findings = {}
    for label in labels:
        parts = [label] if label_key(label) in renamed else findings_in(label, alone)
        findings[label] = {spellings.setdefault(label_key(n), n) for n in map(mapped, parts) if n}
    return findings


def _contradict(names: set[str]) -> bool:
    keys = set(map(label_key, names))
    return len(set(map(is_normal, names))) > 1 or any(f"no {key}" in keys for key in keys)


def _spelled(positive: str, present: set[str], doubtful: set[str]) -> str:
    """`positive` as the data spells it, as a finding or as one of a finding's levels."""
    names = sorted(present)
    for levels in map(levels_of, sorted(present)):
        names += [*levels, *("/".join(levels[:depth]) for depth in range(2, len(levels)))]
    spelled = next((name for name in names if label_key(name) == label_key(positive)), None)
    if spelled is None and not all(map(_is_absence, present - doubtful)):
        raise UsageError(f"No film is labelled {positive!r}. {suggestion(positive, set(names))}")
    return spelled or positive


def _kinds_of(positive: str, present: set[str], doubtful: set[str]) -> tuple[set[str], set[str]]:
    """The findings that count as `positive`, and those that only may be it."""
    said = {name: says_of(name, positive) for name in sorted(present)}
    _refuse_unclear([n for n in said if said[n] == "unclear" and n not in doubtful], positive)
    return {n for n in said if said[n] == "yes"}, {n for n in said if said[n] == "maybe"}


def _refuse_unclear(names: Sequence[str], positive: str) -> None:
    if names:
        raise UsageError(
            f"It is unclear whether these count as {positive!r}: {_listed(names)}. Say so for "
            f"each, with {_map_option(names[0], positive)} or {_map_option(names[0], 'other')}."
        )


def choose_classes(cases: Sequence[Case], positive: str | None) -> tuple[str, ...]:
    """A new model's classes. Of two, the positive one is last; of more, the normal one is first."""
    present = {case.label for case in cases} - {""}
    # Stored runs have "non-COVID" and its like next after their normal class.
    second = ("non ", "not ", "noncovid") if any(map(is_normal, present)) else ()
    labels = sorted(
        present,
        key=lambda name: (
            not is_normal(name),
            not _is_absence(name),
            not label_key(name).startswith(second),
            name,
        ),
    )
    if not 2 <= len(labels) <= MAX_CLASSES:
        raise UsageError(
            f"Training needs 2 to {MAX_CLASSES} classes; found {len(labels)}: {_listed(labels)}. "
            "Give a folder with one folder for each class, or a table with a label column."
        )
    normal = [label for label in labels if is_normal(label)]
    holders = [{case.data_set for case in cases if case.label == label} for label in normal]
    if len(normal) > 1 and not set.intersection(*holders):
        raise UsageError(
            f"The data sets name their normal class differently: {_listed(normal)}. "
            f"Join them with {_map_option(normal[0], normal[1])}."
        )
    if len(labels) > 2:
        return tuple(labels)
    if positive is not None:
        return tuple(sorted(labels, key=lambda name: label_key(name) == label_key(positive)))
    negative = normal or [one for one, other in (labels, labels[::-1]) if negates(one, other)]
    if len(negative) != 1:
        raise UsageError(f"Say which of {_listed(labels)} is the finding, with --positive NAME.")
    return tuple(sorted(labels, key=lambda name: name not in negative))


def negates(label: str, other: str) -> bool:
    """Whether, of two classes, `label` is named for not being the other."""
    key, word = label_key(label), label_key(other).partition(" ")[0]
    by_itself = key in _THE_REST or _is_absence(label) or _ALL_BUT.fullmatch(key) is not None
    return by_itself or key.startswith((f"non {word}", f"not {word}"))


def match_classes(cases: Sequence[Case], classes: Sequence[str]) -> list[Case]:
    """The cases with labels spelled as a model's `classes` are. Nothing is matched by position."""
    spelling = {label_key(name): name for name in classes}
    foreign = sorted({case.label for case in cases if label_key(case.label) not in spelling})
    if foreign:
        normal = next((name for name in classes if is_normal(name)), "CLASS")
        options = (_map_option(old, normal if is_normal(old) else "CLASS") for old in foreign[:5])
        raise UsageError(
            f"The model's classes are {_listed(classes)}, but the data also has "
            f"{_listed(foreign)}. Map each: {' '.join(options)}"
        )
    return [replace(case, label=spelling[label_key(case.label)]) for case in cases]


def _map_option(old: str, new: str) -> str:
    return f"--map {shlex.quote(f'{old}={new}')}"


def _listed(labels: Iterable[str]) -> str:
    names = sorted(labels)
    return ", ".join(map(repr, names[:20])) + (", ..." if len(names) > 20 else "") or "none"
