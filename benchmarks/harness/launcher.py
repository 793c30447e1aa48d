"""Run one command on the given cores, and print its resource usage as JSON. Requires Linux.

    python launcher.py CORES STDOUT_PATH COMMAND...

This is a separate, small process because a child's peak memory starts at its parent's. The
operating system records that peak, so nothing is sampled while the command runs.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path


def main() -> None:
    cores, stdout_path, *command = sys.argv[1:]
    os.sched_setaffinity(0, map(int, cores.split(",")))
    with Path(stdout_path).open("wb") as stdout:
        start_time = time.perf_counter()
        process = subprocess.Popen(command, stdout=stdout, stderr=subprocess.PIPE, text=True)
    assert process.stderr
    stderr_lines = [(time.perf_counter() - start_time, line.rstrip()) for line in process.stderr]
    # Until the process is reaped, /proc gives its CPU time without that of its workers.
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    seconds = time.perf_counter() - start_time
    stat_fields = Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()
    user_ticks, system_ticks = map(int, stat_fields[11:13])
    _, status, usage = os.wait4(process.pid, 0)
    measurement = {
        "exit_code": os.waitstatus_to_exitcode(status),
        "seconds": seconds,
        "cpu_seconds": usage.ru_utime + usage.ru_stime,
        "parent_cpu_seconds": (user_ticks + system_ticks) / os.sysconf("SC_CLK_TCK"),
        "peak_megabytes": usage.ru_maxrss * 1024 / 1e6,
        "stderr_lines": stderr_lines,
    }
    print(json.dumps(measurement))


if __name__ == "__main__":
    main()
