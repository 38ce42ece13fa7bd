"""Ridge logistic regression, for many folds, penalties and classes at once.

Each fit minimises mean log-loss + penalty / 2 · ‖β‖², with a free intercept. Let X be the
standardised features and a column of ones, s each row's sign, and the means those over the fit's
own rows. Then:

    margins   m = s · X β              downhill   g = mean(s p X) - penalty · β
    errors    p = 1 / (1 + exp m)      curvature  H = mean(p (1 - p) X Xᵀ) + penalty

Forming H would cost most of the time. So `_descend` takes Newton steps along one line at a time,
choosing the lines by conjugate gradients, and `_Shape` stands in for H when it does so. A fit is a
row of every array, and all the fits share each product with the features.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from itertools import product

import numpy as np

from relmkit.stats.ridge import PENALTIES, Design, not_converged

MAX_STEPS, MAX_TRIES = 20_000, 60  # lines for a fit, and lengths on a line
FLOAT32_TOL = 1e-5  # Single precision is twice as fast, and can resolve this,
FLOAT32_STEPS = 400  # but after so many steps rounding may be what stands in the way.
NEGLIGIBLE = 1e-20  # A slope this small is rounding, and a step along it could be 0 / 0.
LEVEL = 0.2  # A step has gone far enough once the slope is down to this share.
MAX_MARGIN = 40  # Beyond it the error is nil, and exp could overflow.
DIRECTIONS = 96  # of most variance, that `_Shape` knows


class Logistic:
    """Fits of each column of labels. A fit starts from the nearest one already made."""

    def __init__(self, design: Design, columns: np.ndarray) -> None:
        self.design, self.signs = design, np.where(columns, 1, -1)
        self.z = design.z.astype(np.float32)
        self.shape = _Shape(self.z - design.shift[-1].astype(np.float32))
        self.made: dict[int, np.ndarray] = {}  # by the number of the penalty

    def fit(self, numbers: Sequence[int], parts: Sequence[int], tol: float) -> np.ndarray:
        """Coefficients, as penalties × parts × columns × features, with the intercept last."""
        design = self.design
        number, part, column = np.transpose([*product(numbers, parts, range(len(self.signs)))])
        start = np.array([self._start(each, parts) for each in numbers])
        ridge = np.outer(PENALTIES[number], np.arange(self.z.shape[1]) < self.z.shape[1] - 1)
        fits = _Fits(
            self.signs[column],
            design.share[part],
            design.shift[part],
            design.scale[part],
            ridge,
            start.reshape(ridge.shape) * (design.scale[part] > 0),
        )
        left = np.arange(len(number))
        stages = [(self.z, FLOAT32_STEPS, max(tol, FLOAT32_TOL)), (design.z, MAX_STEPS, tol)]
        for z, steps, goal in stages:
            some = fits.take(left, z.dtype)
            fits.coef[left], unfinished = _descend(some, z, self.shape, steps, goal)
            left = left[unfinished] if goal == tol else left
            if not left.size:
                self.made |= dict(zip(numbers, fits.coef.reshape(start.shape), strict=True))
                return fits.coef.reshape(start.shape)
        raise not_converged("newton", PENALTIES[number[left[0]]], tol)

    def _start(self, number: int, parts: Sequence[int]) -> np.ndarray:
        if not self.made:
            start = np.zeros((len(parts), len(self.signs), self.z.shape[1]))
            start[..., -1] = 2 * np.arctanh(self.design.share[parts] @ self.signs.T)
            return start
        near = self.made[min(self.made, key=lambda other: abs(other - number))]
        return near if len(near) == len(parts) else np.tile(near.mean(axis=0), (len(parts), 1, 1))


class _Shape:
    """H as it would be if all rows weighed alike, from the features' main directions.

    Layers vary a hundred times more along a few directions than along most. Allowing for those
    saves most of the steps, and an error here can only cost steps.
    """

    def __init__(self, centred: np.ndarray) -> None:
        z, n = centred[:, :-1], len(centred)
        count = max(1, min(DIRECTIONS, n // 3))
        mixes = np.random.default_rng(0).standard_normal((count, n), np.float32) @ z
        basis = np.linalg.qr((mixes @ z.T @ z).T).Q.T
        along = basis @ z.T
        self.variances, turn = np.linalg.eigh(along @ along.T / n)
        self.variances = self.variances.clip(0)
        self.directions = np.pad(turn.T @ basis, [(0, 0), (0, 1)])

    def solve(self, g: np.ndarray, weight: np.ndarray, ridge: np.ndarray) -> tuple[np.ndarray, ...]:
        """About H⁻¹ g, and by how many times that may fall short."""
        penalty = ridge[:, :1]
        rest = weight * self.variances[0] + penalty
        main = g @ self.directions.T * (1 / (weight * self.variances + penalty) - 1 / rest)
        step = g / rest + main @ self.directions
        step[:, -1:] = g[:, -1:] / weight
        return step, rest / penalty


@dataclass
class _Fits:
    """A row for each fit. `share`, `shift` and `scale` are as in `Design`."""

    signs: np.ndarray
    share: np.ndarray
    shift: np.ndarray
    scale: np.ndarray
    ridge: np.ndarray
    coef: np.ndarray

    def take(self, rows: np.ndarray, dtype: np.dtype) -> "_Fits":
        return _Fits(*(getattr(self, each.name)[rows].astype(dtype) for each in fields(self)))

    def margins(self, z: np.ndarray, coef: np.ndarray) -> np.ndarray:
        scaled = coef * self.scale
        scaled[:, -1:] -= _dot(scaled, self.shift)
        return scaled @ z.T * self.signs

    def errors(self, margins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each row's part in the mean of p, and in that of p (1 - p)."""
        odds = np.exp(margins.clip(-MAX_MARGIN, MAX_MARGIN))
        p = 1 / (1 + odds)
        error = p * self.share
        return error, error * (odds * p)

    def downhill(self, z: np.ndarray, error: np.ndarray) -> np.ndarray:
        pull = error * self.signs @ z
        return (pull - pull[:, -1:] * self.shift) * self.scale - self.ridge * self.coef


