"""The contenders. Each module has a class `Side`, which runs in a process of its own.

A side does some of these jobs, from text to NumPy, so tokenising is on everyone's clock:

- `trace(texts, chat)`: every layer's last-token residual, as layers × texts × units.
- `generate(texts, layer, vectors, tokens)`: greedy text for each steering vector and prompt.
- `compare(texts, edits, words)`: KL and log-odds, as edits × texts × 2.
- `score(texts)`: the log-probability of every token but each text's first, end to end.
- `heads(sources, targets, answers)`: the share recovered by patching each head, as layers × heads.
- `probe(x, y, groups, fold)`: each layer's chosen penalty and test probabilities.
"""

from typing import Any, NamedTuple


class Source(NamedTuple):
    """One model, as each library wants it, and the cores that all sides get."""

    name: str
    gguf: str
    folder: str  # of the publisher's safetensors
    cores: int


class Edit(NamedTuple):
    """An intervention. `kind` is the name of relmkit's method."""

    kind: str
    layer: int
    values: Any  # a vector to add, units to zero, vectors to put in, or a direction and its value
    position: int | None = None  # None for all

    def apply(self, stream: Any, prompts: Any = slice(None), later: Any = 1) -> None:
        """Edit a PyTorch tensor of prompts × positions × units in place.

        `later` is 0 at each prompt's first token, which a projection spares.
        """
        chosen = stream if self.position is None else stream[:, self.position]
        if self.kind == "steer":
            chosen += stream.new_tensor(self.values)
        elif self.kind == "project":
            unit, value = stream.new_tensor(self.values[0]), self.values[1]
            chosen += ((value - chosen @ unit) * later)[..., None] * unit
        elif self.kind == "ablate":
            chosen[..., self.values] = 0
        else:
            chosen[:] = stream.new_tensor(self.values[prompts])
