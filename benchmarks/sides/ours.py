"""relmkit, through its public calls and with its default settings."""

from functools import cache

import numpy as np

import relmkit as rk
from benchmarks.sides import Edit, Source


class Side:
    def __init__(self, source: Source) -> None:
        self.load = cache(lambda dtype: rk.llm(source.name, dtype=dtype))
        self.model = self.load(None)

    def score(self, texts: list[str]) -> np.ndarray:
        return self.model.score(texts).logprob.to_numpy()

    def heads(self, sources: list[str], targets: list[str], answers: tuple) -> np.ndarray:
        table = rk.patch_map(self.model, sources, targets, by="head", answers=answers).table
        return table.recovered.to_numpy().reshape(self.model.n_layers, -1)

    def trace(self, texts: list[str], chat: bool = False, dtype: str | None = None) -> np.ndarray:
        trace = self.load(dtype).trace(texts, chat=chat)
        return np.stack([trace.matrix(layer) for layer in trace.layers])

    def generate(self, texts: list[str], layer: int, vectors: np.ndarray, tokens: int) -> list[str]:
        direction = vectors[-1]  # every vector is a dose of one direction
        doses = np.repeat(vectors @ direction / (direction @ direction), len(texts))
        steered = self.model.steer(layer, direction, doses if len(vectors) > 1 else 1)
        return steered.generate(texts * len(vectors), max_tokens=tokens, temperature=0)

    def compare(
        self, texts: list[str], edits: list[Edit], words: tuple, experiment: tuple = ()
    ) -> np.ndarray:
        """With an `experiment`, which is a name and its arguments, relmkit makes the same edits."""
        if experiment:
            name, direction, *labels = experiment
            table = getattr(rk, name)(self.model, direction, texts, *labels, contrast=words).runs
            table = table[table.get("dose", table.variant != "unedited").astype(bool)]
        else:
            variants = {
                i: getattr(self.model, kind)(layer, values, positions="all" if at is None else at)
                for i, (kind, layer, values, at) in enumerate(edits)
            }
            table = rk.compare(self.model, variants, texts, contrast=words)
        return table[["kl", "log_odds"]].to_numpy().reshape(len(edits), len(texts), 2)

    def probe(self, x: np.ndarray, y: np.ndarray, groups: np.ndarray, fold: np.ndarray) -> list:
        fit = rk.probe(dict(enumerate(x, 1)), y, groups=groups, test_groups=groups[fold < 0])
        probabilities = fit.predictions.probability.to_numpy().reshape(len(x), -1)
        return list(zip(fit.metrics.penalty, probabilities, strict=True))
