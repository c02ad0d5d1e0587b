"""How often each training film is drawn."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.reading.columns import usual_name
from pneumokit.training.preparing.examples import Examples
from pneumokit.training.recipe import Recipe

_MOST_LIFT = 4  # Of a film above its classmates, so that a rare kind is not learned by heart.


def sampling_weights(examples: Examples, recipe: Recipe) -> NDArray[np.float64]:
    """Each example's share of an epoch. `recipes/default.toml` explains the three balances."""
    total, truth = len(examples), examples.truth
    if not recipe.balance:
        return np.full(total, 1 / total)
    sets = np.array([case.data_set for case in examples.cases])
    names = [usual_name(name) for name in recipe.balance_by]
    cells = ("|".join(case.columns.get(name, "") for name in names) for case in examples.cases)
    strata = np.array([own.casefold() for own in cells])
    members = [sets == name for name in np.unique(sets)]
    # A data set of one class can't be balanced inside, so it is balanced against the others.
    if any(len(np.unique(truth[own & (truth >= 0)])) == 1 for own in members):
        members = [np.ones(total, bool)]
    shares = np.zeros(total)
    for own in members:
        # Capped, so that a handful of films from one site are not shown over and over.
        quota = min(total / len(members), 2 * own.sum())
        shares[own] = quota * _inside_a_set(truth[own], strata[own], recipe.class_balance)
    return np.asarray(shares / shares.sum())


def draw(shares: NDArray[np.float64], count: int, random: np.random.Generator) -> NDArray[np.intp]:
    """`count` picks, shuffled, in which each film appears as near its share as can be."""
    order = random.permutation(len(shares))
    marks = (np.arange(count) + random.random()) / count
    picks = np.searchsorted(shares[order].cumsum(), marks)
    return random.permutation(order[picks.clip(max=len(shares) - 1)])


def _inside_a_set(
    truth: NDArray[np.intp], strata: NDArray[np.str_], class_balance: float
) -> NDArray[np.float64]:
    """Shares that sum to 1, under which every class has the whole set's mix of strata."""
    shares, everyone = np.zeros(len(truth)), Counter(strata.tolist())
    for label in np.unique(truth):
        own = strata[truth == label].tolist()
        classmates = Counter(own)
        lifts = np.array([everyone[s] / len(truth) * len(own) / classmates[s] for s in own])
        lifts = lifts.clip(max=_MOST_LIFT)
        shares[truth == label] = len(own) ** (1 - class_balance) * lifts / lifts.sum()
    return np.asarray(shares / shares.sum())
