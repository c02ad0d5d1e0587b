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
_FEWEST_FOR_LOSS = 10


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


def most_trials(patients: int) -> float:
    """The most independent trials that resamples of so many patients are believed to be worth.

    Resamples of a few patients vary too little, since they hold none of those who were not seen.
    Up to ten count as one trial each, which is the worst case; by a hundred the limit rarely binds.
    """
    return patients * max(1, patients / 10)


def widened(values: Values, trials: float, *, least: float = 0) -> Estimate:
    """The percentile interval of a metric from `least` to 1, made at least as long as Wilson's.

    That is for as many trials as would vary as the resamples do, but no more than `trials`.
    """
    estimate = percentile_estimate(values)
    value, low, high = estimate["value"], estimate["low"], estimate["high"]
    if value is None or low is None or high is None:
        return estimate
    span, value = 1 - least, min(value, 1)
    share, variance = max(0, value - least) / span, float(np.nanvar(values)) / span**2
    if 0 < share < 1 and variance > 1e-18:
        trials = min(trials, share * (1 - share) / variance)
    bottom, top = (least + span * end for end in wilson(share, trials or 1))
    return Estimate(value=value, low=float(min(low, bottom)), high=float(max(high, top)))


def difference_estimate(gaps: Values, trials: float) -> tuple[Estimate, float]:
    """A paired difference, at least as long as Bonett and Price's interval, and that one's z score.

    Theirs adds a trial that each model alone gets right, so a few that agree prove no equality.
    """
    estimate = percentile_estimate(gaps)
    value, low, high = estimate["value"], estimate["low"], estimate["high"]
    if value is None or low is None or high is None:
        return estimate, 0
    kept = trials / (trials + 2)
    variance = kept**2 * float(np.nanvar(gaps)) + 2 * (1 + kept * value**2) / (trials + 2) ** 2
    centre, error = kept * value, variance**0.5
    low, high = min(low, centre - _Z * error), max(high, centre + _Z * error)
    return Estimate(value=value, low=max(-1, low), high=min(1, high)), centre / error


def rarest_class(scores: Scores) -> int:
    """How many patients the smallest class has, of those that occur."""
    return min(len(np.unique(scores.patients[scores.truth == c])) for c in np.unique(scores.truth))


def shares(
    scores: Scores, asked: list[tuple[NDArray[np.bool_], NDArray[np.bool_]]]
) -> list[Estimate]:
    """For each pair (hits, among), the share of those films that are hits."""
    blocks = [[scores.share(block, *pair) for pair in asked] for block in draws(scores)]
    return [
        widened(np.concatenate(values), _share_trials(scores, among, hits))
        for values, (hits, among) in zip(zip(*blocks, strict=True), asked, strict=True)
    ]


def estimate_metrics(scores: Scores) -> tuple[dict[str, Estimate], list[dict[str, Estimate]]]:
    """Every metric with its interval: overall, and for each class against the rest."""
    count = scores.probabilities.shape[1]
    targets: list[int | None] = [*range(count), 1 if count == 2 else None]
    patients = len(np.unique(scores.patients))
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
            if name == "loss":
                estimates[name] = _loss_estimate(values, patients)
            else:
                least = -1 if name == "kappa" else 0
                estimates[name] = widened(values, trials(name, values), least=least)
        all_gaps = np.concatenate([block[place] for block in gaps], axis=1)
        results.append(estimates | {"calibration_error": _calibration_estimate(all_gaps, patients)})
    return results[-1], results[:-1]


def _loss_estimate(values: Values, patients: int) -> Estimate:
    """Normal on a log scale, with room for the confident mistakes that a sample has not met."""
    estimate = percentile_estimate(values)
    value, low, high = estimate["value"], estimate["low"], estimate["high"]
    if value is None or low is None or high is None or patients < _FEWEST_FOR_LOSS:
        return Estimate(value=value, low=None, high=None)
    factor = float(np.exp(min(_Z * np.nanstd(values) / (value or 1), 10)))
    high = max(high, value * factor, value + 3 * _unseen_share(patients))
    return Estimate(value=value, low=min(low, value / factor), high=high)


def _unseen_share(patients: int) -> float:
    """How common a kind of patient may be, though none is among so many."""
    return wilson(0, patients)[1]


def _calibration_estimate(gaps: Values, patients: int) -> Estimate:
    """Noise only ever adds to this error, so percentiles would miss a small true value.

    By the triangle inequality the error is off by at most the bins' summed noise.
    """
    value = float(np.abs(gaps[:, 0]).sum())
    noise = float(np.quantile(np.abs(gaps[:, 1:] - gaps[:, :1]).sum(axis=0), 0.95))
    noise = max(noise, _unseen_share(patients))
    return Estimate(value=value, low=max(0, value - noise), high=min(1, value + noise))


def _share_trials(scores: Scores, among: NDArray[np.bool_], hits: NDArray[np.bool_]) -> float:
    """Trials for Wilson's interval: films, or only patients where all the films agree."""
    patients = len(np.unique(scores.patients[among]))
    if hits[among].all() or not hits[among].any():
        return patients
    return min(int(among.sum()), most_trials(patients))


def _trials(scores: Scores, index: int | None) -> Callable[[str, Values], float]:
    right = scores.truth == scores.called
    pools = {"accuracy": np.ones_like(right)}
    if index is not None:
        actual, called = scores.truth == index, scores.called == index
        right = actual == called
        pools |= {"sensitivity": actual, "specificity": ~actual, "precision": called}
    rarest = rarest_class(scores)

    def trials(name: str, values: Values) -> float:
        if name in pools:
            return _share_trials(scores, pools[name], right)
        # The rest are no proportions. Where the resamples hardly vary, as at a perfect score, they
        # are held to what the rarest class can show.
        still = not np.nanmax(np.abs(values - values[0]), initial=0) > 1e-9
        if still or (name != "brier" and (1 - values[0]) * rarest < 0.05):
            return rarest
        if name == "average_precision":  # Small samples flatter it, too.
            return max(rarest, most_trials(rarest) / 2)
        return most_trials(len(np.unique(scores.patients)) if name == "brier" else rarest)

    return trials
