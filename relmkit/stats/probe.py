"""The two ways in: `probe` and `direction` check their arguments, and fit."""

from collections.abc import Hashable
from numbers import Real

from relmkit.checks import integer
from relmkit.errors import InputError
from relmkit.inputs import Layers
from relmkit.stats.direction import (
    METHODS,
    Direction,
    along,
    first_component,
    offset,
    pick_class,
    rise,
)
from relmkit.stats.features import Activations, Features
from relmkit.stats.fit import ProbeFit
from relmkit.stats.kinds import columns, need_every_class, read_labels
from relmkit.stats.labels import Column, choose
from relmkit.stats.selection import Plan, fit_layers
from relmkit.stats.splits import make_folds, make_split


def probe(
    x: Activations,
    labels: Column,
    *,
    groups: Column | None = None,
    test_groups: Column | None = None,
    split: Column | None = None,
    kind: str | None = None,
    layers: Layers | None = None,
    component: str | None = None,
    cv: int = 5,
    metric: str = "auc",
    positive: Hashable = None,
    solver: str = "newton",
    tol: float | None = None,
    seed: int = 0,
    n_jobs: int | None = None,
) -> ProbeFit:
    """Fit a linear probe at each layer, choose one, and score all on a holdout.

    Penalties and the layer are chosen by cross-validation on the development groups alone.

    Parameters
    ----------
    x : Trace, mapping or matrix
        A trace with one row a prompt, a mapping of layers to matrices, or one matrix (dense,
        sparse or a single column), which is reported as layer 0.
    labels : array-like
        A class or a number for each row, matched to rows by position.
    groups : array-like, optional
        Each row's source. A group never straddles a fold or the holdout. Prompts that differ
        only in case, accents, spacing or punctuation count as one source. By default each row is
        a group.
    test_groups : array-like, optional
        The groups to reserve; repeats are fine. With no holdout, scores are exploratory.
    split : array-like, optional
        The holdout as a column, in place of `test_groups`: "test" or "development" for each row,
        or True or 1 for a test row.
    kind : {"binary", "classes", "number"}, optional
        Two classes; three or more, each against the rest and scored by their mean AUC; or a
        number, fitted by ridge regression and scored by concordance. It is needed only for
        numeric labels with over two values.
    layers : int or iterable of int, optional
        By default all.
    component : str, optional
        Which part of a trace to read. By default its only one, or else "residual".
    cv : int
        The number of folds.
    metric : {"auc", "accuracy"}
        What is reported, and what chooses the layer. Log-loss chooses each penalty. A number
        is always scored by concordance, the share of pairs in the right order.
    positive : optional
        The positive label. By default the later one: in an ordered categorical's order, else as
        numbers, else from A to Z. With more classes, the one that `fit.direction` points to.
    solver : {"newton", "glmnet"}
        Two ways to fit the same logistic model.
    tol : float, optional
        The solver's tolerance: a typical row's error in log-odds, or glmnet's threshold.
    seed : int
        Seeds the folds and the intervals.
    n_jobs : int, optional
        Layers fitted at once, through joblib. By default a thread for each usable core, unless
        the layers are too small to gain by it.

    Returns
    -------
    ProbeFit

    Examples
    --------
    >>> fit = rk.probe(tr, data.label, groups=data.group, split=data.split)
    >>> print(fit.summary())  # doctest: +ELLIPSIS
    Ridge logistic probe (newton)
    ...
    """
    choose(
        metric,
        "metric",
        ("auc", "accuracy", "concordance") if kind == "number" else ("auc", "accuracy"),
    )
    choose(solver, "solver", ("newton", "glmnet"))
    if tol is not None and not (isinstance(tol, Real) and 0 < float(tol) < 1):
        raise InputError(f"tol must be a number between 0 and 1, not {tol!r}.")
    if n_jobs is not None and integer(n_jobs, "n_jobs", -1) == 0:
        raise InputError("n_jobs cannot be 0. Give a number of workers, or -1 for all cores.")
    cv, seed = integer(cv, "cv", 2), integer(seed, "seed", 0)
    features = Features(x, component, keep=True)
    y, classes = read_labels(labels, features.n_rows, kind, positive)
    parts = make_split(features.n_rows, groups, test_groups, split, features.prompts)
    need_every_class(y[~parts.test], classes, "The development set")
    fold = make_folds(y, classes, parts, cv, seed)
    plan = Plan(y, classes, parts, fold, metric, solver, tol, seed, n_jobs)
    return ProbeFit(features, plan, fit_layers(features, features.pick(layers), plan), positive)


def direction(
    trace: Activations,
    labels: Column,
    layer: int,
    *,
    method: str = "mean_difference",
    groups: Column | None = None,
    test_groups: Column | None = None,
    split: Column | None = None,
    kind: str | None = None,
    positive: Hashable = None,
    component: str | None = None,
) -> Direction:
    """Find the direction of a class or a number at a layer. Test rows are never used.

    Parameters
    ----------
    trace : Trace, mapping or matrix
        One row a prompt.
    labels, groups, test_groups, split, kind, positive, component
        As for `probe`. With over two classes, `positive` names the one to set against the rest.
    layer : int
        The layer to read.
    method : {"mean_difference", "pca", "probe"}
        The difference of the class means (for a number, the slope), the first principal component,
        or a cross-validated probe's coefficients in the raw units.

    Returns
    -------
    Direction

    Examples
    --------
    >>> found = rk.direction([[0, 1], [4, 1]], ["neg", "pos"], layer=3)
    >>> found.vector, found.gap
    (array([1., 0.]), 4.0)
    """
    choose(method, "method", METHODS)
    layer = integer(layer, "layer", 0)
    features = Features(trace, component, layer)
    if method == "probe":
        x = features.trace if features.trace is not None else {layer: features.read(layer)}
        fit = probe(
            x,
            labels,
            groups=groups,
            test_groups=test_groups,
            split=split,
            kind=kind,
            layers=layer,
            component=component,
            positive=positive,
        )
        return fit.direction(method="probe")
    y, classes = read_labels(labels, features.n_rows, kind, positive)
    rows = ~make_split(features.n_rows, groups, test_groups, split, features.prompts).test
    need_every_class(y[rows], classes, "The development set")
    matrix, y = features.read(layer)[rows], columns(y[rows])[pick_class(classes, positive)[0]]
    step = rise(matrix, y)
    center = matrix.mean(axis=0, dtype=float) + offset(y) * step
    vector = first_component(matrix) if method == "pca" else step
    return along(vector, step, center, layer, features.component)
