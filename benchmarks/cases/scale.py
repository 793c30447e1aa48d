"""Peak memory as the number of files grows."""

import os
import re
import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from harness.context import Context
from harness.results import Result
from harness.timing import CORES, Measurement

FILE_COUNTS = (10_000, 100_000, 1_000_000)
DISTINCT_FILE_COUNT = 1000
SAMPLING_INTERVAL_SECONDS = 0.1


def measure_memory_scaling(context: Context) -> Result:
    """Measure the total memory of `date`'s processes on each of `FILE_COUNTS` files."""
    result = Result(
        "peak memory as the number of files grows",
        f"`date` with 2 threads, once. The files are hard links to {DISTINCT_FILE_COUNT:,} "
        "portions of 500 words, all in one directory, which is the worst case. Memory is sampled "
        "ten times a second, over all the run's processes: anonymous and shared pages, each "
        "counted once, plus the largest resident size of mapped files. The times include the "
        "sampling, and are used in no ratio.",
    )
    context.warm_up()
    directory, texts = context.scratch_directory / "links", context.dataset.portions
    directory.mkdir()
    file_counts, existing_count = FILE_COUNTS[-1:] if context.is_quick else FILE_COUNTS, 0
    for file_count in sorted(set(map(context.scale_count, file_counts))):
        for index in range(existing_count, file_count):
            path = directory / f"{index:07}.txt"
            if index < DISTINCT_FILE_COUNT:
                path.write_text(texts[index % len(texts)], "utf-8")
            else:
                path.hardlink_to(directory / f"{index % DISTINCT_FILE_COUNT:07}.txt")
        existing_count = file_count
        measurement = _run_with_sampling(context.build_date_command(directory, "--threads", 2))
        context.verify_rows(directory, file_count)
        result.add(f"{file_count:,} files, peak memory", "MB", measurement.peak_megabytes)
        result.add(f"{file_count:,} files, time", "s", measurement.seconds)
        result.add(f"{file_count:,} files, CPU time", "s", measurement.cpu_seconds)
    return result


def _run_with_sampling(command: list[object]) -> Measurement:
    set_affinity = partial(os.sched_setaffinity, 0, CORES[:2])
    before, peak_megabytes = os.times(), 0.0
    with subprocess.Popen(
        list(map(str, command)), stderr=subprocess.DEVNULL, preexec_fn=set_affinity
    ) as process:
        while process.poll() is None:
            with suppress(OSError):  # a process exited during the sample
                peak_megabytes = max(peak_megabytes, _sample_megabytes(process.pid))
            time.sleep(SAMPLING_INTERVAL_SECONDS)
    after = os.times()
    cpu_seconds = after.children_user + after.children_system
    cpu_seconds -= before.children_user + before.children_system
    return Measurement(after.elapsed - before.elapsed, cpu_seconds, peak_megabytes=peak_megabytes)


def _sample_megabytes(parent_pid: int) -> float:
    """Total PSS would attribute part of the mapped model and libraries to the suite's process."""
    pids = [parent_pid, *Path(f"/proc/{parent_pid}/task/{parent_pid}/children").read_text().split()]

    def read_kilobytes(file_name: str, field_pattern: str) -> list[int]:
        pattern = re.compile(rf"^(?:{field_pattern}):\s+(\d+)", re.MULTILINE)
        contents = (Path(f"/proc/{pid}/{file_name}").read_text() for pid in pids)
        return [sum(map(int, pattern.findall(content))) for content in contents]

    anonymous = sum(read_kilobytes("smaps_rollup", "Pss_Anon|Pss_Shmem"))
    file_backed = max(read_kilobytes("status", "RssFile"))
    return (anonymous + file_backed) * 1024 / 1e6
