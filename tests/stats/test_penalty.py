"""The search for a penalty ends where trying all 41 does."""

import numpy as np
import pytest

import relmkit as rk
from relmkit.stats import penalty
from relmkit.stats.ridge import PENALTIES
from tests.ridge_data import KINDS, exact, synthetic


def out_of_fold_losses(x, y, fold):
    """At every penalty, by the textbook solver."""
    p = np.empty((len(y), len(PENALTIES)))
    for rows in fold == np.unique(fold)[:, None]:
        p[rows] = exact(x[~rows], y[~rows], np.vstack([x[~rows], x[rows]]))[-rows.sum() :]
    with np.errstate(divide="ignore"):
        return -np.log(np.where(y[:, None], p, 1 - p)).mean(axis=0)


def chosen_and_losses(x, y):
    fit = rk.probe(x, y)
    return fit.metrics.penalty[0], out_of_fold_losses(x, y, fit.audit.fold.to_numpy(int))


@pytest.mark.parametrize("kind", [kind for kind in KINDS if kind != "rare words"])
def test_it_finds_the_best_of_all_penalties(kind):
    chosen, losses = chosen_and_losses(*synthetic(kind)[:2])
    assert chosen == PENALTIES[losses.argmin()]


def test_a_faint_direction_is_found_beyond_a_rise_in_the_loss():
    rng = np.random.default_rng(1)
    y, x = rng.random(400) < 0.5, rng.normal(size=(400, 30))
    x[:, 1] = x[:, 0] + 0.02 * (y + rng.normal(0, 0.3, 400))
    x[:, 2] += 0.5 * y
    chosen, losses = chosen_and_losses(x, y)
    first = np.flatnonzero(np.diff(losses) > 0)[0]
    assert first < 25 and (np.diff(losses)[first : first + 5] > 0).all()
    assert chosen == PENALTIES[losses.argmin()] < 1e-3


@pytest.mark.parametrize("lowest", range(41))
def test_a_misleading_first_look_only_costs_steps(lowest):
    def curve(bottom):
        return lambda numbers: 1 + (np.array(numbers) - bottom) ** 2 / 400

    assert penalty.search(curve(17), curve(lowest)) == (lowest, 1)


def test_most_penalties_are_never_fitted():
    asked = []

    def curve(numbers):
        asked.extend(numbers)
        return 1 + (np.array(numbers) - 18) ** 2 / 100

    assert penalty.search(curve, curve)[0] == 18
    assert len(asked) <= 10 and max(asked) == 30


@pytest.mark.parametrize("seed", [12, 35])
def test_a_wild_row_whose_loss_soars_and_then_vanishes_does_not_mislead_it(seed):
    rng, y = np.random.default_rng(seed), np.arange(30) % 2 == 0
    x = rng.normal(size=(30, 10)) + 2 * np.outer(y, np.arange(10) < 3)
    x[0] = 1e6 * rng.normal(size=10)
    chosen, losses = chosen_and_losses(x, y)
    assert chosen == PENALTIES[losses.argmin()] < 1
