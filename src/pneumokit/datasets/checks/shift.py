"""Whether two sets of films look different: maximum mean discrepancy, with a permutation test."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist, squareform

from pneumokit.datasets.checks.issues import Issue
from pneumokit.datasets.duplicates import Indexes
from pneumokit.datasets.subgroups import UNKNOWN, divisions
from pneumokit.datasets.survey import Survey

_SITE_COLUMNS = ("data set", "source", "site", "hospital", "centre", "center", "scanner")
_FEWEST, _MOST = 15, 400
_PERMUTATIONS = 999
_NOTICEABLE = 0.005


@dataclass(frozen=True)
class Shift:
    """`mmd` is squared and unbiased. `contrast` is the first's grey range over the second's."""

    first: str
    second: str
    mmd: float
    p_value: float
    contrast: float


def discrepancy(
    first: NDArray[np.float64], second: NDArray[np.float64], random: np.random.Generator
) -> tuple[float, float]:
    """Squared MMD and p-value of two sets (n, features), under a median-width Gaussian kernel."""
    distances = pdist(np.concatenate([first, second]), "sqeuclidean")
    kernel = squareform(np.exp(-distances / (np.median(distances) or 1)))
    m, n = len(first), len(second)
    sides = np.tile(np.arange(m + n) < m, (_PERMUTATIONS + 1, 1)).astype(np.float64)
    sides[1:] = random.permuted(sides[1:], axis=1)
    towards_first = sides @ kernel
    within_first = (towards_first * sides).sum(axis=1)
    between = towards_first.sum(axis=1) - within_first
    within_second = kernel.sum() - within_first - 2 * between
    values = within_first / (m * (m - 1)) + within_second / (n * (n - 1)) - 2 * between / (m * n)
    return float(values[0]), float((values >= values[0]).mean())


def measure_shifts(films: Survey, groups: Indexes) -> list[Shift]:
    """Each held-out split against training, and each site against the other sites."""
    random = np.random.default_rng(0)
    # One film a patient, or the permutations would not be exchangeable.
    chosen = np.zeros(len(groups), bool)
    chosen[np.unique(groups, return_index=True)[1]] = True
    splits = np.array([case.split or "train" for case in films.cases])
    pairs = [(name, "train", splits == name, splits == "train") for name in ("val", "test")]
    for column, cells in divisions(films.cases).items():
        if column in _SITE_COLUMNS:
            values = np.array(cells)
            sites = sorted(set(cells) - {UNKNOWN})
            for site in sites[:1] if len(set(cells)) == 2 else sites:
                pairs.append((f"{column} {site}", "the rest", values == site, values != site))

    shifts = []
    for first, second, *members in pairs:
        one, other = (random.permutation(np.flatnonzero(m & chosen))[:_MOST] for m in members)
        if min(len(one), len(other)) >= _FEWEST:
            features, ranges = _features(films, np.concatenate([one, other]))
            mmd, p_value = discrepancy(features[: len(one)], features[len(one) :], random)
            contrast = np.median(ranges[: len(one)]) / (np.median(ranges[len(one) :]) or 1)
            shifts.append(Shift(first, second, mmd, p_value, float(contrast)))
    return shifts


def shift_issues(shifts: Sequence[Shift]) -> Iterator[Issue]:
    """An issue for each difference that is both beyond chance and large enough to matter."""
    for shift in shifts:
        if shift.p_value <= 0.005 and shift.mmd >= _NOTICEABLE:
            message = (
                f"Films in {shift.first} differ from those in {shift.second} "
                f"(squared MMD {shift.mmd:.3f}, p = {shift.p_value:.3f})."
            )
            if not 0.9 < shift.contrast < 1.1:
                message += f" Their contrast is {shift.contrast:.0%} of the others'."
            advice = (
                "Expect results, and above all the threshold, to differ between them. Report each "
                "by itself, and refit for a new site with `pneumokit calibrate`."
            )
            yield Issue("shift", "note", message, advice)


def _features(films: Survey, picks: Indexes) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """An 8 by 8 picture and the raw grey levels, weighted alike; and each film's grey range."""
    picture = films.fingerprints[picks].reshape(-1, 8, 8, 8, 8).mean(axis=(2, 4)).reshape(-1, 64)
    greys = np.array([(films.facts[i].darkest, films.facts[i].lightest) for i in picks])
    parts = [
        (p - p.mean(axis=0)) / (p.std(axis=0) + 1e-9) / p.shape[1] ** 0.5 for p in (picture, greys)
    ]
    return np.concatenate(parts, axis=1), greys[:, 1] - greys[:, 0]
