"""What is raced: the inputs, peers and targets of each row of the table."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

import relmkit as rk
from benchmarks.race import Case, Peer
from benchmarks.sides import Edit
from relmkit.experiments.evidence import rotated
from relmkit.resources import default_threads

F32 = Peer("tuned transformers, float32", "tuned", (("dtype", "float32"),))
BF16 = Peer("tuned transformers, bf16", "tuned", (("dtype", "bfloat16"),))
HOOKS = Peer("float32 hooks that resume", "tuned", (*F32.settings, ("resume", True)))
LENS = Peer("TransformerLens", "lens")
NNSIGHT = Peer("nnsight", "sight")
LLAMA = Peer("`Llama()`", "llama")
SKLEARN = Peer("scikit-learn", "probes")
GLMNET = Peer("glmnet", "probes", (("solver", "glmnet"), ("backend", "loky")))
# Each lab adds up its stages under these peers.
LABS = {(F32, SKLEARN): 4, (BF16, SKLEARN): 2, (LENS, SKLEARN): 5}

ENDING = " Overall, it was really"
WORDS = (["great", "good", "excellent"], ["terrible", "bad", "awful"])
INSTRUCTION = (
    "Read the customer's review below, and decide whether the person who wrote it was pleased "
    "or displeased. Answer with one word.\nReview: "
)


class Rows:
    """A method for each row, which yields its cases. Without `every`, only the main ones."""

    NAMES = (
        "lab",
        "trace",
        "prefix",
        "score",
        "generate",
        "scan",
        "experiments",
        "patch",
        "heads",
        "probe",
        "start",
    )

    def __init__(self, model: str, sets: dict[str, pd.DataFrame], every: bool, quick: bool) -> None:
        self.model, self.sets, self.every, self.quick = rk.llm(model), sets, every, quick
        self.layer = 2 * self.model.n_layers // 3
        self.unseen = "reviews" if "reviews" in sets else "sentiment"

    def size(self, full: int, quick: int) -> int:
        return quick if self.quick else full

    def sample(self, name: str, n: int) -> pd.DataFrame:
        """About n rows, as whole sources drawn at random and kept in the data's order."""
        data = self.sets[name]
        groups = data.group.drop_duplicates().sample(frac=1, random_state=0)
        enough = groups.map(data.group.value_counts()).cumsum().searchsorted(n) + 1
        return data[data.group.isin(groups[:enough])].head(n)

    def texts(self, name: str, n: int, ending: str = "") -> list[str]:
        return list(self.sample(name, n).text + ending)

    def unrelated(self, n: int) -> list[str]:
        """One text from each of n sources, so that they share little."""
        firsts = self.sets[self.unseen].groupby("group").text.first()
        return list(firsts.sample(n, random_state=0))

    def direction(self) -> "rk.Direction":
        data = self.sample("sentiment", self.size(64, 8))
        return rk.direction(self.model.trace(data.text + ENDING), data.label, self.layer)

    def trace(self) -> Iterator[Case]:
        for name, n in (
            [("sentiment", 32), (self.unseen, 100)] if self.every else [(self.unseen, 64)]
        ):
            texts = self.texts(name, self.size(n, 4))
            title, slow = f"Trace, {len(texts)} of {name}", [LENS, NNSIGHT] * (n == 32)
            yield Case(title, "trace", {"texts": texts}, {F32: 2} | dict.fromkeys(slow))
        yield Case(
            f'{title}, `dtype="bf16"`', "trace", {"texts": texts}, {BF16: 1.15}, {"dtype": "bf16"}
        )

    def prefix(self) -> Iterator[Case]:
        chat = self.model.has_chat_template
        texts = [t if chat else INSTRUCTION + t for t in self.texts(self.unseen, self.size(32, 4))]
        kind = "a chat template" if chat else "an instruction"
        title = f"Trace under {kind}, {len(texts)} of {self.unseen}"
        yield Case(title, "trace", {"texts": texts, "chat": chat}, {F32: 2})

    def score(self) -> Iterator[Case]:
        texts = self.texts(self.unseen, self.size(2000 if self.every else 200, 4))  # or all
        yield Case(f"Scoring, {len(texts):,} of {self.unseen}", "score", {"texts": texts}, {F32: 2})

    def generate(self) -> Iterator[Case]:
        found = self.direction()
        for n in (1, 16, 64) if self.every else (16,):
            texts = [opening(text) for text in self.unrelated(self.size(n, n // 4 or 1))]
            arguments = self.steering(texts, found, [1])
            title = f"Steered generation, {len(texts)} prompts × {arguments['tokens']} tokens"
            yield Case(title, "generate", arguments, {F32: 3} | ({LLAMA: None} if n == 1 else {}))

    def steering(self, texts: list[str], found: "rk.Direction", doses: list[int]) -> dict:
        vectors = np.outer(doses, found.gap * found.vector).astype(np.float32)
        return {"texts": texts, "layer": self.layer, "vectors": vectors, "tokens": self.size(32, 6)}

    def scan(self) -> Iterator[Case]:
        texts = [text + ENDING for text in self.unrelated(4 if self.every else 1)]
        # A quick check takes the largest units, as many others move KL no more than rounding.
        sizes = abs(self.model.trace(texts, layers=self.layer).matrix(self.layer)).sum(axis=0)
        units = np.sort((-sizes).argsort()[: self.size(len(sizes), 12)]).tolist()
        edits = [Edit("ablate", self.layer, [unit], -1) for unit in units]
        title = f"Scan of {len(edits)} units × {len(texts)} prompts"
        arguments = {"texts": texts, "edits": edits, "words": WORDS}
        yield Case(title, "compare", arguments, {HOOKS: 2})

    def experiments(self) -> Iterator[Case]:
        """Each with its twenty random controls. The peer is spared the runs that change nothing."""
        if not self.every:
            return
        found = self.direction()
        arrows = [found, *(arrow for (arrow,) in rotated([found], 20, seed=0))]
        texts = [text + ENDING for text in self.unrelated(self.size(20, 1))]
        some, doses = texts[: len(texts) // 2 or 1], (-4, -2, -1, 1, 2, 4)
        edits = [Edit("steer", self.layer, k * d.gap * d.vector) for d in arrows for k in doses]
        yield Case(
            f"`rk.dose_curve`, {len(edits)} edits × {len(some)} prompts",
            "compare",
            {"texts": some, "edits": edits, "words": WORDS},
            {HOOKS: 2},
            {"experiment": ("dose_curve", found)},
        )
        edits = [Edit("project", self.layer, (d.vector, d.vector @ d.center)) for d in arrows]
        yield Case(
            f"`rk.removal`, {len(edits)} edits × {len(texts)} prompts",
            "compare",
            {"texts": texts, "edits": edits, "words": WORDS},
            {HOOKS: 2},
            {"experiment": ("removal", found, None)},
        )

    def patch(self) -> Iterator[Case]:
        if not self.every:
            return
        data, width = self.sets["sentiment"], 14
        lengths = self.model.tokens(data.text + ENDING).groupby("prompt_id").size().to_numpy()
        pairs = (data.text + ENDING).to_numpy().reshape(-1, 2)
        clean, corrupt = pairs[(lengths.reshape(-1, 2) == width).all(axis=1)][:2].T
        layers = range(2, self.model.n_layers, self.model.n_layers // self.size(10, 2))
        donor = self.model.trace(list(clean), layers=layers, positions="all")
        edits = [
            Edit("patch", layer, donor.matrix(layer)[at::width].copy(), at)
            for layer in layers
            for at in range(0, width, self.size(1, 4))
        ]
        shape = f"{len(layers)} layers × {len(edits) // len(layers)} positions × {len(clean)} pairs"
        # With few tokens left after an edit, the cache may cost more than it saves.
        hooks = HOOKS._replace(settings=(*HOOKS.settings, ("cached", None)))
        arguments = {"texts": list(corrupt), "edits": edits, "words": WORDS}
        yield Case(f"Patching map, {shape}", "compare", arguments, {hooks: 2})

    def heads(self) -> Iterator[Case]:
        """Patch each of GPT-2's heads, at every token, from a sentence into its twin."""
        if self.model.architecture != "gpt2":
            return
        names = [("Mary", "John"), ("Tom", "Anna"), ("Dan", "Kate"), ("Amy", "Paul")]
        pairs = [pair[::way] for pair in names for way in (1, -1)][: self.size(8, 1)]
        story = "After {} and {} went to the market, {} handed a basket to"
        arguments = {
            "sources": [story.format(a, b, b) for a, b in pairs],
            "targets": [story.format(a, b, a) for a, b in pairs],
            "answers": tuple(map(list, zip(*pairs, strict=True))),
        }
        yield Case(
            f"Patching 144 heads × {len(pairs)} pairs", "heads", arguments, {F32: 2, LENS: 15}
        )

    def probe(self) -> Iterator[Case]:
        """Layers are fitted apart, so large inputs are timed on some, evenly spread."""
        depth, cores = self.model.n_layers, default_threads()
        cases = [("sentiment", 200, depth), (self.unseen, 1000, 4), (self.unseen, 5000, 2)]
        for name, rows, count in [("sentiment", 80, 2)] if self.quick else cases * self.every:
            count = min(depth, -(-count // cores) * cores)  # no core idles on the last layer
            layers = [(2 * i + 1) * depth // (2 * count) + 1 for i in range(count)]
            each = -(-rows // min(len(self.sets[name]), 1000))  # more rows than texts: last tokens
            data = self.sample(name, rows // each)
            trace = self.model.trace(data.text, layers=layers, positions=slice(-each, None))
            arguments = probing(trace, data)
            title = f"Probe, {len(arguments['y']):,} rows of {name}, {count} of {depth} layers"
            yield Case(
                title, "probe", arguments, {SKLEARN: 8} | ({GLMNET: None} if rows == 200 else {})
            )

    def start(self) -> Iterator[Case]:
        if self.every:
            arguments = {"texts": self.texts("sentiment", 8)}
            yield Case("New process to first trace", "trace", arguments, {LENS: None}, fresh=True)

    def lab(self) -> Iterator[Case]:
        """The stages of one lab. Every side starts each stage from the same input."""
        if not self.every:
            return
        name, n = "sentiment", 640
        data = self.sample(name, self.size(n, 60))
        texts = list(data.text + ENDING)
        peers: dict = dict.fromkeys([F32, BF16, LENS])
        some = texts[: self.size(n, 4)]
        yield Case(f"Lab: trace, {len(some)} of {name}", "trace", {"texts": some}, peers)

        trace = self.model.trace(texts, layers=[2, self.layer] if self.quick else None)
        arguments = probing(trace, data)
        yield Case(f"Lab: probe, {len(trace.layers)} layers", "probe", arguments, {SKLEARN: None})

        test = data[data.split == "test"]
        fit = rk.probe(
            trace, data.label, groups=data.group, test_groups=test.group, layers=self.layer
        )
        found, held = fit.direction(), list(test.text + ENDING)[: self.size(24, 2)]
        doses = np.linspace(-2, 2, self.size(7, 2))
        edits = [Edit("steer", self.layer, dose * found.gap * found.vector) for dose in doses]
        arguments = {"texts": held, "edits": edits, "words": WORDS}
        title = f"Lab: dose curve, {len(edits)} doses × {len(held)} prompts"
        yield Case(title, "compare", arguments, peers)

        openings = [opening(text) for text in self.unrelated(self.size(8, 2))]
        title = f"Lab: generation, 3 doses × {len(openings)} prompts"
        yield Case(title, "generate", self.steering(openings, found, [-2, 0, 2]), peers)

        rms = (trace.matrix(self.layer) ** 2).mean(axis=0)
        ranks = [abs(fit.coef()), rms, np.random.default_rng(0).random(len(rms))]
        counts = (8,) if self.quick else (2, 8, 32, 128)
        edits = [Edit("ablate", self.layer, (-r).argsort()[:k]) for r in ranks for k in counts]
        title = f"Lab: ablation curves, {len(edits)} sets × {len(held)} prompts"
        yield Case(title, "compare", arguments | {"edits": edits}, peers)


def opening(text: str) -> str:
    """The first words, as a model seldom stops early in mid-sentence."""
    return " ".join(text.split()[:5]).rstrip(".!") + " and"


def probing(trace: "rk.Trace", data: pd.DataFrame) -> dict:
    """A probe's input, with the folds that relmkit will choose; -1 marks a test row."""
    data = data.iloc[trace.rows.prompt_id]
    x = np.stack([trace.matrix(layer) for layer in trace.layers])
    y, groups = (data.label == "positive").to_numpy(), pd.factorize(data.group)[0]
    fit = rk.probe(x[0, :, 0], y, groups=groups, test_groups=groups[data.split == "test"])
    return {"x": x, "y": y, "groups": groups, "fold": fit.audit.fold.fillna(-1).to_numpy(int)}
