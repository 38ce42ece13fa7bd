"""A GGUF file loaded into llama.cpp, and what it says about itself."""

import ctypes as c
import hashlib
import mmap
import os
import weakref
from functools import cached_property
from pathlib import Path

import numpy as np

from relmkit.engine import native
from relmkit.engine.files import Header, overrides
from relmkit.engine.native import lib
from relmkit.errors import InputError, UnavailableError

_NEVER = 2**30  # more tokens than any cache holds


class Weights:
    def __init__(self, path: Path, gpu_layers: int) -> None:
        self.header = header = Header(path)
        # Kept open, so that these are still our weights if the path is deleted or reused.
        self._file = path.open("rb")
        weakref.finalize(self, self._file.close)
        self.stamp = self._size_and_time()
        if gpu_layers and not lib.llama_supports_gpu_offload():
            raise UnavailableError(
                f"gpu_layers={gpu_layers} needs a GPU and a llama-cpp-python built for it, and "
                "this one found none. Leave gpu_layers out to run on the CPU."
            )

        params = lib.llama_model_default_params()
        params.n_gpu_layers = gpu_layers
        self._no_devices = (c.c_void_p * 1)()
        if not gpu_layers:  # or a GPU build would still borrow the GPU for large batches
            params.devices = c.addressof(self._no_devices)
        # LongRoPE has other factors for long texts, which llama.cpp chooses by the size of the
        # cache. Ours holds many prompts, so keep the short factors, and to the length they serve.
        key = f"{header.architecture}.rope.scaling.original_context_length"
        self.short_length = 0
        if any(name.endswith("rope_factors_long.weight") for name in header.tensors):
            trained = header.values.get(f"{header.architecture}.context_length", 0)
            self.short_length = int(header.values.get(key, trained))
            params.kv_overrides = overrides({key: _NEVER})
        native.off_the_main_thread(lambda: self._load(path, params))

        self.on_gpu = bool(gpu_layers)
        self.architecture, self.dtype = header.architecture, header.coarsest.name
        self.n_layers: int = lib.llama_model_n_layer(self.pointer)
        self.width: int = lib.llama_model_n_embd(self.pointer)
        self.n_heads: int = lib.llama_model_n_head(self.pointer)
        self.widths = self._widths()
        self.head_name = (
            "output.weight" if "output.weight" in header.tensors else "token_embd.weight"
        )
        self.caps_logits = bool(
            self._value("final_logit_softcapping", self.architecture == "gemma2")
        )
        # Granite divides its logits by one number, and multiplies what each part adds by another.
        self.logit_scale = self._value("logit_scale", 1)
        self.part_scale = self._value("residual_scale", 1)
        self.centres = not self._value("attention.layer_norm_rms_epsilon")  # as a layer norm does
        self.epsilon = self._value(f"attention.layer_norm_{'' if self.centres else 'rms_'}epsilon")
        self.trained_length: int = lib.llama_model_n_ctx_train(self.pointer)
        self.vocab = lib.llama_model_get_vocab(self.pointer)
        self.n_vocab: int = lib.llama_vocab_n_tokens(self.vocab)
        kinds = (
            lib.llama_model_is_recurrent,
            lib.llama_model_is_hybrid,
            lib.llama_model_is_diffusion,
            lib.llama_model_has_encoder,
        )
        if any(is_kind(self.pointer) for is_kind in kinds):
            raise self.refusal("it is not a plain decoder-only transformer")

    def _load(self, path: Path, params: c.Structure) -> None:
        self.pointer = lib.llama_model_load_from_file(os.fsencode(path), params)
        if not self.pointer:
            raise native.load_error(path)
        weakref.finalize(self, lib.llama_model_free, self.pointer).atexit = False

    def _value(self, key: str, default: float = 0) -> float:
        return float(self.header.values.get(f"{self.architecture}.{key}", default))

    def _widths(self) -> dict[str, int]:
        """How many numbers a token has at each point of a block, where all blocks agree."""
        widths = dict.fromkeys(["residual", "attn_out", "middle", "mlp_out", "final"], self.width)
        for point, reader in {"heads": "attn_output", "neurons": "ffn_down"}.items():
            found = [
                self.header.tensors.get(f"blk.{i}.{reader}.weight") for i in range(self.n_layers)
            ]
            sizes = {tensor.width if tensor else 0 for tensor in found}
            if len(sizes) == 1 and 0 not in sizes:
                widths[point] = sizes.pop()
        return widths | ({"attention": self.n_heads} if "heads" in widths else {})

    def tensor(self, name: str, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Some rows of a tensor of the file, in float32. A vector is one row."""
        import gguf

        kind, width, n_rows, offset = self.header.tensors[name]
        data = self.bytes[offset:][: round(kind.bytes_a_weight * width) * n_rows].reshape(
            n_rows, -1
        )
        values = gguf.dequantize(data[rows], gguf.GGMLQuantizationType[kind.name.upper()])
        return values[0] if n_rows == 1 else values

    def head(self, tokens: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The output head's row and bias for each of these tokens."""
        rows = self.tensor(self.head_name, tokens) / self.logit_scale
        if "output.bias" in self.header.tensors:
            return rows, self.tensor("output.bias")[tokens]
        return rows, np.zeros(len(rows), np.float32)

    @cached_property
    def bytes(self) -> np.ndarray:
        return np.frombuffer(mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ), np.uint8)

    def _size_and_time(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns

    def check_unchanged(self) -> None:
        """llama.cpp maps the file, so writing into it changes the model, or ends the process."""
        if self._size_and_time() != self.stamp:
            raise InputError(
                f"{self._file.name} was written to after it was loaded. "
                "Load the model again with rk.llm()."
            )

    @cached_property
    def sha256(self) -> str:
        """Read through small maps, which have no file position for threads or forks to share."""
        digest, size, step = hashlib.sha256(), self.stamp[0], 2**23
        for at in range(0, size, step):
            length = min(step, size - at)
            with mmap.mmap(self._file.fileno(), length, access=mmap.ACCESS_READ, offset=at) as part:
                digest.update(part)
        return digest.hexdigest()

    def refusal(self, reason: str) -> InputError:
        return InputError(
            f"The architecture {self.architecture!r} cannot be traced: {reason}. "
            "Use a llama, gpt2, qwen2, qwen3 or gemma3 model."
        )
