"""The kernel cache, and the private Numba APIs that `kernels.jit` depends on.

The kernel under test is tiny, and lives in a temporary directory whose sources a test may edit.
"""

import errno
import importlib.util
import os
import random
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import diachro_fast
from diachro_fast.kernels.jit import KernelCache, compile_entry_point, jit_no_alloc

KERNEL_SOURCE = """
from pathlib import Path
from runpy import run_path

from diachro_fast.kernels.jit import jit_no_alloc

FACTOR = run_path(str(Path(__file__).with_name("constants.py")))["FACTOR"]


@jit_no_alloc
def scale(value):
    return value * FACTOR
"""


class KernelPackage:
    """A kernel that multiplies its argument by a constant from another file."""

    def __init__(self, root):
        self.source_directory, self.cache_directory = root / "source", root / "cache"
        self.source_directory.mkdir()
        self.module_path = self.source_directory / "scaling.py"
        self.module_path.write_text(KERNEL_SOURCE)
        self.set_factor(2)

    def set_factor(self, factor):
        (self.source_directory / "constants.py").write_text(f"FACTOR = {factor}")

    def import_kernel(self, source_digest=None):
        """Return a new dispatcher. A `source_digest` replaces the one that this process took."""
        spec = importlib.util.spec_from_file_location("scaling", self.module_path)
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        if source_digest:
            module.scale._cache = KernelCache(module.scale.py_func, source_digest)
        return module.scale

    def call_kernel(self, value=10, source_digest=None):
        """Return the result of a new dispatcher, and whether its code came from the cache."""
        kernel = self.import_kernel(source_digest)
        return kernel(value), bool(kernel.stats.cache_hits)

    def start_process(self, statements):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(self.cache_directory)}
        command = [sys.executable, "-B", "-c", f"from scaling import scale; {statements}"]
        return subprocess.Popen(
            command, cwd=self.source_directory, env=environment, stdout=subprocess.PIPE, text=True
        )

    def run_process(self):
        process = self.start_process("print(scale(10), len(scale.stats.cache_hits))")
        return process.communicate()[0].strip()

    def list_cache_files(self, pattern="*.nb[ic]"):
        return sorted(self.cache_directory.rglob(pattern))


@pytest.fixture
def package(tmp_path, monkeypatch):
    package = KernelPackage(tmp_path)
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(package.cache_directory))
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(package.cache_directory))
    # The module is never in `sys.modules`, where Numba looks for it when it loads cached code.
    monkeypatch.setitem(sys.modules, "scaling", type(sys)("scaling"))
    yield package
    monkeypatch.undo()
    numba.config.reload_config()


def flip_random_bit(content, rng):
    corrupt = bytearray(content)
    corrupt[rng.randrange(len(content))] ^= 1 << rng.randrange(8)
    return bytes(corrupt)


def test_second_process_loads_cached_code_until_another_source_file_changes(package):
    assert package.run_process() == "20 0"
    assert package.run_process() == "20 1"
    package.set_factor(3)
    assert package.run_process() == "30 0"
    assert len(package.list_cache_files()) == 2


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize(
    "corrupt",
    [
        pytest.param(lambda content, rng: b"", id="empty"),
        pytest.param(lambda content, rng: content[: rng.randrange(len(content))], id="truncated"),
        pytest.param(lambda content, rng: bytes(len(content)), id="zeroed"),
        pytest.param(lambda content, rng: content + b"\n", id="extended"),
        pytest.param(flip_random_bit, id="bit-flip"),
    ],
)
def test_corrupt_cache_file_is_rebuilt(package, pattern, corrupt):
    package.call_kernel()
    (path,) = package.list_cache_files(pattern)
    path.write_bytes(corrupt(path.read_bytes(), random.Random(0)))
    assert package.call_kernel() == (20, False)
    assert package.call_kernel() == (20, True)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_any_flipped_bit_is_a_cache_miss(package, pattern):
    kernel, rng = package.import_kernel(), random.Random(0)
    kernel(10)
    (path,), (signature,) = package.list_cache_files(pattern), kernel.signatures
    content = path.read_bytes()
    for _ in range(200):
        path.write_bytes(flip_random_bit(content, rng))
        assert kernel._cache.load_overload(signature, kernel.targetctx) is None
    path.write_bytes(content)
    assert kernel._cache.load_overload(signature, kernel.targetctx) is not None


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_missing_cache_file_is_rebuilt(package, pattern):
    package.call_kernel()
    package.list_cache_files(pattern)[0].unlink()
    assert package.call_kernel() == (20, False)
    assert package.call_kernel() == (20, True)


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_cache_file_that_cannot_be_read_or_replaced_is_bypassed(package, pattern):
    package.call_kernel()
    (path,) = package.list_cache_files(pattern)
    path.unlink()
    path.mkdir()
    assert package.call_kernel() == (20, False)
    assert package.list_cache_files("*.tmp*") == []


