"""95% intervals from resampling patients."""

from collections.abc import Iterator, Mapping, Sequence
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
        counts = np.bincount(cells.ravel(), minlength=cells.size)
        yield counts.reshape(cells.shape).astype(np.float64)


def _percentiles(values: Values) -> tuple[float, float, float]:
    """The sample's value, and the middle 95% of the resamples, stretched to hold it."""
    value = float(values[0])
    low, high = np.nanquantile(values, [0.025, 0.975]).tolist()
    return value, min(low, value), max(high, value)


def wilson(share: float, trials: float) -> tuple[float, float]:
    """Wilson's 95% interval for a proportion."""
    spread = _Z**2 / trials
    centre = (share + spread / 2) / (1 + spread)
    half = (spread * share * (1 - share) + spread**2 / 4) ** 0.5 / (1 + spread)
    return max(0, min(share, centre - half)), min(1, max(share, centre + half))


def most_trials(patients: int) -> float:
    """The cap on the effective sample size, in independent trials, of so many patients.

    Resamples of a few patients vary too little, since they hold none of those who were not seen.
    Up to ten count as one trial each, which is the worst case; by a hundred the limit rarely binds.
    """
    return patients * max(1, patients / 10)


def widened(values: Values, trials: float, *, least: float = 0) -> Estimate:
    """The percentile interval of a metric from `least` to 1, made at least as long as Wilson's.

    Wilson's is taken at the effective sample size that the resamples' variance implies, or at
    `trials` if that is less.
    """
    if np.isnan(values[0]):
        return Estimate(value=None, low=None, high=None)
    value, low, high = _percentiles(values)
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
    if np.isnan(gaps[0]):
        return Estimate(value=None, low=None, high=None), 0
    value, low, high = _percentiles(gaps)
    kept = trials / (trials + 2)
    variance = kept**2 * float(np.nanvar(gaps)) + 2 * (1 + kept * value**2) / (trials + 2) ** 2
    centre, error = kept * value, variance**0.5
    low, high = min(low, centre - _Z * error), max(high, centre + _Z * error)
    return Estimate(value=value, low=max(-1, low), high=min(1, high)), centre / error


def rarest_class(scores: Scores) -> int:
    """How many patients the smallest class has, of those that occur."""
    return min(scores.patient_count(scores.truth == c) for c in np.unique(scores.truth))


def shares(
    scores: Scores, asked: Sequence[tuple[NDArray[np.bool_], NDArray[np.bool_]]]
) -> list[Estimate]:
    """For each pair (hits, among), the share of those films that are hits."""
    values = np.hstack([[scores.mean(block, *pair) for pair in asked] for block in draws(scores)])
    trials = [_share_trials(scores, hits, among) for hits, among in asked]
    return list(map(widened, values, trials))


def estimate_metrics(scores: Scores) -> tuple[dict[str, Estimate], list[dict[str, Estimate]]]:
    """Every metric with its interval: overall, and for each class against the rest."""
    classes = range(scores.probabilities.shape[1])
    tasks = [scores, *map(scores.against_rest, classes)]
    blocks, gaps = [], []
    for block in draws(scores):
        by_class = [class_metrics(scores, index, block) for index in classes]
        blocks.append([overall_metrics(scores, by_class, block), *by_class])
        gaps.append([calibration_gaps(task, block) for task in tasks])
    by_task = zip(tasks, zip(*blocks, strict=True), zip(*gaps, strict=True), strict=True)
    overall, *each_class = (_estimates(*task, rarest_class(scores)) for task in by_task)
    return overall, each_class


def _estimates(
    scores: Scores, blocks: Sequence[Mapping[str, Values]], gaps: Sequence[Values], rarest: int
) -> dict[str, Estimate]:
    estimates, patients = {}, scores.patient_count()
    for name in blocks[0]:
        values = np.hstack([block[name] for block in blocks])
        if name == "loss":
            estimates[name] = _loss_estimate(values, patients)
        else:
            least = -1 if name == "kappa" else 0
            estimates[name] = widened(values, _trials(scores, name, values, rarest), least=least)
    return estimates | {"calibration_error": _calibration_estimate(np.hstack(gaps), patients)}


def _loss_estimate(values: Values, patients: int) -> Estimate:
    """Normal on a log scale, with room for the confident mistakes that a sample has not met."""
    value, low, high = _percentiles(values)
    if patients < _FEWEST_FOR_LOSS:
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


def _share_trials(scores: Scores, hits: NDArray[np.bool_], among: NDArray[np.bool_]) -> float:
    """Trials for Wilson's interval: films, or only patients where all the films agree."""
    patients = scores.patient_count(among)
    if hits[among].all() or not hits[among].any():
        return patients
    return min(int(among.sum()), most_trials(patients))


def _trials(scores: Scores, name: str, values: Values, rarest: int) -> float:
    """The cap on a metric's effective sample size."""
    if name in scores.denominators():
        return _share_trials(scores, scores.correct, scores.denominators()[name])
    if name == "precision" and scores.is_binary:
        return _share_trials(scores, scores.correct, scores.predicted == 1)
    # The rest are no proportions. Where the resamples hardly vary, as at a perfect score, they are
    # held to what the rarest class can show.
    still = not np.nanmax(np.abs(values - values[0]), initial=0) > 1e-9
    if still or (name != "brier" and (1 - values[0]) * rarest < 0.05):
        return rarest
    if name == "average_precision":  # Small samples flatter it, too.
        return max(rarest, most_trials(rarest) / 2)
    return most_trials(scores.patient_count() if name == "brier" else rarest)
