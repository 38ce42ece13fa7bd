"""llama.cpp's library: loading it, quieting it, and the few ggml calls that reach a tensor."""

import ctypes as c
import os
import re
from collections import deque
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from relmkit.engine import REQUIREMENT
from relmkit.errors import InputError, RelmError, TooLargeError, UnavailableError

T = TypeVar("T")
F32, F16 = 0, 1  # ggml's type numbers

try:
    import llama_cpp
    from llama_cpp._ctypes_extensions import load_shared_library

    lib: Any = llama_cpp.llama_cpp
except Exception as error:  # a broken build fails with OSError, RuntimeError or AttributeError
    raise UnavailableError(
        f"Running a model needs llama-cpp-python, which did not load ({error}). "
        f"Install it with `pip install {REQUIREMENT}`; `relmkit doctor` checks the result."
    ) from error


def bind(
    name: str, result: Any, *arguments: Any, library: str = "ggml-base", instant: bool = False
) -> Any:
    """A C function that llama-cpp-python does not wrap.

    A wheel has several copies of each library, and only those that llama.cpp links to are in use.
    Windows, which has one copy, cannot look a name up by way of llama.cpp.
    An `instant` one keeps Python's lock, as getting it back from another lane takes far longer.
    """
    home = load_shared_library(library if os.name == "nt" else "llama", lib._base_path)
    return (c.PYFUNCTYPE if instant else c.CFUNCTYPE)(result, *arguments)((name, home))


_COPY = (None, c.c_void_p, c.c_void_p, c.c_size_t, c.c_size_t)
_get, _set = bind("ggml_backend_tensor_get", *_COPY), bind("ggml_backend_tensor_set", *_COPY)
_size = bind("ggml_nbytes", c.c_size_t, c.c_void_p, instant=True)
_name_address = bind("ggml_get_name", c.c_void_p, c.c_void_p)
operation_of = bind("ggml_op_desc", c.c_char_p, c.c_void_p, instant=True)
name_of = bind("ggml_get_name", c.c_char_p, c.c_void_p, instant=True)

# llama.cpp's last error messages, which explain a failed call. The rest of its log is dropped.
errors: deque[str] = deque(maxlen=4)


@lib.llama_log_callback
def _log(level: int, text: bytes, _: object) -> None:
    if level == 4:  # GGML_LOG_LEVEL_ERROR
        errors.append(text.decode(errors="replace").strip())


def off_the_main_thread(call: Callable[[], T]) -> T:
    """Make a call that may log. Ctrl-C is lost if Python raises it inside the log's callback."""
    errors.clear()
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def out_of_memory() -> bool:
    """Whether that is what the last errors say."""
    return bool(
        re.search("allocate|bad_alloc|out of memory|not enough memory", " ".join(errors), re.I)
    )


def load_error(path: Path) -> RelmError:
    """Why llama.cpp has just failed to read a model."""
    reason = next(iter(errors), "no reason given")
    if out_of_memory():
        return TooLargeError(
            f"There is not enough memory to load {path} ({reason}). Close other programs, or use "
            "a smaller model."
        )
    return InputError(
        f"{path} is truncated, damaged or not a model that llama.cpp knows ({reason}). "
        "Download it again."
    )


lib.llama_log_set(_log, None)
off_the_main_thread(lib.llama_backend_init)


def read(tensor: int) -> np.ndarray:
    """A flat copy of a float32 tensor, wherever it lives."""
    values = np.empty(_size(tensor) // 4, np.float32)
    _get(tensor, values.ctypes.data, 0, values.nbytes)
    return values


def write(tensor: int, values: np.ndarray) -> None:
    """Overwrite a float32 tensor with a contiguous array of its size."""
    _set(tensor, values.ctypes.data, 0, values.nbytes)


# ggml has no call to leave a node out, but it runs only those whose COMPUTE flag is set.
# These are the flag, and the places of `flags` and `name` in ggml.h's `struct ggml_tensor`.
COMPUTE, _FLAGS_AT, _NAME_AT = 16, 148, 256


def flags_of(tensor: int) -> c.c_int32:
    """A live view of the tensor's flags. Check `layout_is_known` first."""
    return c.c_int32.from_address(tensor + _FLAGS_AT)


def layout_is_known(tensor: int) -> bool:
    """Whether this build lays a computed tensor out as `flags_of` expects."""
    return _name_address(tensor) - tensor == _NAME_AT and flags_of(tensor).value == COMPUTE


def system_info() -> str:
    """What this build of llama.cpp was compiled for, in its own words."""
    return str(lib.llama_print_system_info().decode())