def _descend(
    fits: _Fits, z: np.ndarray, shape: _Shape, steps: int, tol: float
) -> tuple[np.ndarray, np.ndarray]:
    """The coefficients reached, and the fits whose typical margin may still be off by `tol`."""
    found, left = fits.coef.copy(), np.arange(len(fits.coef))
    margins = fits.margins(z, fits.coef)
    error, weights = fits.errors(margins)
    line, last_g, last_size = 0 * found, 0 * found, 1 + 0 * found[:, :1]
    for count in range(steps):
        g, weight = fits.downhill(z, error), weights.sum(axis=1, keepdims=True)
        step, doubt = shape.solve(g, weight, fits.ridge)
        step *= fits.scale > 0
        size = _dot(g, step)
        line = step + np.maximum(0, (size - _dot(last_g, step)) / last_size) * line
        last_g, last_size = g, size
        goal = tol**2 if count else NEGLIGIBLE  # Without a step, all penalties would tie.
        if not (going := ~(size * doubt < goal * weight)[:, 0]).all():
            found[left], fits = fits.coef, fits.take(going, z.dtype)
            state = left, margins, weights, line, last_g, last_size
            left, margins, weights, line, last_g, last_size = (each[going] for each in state)
            if not left.size:
                break
        margins, error, weights = _slide(fits, z, margins, weights, line, _dot(last_g, line))
    found[left] = fits.coef
    return found, left


def _slide(
    fits: _Fits,
    z: np.ndarray,
    margins: np.ndarray,
    weights: np.ndarray,
    line: np.ndarray,
    slope: np.ndarray,
) -> tuple[np.ndarray, ...]:
    """Move each fit to about its lowest loss on `line`. Gives the new margins and `errors`."""
    change, pulled = fits.margins(z, line), fits.ridge * line
    squares, bend, lean = change**2, _dot(pulled, line), _dot(pulled, fits.coef)
    length = slope / (_dot(weights, squares) + bend)
    short, far = np.sort([0 * slope, np.copysign(np.inf, slope)], axis=0)
    for _ in range(MAX_TRIES):
        taken, moved = length, margins + length * change
        error, weights = fits.errors(moved)
        left = _dot(error, change) - lean - length * bend
        if (level := abs(left) <= LEVEL * abs(slope)).all():
            break
        # Where the loss is nearly straight a Newton step flies off, so keep it between the bounds.
        short, far = np.where(left > 0, length, short), np.where(left > 0, far, length)
        newton = length + left / (_dot(weights, squares) + bend)
        inside = (short <= newton) & (newton <= far)
        length = np.where(level, length, np.where(inside, newton, (short + far) / 2))
    fits.coef += taken * line
    return moved, error, weights


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a, b)[:, None]
