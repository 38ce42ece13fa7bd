"""Choosing each layer's penalty by cross-validation, with the layers spread over workers."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from relmkit.errors import InputError
from relmkit.progress import progress
from relmkit.resources import default_threads, require_memory, total_memory
from relmkit.stats import penalty
from relmkit.stats.direction import rise
from relmkit.stats.features import Features
from relmkit.stats.kinds import columns, kind_of, need_every_class
from relmkit.stats.labels import Classes
from relmkit.stats.logistic import Logistic
from relmkit.stats.ridge import PENALTIES, Design, Path, every_penalty, row_losses
from relmkit.stats.scores import score
from relmkit.stats.splits import Split

# In log-odds: for finding where the loss dips, for the folds there, and for the fit that is kept.
ROUGH_TOL, FOLD_TOL, FINAL_TOL = 0.15, 2e-5, 1e-8
WILD = 10  # SDs. One held-out row so far out can make the loss leap between two penalties.
SMALL = 100_000  # values in a layer. With fewer, threads spend their time waiting for each other.


@dataclass(frozen=True, eq=False)
class Plan:
    """All of an analysis but its features. `y` is as in kinds.py; `fold` omits test rows."""

    y: np.ndarray
    classes: Classes
    split: Split
    fold: np.ndarray
    metric: str
    solver: str
    tol: float | None
    seed: int
    n_jobs: int | None

    def __post_init__(self) -> None:
        y = self.y[~self.split.test]
        for rows in self.held_out():
            need_every_class(y[~rows], self.classes, "A fold's training part")
        if self.metric == "accuracy":
            if self.kind == "number":
                raise InputError("A number has no accuracy. Leave out metric, for concordance.")
        elif all((y[rows] == y[rows][0]).all() for rows in self.held_out()):
            what = "both classes" if self.kind == "binary" else "two different labels"
            raise InputError(
                f"None of the {len(self.held_out())} folds holds {what}, so none can be scored. "
                'Lower cv or add groups; classes can also use metric="accuracy".'
            )

    @property
    def kind(self) -> str:
        return kind_of(self.y)

    def held_out(self) -> list[np.ndarray]:
        """For each fold, which development rows it holds."""
        return [self.fold == number for number in np.unique(self.fold)]

    @property
    def row_folds(self) -> np.ndarray:
        """The fold of every row, which is -1 for a test row."""
        folds = np.full(len(self.y), -1)
        folds[~self.split.test] = self.fold
        return folds

    @property
    def holdout(self) -> tuple[np.ndarray, np.ndarray]:
        """The test rows' labels and sources."""
        self.need_holdout()
        return self.y[self.split.test], self.split.within(self.split.test)

    def need_holdout(self) -> None:
        if not self.split.test.any():
            raise InputError("This needs held-out rows. Fit the probe with split= or test_groups=.")


class LayerFit(NamedTuple):
    """One layer's probe, its `rises`, how it did in cross-validation, and its test rows' values."""

    model: Path
    rises: np.ndarray
    penalty: float
    cv_score: float
    cv_loss: float
    tested: np.ndarray


