"""The ridge model: its standardised features, what it predicts, and two ways to fit every penalty.

It minimises the mean loss + penalty / 2 · ‖β‖², with a free intercept. For a number the loss is
half the squared error. For a class it is the log-loss, whose default solver is in `logistic.py`.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import expit, log_expit, logsumexp

from relmkit.errors import InputError, UnavailableError

PENALTIES = np.logspace(4, -4, 41)
MAX_GLMNET_PASSES, GLMNET_TOL = 10**7, 1e-7
BLOCK = 256  # rows to predict at a time, so that no float64 copy is made of them all
CONSTANT = 1e-12  # A variance under this share of the mean square is only rounding.


@dataclass(frozen=True, eq=False)
class Path:
    """A fitted model: the scaling, and a row of `coef` for each column of labels.

    `scale` is 1 / SD, or 0 for a constant feature. The last coefficient is the intercept.
    """

    mean: np.ndarray
    scale: np.ndarray
    coef: np.ndarray

    def values(self, x: np.ndarray, kind: str, log_odds: bool = False) -> np.ndarray:
        """What a probe says of each row, when `coef` has a row for each of its `kinds.columns`."""
        linear = np.empty((len(self.coef), len(x)))
        for rows in (slice(at, at + BLOCK) for at in range(0, len(x), BLOCK)):
            centred = np.subtract(x[rows], self.mean, order="C")
            # Unlike a matrix product, einsum rounds equal rows equally, so that ties stay ties.
            linear[:, rows] = [
                np.einsum("ij,j->i", centred, c[:-1] * self.scale) for c in self.coef
            ]
        return link(linear + self.coef[:, -1:], kind, log_odds)


def link(linear: np.ndarray, kind: str, log_odds: bool = False) -> np.ndarray:
    """From each fit's linear output to probabilities, their log-odds, or a number.

    Several classes' probabilities, each against the rest, are scaled to sum to 1.
    """
    odds = linear[0]
    if kind == "classes":
        logs = log_expit(linear)
        odds = np.column_stack(
            [logs[k] - logsumexp(np.delete(logs, k, axis=0), axis=0) for k in range(len(logs))]
        )
    return odds if log_odds or kind == "number" else expit(odds)


def row_losses(linear: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Each row's log-loss, or for a number its squared error."""
    if y.dtype.kind == "f":
        return (linear - y) ** 2
    return np.logaddexp(0, np.where(y, -linear, linear))


class Design:
    """Features, and how each of several parts of the rows standardises them. The last part is all.

    A part sees `(z - shift) * scale`, and weighs the rows by `share`, which is 0 outside it.
    `z` ends with a column of ones, and a feature that is constant in a part has a scale of 0.
    """

    def __init__(self, x: np.ndarray, parts: list[np.ndarray]) -> None:
        self.share = np.array([rows / rows.sum() for rows in [*parts, np.ones(len(x))]])
        # From a typical row, as one outlier would move the mean and cost all the rest their digits.
        self._origin = np.median(x[:: max(1, len(x) // 9)].astype(float), axis=0)
        self.z = np.ones((len(x), x.shape[1] + 1))
        z = np.subtract(x, self._origin, out=self.z[:, :-1])
        mean, square = self.share @ z, self.share @ z**2
        variance = np.where(square - mean**2 > CONSTANT * square, square - mean**2, np.inf)
        self._mean, self._scale = self._origin + mean, variance**-0.5
        unit = np.where(self._scale[-1], self._scale[-1], 1)
        z *= unit
        self.shift = np.pad(mean * unit, [(0, 0), (0, 1)])
        self.scale = np.pad(self._scale / unit, [(0, 0), (0, 1)], constant_values=1)

    def standardised(self, part: int, rows: np.ndarray) -> np.ndarray:
        return (self.z[rows] - self.shift[part]) * self.scale[part]

    def model(self, part: int, coef: np.ndarray) -> Path:
        return Path(self._mean[part], self._scale[part], coef)


def every_penalty(
    design: Design, part: int, y: np.ndarray, penalties: np.ndarray, tol: float | None
) -> np.ndarray:
    """Coefficients for each penalty: of a number by a formula, and of a class by glmnet."""
    rows = design.share[part] > 0
    z, y = design.standardised(part, rows)[:, :-1], y[rows]
    if y.dtype.kind == "f":
        return _least_squares(z, y, penalties)
    if z.any():
        return _glmnet(z, y, penalties, tol or GLMNET_TOL)
    return np.tile(np.append(z[0], np.log(y.sum() / (~y).sum())), (len(penalties), 1))


def _least_squares(z: np.ndarray, y: np.ndarray, penalties: np.ndarray) -> np.ndarray:
    """β = (ZᵀZ + n · penalty)⁻¹ Zᵀy = Zᵀ (ZZᵀ + n · penalty)⁻¹ y, from the smaller matrix."""
    wide, centred = z.shape[1] > len(z), y - y.mean()
    values, vectors = np.linalg.eigh(z @ z.T if wide else z.T @ z)
    along = (centred if wide else centred @ z) @ vectors
    solved = along / (values + len(z) * penalties[:, None]) @ vectors.T
    return np.column_stack([solved @ z if wide else solved, np.full(len(penalties), y.mean())])


def _glmnet(z: np.ndarray, y: np.ndarray, penalties: np.ndarray, tol: float) -> np.ndarray:
    try:
        from glmnet import LogitNet
    except ImportError as error:
        raise UnavailableError(
            f'solver="glmnet" needs python-glmnet ({error}). '
            'Run `pip install python-glmnet`, or use solver="newton", which fits the same model.'
        ) from error
    # glmnet relies on warm starts, so it always walks down from the top of the grid.
    path = np.concatenate([PENALTIES[penalties[0] < PENALTIES], penalties])
    net = LogitNet(
        alpha=0,
        lambda_path=path,
        standardize=False,
        n_splits=0,
        tol=tol,
        max_iter=MAX_GLMNET_PASSES,
    ).fit(z, y)
    if net.jerr_ or net.n_lambda_ < len(path):
        raise not_converged("glmnet", path[min(net.n_lambda_, len(path) - 1)], tol)
    return np.vstack([net.coef_path_[0], net.intercept_path_]).T[-len(penalties) :]


def not_converged(solver: str, penalty: float, tol: float) -> InputError:
    return InputError(
        f"The {solver} solver did not converge at penalty {penalty:.3g} with tol={tol:g}. "
        "Raise tol or try the other solver."
    )