def test_cache_directory_removed_after_import_is_bypassed(package):
    kernel = package.import_kernel()
    shutil.rmtree(package.cache_directory)
    package.cache_directory.write_text("not a directory")
    assert kernel(10) == 20


def test_kernel_runs_without_any_writable_cache_directory(package, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_LOCATOR_CLASSES", "UserProvidedCacheLocator")
    numba.config.reload_config()
    package.cache_directory.write_text("not a directory")
    assert package.import_kernel().stats.cache_path is None
    assert package.call_kernel() == (20, False)


def test_old_code_is_not_loaded_after_a_failed_save(package, monkeypatch):
    def replace_index_only(source, target, replace=os.replace):
        if str(target).endswith(".nbc"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        replace(source, target)

    assert package.call_kernel(source_digest=b"old") == (20, False)
    package.set_factor(3)
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", replace_index_only)
        assert package.call_kernel(source_digest=b"new") == (30, False)
    assert package.list_cache_files("*.tmp*") == []
    assert package.call_kernel(source_digest=b"new") == (30, False)
    assert package.call_kernel(source_digest=b"new") == (30, True)


def test_data_file_of_another_signature_is_not_loaded(package):
    """Two processes that save different signatures at once may choose the same file name."""
    package.call_kernel(10)
    package.call_kernel(0.25)
    integer_path, float_path = package.list_cache_files("*.nbc")
    shutil.copyfile(integer_path, float_path)
    assert package.call_kernel(0.25) == (0.5, False)
    assert package.call_kernel(10) == (20, True)


def test_code_imported_before_an_edit_is_not_cached_as_current(package):
    kernel = package.import_kernel()
    package.set_factor(3)
    assert kernel(10) == 20
    assert package.run_process() == "30 0"


def test_module_imported_after_an_edit_bypasses_the_cache(package):
    package.call_kernel()
    package.set_factor(3)
    package.module_path = package.module_path.copy(package.source_directory / "late.py")
    assert package.import_kernel().stats.cache_path is None
    assert package.call_kernel() == (30, False)


def test_concurrent_processes_share_an_empty_cache(package):
    values = [10, 0.25, 10, 0.25]
    processes = [package.start_process(f"print(scale({value}))") for value in values]
    assert [process.communicate()[0].strip() for process in processes] == ["20", "0.5"] * 2
    assert [package.call_kernel(value)[0] for value in values] == [20, 0.5] * 2
    assert [package.call_kernel(value) for value in values] == [(20, True), (0.5, True)] * 2


def test_bounds_checking_does_not_load_unchecked_code(package, monkeypatch):
    package.call_kernel()
    monkeypatch.setenv("NUMBA_BOUNDSCHECK", "1")
    numba.config.reload_config()
    assert package.call_kernel() == (20, False)


def test_allocation_in_a_no_alloc_kernel_does_not_compile(package):
    with pytest.raises(numba.NumbaError, match="NRT required"):
        jit_no_alloc(lambda length: np.empty(length).sum())(3)


def test_entry_point_is_callable_without_the_dispatcher(package):
    entry_point = compile_entry_point(package.import_kernel().py_func, (numba.int64,))
    assert entry_point(10) == 20 and not hasattr(entry_point, "py_func")


def test_only_jit_module_uses_private_numba_apis():
    private_api = re.compile(r"numba\.core|\b_nrt\b|\._getvalue\b")
    paths = Path(diachro_fast.__file__).parent.rglob("*.py")
    assert [path.name for path in paths if private_api.search(path.read_text("utf-8"))] == [
        "jit.py"
    ]
