"""What identifies a call: its code, its arguments, and every global and helper that it uses."""

import ast
import dis
import hashlib
import inspect
import linecache
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from functools import lru_cache, partial
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from relmkit.book.codec import encode
from relmkit.errors import InputError
from relmkit.model import Model
from relmkit.passes.handle import Handle, Live
from relmkit.stats.fit import ProbeFit

# Floats this close, relative to the length of their array, differ only by a processor's rounding.
TOLERANCE = 1e-4


class Key:
    """A `digest` of all that is exact in a call, and a `sketch` of its floats.

    `rngs` are the random generators that the call can reach.
    """

    def __init__(self, call: partial[Any]) -> None:
        self.rngs: list[np.random.Generator] = []
        self.has_real_model = False  # one that the reader loaded, which no recording speaks for
        self._seen: list[FunctionType] = []
        home = call.func.__module__  # Functions from here count by their code, others by name.
        self._own = {"__main__"} if home.startswith("relmkit.") else {"__main__", home}
        self._hash = hashlib.sha256()
        self._rows: list[np.ndarray] = []
        bound = inspect.signature(call.func).bind(*call.args, **call.keywords)
        bound.apply_defaults()
        self._add(encode([call.func, dict(bound.arguments)], self._describe))
        self.digest = self._hash.hexdigest()
        self.sketch = np.array(self._rows, np.float32).reshape(-1, 5)

    def distance(self, digest: str, sketch: np.ndarray) -> float:
        """The largest relative difference from a recorded call's floats; infinite for another."""
        if digest != self.digest:
            return np.inf
        return float(np.max(abs(sketch - self.sketch) / (sketch[:, :1] + 1e-9), initial=0))

    def _add(self, data: Any) -> None:
        if isinstance(data, list):
            self._hash.update(f"[{len(data)}".encode())
            for item in data:
                self._add(item)
        elif isinstance(data, float | np.ndarray) and np.asarray(data).dtype.kind == "f":
            values = np.ravel(data).astype(np.float64)
            odd = np.flatnonzero(~np.isfinite(values))
            self._hash.update(f"{np.shape(data)}{odd.tolist()}{values[odd].tolist()}".encode())
            values[odd] = 0
            self._rows.append(np.append(np.linalg.norm(values), _lines(len(values)) @ values))
        else:
            plain = data.tolist() if isinstance(data, np.ndarray) else data
            self._hash.update(f"{plain!a},".encode())

    def _describe(self, value: Any) -> Any:
        """What matters about a value that could not be a result."""
        match value:
            case Model():
                return value.handle
            case Handle():
                self.has_real_model |= isinstance(value.backend, Live)
                return (
                    "model",
                    value.backend.facts.exact,
                    value.edits,
                    *getattr(value.backend, "variety", ()),
                )
            case ProbeFit():
                # Rounding can swap two rows of a fold, which moves its score past the tolerance.
                steady = value.metrics.drop(columns="cv_score")
                return "fit", value.audit, steady, value.selected_layer, value.coef()
            case np.random.Generator():
                self.rngs.append(value)
                return "rng", value.bit_generator.state
            case FunctionType() if value.__globals__.get("__name__") in self._own:
                if value in self._seen:
                    return "function", self._seen.index(value)
                self._seen.append(value)
                used = sorted(set(_global_names(value.__code__)) & value.__globals__.keys())
                cells = [cell.cell_contents for cell in value.__closure__ or ()]
                outside = {name: value.__globals__[name] for name in used}
                return _source(value), outside, cells, value.__defaults__, value.__kwdefaults__
            case ModuleType():
                return "module", value.__name__
            case partial():
                return "partial", value.func, value.args, value.keywords
            case range() | slice() | PurePath() | bytes():
                return "repr", repr(value)
            case set() | frozenset():
                return "set", sorted(value, key=repr)
            case tuple():
                return tuple(value)
            case _ if hasattr(value, "__self__"):
                return "method", value.__self__, value.__name__
            case _ if inspect.unwrap(value) is not value and self._is_own(inspect.unwrap(value)):
                return value.__wrapped__
            case _ if self._is_own(value):
                pass  # A chapter's class has no source to identify it by.
            case _ if is_dataclass(value) and not isinstance(value, type):
                return type(value).__name__, [
                    getattr(value, f.name) for f in fields(value) if f.compare
                ]
            case _ if callable(value) and hasattr(value, "__name__"):
                # A library's private modules move between its versions; its top name does not.
                return str(getattr(value, "__module__", "")).partition(".")[0], value.__name__
        raise InputError(
            f"A recorded function cannot be given a {type(value).__name__}, as an argument or a "
            "global. Make it inside the function."
        )

    def _is_own(self, value: Any) -> bool:
        return getattr(value, "__module__", None) in self._own


@lru_cache(8)
def _lines(size: int) -> np.ndarray:
    """Four fixed random vectors. RandomState, unlike Generator, never changes its numbers."""
    return np.random.RandomState(0).standard_normal((4, size))


def _global_names(code: CodeType) -> Iterator[str]:
    yield from (i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL")
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _global_names(constant)


def _source(function: FunctionType) -> str:
    """The function's syntax tree as text, free of comments, layout and the Python version."""
    code = function.__code__
    start = min(((n, c) for n, _, c, _ in code.co_positions() if n and c), default=(np.inf, 0))
    found = [
        node
        for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename))))
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and getattr(node, "name", "<lambda>") == code.co_name
        and [*getattr(node, "decorator_list", []), node][0].lineno == code.co_firstlineno
        and (isinstance(node, ast.FunctionDef) or (node.lineno, node.col_offset) < start)
    ]
    if not found:
        raise InputError(f"The source of {function.__name__} is not at hand to identify it.")
    return _dump(max(found, key=lambda node: node.col_offset))  # Lambdas may share a line.


def _dump(node: Any) -> str:
    if isinstance(node, list):
        return f"[{','.join(map(_dump, node))}]"
    if not isinstance(node, ast.AST):
        return ascii(node)
    parts = dict(ast.iter_fields(node))
    if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
        parts["body"] = node.body[1:]
    # Empty fields are left out, since new versions of Python add them.
    filled = [f"{name}={_dump(x)}" for name, x in parts.items() if x is not None and x != []]
    return f"{type(node).__name__}({','.join(filled)})"
