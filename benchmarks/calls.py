"""Time relmkit's other public calls at a size n and at 10n, and print how time and memory grow.

    python -m benchmarks.calls [--only WORD] [--model SOURCE] [--quick]

Growth near 10 is linear, and less means that a fixed cost dominates. Statistics run on made-up
activations of the default model's width. Memory is the peak of what Python and NumPy allocate,
result included. It leaves out the engine's buffers, and the command's own process.
"""

import argparse
import io
import os
import subprocess
import sys
import tempfile
import tracemalloc
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import pandas as pd

import relmkit as rk
from relmkit.traces.hold import Settings
from relmkit.traces.spill import Store

WIDTH, LAYERS = 576, 4
WORDS = ("good", "bad")
EXPERIMENTS = ("dose_curve", "removal", "patch_map")
STEEP = 15  # growth past this is flagged


def table(n: int) -> pd.DataFrame:
    """Labelled texts, in groups of four."""
    rows, texts = np.arange(n), rk.datasets.sentiment().text.to_numpy()
    text = [f"{i} {texts[i % len(texts)]}" for i in rows]
    return pd.DataFrame({"text": text, "label": rows % 2, "group": rows // 4})


def prompts(n: int) -> list[str]:
    return list(table(n).text)


@cache
def trace(n: int, layers: int = LAYERS) -> "rk.Trace":
    rng, store, rows = np.random.default_rng(0), Store(layers, n, WIDTH), np.arange(n)
    for plane in range(layers):
        store.write(plane, rows, rng.standard_normal((n, WIDTH), "f4") + 0.1 * (rows % 2)[:, None])
    planes = [(layer + 1, "residual") for layer in range(layers)]
    tokens = pd.DataFrame({"prompt_id": rows, "position": 1, "token": "."})
    settings = Settings("made-up.gguf", "0" * 64, "llama", layers, WIDTH, False, False, "last", ())
    return rk.Trace(store, planes, tokens, prompts(n), settings)


@cache
def fit(n: int, layers: int = 1) -> "rk.ProbeFit":
    data = table(n)
    return rk.probe(trace(n, layers), data.label, groups=data.group, test_groups=range(n // 8))


def scores(n: int) -> tuple[np.ndarray, np.ndarray]:
    labels = np.arange(n) % 2
    return np.random.default_rng(0).normal(labels), labels


def calls(m: "rk.Model", folder: Path) -> list[tuple[str, int, Callable[[int], Callable]]]:
    """Each call's name, its n, and a function that prepares it for a size, off the clock."""
    layer = 2 * m.n_layers // 3

    def variants(n: int) -> dict:
        return {i: m.ablate(layer, [i % m.hidden_size], positions="last") for i in range(n)}

    def written(write: Callable, name: str) -> Path:
        write(folder / name)
        return folder / name

    def reading(n: int, suffix: str, write: Callable) -> Callable:
        return partial(rk.datasets.read, written(partial(write, table(n)), f"table.{suffix}"))

    def direction(method: str, n: int) -> Callable:
        return partial(rk.direction, trace(n), table(n).label, 1, method=method)

    def plot(n: int) -> Callable:
        fitted = fit(200, n)
        return lambda: fitted.plot().save(io.BytesIO(), format="png", verbose=False)

    def experiment(name: str, n: int) -> Callable:
        texts, arrow = prompts(n), np.eye(m.hidden_size)[0]
        found = rk.Direction(arrow, m.n_layers - 3, 10.0, 0 * arrow)
        if name == "patch_map":
            pairs = ([f"{t} {word} It was" for t in texts] for word in ("Superb!", "Awful!"))
            return partial(rk.patch_map, m, *pairs, answers=WORDS, layers=[layer])
        labels = [None] * (name == "removal")
        return partial(getattr(rk, name), m, found, texts, *labels, answers=WORDS, random=2)

    def kind(name: str, n: int) -> Callable:
        return partial(rk.probe, trace(n, 1), np.arange(n) % 3, kind=name)

    def lab(n: int) -> Callable:
        file = written(partial(rk.datasets.write_csv, table(n)), f"lab-{n}.csv")
        command = [sys.executable, "-m", "relmkit", "lab", file, "--model", m.path, "--overwrite"]
        command += ["--out", folder / "lab"]
        return partial(subprocess.run, command, check=True, capture_output=True)

    def tracing(n: int, **options: object) -> Callable:
        return partial(m.trace, prompts(n), **options)  # type: ignore[arg-type]

    excel = partial(pd.DataFrame.to_excel, index=False)
    lines = partial(pd.DataFrame.to_json, orient="records", lines=True)
    return [
        ("tokens: prompts", 1000, lambda n: partial(m.tokens, prompts(n))),
        ("trace of all positions: prompts", 10, partial(tracing, positions="all")),
        ("trace of the mean: prompts", 10, partial(tracing, positions="mean")),
        ("trace of one prompt: words", 100, lambda n: partial(m.trace, " ".join(["tea"] * n))),
        ("logits: prompts", 10, lambda n: partial(m.logits, prompts(n))),
        ("logits with the lens: prompts", 10, lambda n: partial(m.logits, prompts(n), layer=layer)),
        ("logprobs: prompts", 10, lambda n: partial(m.logprobs, prompts(n))),
        ("generate: prompts", 3, lambda n: partial(m.generate, prompts(n), max_tokens=16, seed=0)),
        ("score: prompts", 10, lambda n: partial(m.score, prompts(n))),
        ("attention: prompts", 5, lambda n: partial(m.attention, prompts(n))),
        ("attribute: prompts", 10, lambda n: partial(m.attribute, prompts(n), answers=WORDS)),
        ("ablate: handles", 1000, lambda n: partial(variants, n)),
        ("compare: variants", 50, lambda n: partial(rk.compare, m, variants(n), prompts(2))),
        ("compare: prompts", 8, lambda n: partial(rk.compare, m, variants(4), prompts(n))),
        *((f"{name}: prompts", 4, partial(experiment, name)) for name in EXPERIMENTS),
        ("`relmkit lab`, in a process of its own: rows", 120, lab),
        ("probe of three classes: rows", 200, partial(kind, "classes")),
        ("probe of a number: rows", 200, partial(kind, "number")),
        ("evaluate: rows", 1000, lambda n: partial(fit(200).evaluate, trace(n), table(n).label)),
        ("baselines: rows", 200, lambda n: partial(fit(n).baselines, prompts(n))),
        ("to_frame: rows", 200, lambda n: trace(n).to_frame),
        ("select: rows", 1000, lambda n: partial(trace(n).select, np.arange(n) % 2 == 0)),
        ("save: rows", 1000, lambda n: partial(trace(n).save, folder / "t.npz")),
        ("load_trace: rows", 1000, lambda n: partial(rk.load_trace, written(trace(n).save, "t"))),
        ("concat: traces", 50, lambda n: partial(rk.concat, [trace(20)] * n)),
        ("auc: rows", 100_000, lambda n: partial(rk.auc, *scores(n))),
        ("auc_ci: rows", 1000, lambda n: partial(rk.auc_ci, *scores(n))),
        (
            "auc_ci in groups: rows",
            1000,
            lambda n: partial(rk.auc_ci, *scores(n), groups=np.arange(n) // 4),
        ),
        ("direction by mean difference: rows", 1000, partial(direction, "mean_difference")),
        ("direction by pca: rows", 1000, partial(direction, "pca")),
        ("direction by probe: rows", 200, partial(direction, "probe")),
        ("predict: rows", 1000, lambda n: partial(fit(200).predict, trace(n))),
        ("summary: layers", 3, lambda n: fit(200, n).summary),
        ("plot, drawn as PNG: layers", 3, plot),
        ("write_csv: rows", 5000, lambda n: partial(rk.datasets.write_csv, table(n), folder / "t")),
        ("read CSV: rows", 5000, partial(reading, suffix="csv", write=rk.datasets.write_csv)),
        ("read JSON Lines: rows", 5000, partial(reading, suffix="jsonl", write=lines)),
        ("read Excel: rows", 1000, partial(reading, suffix="xlsx", write=excel)),
    ]


def seconds(call: Callable, budget: float) -> float:
    """The median of up to nine runs, stopping once the budget is spent."""
    times: list[float] = []
    while not times or (len(times) < 9 and sum(times) < budget):
        start = perf_counter()
        call()
        times.append(perf_counter() - start)
    return median(times)


def megabytes(call: Callable) -> float:
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--only", default="", help="calls whose name has this word")
    parser.add_argument("--model", help="a name or a GGUF file")
    parser.add_argument("--quick", action="store_true", help="n alone, to check the script")
    options = parser.parse_args()
    os.environ["TQDM_DISABLE"] = "1"
    budget = 0 if options.quick else 0.5

    print("| Call: what grows | n | At n | At 10n | Growth | Memory |\n|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder, rk.llm(options.model) as model:
        for name, n, prepare in calls(model, Path(folder)):
            if options.only in name:
                call = prepare(n)
                call()  # the first run pays for imports
                small = seconds(call, budget)
                larger = None if options.quick else prepare(10 * n)
                large = seconds(larger, budget) if larger else np.nan
                growth = f"{large / small:.1f}×" + " **steep**" * (large > STEEP * small)
                times = f"{1e3 * small:,.1f} ms | {1e3 * large:,.1f} ms"
                memory = ", ".join(f"{megabytes(each):,.0f} MB" for each in (call, larger) if each)
                print(f"| {name} | {n:,} | {times} | {growth} | {memory} |", flush=True)

    print("\n| In a new process | Time |\n|---|---|")
    loading = f"import relmkit; relmkit.llm({options.model!r})"
    for code in ("pass", "import relmkit", "import relmkit; relmkit.datasets.sentiment()", loading):
        if options.only in code:
            launch = partial(subprocess.run, [sys.executable, "-c", code], check=True)
            print(f"| `{code}` | {1e3 * seconds(launch, 2 * budget):,.0f} ms |", flush=True)


if __name__ == "__main__":
    main()
