"""What the words of a label say: which findings it lists, and whether it affirms or denies one."""

import re
import unicodedata
from collections.abc import Container
from typing import Literal

_NORMAL = re.compile(
    r"normals?( (chest|lungs?|study|cxr|x ?ray|ct|cases?|controls?))*|healthy( controls?)?"
    r"|neg(ative)?s?|controls?|clear|absent|none|no|false|0|unremarkable|pneumonia negative"
    r"|(no|non|not|without) ?((acute|significant|active|lung|cardiopulmonary) )*"
    r"(pneumonia|findings?|diseased?|abnormal(ity|ities)?|pathology|infect(ion|ed)|ill|sick)"
)
_DOUBTFUL = re.compile(
    r"(uncertain|unsure|unknown|equivocal|indeterminate|maybe)\b.*|.*\?"
    r"|to ?do|tb[dc]|pending|unlabell?ed|unread|not (known|read|labell?ed|assessed|available)"
    r"|no label|exclude|unchanged|suboptimal study"  # The last three are PadChest's.
)
_DENIED_BEFORE = re.compile(r"\b(no|non|not|without|w/o|negative for|(no \w+|absence) of) $")
_DENIED_AFTER = re.compile(r"( \d+)? (no|none|neg(ative)?|absent|free|excluded|ruled out)")
_HEDGE = re.compile(
    r"\b(possibl[ey]|probabl[ey]|suspect(ed)?|suspicious|likely|query|r/o|rule out|cannot"
    r"|uncertain|unsure|equivocal|indeterminate|maybe|vs|versus|or)\b|\?"
)
# Words that say which kind of a finding it is, or where, and leave no doubt that it is there.
_KIND = re.compile(
    r"\b(pneumonia|viral|virus|bacterial?|fungal|(non )?covid|19|a?typical|lobar|aspiration"
    r"|interstitial|(community|hospital) acquired|mild|moderate|severe|left|right|bilateral"
    r"|positive|present|confirmed)\b|\W"
)
_CAUSE = re.compile(r"covid( ?19)?|sars( cov 2)?|viral|virus|bacterial?|fungal")
_LEVEL_MARK = re.compile(r"(?<=\w\w)\s*(?:/|\\|-?>|::)\s*")
_LIST = re.compile(r"c?[\[({](.*)[\])}]", re.DOTALL)


def label_key(label: str) -> str:
    """What two spellings of one label share."""
    folded = unicodedata.normalize("NFKC", label).strip(" .").casefold()
    return re.sub(r"(?<=\w)[\s_-]+", " ", folded)


def is_normal(label: str) -> bool:
    """Whether a label means that no disease was found: "normal" does, "non-COVID" does not."""
    return _NORMAL.fullmatch(label_key(label)) is not None


def is_doubtful(label: str) -> bool:
    """Whether a label says that the finding is not known, as "uncertain" and "todo" do."""
    return _DOUBTFUL.fullmatch(label_key(label)) is not None


def may_be_kind_of(finding: str, positive: str) -> bool:
    """Whether `positive` is pneumonia, and `finding` names only a cause of it."""
    return label_key(positive) == "pneumonia" and _CAUSE.fullmatch(label_key(finding)) is not None


def findings_in(label: str, alone: Container[str]) -> list[str]:
    """A label's findings. A comma parts them only in a list, or where one of them is `alone`."""
    findings = []
    for part in map(str.strip, label.split("|")):
        if listed := _LIST.fullmatch(part):
            quoted = [match[2] for match in re.finditer(r"""(['"])(.*?)\1""", listed[1])]
            findings += quoted or re.split(r"[;,]", listed[1])
        elif any(label_key(piece.strip()) in alone for piece in re.split(r"[;,]", part)):
            findings += re.split(r"[;,]", part)
        else:
            findings += part.split(";")
    return [finding.strip() for finding in findings]


def levels_of(finding: str) -> list[str]:
    """From general to specific: `Pneumonia/Viral/COVID-19` has three."""
    return _LEVEL_MARK.split(finding)


def says_of(finding: str, positive: str) -> Literal["yes", "no", "maybe", "unclear"]:
    """Whether `finding` is `positive` or a kind of it. "unclear" names it among unknown words."""
    name, wanted = ("/".join(map(label_key, levels_of(text))) for text in (finding, positive))
    if name == wanted:
        return "yes"
    mention = re.search(rf"(?<!\w){re.escape(wanted)}(?!\w)", name)
    if mention is None:
        return "no"
    before, after = name[: mention.start()], name[mention.end() :]
    if _DENIED_BEFORE.search(before) or _DENIED_AFTER.fullmatch(after.replace("/", " ")):
        return "no"
    if _HEDGE.search(f"{before} {after}"):
        return "maybe"
    own_level = f"{levels_of(before)[-1]} {after.partition('/')[0]}"
    return "unclear" if _KIND.sub("", own_level) else "yes"
