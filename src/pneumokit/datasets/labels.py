"""From the labels that data sets use to one label a film, and to a model's classes."""

import re
import shlex
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pneumokit.datasets.cases import Case, Collection, Skipped
from pneumokit.errors import UsageError, suggestion

UNCERTAIN = "uncertain"
MAX_CLASSES = 100
_NORMAL = re.compile(
    r"normals?|healthy|neg(ative)?s?|controls?|clear|absent|none|no|false|0|(no|non|not|without) .+"
    r"|no(n|t)?(pneumonia|covid|finding).*"
)
_THE_REST = ("other", "others", "rest")
_DOUBTFUL = re.compile(r"(uncertain|unsure|unknown|equivocal|indeterminate|maybe)\b.*|.*\?")


def label_key(label: str) -> str:
    """What two spellings of one label share."""
    return re.sub(
        r"(?<=\w)[\s_-]+", " ", unicodedata.normalize("NFKC", label).strip(" .").casefold()
    )


def is_normal(label: str) -> bool:
    """Whether a label is named like "normal"."""
    return _NORMAL.fullmatch(label_key(label)) is not None


def has_normal_class(classes: Sequence[str]) -> bool:
    """Whether the first of a model's classes means that no disease was found."""
    return is_normal(classes[0])


def has_negative_class(classes: Sequence[str]) -> bool:
    """Whether a model looks for its later classes against its first, which may be a disease too."""
    return len(classes) == 2 or has_normal_class(classes)


def detects_pneumonia(classes: Sequence[str]) -> bool:
    """Whether a model tells pneumonia from its absence, and so may speak of pneumonia."""
    return has_normal_class(classes) and [*map(label_key, classes[1:])] == ["pneumonia"]


def settle_labels(
    cases: Sequence[Case], label_map: Mapping[str, str], positive: str | None
) -> Collection:
    """Map and unify the labels. Where there are more than two, `positive` faces all the rest."""
    renamed = {label_key(old): new.strip() for old, new in label_map.items()}
    written = dict.fromkeys(case.label for case in cases)
    alone = {label_key(label) for label in written}
    spellings = {label_key(new): new for new in renamed.values()}
    findings = {}
    for label in written:
        parts = [label] if label_key(label) in renamed else _parts(label, alone)
        names = [renamed.get(label_key(part), part) for part in parts]
        findings[label] = {spellings.setdefault(label_key(n), n) for n in names if n}
    present = {name for names in findings.values() for name in names}
    doubtful = {
        name
        for name in present
        if _DOUBTFUL.fullmatch(label_key(name)) or (name == "-1" and "0" in present)
    }
    contradicted = {k for k, names in findings.items() if len({*map(is_normal, names)}) > 1}
    several = [k for k, names in findings.items() if len(names) > 1 and k not in contradicted]
    if positive is None and (several or doubtful):
        raise UsageError(
            f"Some films have several or uncertain findings, such as {min(several or doubtful)!r}. "
            f"Name the positive one with --positive. The findings are: {_listed(present)}."
        )
    if positive is not None:
        positive = spellings.get(label_key(positive), positive)
        if positive not in present and not all(map(is_normal, present - doubtful)):
            raise UsageError(f"No film is labelled {positive!r}. {suggestion(positive, present)}")
    one_against_rest = positive is not None and (bool(several) or len(present - doubtful) > 2)

    kept, skipped = [], []
    for case in cases:
        found = findings[case.label]
        if not found:
            skipped.append(Skipped(str(case.path), "its label is mapped to nothing"))
        elif case.label in contradicted:
            skipped.append(
                Skipped(str(case.path), "labelled both normal and not", "label_conflict")
            )
        elif found & doubtful and positive not in found:
            skipped.append(Skipped(str(case.path), "its label is uncertain"))
        elif one_against_rest or len(found) > 1:
            label = f"{'' if positive in found else 'no '}{positive}"
            kept.append(replace(case, label=label, written_label=case.label))
        else:
            kept.append(replace(case, label=min(found), written_label=case.label))
    return Collection(kept, skipped)


def _parts(label: str, alone: set[str]) -> list[str]:
    """A label's findings. A comma parts them only where one of them is also a label by itself."""
    listed = any(label_key(part) in alone for part in label.split(",")) and "," in label
    return [part.strip() for part in re.split(r"[|;,]" if listed else r"[|;]", label)]


def choose_classes(cases: Sequence[Case], positive: str | None) -> tuple[str, ...]:
    """A new model's classes. Of two, the positive one is last; of more, the normal one is first."""
    # "non-COVID" is named like normal, but beside "normal" it is an illness.
    labels = sorted(
        {case.label for case in cases},
        key=lambda name: (not is_normal(name), label_key(name).startswith(("non", "not")), name),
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
    negative = normal or [label for label in labels if label_key(label) in _THE_REST]
    if len(negative) != 1:
        raise UsageError(f"Say which of {_listed(labels)} is the finding, with --positive NAME.")
    return tuple(sorted(labels, key=lambda name: name not in negative))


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
