"""A transformers script written for speed. The benchmark searches for its best settings.

It sorts texts by length, calls the model's blocks directly, runs the output head only on last
tokens that need it, and puts many edits or doses in one batch. Its settings:

- `dtype`: "float32" or "bfloat16".
- `batch`: tokens in a batch, padding included; when generating, sequences.
- `cached`: reuse the keys and values of a shared prefix, or of the tokens before an edit.
- `resume`: also skip the blocks before an edit.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.sides import Edit, Source
from benchmarks.sides.scoring import Scorer


class Cache:
    """A key/value cache that many sequences can continue from without copying it first."""

    def __init__(self, past: dict | None = None, keep: bool = False) -> None:
        self.past, self.keep = past or {}, keep

    def update(self, keys: Tensor, values: Tensor, block: int, *_: Any, **__: Any) -> tuple:
        if block in self.past:
            keys, values = map(self.join, self.past[block], (keys, values))
        if self.keep:
            self.past[block] = keys, values
        return keys, values

    @staticmethod
    def join(old: Tensor, new: Tensor) -> Tensor:
        new = new.unflatten(0, (-1, len(old)))
        return torch.cat([old.expand(len(new), *old.shape), new], dim=-2).flatten(0, 1)

    def part(self, *index: Any) -> dict:
        return {block: (k[index], v[index]) for block, (k, v) in self.past.items()}


class Network:
    """The parts of one model, in one precision."""

    def __init__(self, source: Source, dtype: Any) -> None:
        self.gpt2 = source.name == "gpt2"
        fused = {"activation_function": "gelu_pytorch_tanh"} if self.gpt2 else {}  # same function
        model = AutoModelForCausalLM.from_pretrained(source.folder, dtype=dtype, **fused)
        self.base, self.unembed, self.dtype = model.base_model, model.lm_head, dtype
        self.blocks = self.base.h if self.gpt2 else self.base.layers
        self.norm = self.base.ln_f if self.gpt2 else self.base.norm

    def embed(self, ids: Tensor, positions: Tensor) -> Tensor:
        stream = self.base.get_input_embeddings()(ids)
        return stream + self.base.wpe(positions) if self.gpt2 else stream

    def run(
        self,
        inputs: Tensor,
        real: Tensor,
        visit: Callable[[int, Tensor], Any],
        cache: Cache | None = None,
        after: int = 0,
    ) -> Tensor:
        """Run token ids, or the stream at layer `after`, and give the last position's stream.

        `real` is false for padding on the left, and also covers the cached tokens.
        """
        new, total = inputs.shape[1], real.shape[1]
        positions = (real.cumsum(dim=1) - 1).clamp(min=0)[:, -new:]
        stream = inputs if after else self.embed(inputs, positions)
        mask = None  # the fast path: plain causal attention
        if not real.all() or 1 < new < total:
            keys, queries = torch.arange(total), torch.arange(total - new, total)[:, None]
            mask = (real[:, None, None] & (keys <= queries)) | (keys == queries)
        extra = (
            {} if self.gpt2 else {"position_embeddings": self.base.rotary_emb(stream, positions)}
        )
        for layer in range(after + 1, len(self.blocks) + 1):
            stream = self.blocks[layer - 1](stream, attention_mask=mask, cache=cache, **extra)
            visit(layer, stream)
        return stream[:, -1]

    def head(self, stream: Tensor) -> Tensor:
        return self.unembed(self.norm(stream))


def batches(ids: list[list[int]], room: float, most: float = np.inf) -> Iterator[list[int]]:
    """The numbers of texts of like length, up to `room` padded tokens and `most` texts."""
    some: list[int] = []
    for i in sorted(range(len(ids)), key=lambda i: len(ids[i])):
        if some and ((len(some) + 1) * len(ids[i]) > room or len(some) == most):
            yield some
            some = []
        some.append(i)
    yield some


def shared_prefix(ids: list[list[int]]) -> list[int]:
    """The tokens that every text starts with, short of its last."""
    columns = zip(*(row[:-1] for row in ids), strict=False)
    return [column[0] for column in takewhile(lambda column: len(set(column)) == 1, columns)]


def pad(ids: list[list[int]], some: list[int], side: str) -> tuple[Tensor, Tensor]:
    """Padded tokens, and which of them are real."""
    rows = [torch.tensor(ids[i]) for i in some]
    tokens = pad_sequence(rows, batch_first=True, padding_value=-1, padding_side=side)
    return tokens.clamp(min=0), tokens >= 0


class Side:
    def __init__(self, source: Source) -> None:
        torch.set_num_threads(source.cores)
        self.tokenizer = AutoTokenizer.from_pretrained(source.folder)
        self.nets = {
            name: Network(source, getattr(torch, name)) for name in ("float32", "bfloat16")
        }

    @torch.inference_mode()
    def trace(
        self, texts: list[str], dtype: str, batch: int, cached: bool = True, chat: bool = False
    ) -> np.ndarray:
        net = self.nets[dtype]
        if chat:
            turns = [[{"role": "user", "content": text}] for text in texts]
            texts = self.tokenizer.apply_chat_template(
                turns, add_generation_prompt=True, tokenize=False
            )
        ids = self.tokenizer(texts).input_ids
        prefix, stored = shared_prefix(ids) if cached else [], Cache(keep=True)
        if prefix:
            net.run(*pad([prefix], [0], "right"), lambda *_: None, stored)
        ids = [row[len(prefix) :] for row in ids]
        result = torch.empty(len(net.blocks), len(ids), net.base.config.hidden_size)

        def read(some: Tensor, last: tuple, layer: int, stream: Tensor) -> None:
            result[layer - 1, some] = stream[last].float()

        for some in batches(ids, batch):
            tokens, real = pad(ids, some, "right")  # so that padding needs no mask
            visit = partial(read, torch.tensor(some), (torch.arange(len(some)), real.sum(1) - 1))
            everything = torch.ones(1, len(prefix) + tokens.shape[1], dtype=torch.bool)
            net.run(tokens, everything, visit, Cache(stored.past) if prefix else None)
        return result.numpy()

    @torch.inference_mode()
    def score(self, texts: list[str], dtype: str, batch: int) -> np.ndarray:
        net, ids, found = self.nets[dtype], self.tokenizer(texts).input_ids, {}
        for some in batches(ids, batch):
            (tokens, real), streams = pad(ids, some, "right"), {}
            net.run(tokens[:, :-1], torch.ones_like(real[:1, 1:]), streams.__setitem__)
            logits = net.head(streams[len(net.blocks)][real[:, 1:]]).float()
            losses = cross_entropy(logits, tokens[:, 1:][real[:, 1:]], reduction="none")
            found |= dict(zip(some, losses.split([len(ids[i]) - 1 for i in some]), strict=True))
        return -torch.cat([found[i] for i in range(len(ids))]).numpy()

    @torch.inference_mode()
    def heads(
        self, sources: list[str], targets: list[str], answers: tuple, dtype: str, batch: int
    ) -> np.ndarray:
        """GPT-2 only, on texts of one length. It resumes at the layer and first changed token."""
        net, n = self.nets[dtype], len(sources)
        source, target = (torch.tensor(self.tokenizer(t).input_ids) for t in (sources, targets))
        good, bad = ([self.tokenizer.encode(f" {word}")[0] for word in side] for side in answers)
        readout, real = (
            net.unembed.weight[good] - net.unembed.weight[bad],
            torch.ones_like(source).bool(),
        )
        start, count = int((source != target).any(dim=0).int().argmax()), net.base.config.n_head

        def log_odds(last: Tensor) -> Tensor:
            return (net.norm(last).unflatten(0, (-1, n)) * readout).sum(dim=2).mean(dim=1)

        def patch(donor: Tensor, some: Tensor, _: Any, inputs: tuple) -> tuple:
            z = inputs[0].unflatten(0, (len(some), n)).unflatten(3, (count, -1)).clone()
            for slot, head in enumerate(some):
                z[slot, :, :, head] = donor[:, start:].unflatten(2, (count, -1))[:, :, head]
            return (z.flatten(3).flatten(0, 1),)

        donors: list[Tensor] = []
        with ExitStack() as hooks:
            for block in net.blocks:
                keep = block.attn.c_proj.register_forward_pre_hook(lambda _, z: donors.append(z[0]))
                hooks.enter_context(keep)
            high = log_odds(net.run(source, real, lambda *_: None))
        streams, stored, found = {0: target}, Cache(keep=True), []
        low = log_odds(net.run(target, real, streams.__setitem__, stored))
        cache = Cache(stored.part(..., slice(start), slice(None)))
        for after, block in enumerate(net.blocks):
            for some in torch.arange(count).split(batch // source[:, start:].numel() or 1):
                inputs = torch.cat([streams[after][:, start:]] * len(some))
                with block.attn.c_proj.register_forward_pre_hook(
                    partial(patch, donors[after], some)
                ):
                    last = net.run(inputs, real.repeat(len(some), 1), lambda *_: None, cache, after)
                found.append(log_odds(last))
        return ((torch.cat(found) - low) / (high - low)).reshape(-1, count).numpy()

    @torch.inference_mode()
    def generate(
        self, texts: list[str], layer: int, vectors: np.ndarray, tokens: int, dtype: str, batch: int
    ) -> list[str]:
        net = self.nets[dtype]
        ids = self.tokenizer(texts).input_ids * len(vectors)
        added = torch.tensor(vectors).to(net.dtype).repeat_interleave(len(texts), dim=0)[:, None]
        ends = torch.tensor(self.tokenizer.convert_tokens_to_ids(["<|endoftext|>"]))
        ends = torch.cat([ends, torch.tensor([self.tokenizer.eos_token_id])])
        made: list[list[int]] = [[] for _ in ids]

        def steer(live: Tensor, at: int, stream: Tensor) -> None:
            if at == layer:
                stream += added[live]

        for some in batches(ids, np.inf, batch):
            (new, real), live, cache = pad(ids, some, "left"), torch.tensor(some), Cache(keep=True)
            for _ in range(tokens):
                logits = net.head(net.run(new, real, partial(steer, live), cache))
                new = torch.from_numpy(logits.float().numpy().argmax(axis=1))[:, None]  # faster
                going = ~torch.isin(new[:, 0], ends)
                if not going.all():  # as in relmkit, a finished text costs nothing more
                    new, real, live = new[going], real[going], live[going]
                    cache.past = cache.part(going)
                if not len(live):
                    break
                for i, token in zip(live.tolist(), new[:, 0].tolist(), strict=True):
                    made[i].append(token)
                real = torch.cat([real, torch.ones_like(new, dtype=torch.bool)], dim=1)
        return self.tokenizer.batch_decode(made)

    @torch.inference_mode()
    def compare(
        self,
        texts: list[str],
        edits: list[Edit],
        words: tuple,
        dtype: str,
        batch: int,
        cached: bool = True,
        resume: bool = False,
    ) -> np.ndarray:
        """A position that counts from the start needs texts of equal length."""
        net = self.nets[dtype]
        ids = self.tokenizer(texts).input_ids
        result = torch.empty(len(edits), len(texts), 2)

        def apply(together: list, some: list, later: Tensor, layer: int, stream: Tensor) -> None:
            for slot, edit in enumerate(together):
                if edit.layer == layer:
                    edit.apply(stream[slot * len(some) : (slot + 1) * len(some)], some, later)

        for some in batches(ids, batch):
            tokens, real = pad(ids, some, "left")
            width, streams, stored = tokens.shape[1], {0: tokens}, Cache(keep=True)
            base = net.head(net.run(tokens, real, streams.__setitem__, stored))
            score, later = Scorer(base, self.tokenizer, words), real.cumsum(dim=1) > 1
            alike = defaultdict(list)  # edits by the token and the layer that they start from
            for i, edit in enumerate(edits):
                start = (edit.position or 0) % width if cached else 0
                at = None if edit.position is None else edit.position % width - start
                alike[start, edit.layer if resume else 0].append((i, edit._replace(position=at)))
            for (start, after), members in alike.items():
                cache = Cache(stored.part(..., slice(start), slice(None))) if start else None
                step = max(1, batch // (len(some) * (width - start)))
                for first in range(0, len(members), step):
                    numbers, together = zip(*members[first : first + step], strict=True)
                    visit = partial(apply, list(together), some, later)
                    inputs = torch.cat([streams[after][:, start:]] * len(numbers))
                    visit(after, inputs)
                    last = net.run(inputs, real.repeat(len(numbers), 1), visit, cache, after)
                    for i, logits in zip(numbers, net.head(last).split(len(some)), strict=True):
                        result[i, some] = score(logits)
        return result.numpy()
