"""Numba kernels: arrays in, arrays out, with the GIL released.

Kernels check no bounds, so their callers validate shapes. This module only hashes the package's
source files for the cache in `jit`, because it runs before any other module of the package is read.
"""

import hashlib
from functools import cache
from pathlib import Path


def hash_sources(directory: Path) -> bytes:
    """Return the SHA-256 digest of the Python source files in `directory`."""
    sources = (path.read_bytes() for path in sorted(directory.glob("[!.]*.py")))
    return hashlib.sha256(b"".join(sources)).digest()


@cache
def get_initial_source_digest(directory: Path) -> bytes:
    """Return `hash_sources(directory)` as it was at this function's first call in the process."""
    return hash_sources(directory)


get_initial_source_digest(Path(__file__).parent)
