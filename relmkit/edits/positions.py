"""Which tokens of a prompt a trace reads or an intervention edits."""

import sys
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from relmkit import checks
from relmkit.engine.packing import TOKEN, Fed
from relmkit.errors import InputError
from relmkit.inputs import Where

FAR = 2**30  # beyond any position or count of prompts


@dataclass(frozen=True)
class Positions:
    """Listed positions, a table of them, the reply, or else a slice.

    Negative numbers count from the prompt's end.
    """

    listed: tuple[int, ...] = ()
    start: int = 0
    stop: int | None = None
    step: int = 1
    table: bytes = b""  # pairs of prompt and position, as bytes so that they can be hashed
    reply: bool = False
    column: int = field(default=0, compare=False)  # the length of a Series that was listed

    @classmethod
    def parse(cls, value: Where) -> "Positions":
        if isinstance(value, str):
            named = {"last": cls((-1,)), "all": cls(), "reply": cls(reply=True)}
            if value not in named:
                raise InputError(
                    f"positions={value!r} is not known. Use 'last', 'all', 'reply', whole numbers, "
                    "a slice or a table; a trace also takes 'mean'."
                )
            return named[value]
        if isinstance(value, pd.DataFrame):
            return cls(table=_pairs(value).tobytes())
        if isinstance(value, slice):
            start = 0 if value.start is None else value.start
            start = checks.integer(start, "The start of positions", -FAR, FAR)
            step = checks.integer(1 if value.step is None else value.step, "Its step", 1, FAR)
            stop = None if value.stop is None else checks.integer(value.stop, "Its end", -FAR, FAR)
            return cls((), start, stop, step)
        listed = tuple(dict.fromkeys(checks.integers(value, "Each position", -FAR, FAR)))
        if not listed:
            raise InputError("positions is empty. Give at least one position.")
        return cls(listed, column=len(value) if isinstance(value, pd.Series) else 0)

    def __str__(self) -> str:
        if self.table or self.reply:
            return "table" if self.table else "reply"
        if self.listed:
            return "last" if self.listed == (-1,) else str(list(self.listed))
        return "all" if self == Positions() else str(slice(self.start, self.stop, self.step))

    @property
    def pairs(self) -> np.ndarray:
        """The table's rows, each a prompt and a position."""
        return np.frombuffer(self.table, np.int64).reshape(-1, 2)

    def in_order(self, lengths: np.ndarray) -> bool:
        """Whether the table's rows are by prompt, and then from each prompt's start to its end."""
        self._check(lengths)
        prompts, positions = self.pairs.T
        return bool((np.diff(FAR * prompts + positions % lengths[prompts]) > 0).all())

    @property
    def varies_by_prompt(self) -> bool:
        """Whether two prompts that begin alike can have different tokens chosen there."""
        return bool(self.table) or self.reply or min(*self.listed, self.start, self.stop or 0) < 0

    def mask(self, tokens: np.ndarray) -> np.ndarray:
        """Which of these `packing.TOKEN`s are chosen.

        Generated tokens lie past the prompt's length. The reply and an open-ended slice have them.
        """
        position, length = tokens["position"], tokens["length"]
        if self.table:
            return self.table_rows(tokens) >= 0
        if self.reply:
            return position >= tokens["reply"]
        if self.listed:
            return (position[:, None] == np.array(self.listed) % length[:, None]).any(axis=1)
        start = self.start if self.start >= 0 else np.maximum(length + self.start, 0)
        stop: int | np.ndarray = sys.maxsize
        if self.stop is not None:
            stop = np.minimum(self.stop, length) if self.stop >= 0 else length + self.stop
        return (position >= start) & (position < stop) & ((position - start) % self.step == 0)

    def table_rows(self, tokens: np.ndarray) -> np.ndarray:
        """Each token's row of the table, or -1."""
        keys = 2 * FAR * tokens["prompt"].astype(np.int64) + tokens["position"]
        order, known = self._sorted_keys
        either = np.array([keys, keys - tokens["length"]])  # from the start, or from the end
        at = known.searchsorted(either).clip(max=len(known) - 1)
        rows = np.where(known[at] == either, order[at], -1).max(axis=0)
        return np.where(tokens["position"] < tokens["length"], rows, -1)

    @cached_property
    def _sorted_keys(self) -> tuple[np.ndarray, np.ndarray]:
        keys = self.pairs @ [2 * FAR, 1]
        return keys.argsort(), np.sort(keys)

    def each(self, fed: list[Fed], generated: int = 0) -> list[np.ndarray]:
        """The chosen positions of each sequence, and of `generated` more tokens, in order."""
        self._check(prompt_lengths(fed))
        found: dict[tuple[int, ...], np.ndarray] = {}
        # Without a table, the choice depends only on a sequence's shape.
        shapes = [(len(f.ids), f.prompt * bool(self.table), f.length, f.reply) for f in fed]
        for shape in set(shapes):
            tokens = np.zeros(shape[0] + generated, TOKEN)
            tokens["position"] = np.arange(len(tokens))
            tokens["prompt"], tokens["length"], tokens["reply"] = shape[1:]
            found[shape] = np.flatnonzero(self.mask(tokens))
        return [found[shape] for shape in shapes]

    def _check(self, lengths: np.ndarray) -> None:
        """Refuse a position that its prompt does not have, and a table for other prompts."""
        if self.column == len(lengths) > 1:
            raise InputError(
                "positions is a column as long as the prompts, but would be read as one list for "
                "them all. For positions that differ by prompt, give a table with prompt_id and "
                "position; otherwise give a list."
            )
        prompts, positions = self.pairs.T
        if not self.table:
            positions = np.array(self.listed, int)
            prompts = np.full(len(positions), lengths.argmin())
        elif odd := np.setxor1d(prompts, np.arange(len(lengths))).tolist():
            problem = "has no row for" if odd[0] < len(lengths) else "names"
            raise InputError(
                f"The table of positions {problem} prompt {odd[0]}, and there are {len(lengths)} "
                "prompts, numbered from 0. It needs at least one row for each."
            )
        outside = (positions < -lengths[prompts]) | (positions >= lengths[prompts])
        if outside.any():
            prompt, position = prompts[outside][0], positions[outside][0]
            raise InputError(
                f"Position {position} is outside prompt {prompt}, which has "
                f"{lengths[prompt]} tokens. Positions count from 0; m.tokens() lists them."
            )


def prompt_lengths(fed: list[Fed]) -> np.ndarray:
    """Of each prompt, which may have several sequences."""
    return np.array(list({each.prompt: each.length for each in fed}.values()))


def _pairs(table: pd.DataFrame) -> np.ndarray:
    if table.empty or not {"prompt_id", "position"} <= set(table):
        raise InputError(
            f"A table of positions needs rows with prompt_id and position, as m.tokens() gives. "
            f"This has {len(table)} rows of {list(table)!s:.200}."
        )
    prompts = checks.integers(table.prompt_id, "Each prompt_id", 0, FAR)
    pairs = np.column_stack([prompts, checks.integers(table.position, "Each position", -FAR, FAR)])
    if (again := table.duplicated(["prompt_id", "position"]).to_numpy()).any():
        prompt, position = pairs[again][0]
        raise InputError(f"The table has position {position} of prompt {prompt} twice. Keep one.")
    return pairs.astype(np.int64)
