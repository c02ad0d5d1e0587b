"""How often each training film is drawn."""

from collections import Counter

import numpy as np
from numpy.typing import NDArray

from pneumokit.datasets.reading.columns import usual_name
from pneumokit.training.films.examples import Examples
from pneumokit.training.films.prepared import POOL
from pneumokit.training.recipe import Recipe

_MOST_LIFT = 4  # Of a film above its classmates, so that a rare kind is not learned by heart.


def film_shares(examples: Examples, recipe: Recipe) -> NDArray[np.float64]:
    """Each film's share of an epoch. `recipes/default.toml` explains the three balances."""
    sets, truth = np.array(examples.data_sets), examples.truth
    names = [usual_name(name) for name in recipe.balance_by]
    strata = np.array(["|".join(c.get(n, "") for n in names).casefold() for c in examples.columns])
    given = sets != POOL
    # Model-labelled films fill at most half of an epoch, or they drown the hard cases that only
    # people have labelled. They are not balanced: few of a hard class are confident.
    guessed = min(0.5, 1 - given.mean())
    shares = np.full(len(sets), guessed / max(1, (~given).sum()))
    shares[given] = (1 - guessed) * _balanced(sets[given], truth[given], strata[given], recipe)
    return shares


def _balanced(
    sets: NDArray[np.str_], truth: NDArray[np.intp], strata: NDArray[np.str_], recipe: Recipe
) -> NDArray[np.float64]:
    total = len(truth)
    if not recipe.balance:
        return np.full(total, 1 / total)
    members = [sets == name for name in np.unique(sets)]
    # A data set of one class can't be balanced inside, so it is balanced against the others.
    if any(len(np.unique(truth[own])) == 1 for own in members):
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
