"""A llama.cpp context: the attention cache, and running one batch of tokens through the model."""

import ctypes as c
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from relmkit.engine import architectures, graph, head, native
from relmkit.engine.native import lib
from relmkit.engine.packing import BATCH, SEQUENCES
from relmkit.engine.threads import Pools
from relmkit.engine.weights import Weights
from relmkit.errors import TooLargeError, UnavailableError


class Interrupted(Exception):
    """The caller no longer wants this work: it met Ctrl-C, or an error in another lane."""


def _free(pointer: int, pools: Pools, weights: Weights) -> None:
    lib.llama_free(pointer)  # `weights` is held until here, as it must outlive its context
    pools.free()


def _keep_final(
    final: list[np.ndarray], visit: graph.Visitor, layer: int, point: str, values: np.ndarray
) -> bool:
    if point != "final":
        return visit(layer, point, values)
    final.append(values)
    return False


class Context:
    def __init__(self, weights: Weights, cells: int, float32: bool, flash: bool) -> None:
        self.weights, self.cells, self.kind = weights, cells, (float32, flash)
        self._places = architectures.places(weights)
        self.planes = set(self._places.values())
        self._sequences = np.arange(SEQUENCES, dtype=np.int32)
        self.can_skip = self._soiled = False
        # The callback reaches the current batch through this list, not through `self`:
        # with no reference cycle, the memory is freed as soon as the last handle goes.
        self._watches: list[graph.Watch] = []
        watches = self._watches

        @lib.ggml_backend_sched_eval_callback
        def callback(tensor: int, asking: bool, _: object) -> bool:
            watch = watches[0]
            try:
                return watch.ask(tensor) if asking else watch.show(tensor)
            except BaseException as error:  # ctypes would swallow it
                watch.error, watch.stopped = error, True
                return asking or not watch.leaving

        params = lib.llama_context_default_params()
        params.n_ctx, params.n_seq_max, params.kv_unified = cells, SEQUENCES, True
        params.n_batch = params.n_ubatch = BATCH
        params.cb_eval = self._callback = callback
        params.swa_full, params.yarn_orig_ctx = True, weights.short_length
        params.type_k = params.type_v = native.F32 if float32 else native.F16
        if not flash:
            params.flash_attn_type = lib.LLAMA_FLASH_ATTN_TYPE_DISABLED
        native.errors.clear()
        self._pointer = lib.llama_init_from_model(weights.pointer, params)
        if not self._pointer:
            raise TooLargeError(
                f"llama.cpp could not make room for {cells:,} tokens ({'; '.join(native.errors)}). "
                "Use shorter prompts or a smaller model."
            )
        self._pools = Pools()
        weakref.finalize(self, _free, self._pointer, self._pools, weights).atexit = False
        self._cache = lib.llama_get_memory(self._pointer)
        if not self._cache or not lib.llama_get_causal_attn(self._pointer):
            raise weights.refusal("it does not read text from left to right")

    def reset(self, threads: Callable[[], int], interrupted: threading.Event) -> None:
        """Empty the cache, for work on `threads()` threads that ends once `interrupted` is set."""
        self._threads, self._interrupted = threads, interrupted
        # A stray node or an overflow may have left NaN in the cache, and masking does not hide it.
        lib.llama_memory_clear(self._cache, self._soiled)
        self._soiled = False

    def fork(self, source: int, target: int, length: int) -> None:
        """Make sequence `target` share the first `length` cached tokens of `source`."""
        lib.llama_memory_seq_cp(self._cache, source, target, 0, length)

    def drop(self, sequence: int) -> None:
        lib.llama_memory_seq_rm(self._cache, sequence, -1, -1)

    def decode(
        self,
        tokens: np.ndarray,
        wanted: set[tuple[int, str]],
        visit: graph.Visitor,
        *,
        start: int = 0,
        stop: int | None = None,
        columns: np.ndarray | None = None,
    ) -> np.ndarray | None:
        """Run up to `BATCH` rows of `packing.TOKEN`, showing `visit` the wanted places.

        With `start`, `visit` must supply the stream at the end of that layer, and the work
        before it may be left out. With `stop`, the run ends after that layer. Without, it gives
        the logits of the tokens flagged for output, valid until the next call; with `columns`,
        only those of the vocabulary, which spares the output head.
        """
        outputs = np.ascontiguousarray(tokens["output"])
        skip_to = start if self.can_skip else 0
        stop_at = None if stop is None else (stop, "residual")
        final: list[np.ndarray] = []
        if stop is None and head.is_ours(self.weights, columns, int(outputs.sum())):
            stop_at = (self.weights.n_layers, "final")
            wanted, visit = wanted | {stop_at}, partial(_keep_final, final, visit)
        watch = graph.Watch(
            self.weights, self._places, outputs, set(wanted), visit, self._check, skip_to, stop_at
        )
        # A token's sequences are consecutive, so each list is a window on one array of ids.
        arrays: dict[str, Any] = {
            "token": tokens["id"].copy(),
            "pos": tokens["position"].copy(),
            "n_seq_id": tokens["sharers"].copy(),
            "seq_id": 4 * tokens["sequence"].astype(np.uintp) + self._sequences.ctypes.data,
            "logits": outputs,
        }
        types = dict(lib.llama_batch._fields_)
        pointers = {name: c.cast(array.ctypes.data, types[name]) for name, array in arrays.items()}

        threads = self._threads()
        lib.llama_set_n_threads(self._pointer, threads, threads)
        self._pools.attach(self._pointer, threads)
        native.errors.clear()
        self._watches.append(watch)
        try:
            status = lib.llama_decode(self._pointer, lib.llama_batch(len(tokens), **pointers))
            lib.llama_synchronize(self._pointer)
        finally:
            self._watches.pop().restore()
            self._soiled |= watch.strayed or watch.error is not None
        if watch.error:
            raise watch.error
        if status and native.out_of_memory():
            raise TooLargeError(
                "llama.cpp ran out of memory. Use fewer threads or a smaller model."
            )
        if status:
            raise UnavailableError(f"llama.cpp failed ({status}): {'; '.join(native.errors)}")
        if watch.wanted:
            raise self.weights.refusal(f"llama.cpp does not show layer {min(watch.wanted)[0]}")
        if watch.known_layout and not self.weights.on_gpu:
            self.can_skip = self.weights.architecture in architectures.CHECKED
        if stop is not None or not outputs.any():
            return None
        if final:
            return head.logits(self.weights, final[0][outputs], columns, threads)
        shape = (int(outputs.sum()), self.weights.n_vocab)
        logits = np.ctypeslib.as_array(lib.llama_get_logits(self._pointer), shape)
        if not np.isfinite(logits.max()):  # -inf is allowed: some models rule a token out with it
            self._soiled = True
            raise graph.overflow("before its logits")
        return logits if columns is None else logits[:, columns]

    def _check(self) -> None:
        if self._interrupted.is_set():
            raise Interrupted