def fit_layer(matrix: np.ndarray, plan: Plan) -> LayerFit:
    """Choose the penalty, refit on all development rows, and only then read the test rows."""
    x, y, kind = matrix[~plan.split.test], plan.y[~plan.split.test], plan.kind
    folds = plan.held_out()
    design, targets = Design(x, [~rows for rows in folds]), columns(y)
    held = [design.standardised(part, rows) for part, rows in enumerate(folds)]
    logistic = Logistic(design, targets) if kind != "number" and plan.solver == "newton" else None
    coefs: dict[int, np.ndarray] = {}  # folds × columns × features, by the penalty's number

    def fit(numbers: Sequence[int], parts: Sequence[int], tol: float) -> np.ndarray:
        if logistic:
            return logistic.fit(numbers, parts, tol)
        penalties = PENALTIES[list(numbers)]
        each = [[every_penalty(design, p, t, penalties, plan.tol) for t in targets] for p in parts]
        return np.transpose(each, (2, 0, 1, 3))

    def losses(numbers: Sequence[int], tol: float = plan.tol or FOLD_TOL) -> np.ndarray:
        """Summed over the classes, which share one penalty."""
        found = fit(numbers, range(len(folds)), tol)
        coefs.update(zip(numbers, found, strict=True))
        linear = np.empty((len(numbers), *targets.shape))
        for part, rows in enumerate(folds):
            linear[..., rows] = found[:, part] @ held[part].T
        return row_losses(linear, targets).mean(axis=2).sum(axis=1)

    if not logistic:  # These solvers give every penalty for the price of the smallest.
        best, loss = penalty.try_all(losses, len(PENALTIES))
    elif max(np.vecdot(rows, rows).max() for rows in held) > WILD**2 * x.shape[1]:
        best, loss = penalty.try_all(losses)
    else:
        best, loss = penalty.search(partial(losses, tol=ROUGH_TOL), losses)
    scores = [
        score(plan.metric, design.model(part, coefs[best][part]).values(x[rows], kind), y[rows])
        for part, rows in enumerate(folds)
    ]
    model = design.model(-1, fit([best], [-1], plan.tol or FINAL_TOL)[0, 0])
    rises = np.array([rise(x, column) for column in columns(y)])
    if kind == "classes":  # Rounded now, so that a saved probe is half the size and still exact.
        model = replace(model, coef=model.coef.astype(np.float32).astype(float))
        rises = rises.astype(np.float32).astype(float)
    tested = model.values(matrix[plan.split.test], kind)
    # A fold of one class has no AUC, but it has still counted towards the log-loss.
    return LayerFit(model, rises, PENALTIES[best], float(np.nanmean(scores)), loss, tested)


def fit_layers(features: Features, layers: list[int], plan: Plan) -> dict[int, LayerFit]:
    """One plan at several layers."""
    return dict(zip(layers, fit_many(features, [(k, plan) for k in layers]), strict=True))


def fit_many(features: Features, jobs: Sequence[tuple[int, Plan]]) -> list[LayerFit]:
    """Fit each layer with its plan, reading it only when a worker is about to be free."""
    from joblib import Parallel, delayed

    workers = _workers(features, len(jobs), jobs[0][1])

    def tasks() -> Iterator[object]:
        for layer, plan in jobs:
            yield delayed(fit_layer)(features.read(layer), plan)
            bar.update()

    # Layers share cores better than the parts of one small matrix product do.
    with _one_blas_thread(), progress(len(jobs), "Probing", "fit") as bar:
        return Parallel(workers, prefer="threads", batch_size=1, pre_dispatch="n_jobs")(tasks())


_blas_owner = threading.Lock()


@contextmanager
def _one_blas_thread() -> Iterator[None]:
    """Only the first of overlapping probes sets the limit: a second would restore the first's."""
    from threadpoolctl import threadpool_limits

    with ExitStack() as stack:
        if _blas_owner.acquire(blocking=False):
            stack.callback(_blas_owner.release)
            stack.enter_context(threadpool_limits(1, "blas"))
        yield


def _workers(features: Features, n_layers: int, plan: Plan) -> int:
    """How many layers to fit at once. Refuses what memory cannot hold."""
    n, width, n_jobs = features.n_rows, features.width, plan.n_jobs
    fits = 8 * len(plan.held_out()) * len(columns(plan.y))
    # In float64: five copies of the layer, three Gram matrices, and the fits of all the folds.
    each = 8 * (5 * n * width + 3 * min(n, width) ** 2 + 8 * fits * (n + width))
    room = total_memory() // 2 // each
    if n_jobs is None and len(plan.fold) * width <= SMALL:
        n_jobs = 1
    elif n_jobs is None or n_jobs == -1:
        n_jobs = max(1, min(default_threads(), room))
    workers = min(n_jobs, n_layers)
    require_memory(
        workers * each,
        f"Probing {n:,} rows × {width:,} features, {workers} layer(s) at a time,",
        f"Pass n_jobs={room}." if room else "Use fewer rows (see Trace.select) or fewer features.",
    )
    return workers
