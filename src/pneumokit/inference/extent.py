"""How much of each lung and zone is opaque, in numbers and in a sentence."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pneumokit.inference.outline import Outline

SIDES = ("right", "left")
ZONES = ("upper", "middle", "lower")
_GRID = 128
_WORTH_NAMING = 0.05  # Of a zone. Less is mostly the edge of its neighbour's opacity.


def zone_edges(lung: NDArray[np.bool_]) -> NDArray[np.intp]:
    """The four rows that part a lung's height into thirds."""
    rows = np.flatnonzero(lung.any(axis=1))
    return np.rint(np.linspace(rows[0], rows[-1] + 1, len(ZONES) + 1)).astype(np.intp)


def measure(outline: Outline) -> dict[str, Any]:
    """The results `extent` and `lungs`. A CT slice has no zones, and may show only one lung."""
    labels = outline.over_area(_GRID, _GRID)
    lungs: dict[str, Any] = dict.fromkeys(SIDES)
    for label, side in enumerate(SIDES, 1):
        opaque = labels == label + 2
        if not (lung := opaque | (labels == label)).any():
            continue
        lungs[side] = {"extent": _share(opaque, lung), "zones": None}
        if outline.frontal:
            edges = zone_edges(lung)
            bands = map(slice, edges, edges[1:])
            lungs[side]["zones"] = {
                z: _share(opaque[b], lung[b]) for z, b in zip(ZONES, bands, strict=True)
            }
    return {"extent": _share(labels > 2, labels > 0), "lungs": lungs}


def extent_text(extent: float) -> str:
    """As a whole percentage, which reads as nothing only where there is nothing."""
    return "under 1%" if 0 < extent < 0.01 else f"{extent:.0%}"


def impression(
    measured: Mapping[str, Any], label: str, is_positive: bool, why_not: str | None
) -> str:
    """The call and the outline in words, which say so where the two disagree."""
    if why_not:
        return f"Called {label}. Extent is not measured: {why_not}."
    if not measured["extent"]:
        if is_positive:
            return f"Called {label}, but not localised: no opacity is outlined in the lungs."
        return "No opacity is outlined."
    found = f"{_places(measured['lungs'])}; {extent_text(measured['extent'])} of the lungs."
    return (
        f"Opacity in {found}"
        if is_positive
        else f"Called {label}, although opacity is outlined in {found}"
    )


def _places(lungs: Mapping[str, Any]) -> str:
    opaque = {side: lung for side, lung in lungs.items() if lung and lung["extent"]}
    if any(lung["zones"] is None for lung in opaque.values()):
        return "both lungs" if len(opaque) == 2 else f"the {min(opaque)} lung"
    least = min(_WORTH_NAMING, max(max(lung["zones"].values()) for lung in opaque.values()))
    named = {
        s: [z for z, share in lung["zones"].items() if share >= least] for s, lung in opaque.items()
    }
    if named.get("right") == named.get("left"):
        return (
            "all zones of both lungs"
            if len(named["right"]) == 3
            else f"both {_listed(named['right'])} zones"
        )
    return " and ".join(
        f"the {side} {_listed(zones)} {'zones' if len(zones) > 1 else 'zone'}"
        for side, zones in named.items()
        if zones
    )


def _listed(words: list[str]) -> str:
    return " and ".join(filter(None, (", ".join(words[:-1]), words[-1])))


def _share(part: NDArray[np.bool_], whole: NDArray[np.bool_]) -> float:
    return round(int(np.count_nonzero(part)) / max(1, int(np.count_nonzero(whole))), 4)
