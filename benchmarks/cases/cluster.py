"""A Dask cluster on loopback, against local threads."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from harness.context import Context
from harness.inputs import write_directory
from harness.results import Result
from harness.timing import CORES, require_condition, run_interleaved

INPUT_MEGABYTES = 600
STARTUP_TIMEOUT_SECONDS = 60
LOOPBACK_OPTIONS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


def measure_dask(context: Context) -> Result:
    """Measure `date` with two Dask workers, and with two local threads."""
    pages = write_directory(context.make_page_input("for-dask", INPUT_MEGABYTES))
    result = Result(
        f"two Dask workers, text files to CSV, {pages}",
        "The scheduler, two one-thread workers and the client share two cores, over loopback. The "
        "cluster starts before the first round, in which its workers load the model, and is idle "
        "during the local runs. Each run is from the start of the client to the last row.",
    )
    context.warm_up()
    with _start_cluster(context.scratch_directory) as address:
        time_date = partial(context.time_date_command, pages, 2)
        runners = {"2 local threads": time_date, "Dask": partial(time_date, scheduler=address)}
        timings = run_interleaved(context.round_count, runners)
    for name, series in timings.items():
        result.add(name, "MB/s", pages.megabytes / series.seconds)
    percent = 100 * timings["2 local threads"].seconds / timings["Dask"].seconds
    result.add("Dask's speed, relative to 2 local threads", "%", percent)
    return result


@contextmanager
def _start_cluster(directory: Path) -> Iterator[str]:
    """Yield the address of a scheduler that has two workers."""
    from distributed import Client

    scheduler_file = directory / "scheduler.json"
    deadline = time.monotonic() + STARTUP_TIMEOUT_SECONDS
    with ExitStack() as stack:

        def start_process(*arguments: str) -> None:
            command = [sys.executable, "-m", "dask", *arguments, *LOOPBACK_OPTIONS]
            command += ["--scheduler-file", str(scheduler_file)]
            set_affinity = partial(os.sched_setaffinity, 0, CORES[:2])
            process = subprocess.Popen(command, stderr=subprocess.DEVNULL, preexec_fn=set_affinity)
            stack.callback(stack.enter_context(process).kill)

        start_process("scheduler", "--port", "0")
        for _ in range(2):
            start_process("worker", "--no-nanny", "--nthreads=1", f"--local-directory={directory}")
        while not (scheduler_file.exists() and scheduler_file.read_text().endswith("}")):
            require_condition(time.monotonic() < deadline, "the Dask scheduler did not start")
            time.sleep(0.05)
        address = json.loads(scheduler_file.read_text())["address"]
        with Client(address, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=STARTUP_TIMEOUT_SECONDS)
        yield address
