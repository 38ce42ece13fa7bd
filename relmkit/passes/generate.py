"""Continue many prompts together, one token of each in a batch."""

import codecs
import warnings
import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache
from itertools import groupby
from operator import itemgetter
from typing import TYPE_CHECKING

import numpy as np

from relmkit import checks
from relmkit.edits.interventions import shareable
from relmkit.engine import schedule
from relmkit.engine.packing import Fed, Pack, Tree
from relmkit.inputs import Prompt, Words
from relmkit.passes.forward import forward, logits_at
from relmkit.passes.handle import Handle
from relmkit.passes.prompts import encode
from relmkit.progress import progress

if TYPE_CHECKING:
    from relmkit.engine.lanes import Lane


@dataclass(frozen=True)
class Sampling:
    max_tokens: int
    temperature: float
    top_p: float
    seed: int | None
    stop: list[bytes]

    def generator(self, prompt: tuple[int, ...]) -> np.random.Generator:
        """A prompt's own random numbers, which its neighbours cannot disturb."""
        key = zlib.crc32(np.array(prompt, "<i4").tobytes())
        return np.random.default_rng(None if self.seed is None else [self.seed, key])

    def generators(self, prompts: list[list[int]]) -> np.ndarray:
        """One for each prompt. With a seed, repeats would draw alike, and so they share one."""
        make = self.generator if self.seed is None else cache(self.generator)
        return np.array([make(tuple(prompt)) for prompt in prompts])

    def pick(self, logits: np.ndarray, generators: Iterable[np.random.Generator]) -> list[int]:
        """A token for each row. Rows that share a generator must be neighbours."""
        if self.temperature < 1e-6:
            return list(logits.argmax(axis=1).tolist())
        picked = []
        for generator, rows in groupby(zip(generators, logits, strict=True), itemgetter(0)):
            waits = generator.standard_exponential(logits.shape[1], dtype=np.float32)
            picked += [self._sample(row, waits) for _, row in rows]
        return picked

    def _sample(self, logits: np.ndarray, waits: np.ndarray) -> int:
        p = np.exp((logits - logits.max()) / self.temperature)
        total = p.sum()
        # Tokens this rare add up to less than 1 - top_p, so they need not be sorted.
        likely = np.flatnonzero(p >= min(1, total * (1 - self.top_p) / len(p)))
        ranked = np.sort(p[likely])[::-1]
        enough = np.searchsorted(ranked.cumsum(dtype=float), self.top_p * total)
        nucleus = likely[p[likely] >= ranked[min(enough, len(ranked) - 1)]]
        # Gumbel-max sampling, which rounding seldom changes.
        return int(nucleus[(p[nucleus] / np.maximum(waits[nucleus], 1e-30)).argmax()])


@dataclass
class Continuation:
    text: bytearray = field(default_factory=bytearray)  # bytes, as a token may end mid-character
    starts: list[tuple[int, int]] = field(default_factory=list)  # each token, and where it starts
    filled_context: bool = False

    @property
    def ids(self) -> list[int]:
        """The tokens that have a part in the text."""
        return [token for token, start in self.starts if start < len(self.text)]

    def add(self, token: int, piece: bytes, stops: list[bytes]) -> bool:
        """Append a token, and say whether to go on."""
        self.starts.append((token, len(self.text)))
        self.text += piece
        found = [at for stop in stops if (at := self.text.find(stop)) >= 0]
        if found:
            del self.text[min(found) :]
        return not found

    def decoded(self) -> str:
        """The text, less any character that the last token began and did not finish."""
        return codecs.getincrementaldecoder("utf-8")("replace").decode(self.text)


def generate(
    handle: Handle,
    prompts: list[Prompt],
    *,
    max_tokens: int,
    temperature: float,
    top_p: float,
    seed: int | None,
    stop: Words | None,
    chat: bool,
    ids: bool,
) -> list[str] | list[list[int]]:
    no_stop = stop is None or (isinstance(stop, list | tuple) and not stop)
    sampling = Sampling(
        checks.integer(max_tokens, "max_tokens", 1),
        checks.number(temperature, "temperature", 0),
        checks.number(top_p, "top_p", 0, 1),
        None if seed is None else checks.integer(seed, "seed", 0),
        [] if no_stop else [text.encode() for text in checks.texts(stop, "stop string")],
    )
    fed, ids = encode(handle.runtime, prompts, chat), checks.boolean(ids, "ids")
    made = _continuations(handle, fed, sampling)
    if full := [i for i, result in enumerate(made) if result.filled_context]:
        warnings.warn(
            f"The context of {handle.runtime.context_length} tokens filled up, so {len(full)} of "
            f"the texts end early (the first is for prompt {full[0]}). Use shorter prompts, or "
            "a larger context_length.",
            stacklevel=5,
        )
    if ids:
        room = handle.runtime.context_length  # A last token past it was never read.
        return [(prompt.ids + new.ids)[:room] for prompt, new in zip(fed, made, strict=True)]
    return [result.decoded() for result in made]


def _continuations(handle: Handle, fed: list[Fed], sampling: Sampling) -> list[Continuation]:
    runtime, stack = handle.runtime, handle.edits
    vocabulary = runtime.vocabulary
    results = [Continuation() for _ in fed]
    steps = min(sampling.max_tokens, runtime.context_length)

    def write(lane: "Lane", pack: Pack) -> None:
        context = lane.fresh_context(len(pack.tokens) + len(pack.members) * steps)
        logits = logits_at(pack.last, forward(context, pack.tokens, [stack]))
        tokens = pack.tokens[pack.last]  # the newest token of each unfinished sequence
        tokens["sequence"], tokens["sharers"] = np.arange(len(tokens)), 1
        tokens["prompt"], tokens["length"], tokens["reply"] = np.transpose(
            [fed[i][1:] for i in pack.members]
        )
        generators = sampling.generators([fed[i].ids for i in pack.members])
        for made in range(1, steps + 1):
            going = np.zeros(len(tokens), bool)
            tokens["id"] = picked = sampling.pick(logits, generators[tokens["sequence"]])
            for row, (prompt, token) in enumerate(zip(tokens["prompt"], picked, strict=True)):
                result = results[prompt]
                going[row] = (
                    not vocabulary.ends_text(token)
                    and result.add(token, vocabulary.piece(token), sampling.stop)
                    and made < sampling.max_tokens
                )
                if going[row] and fed[prompt].length + made > runtime.context_length:
                    result.filled_context, going[row] = True, False
            tokens = tokens[going]
            tokens["position"] += 1
            bar.update(len(pack.members) * (1 if len(tokens) else steps - made + 1))
            if not len(tokens):
                return
            (step,) = forward(context, tokens, [stack])
            logits = np.asarray(step.logits)

    tree = Tree(fed, shareable([stack], fed, steps - 1), extra=steps)
    with progress(len(fed) * steps, "Generating", "token") as bar:
        runtime.run(write, *schedule.writing(tree, runtime.n_lanes))
    return results
