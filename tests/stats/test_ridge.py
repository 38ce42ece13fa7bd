"""The solver against a known answer, glmnet, and a plain exact Newton solver."""

import sys

import numpy as np
import pytest
from scipy.special import expit

import relmkit as rk
from relmkit.stats import logistic, ridge
from relmkit.stats.ridge import PENALTIES
from relmkit.stats.selection import FINAL_TOL, FOLD_TOL
from tests.ridge_data import KINDS, exact, synthetic


def fitted(x, y, numbers=range(41), solver="newton", tol=None):
    """A model with a row of coefficients for each of these penalties, fitted to all of `x`."""
    design = ridge.Design(x, [])
    if solver == "glmnet":
        return design.model(0, ridge.every_penalty(design, 0, y, PENALTIES[list(numbers)], tol))
    tol = tol or (FOLD_TOL if len(numbers) > 1 else FINAL_TOL)
    return design.model(0, logistic.Logistic(design, y[None]).fit(numbers, [0], tol)[:, 0, 0])


def probabilities(model, x):
    return expit((x - model.mean) @ (model.coef[:, :-1] * model.scale).T + model.coef[:, -1])


@pytest.mark.parametrize("solver", ["newton", "glmnet"])
def test_known_answer(solver):
    if solver == "glmnet":
        pytest.importorskip("glmnet")
    x = np.array([[1.0, 1], [1, -1], [-1, 1], [-1, -1]])
    fit = fitted(x, x[:, 0] > 0, [20], solver, 1e-20 if solver == "glmnet" else None)
    np.testing.assert_allclose(fit.coef[0], [0.401058137542, 0, 0], atol=1e-11)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_every_penalty_matches_exact_newton(kind, seed):
    x, y, new = synthetic(kind, seed)
    wanted = exact(x, y, new)
    assert abs(probabilities(fitted(x, y), new) - wanted).max() < 1e-4
    for i in (0, 20, 40):
        assert abs(fitted(x, y, [i]).values(new, "binary") - wanted[:, i]).max() < 1e-6


def assert_agrees_with_glmnet(x, y, new, indices):
    pytest.importorskip("glmnet")
    theirs = fitted(x, y, range(max(indices) + 1), "glmnet", 1e-14)
    for i in indices:
        ours = fitted(x, y, [i])
        assert abs(ours.values(new, "binary") - probabilities(theirs, new)[:, i]).max() < 1e-4


@pytest.mark.parametrize("kind", KINDS[:4])
def test_agrees_with_glmnet_on_synthetic_sets(kind):
    assert_agrees_with_glmnet(*synthetic(kind), range(0, 41, 5))


def test_agrees_with_glmnet_on_real_layers(model):
    data = rk.datasets.sentiment()[:80]
    trace = model.trace(data.text, layers=[4, 16, 28])
    y = (data.label == data.label.max()).to_numpy()
    for layer in trace.layers:
        x = trace.matrix(layer)
        assert_agrees_with_glmnet(x[:60], y[:60], x, [10, 20, 25, 30])


@pytest.mark.parametrize("solver", ["newton", "glmnet"])
@pytest.mark.parametrize("kind", ["wide", "tall"])
def test_constant_features_are_dropped(kind, solver):
    if solver == "glmnet":
        pytest.importorskip("glmnet")
    x, y, _ = synthetic(kind)
    padded = fitted(np.column_stack([np.full(len(x), 0.1), x]), y, solver=solver)
    assert not padded.coef[:, 0].any()
    np.testing.assert_allclose(padded.coef[:, 1:], fitted(x, y, solver=solver).coef, atol=1e-3)


def test_without_features_the_probe_is_its_intercept():
    fit = fitted(np.full((10, 3), 0.1), np.arange(10) < 3)
    np.testing.assert_allclose(probabilities(fit, np.eye(3)), 0.3)


def test_a_fit_that_did_not_converge_is_an_error(monkeypatch):
    monkeypatch.setattr(logistic, "MAX_STEPS", 1)
    with pytest.raises(rk.RelmError, match="did not converge at penalty"):
        rk.probe(*synthetic("separable")[:2])


@pytest.mark.filterwarnings("ignore:Model did not converge")
def test_glmnet_that_did_not_converge_is_an_error(monkeypatch):
    pytest.importorskip("glmnet")
    monkeypatch.setattr(ridge, "MAX_GLMNET_PASSES", 20)
    with pytest.raises(rk.RelmError, match="glmnet solver did not converge"):
        rk.probe(*synthetic("separable")[:2], solver="glmnet")


def test_missing_glmnet_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "glmnet", None)
    with pytest.raises(rk.errors.UnavailableError, match="pip install python-glmnet"):
        rk.probe(*synthetic("tall")[:2], solver="glmnet")
