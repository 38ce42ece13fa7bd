"""Hard cases for ridge logistic regression, and their answers by a textbook solver."""

import numpy as np
from scipy.special import expit

from relmkit.stats.ridge import PENALTIES

KINDS = ("wide", "tall", "separable", "unbalanced", "collinear", "heavy tails", "rare words")


def synthetic(kind, seed=0):
    """Training rows, their labels, and those rows followed by 30 new ones."""
    rng = np.random.default_rng(seed)
    n, width = {"wide": (25, 80), "unbalanced": (150, 2)}.get(kind, (100, 8))
    y = np.arange(n + 30) % (25 if kind == "unbalanced" else 2) == 0
    x = rng.normal(size=(n + 30, width))
    if kind == "collinear":
        x = rng.normal(size=(n + 30, 1)) + 0.02 * x
    if kind == "heavy tails":
        x = rng.standard_cauchy(x.shape)
    x[:, 0] += y * (12 if kind == "separable" else 1)
    x = (x > 1.8) if kind == "rare words" else x * np.logspace(-2, 4, width) + 100
    return x[:n], y[:n], x


def exact(x, y, new):
    """Probabilities at every penalty, by textbook Newton steps in double precision."""
    z = np.column_stack([(new - x.mean(0)) / x.std(0), np.ones(len(new))])
    train, beta, out = z[: len(x)], np.zeros(z.shape[1]), []
    for penalty in PENALTIES:
        shrink = np.diag([penalty] * x.shape[1] + [0])
        for _ in range(12):
            p = expit(train @ beta)
            hessian = train.T * (p * (1 - p)) @ train / len(x) + shrink
            beta = beta - np.linalg.solve(hessian, train.T @ (p - y) / len(x) + shrink @ beta)
        out.append(expit(z @ beta))
    return np.transpose(out)
