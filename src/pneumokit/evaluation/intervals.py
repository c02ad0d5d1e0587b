"""95% intervals from resampling patients."""

from collections.abc import Callable, Iterator
from typing import TypedDict

import numpy as np
from numpy.typing import NDArray

from pneumokit.evaluation.metrics import (
    Draws,
    Scores,
    Values,
    calibration_gaps,
    class_metrics,
    overall_metrics,
)

RESAMPLES = 1000
_CELLS_A_BLOCK = 500_000
_Z = 1.959964


class Estimate(TypedDict):
    """All three are None where the metric is undefined, as sensitivity is without positives."""

    value: float | None
    low: float | None
    high: float | None


def draws(scores: Scores) -> Iterator[Draws]:
    """Blocks of resamples, the same on every call. The very first is the sample itself."""
    patients = int(scores.patients.max(initial=0)) + 1
    yield np.ones((patients, 1))
    random = np.random.default_rng(0)
    block = max(1, _CELLS_A_BLOCK // max(1, len(scores.truth)))
    for start in range(0, RESAMPLES, block):
        count = min(block, RESAMPLES - start)
        cells = random.integers(patients, size=(patients, count)) * count + np.arange(count)
        yield (
            np.bincount(cells.ravel(), minlength=cells.size).reshape(cells.shape).astype(np.float64)
        )


def percentile_estimate(values: Values) -> Estimate:
    """The first value, inside the middle 95% of the rest."""
    if np.isnan(values[0]):
        return Estimate(value=None, low=None, high=None)
    value = float(values[0])
    low, high = np.nanquantile(values, [0.025, 0.975]).tolist()
    return Estimate(value=value, low=min(low, value), high=max(high, value))


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion."""
    spread = _Z**2 / trials
    centre = (share + spread / 2) / (1 + spread)
    half = (spread * share * (1 - share) + spread**2 / 4) ** 0.5 / (1 + spread)
    return max(0, min(share, centre - half)), min(1, max(share, centre + half))


def widened(values: Values, trials: int, *, bounded: bool = True) -> Estimate:
    """The percentile interval, which is too short towards the middle of the scale, made longer.

    A `bounded` metric gets at least Wilson's interval for as many trials as would vary as the
    resamples do, or for `trials` if those are fewer. Any other gets a normal one on a log scale.
    """
    estimate = percentile_estimate(values)
    value, low, high = estimate["value"], estimate["low"], estimate["high"]
    if value is None or low is None or high is None or value < 0:
        return estimate
    variance = float(np.nanvar(values))
    if bounded:
        value = min(value, 1)
        effective = value * (1 - value) / variance if 0 < value < 1 and variance > 1e-18 else trials
        bottom, top = wilson(value, min(effective, trials) or effective or 1)
    else:
        factor = np.exp(min(_Z * variance**0.5 / (value or 1), 10))
        bottom, top = value / factor, value * factor
    return Estimate(value=value, low=float(min(low, bottom)), high=float(max(high, top)))


def shares(
    scores: Scores, asked: list[tuple[NDArray[np.bool_], NDArray[np.bool_]]]
) -> list[Estimate]:
    """For each pair (hits, among), the share of those films that are hits."""
    blocks = [[scores.share(block, *pair) for pair in asked] for block in draws(scores)]
    return [
        widened(np.concatenate(values), _patients(scores, among, hits))
        for values, (hits, among) in zip(zip(*blocks, strict=True), asked, strict=True)
    ]


def estimate_metrics(scores: Scores) -> tuple[dict[str, Estimate], list[dict[str, Estimate]]]:
    """Every metric with its interval: overall, and for each class against the rest."""
    count = scores.probabilities.shape[1]
    targets: list[int | None] = [*range(count), 1 if count == 2 else None]
    blocks, gaps = [], []
    for block in draws(scores):
        by_class = [class_metrics(scores, index, block) for index in range(count)]
        blocks.append([*by_class, overall_metrics(scores, by_class, block)])
        gaps.append([calibration_gaps(scores, target, block) for target in targets])
    results = []
    for place, target in enumerate(targets):
        trials = _trials(scores, target)
        estimates = {}
        for name in blocks[0][place]:
            values = np.concatenate([block[place][name] for block in blocks])
            estimates[name] = widened(values, trials(name, values), bounded=name != "loss")
        all_gaps = np.concatenate([block[place] for block in gaps], axis=1)
        results.append(estimates | {"calibration_error": _calibration_estimate(all_gaps)})
    return results[-1], results[:-1]


def _calibration_estimate(gaps: Values) -> Estimate:
    """Noise only ever adds to this error, so percentiles would miss a small true value.

    By the triangle inequality the error is off by at most the bins' summed noise.
    """
    value = float(np.abs(gaps[:, 0]).sum())
    noise = float(np.quantile(np.abs(gaps[:, 1:] - gaps[:, :1]).sum(axis=0), 0.95))
    return Estimate(value=value, low=max(0, value - noise), high=min(1, value + noise))


def _patients(scores: Scores, among: NDArray[np.bool_], hits: NDArray[np.bool_]) -> int:
    """Trials for Wilson's interval: films, or only patients where all the films agree."""
    uniform = hits[among].all() or not hits[among].any()
    return len(np.unique(scores.patients[among])) if uniform else int(among.sum())


def _trials(scores: Scores, index: int | None) -> Callable[[str, Values], int]:
    right = scores.truth == scores.called
    pools = {"accuracy": np.ones_like(right)}
    if index is not None:
        actual, called = scores.truth == index, scores.called == index
        right = actual == called
        pools |= {"sensitivity": actual, "specificity": ~actual, "precision": called}
    rarest = min(
        len(np.unique(scores.patients[scores.truth == c])) for c in np.unique(scores.truth)
    )

    def trials(name: str, values: Values) -> int:
        if name in pools:
            return _patients(scores, pools[name], right)
        # The rest are no proportions. Where the resamples hardly vary, as at a perfect score, they
        # are held to what the rarest class can show.
        still = not np.nanmax(np.abs(values - values[0]), initial=0) > 1e-9
        return rarest if still or (name != "brier" and (1 - values[0]) * rarest < 0.05) else 0

    return trials
