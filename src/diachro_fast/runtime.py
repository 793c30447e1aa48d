"""The running process: its version, its garbage collector, its CPUs and its child processes."""

import gc
import math
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from diachro_fast.errors import DiachroError

VERSION = "0.3.0"
"""The release. The build reads it from here, since package metadata is slow to import."""

START_METHOD_VARIABLE = "DIACHRO_START_METHOD"
"""The environment variable that overrides the start method of child processes."""

_PR_SET_PDEATHSIG = 1


@contextmanager
def freeze_gc_after() -> Iterator[None]:
    """Disable garbage collection in the block, then exempt every live object from it.

    Use it to load objects that live until the process exits, such as modules and models. Scanning
    them for garbage would take a third of a short run.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def count_available_cpus(
    cgroup_root: Path = Path("/sys/fs/cgroup"), membership_path: Path = Path("/proc/self/cgroup")
) -> int:
    """Return how many CPUs this process may use, given its affinity and any cgroup CPU quota.

    `os.process_cpu_count` ignores quotas, so in a container it counts all the CPUs of the host.

    Args:
        cgroup_root: The mount point of the cgroup file system. It need not exist.
        membership_path: The file that lists the cgroups of this process. It need not exist.
    """
    cgroups = {Path()}
    with suppress(OSError, ValueError):
        for line in membership_path.read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or "cpu" in controllers.split(","):
                cgroup = Path(name.lstrip("/"))
                cgroups |= {cgroup, *cgroup.parents}
    quotas = (_read_cpu_quota(cgroup_root, cgroup) for cgroup in cgroups)
    return min([os.process_cpu_count() or 1, *filter(None, quotas)])


def _read_cpu_quota(cgroup_root: Path, cgroup: Path) -> int | None:
    """Return the quota of `cgroup` in CPUs, rounded up, from the files of cgroup v2 or v1."""
    v1_directory = cgroup_root / "cpu" / cgroup
    for paths in (
        [cgroup_root / cgroup / "cpu.max"],
        [v1_directory / "cpu.cfs_quota_us", v1_directory / "cpu.cfs_period_us"],
    ):
        # An unlimited quota is "max" in v2, which is not an integer, and -1 in v1.
        with suppress(OSError, ValueError):
            quota, period = map(int, " ".join(path.read_text() for path in paths).split())
            if quota > 0 and period > 0:
                return math.ceil(quota / period)
    return None


def select_start_method() -> str:
    """Return the `multiprocessing` start method for child processes.

    It is the value of DIACHRO_START_METHOD, else the one set with `set_start_method`, else the
    fastest that is safe. A forked child inherits the model and the compiled kernels, but the system
    libraries of macOS do not support `fork`.

    Raises:
        DiachroError: If DIACHRO_START_METHOD names a method that this system does not have.
    """
    import multiprocessing

    methods = multiprocessing.get_all_start_methods() if hasattr(os, "fork") else ["spawn"]
    method = os.environ.get(START_METHOD_VARIABLE) or multiprocessing.get_start_method(True)
    if method is None:
        return "fork" if "fork" in methods and sys.platform != "darwin" else "spawn"
    if method not in methods:
        raise DiachroError(
            f"{START_METHOD_VARIABLE} must be one of {', '.join(methods)}, got {method!r}"
        )
    return method


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Block SIGINT in the block, where the system has signal masks.

    A child started in the block inherits the mask, so Ctrl-C cannot reach it before it has called
    `initialize_child_process`.
    """
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def initialize_child_process() -> None:
    """Make this child ignore Ctrl-C, crash without output, and exit when its parent dies."""
    import faulthandler
    import multiprocessing

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    faulthandler.disable()
    parent = multiprocessing.parent_process()
    if sys.platform == "linux" and hasattr(signal, "SIGKILL"):
        import ctypes

        # Unlike the thread below, this also stops a child that holds the GIL in native code.
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        if parent and parent.pid == os.getppid():
            return
    if parent:
        threading.Thread(target=_exit_after, args=[parent.join], daemon=True).start()


def _exit_after(wait: Callable[[], None]) -> None:
    wait()
    os._exit(1)
