"""Tune the peers for one case, run them in turn with relmkit, and check every answer."""

import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache, partial
from statistics import median
from time import sleep
from typing import Any, NamedTuple

import numpy as np

from benchmarks.sides import Source
from benchmarks.workers import Newcomer, Worker

# An answer further than this from the reference disagrees. The limits leave room for 16-bit
# rounding, and none for a wrong layer, position or dose.
LIMITS = {"trace": 0.2, "compare": 0.2, "score": 0.2, "heads": 0.05, "generate": 0.5, "probe": 0.05}
SAMPLE = 64  # texts, on which the batch size for a long list of them is tuned
ENOUGH = 1e-4  # scikit-learn need not be closer than this in probability, even if relmkit is


class Peer(NamedTuple):
    name: str
    side: str
    settings: tuple = ()  # pairs of a name and a value


OURS = Peer("relmkit", "ours")


@dataclass
class Case:
    title: str
    job: str
    arguments: dict
    targets: dict[Peer, float | None]
    ours: dict = field(default_factory=dict)  # settings for relmkit, where not its defaults
    fresh: bool = False  # whether each run is in a new process


@dataclass
class Result:
    settings: dict = field(default_factory=dict)
    seconds: list[float] = field(default_factory=list)
    error: float = 0
    agrees: bool = True
    answer: Any = None
    megabytes: float = 0


def distance(job: str, answer: Any, right: Any) -> float:
    """How far an answer is from that of transformers in float32."""
    norm = np.linalg.norm
    if job == "trace":
        return float((norm(answer - right, axis=-1) / norm(right, axis=-1)).max())
    if job == "compare":
        return float((norm(answer - right, axis=(0, 1)) / norm(right, axis=(0, 1))).max())
    if job in ("score", "heads"):
        return float(abs(answer - right).max())
    # One near-tie sends a greedy text another way for good, so only beginnings can be compared.
    return float(np.mean([a[:16] != b[:16] for a, b in zip(answer, right, strict=True)]))


class Track:
    """The workers for one model."""

    def __init__(self, source: Source, python: str, rounds: int) -> None:
        self.source, self.python, self.rounds = source, python, rounds
        self.workers: dict[str, Worker] = {}

    def worker(self, side: str, fresh: bool = False) -> Any:
        python = sys.executable if side in ("ours", "llama") else self.python
        if fresh:
            return Newcomer(python, side, self.source)
        if side not in self.workers:
            self.workers[side] = worker = Worker(python, side, self.source)
            texts = {"texts": ["A first call is slow.", "So it is kept off the clock."]}
            if side == "tuned":
                for dtype in ("float32", "bfloat16"):
                    worker.call("trace", texts | {"dtype": dtype, "batch": 64})
            elif side in ("ours", "lens", "sight"):
                worker.call("trace", texts)
            if side == "ours":
                worker.call("trace", texts | {"dtype": "bf16"})
        return self.workers[side]

    def close(self) -> None:
        for worker in self.workers.values():
            worker.stop()

    def race(self, case: Case) -> dict[Peer, Result]:
        results = {peer: Result(dict(peer.settings)) for peer in (OURS, *case.targets)}
        results[OURS].settings = case.ours
        error = (self.prepare_probe if case.job == "probe" else self.prepare)(case, results)
        workers = {peer: self.worker(peer.side, case.fresh) for peer in results}
        for turn in range(self.rounds):
            for peer in reversed(results) if turn % 2 else results:
                result = results[peer]
                sleep(0.1)  # the last side's threads spin for a moment before they sleep
                arguments = case.arguments | result.settings
                seconds, result.answer = workers[peer].call(case.job, arguments)
                result.seconds.append(seconds)
                result.error = float(np.max([result.error, error(result.answer)]))  # keeps a NaN
        for peer, result in results.items():
            # In float32 this peer is the reference. It keeps its speed however bfloat16 rounds.
            rounded = result.settings.get("dtype") == "bfloat16" and np.isfinite(result.error)
            result.agrees = result.error <= LIMITS[case.job] or bool(rounded)
            if case.job == "probe":  # neighbouring penalties can tie in cross-validation
                pairs = zip(result.answer, results[OURS].answer, strict=True)
                result.agrees &= all(abs(np.log10(a[0] / b[0])) < 0.3 for a, b in pairs)
            if case.fresh:
                result.megabytes = median(workers[peer].peaks) / 1e6
        return results

    def prepare(self, case: Case, results: dict[Peer, Result]) -> Callable[[Any], float]:
        """Get the float32 answer, tune transformers, and give the measure of error."""
        sizes = [128, 256, 512, 1024, 2048, 4096]
        start = {"dtype": "float32", "batch": 1024}
        if case.job == "generate":
            count = len(case.arguments["texts"]) * len(case.arguments["vectors"])
            sizes, start["batch"] = [-(-count // parts) for parts in (4, 2, 1)], count

        sample = dict(case.arguments)
        if case.job in ("trace", "score"):
            sample["texts"] = sample["texts"][:: len(sample["texts"]) // SAMPLE or 1]
        call = partial(self.worker("tuned").call, case.job)
        error = partial(distance, case.job, right=call(case.arguments | start)[1])

        @cache
        def seconds(settings: frozenset) -> float:
            first = call(sample | dict(settings))[0]
            # A short run is noisy, and pays for compiling kernels for its shapes.
            return min(first, call(sample | dict(settings))[0]) if first < 0.7 else first

        def cost(settings: dict) -> float:
            return seconds(frozenset(settings.items()))

        for peer, result in results.items():
            if peer.side == "tuned":
                result.settings = search(cost, start, result.settings, sizes)
        return error

    def prepare_probe(self, case: Case, results: dict[Peer, Result]) -> Callable[[Any], float]:
        """Tune scikit-learn to relmkit's accuracy, and give the measure of error."""
        x, y, fold = (case.arguments[name] for name in ("x", "y", "fold"))

        @cache
        def exact(layer: int, penalty: float) -> np.ndarray:
            arguments = {"x": x[layer], "y": y, "fold": fold, "penalty": penalty}
            return self.worker("probes").call("exact", arguments)[1]

        def error(answer: list) -> float:
            return np.max([abs(p - exact(i, penalty)) for i, (penalty, p) in enumerate(answer)])

        _, ours = self.worker("ours").call("probe", case.arguments)
        goal = {"penalties": [penalty for penalty, _ in ours], "error": max(error(ours), ENOUGH)}
        for peer, result in results.items():
            if peer.side == "probes" and not peer.settings:
                arguments = {"x": x, "y": y, "fold": fold} | goal
                _, result.settings = self.worker("probes").call("tune", arguments)
        return error


def search(cost: Callable[[dict], float], start: dict, fixed: dict, sizes: list[int]) -> dict:
    """The cheapest use of the cache, and then batch size.

    A fixed setting of None is tried both on and off.
    """
    best = start | {name: True if value is None else value for name, value in fixed.items()}
    for name in (name for name, value in fixed.items() if value is None):
        best = min(best, best | {name: False}, key=cost)
    here = sizes.index(best["batch"])
    for way in (sizes[here + 1 :], reversed(sizes[:here])):
        for size in way:
            other = best | {"batch": size}
            if cost(other) > max(1.05 * cost(best), 0.5):  # short runs try every size
                break
            best = min(best, other, key=cost)
    return best
