"""The decorators that compile kernels, and the disk cache of their machine code.

Every use of a private Numba API is in this module, which is why `pyproject.toml` caps Numba's
version. Run `tests/kernels/test_jit.py` before raising the cap.
"""

# Numba has no type annotations.
# mypy: allow-subclassing-any

import hashlib
import pickle
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, cast

import llvmlite
import numba
import numpy as np
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.runtime import rtsys
from numba.extending import register_jitable
from numpy.typing import NDArray

from diachro_fast.kernels import get_initial_source_digest, hash_sources

RecordArray = NDArray[Any]
"""An array of a structured dtype. In a kernel, an element's fields are also attributes."""

to_int64 = cast(Callable[[Any], int], np.int64)
"""A cast for kernels, where `int` would keep its argument's signedness and width."""

_COMMON_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}
_CHECKSUM_BYTES = hashlib.sha256().digest_size


def jit_kernel[**P, R](function: Callable[P, R], **options: Any) -> Callable[P, R]:
    """Compile `function` at its first call, and cache the machine code on disk if possible.

    The kernel releases the GIL, unless `options`, which are passed to `numba.njit`, say otherwise.
    """
    dispatcher = numba.njit(**{"nogil": True, **_COMMON_OPTIONS, **options})(function)
    if source_digest := _get_source_digest(function.__code__.co_filename):
        with suppress(RuntimeError):  # no cache directory is writable
            dispatcher._cache = KernelCache(function, source_digest)
    return cast(Callable[P, R], dispatcher)


def jit_no_alloc[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Like `jit_kernel`, for a `function` that allocates nothing: its last arguments are outputs.

    Without reference counting, compilation takes half as long. The default method uses only such
    kernels, since its first run waits for the compiler.
    """
    return jit_kernel(function, _nrt=False)


def jit_inline[**P, R](function: Callable[P, R], **options: Any) -> Callable[P, R]:
    """Compile `function`, which must not allocate, into each kernel that calls it.

    Called from Python, it runs uncompiled. `options` are passed to Numba's `register_jitable`.
    """
    decorator = register_jitable(_nrt=False, **options, **_COMMON_OPTIONS)
    return cast(Callable[P, R], decorator(function))


def jit_reduction[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Like `jit_inline`, but let LLVM reorder, and so vectorize, arithmetic on finite floats."""
    return jit_inline(function, fastmath={"reassoc", "nnan", "nsz"})


def compile_entry_point[**P, R](
    function: Callable[P, R], argument_types: tuple[Any, ...], **options: Any
) -> Callable[P, R]:
    """Compile `function` now, for the Numba types `argument_types`, with `jit_kernel`'s `options`.

    The result skips Numba's dispatcher, so it is quicker to call and does not check its arguments.
    """
    dispatcher: Any = jit_kernel(function, **options)
    return dispatcher.compile(argument_types)


def emit_array_view(context: Any, builder: Any, array_type: Any, data: Any, length: Any) -> Any:
    """Emit the IR of a 1-D `array_type` of `length` items at the pointer `data`, with no owner."""
    array = context.make_array(array_type)(context, builder)
    item_size = length.type(array_type.dtype.bitwidth // 8)
    context.populate_array(
        array, data=data, shape=[length], strides=[item_size], itemsize=item_size, meminfo=None
    )
    return array._getvalue()


class KernelCache(FunctionCache):
    """Numba's disk cache of one kernel, in which any fault is a cache miss.

    Numba's cache is invalidated only by an edit to the function's own file, although functions and
    constants of other files are compiled in. This one depends on every file of the directory.

    Args:
        function: The kernel's Python function.
        source_digest: The digest of the sources that the process has imported.

    Raises:
        RuntimeError: If no cache directory is writable.
    """

    def __init__(self, function: Callable[..., Any], source_digest: bytes) -> None:
        super().__init__(function)
        self._cache_file = _ChecksummedCacheFile(
            self._cache_path, self._impl.filename_base, source_digest
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Return the cached code for `signature`, or None.

        The base class would first import the whole compiler, which is a third of the start-up time.
        """
        rtsys.initialize(context)
        return self._load_overload(signature, context)

    def save_overload(self, signature: Any, compile_result: Any) -> None:
        """Store `compile_result` for `signature`, unless the disk is full or read-only."""
        with suppress(OSError):
            self._save_overload(signature, compile_result)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Keep code that was compiled with NUMBA_BOUNDSCHECK apart from code without it."""
        return super()._index_key(signature, codegen), numba.config.BOUNDSCHECK


class _ChecksummedCacheFile(IndexDataCacheFile):
    """A kernel's index (.nbi) and data files (.nbc), each verified before it is unpickled.

    A file starts with a checksum of its content, the kernel's name, the sources and the compiler's
    version, so a stale file is rejected like a corrupt one. A data file also stores its key: after
    a failed or concurrent save, the index may name a file that holds another entry.
    """

    def __init__(self, directory: str, base_name: str, source_digest: bytes) -> None:
        super().__init__(directory, base_name, source_digest)
        versions = [library.__version__ for library in (numba, llvmlite, np)]
        self._salt = repr((base_name, source_digest, versions)).encode()

    def load(self, key: Any) -> Any:
        stored_key, data = super().load(key) or (None, None)
        return data if stored_key == key else None

    def save(self, key: Any, data: Any) -> None:
        super().save(key, (key, data))

    def _load_index(self) -> dict[Any, str]:
        return self._load_data(self._index_name) or {}

    def _save_index(self, file_names: dict[Any, str]) -> None:
        self._save_data(self._index_name, file_names)

    def _load_data(self, file_name: str) -> Any:
        try:
            content = Path(self._data_path(file_name)).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:_CHECKSUM_BYTES], content[_CHECKSUM_BYTES:]
        return pickle.loads(payload) if checksum == self._compute_checksum(payload) else None

    def _dump(self, value: Any) -> bytes:
        payload = super()._dump(value)
        return self._compute_checksum(payload) + payload

    def _compute_checksum(self, payload: bytes) -> bytes:
        return hashlib.sha256(self._salt + payload).digest()


@cache
def _get_source_digest(module_path: str) -> bytes | None:
    """Return the digest of the module's directory, or None if it changed during this process.

    After an edit or an upgrade, the imported modules may be of two versions, which no digest names.
    """
    directory = Path(module_path).parent
    digest = get_initial_source_digest(directory)
    return digest if hash_sources(directory) == digest else None
