"""The output head, for the two cases in which llama.cpp's own would waste time.

A log-odds needs only a few of its rows. And ggml's fast kernel wants a multiple of four rows, which
GPT-2's 50,257 are not, so that llama.cpp takes nearly three times as long over them.
"""

import ctypes as c
from contextlib import ExitStack
from functools import cache
from typing import Any

import numpy as np

from relmkit.engine import architectures, native
from relmkit.engine.weights import Weights
from relmkit.errors import TooLargeError

BLOCK = 16  # rows that the kernel takes together
FEWEST_TOKENS = 4  # With fewer, either way spends its time reading the weights.


def is_ours(weights: Weights, columns: np.ndarray | None, tokens: int) -> bool:
    """Whether `logits` should be used, for these columns of so many tokens."""
    # On other models, a logit may be more than a row of the head times the final norm's result.
    if weights.architecture not in architectures.CHECKED or weights.caps_logits:
        return False
    if columns is not None:
        return tokens > 0 and weights.dtype in ("f16", "f32")
    uneven = (
        weights.n_vocab % 4 > 0 and weights.header.tensors[weights.head_name].kind.name == "f16"
    )
    return uneven and tokens >= FEWEST_TOKENS and not weights.on_gpu


def logits(
    weights: Weights, stream: np.ndarray, columns: np.ndarray | None, threads: int
) -> np.ndarray:
    """Some columns of the logits, or all, from each token's result of the final norm."""
    if columns is not None:
        rows, bias = weights.head(columns)
        return np.einsum("ti,ci->tc", stream, rows) + bias  # on this thread alone
    even = weights.n_vocab // BLOCK * BLOCK
    found = np.empty((len(stream), weights.n_vocab), np.float32)
    _multiply(weights, stream / weights.logit_scale, found[:, :even], threads)
    if "output.bias" in weights.header.tensors:
        found += weights.tensor("output.bias")
    found[:, even:] = logits(weights, stream, np.arange(even, weights.n_vocab), threads)
    return found


class _Params(c.Structure):
    _fields_ = (("size", c.c_size_t), ("memory", c.c_void_p), ("no_alloc", c.c_bool))


@cache
def _ggml(name: str) -> Any:
    p, size, count = c.c_void_p, c.c_size_t, c.c_int64
    result, *arguments = {
        "init": (p, _Params),
        "free": (None, p),
        "new_tensor_2d": (p, p, c.c_int, count, count),
        "mul_mat": (p, p, p, p),
        "get_data": (c.POINTER(c.c_float), p),
        "new_graph": (p, p),
        "build_forward_expand": (None, p, p),
        "graph_compute_with_ctx": (c.c_int, p, p, c.c_int),
        "backend_cpu_buffer_type": (p,),
        "backend_cpu_buffer_from_ptr": (p, p, size),
        "backend_tensor_alloc": (c.c_int, p, p, p),
        "backend_alloc_ctx_tensors_from_buft": (p, p, p),
        "backend_buffer_free": (None, p),
    }[name]
    library = "ggml-cpu" if name == "graph_compute_with_ctx" else "ggml-base"
    return native.bind(f"ggml_{name}", result, *arguments, library=library)


def _multiply(weights: Weights, stream: np.ndarray, out: np.ndarray, threads: int) -> None:
    """Fill `out` with `stream` times the head's first rows, read in place from the file."""
    file, offset = weights.bytes, weights.header.tensors[weights.head_name].offset
    with ExitStack() as stack:
        context = _ggml("init")(_Params(2**20 + stream.nbytes, None, True))
        stack.callback(_ggml("free"), context)
        mapped = _ggml("backend_cpu_buffer_from_ptr")(file.ctypes.data, file.nbytes)
        stack.callback(_ggml("backend_buffer_free"), mapped)
        head = _ggml("new_tensor_2d")(context, native.F16, weights.width, out.shape[1])
        _ggml("backend_tensor_alloc")(mapped, head, file.ctypes.data + offset)
        given = _ggml("new_tensor_2d")(context, native.F32, weights.width, len(stream))
        product, graph = _ggml("mul_mat")(context, head, given), _ggml("new_graph")(context)
        _ggml("build_forward_expand")(graph, product)
        kind = _ggml("backend_cpu_buffer_type")()
        if not (memory := _ggml("backend_alloc_ctx_tensors_from_buft")(context, kind)):
            raise TooLargeError("There is no memory left for the logits. Close other programs.")
        stack.callback(_ggml("backend_buffer_free"), memory)
        native.write(given, stream)
        _ggml("graph_compute_with_ctx")(context, graph, threads)
        out[:] = np.ctypeslib.as_array(_ggml("get_data")(product), out.shape)
