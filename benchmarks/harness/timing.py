"""Interleaved measurements of processes and of function calls."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence, Sized
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from common import ROOT, time_call
from numpy.typing import NDArray

CORES = sorted(os.sched_getaffinity(0)) if sys.platform == "linux" else []
"""The cores available at start-up, before the suite pins itself to the first."""
BENCHMARKS_DIRECTORY = ROOT / "benchmarks"
SCRIPT_COMMAND = (sys.executable, "-m", "harness.scripts")


@dataclass
class Measurement:
    """The resources used by one run. A value that was not measured is NaN.

    Attributes:
        seconds: Wall time.
        cpu_seconds: The CPU time of all processes.
        parent_cpu_seconds: The CPU time of the main process alone.
        peak_megabytes: The peak resident memory of the largest process.
        stderr_lines: Each line of standard error, after the seconds elapsed until it was read.
        stdout: Standard output.
    """

    seconds: float
    cpu_seconds: float = np.nan
    parent_cpu_seconds: float = np.nan
    peak_megabytes: float = np.nan
    stderr_lines: list[tuple[float, str]] = field(default_factory=list)
    stdout: bytes = b""


class Series(list[Measurement]):
    """One system's measurements, by round. Arithmetic on two series' values pairs their rounds."""

    def get_values(self, attribute: str) -> NDArray[np.float64]:
        """Return `attribute` of each measurement."""
        return np.array([getattr(measurement, attribute) for measurement in self])

    @property
    def seconds(self) -> NDArray[np.float64]:
        """The wall time of each round."""
        return self.get_values("seconds")

    @property
    def peak_megabytes(self) -> NDArray[np.float64]:
        """The peak memory of each round."""
        return self.get_values("peak_megabytes")


Runner = Callable[[], Measurement]


def require_condition(condition: object, message: str) -> None:
    """Exit with `message` unless `condition` is true."""
    if not condition:
        raise SystemExit(f"suite: {message}")


def require_linux(platform: str = sys.platform) -> None:
    """Exit with an explanation unless `platform` is Linux."""
    require_condition(
        platform == "linux",
        f"measuring requires Linux, for CPU affinity and /proc, and this system is {platform}",
    )


def run_interleaved(round_count: int, runners: Mapping[str, Runner]) -> dict[str, Series]:
    """Call each of `runners` once per round. The order alternates, so that drift favors none."""
    series = {name: Series() for name in runners}
    for round_index in range(round_count):
        for name in list(runners)[:: -1 if round_index % 2 else 1]:
            series[name].append(runners[name]())
    return series


def time_command(
    command: Sequence[object], core_count: int = 1, max_exit_code: int = 0, **environment: str
) -> Measurement:
    """Run `command` on `core_count` cores, with the additional variables in `environment`.

    Raises:
        SystemExit: If the command exits above `max_exit_code`, is killed or prints a traceback.
    """
    launcher = (sys.executable, "-S", Path(__file__).with_name("launcher.py"))
    with tempfile.NamedTemporaryFile() as stdout:
        arguments = [*launcher, ",".join(map(str, CORES[:core_count])), stdout.name, *command]
        report = subprocess.check_output(
            list(map(str, arguments)), cwd=BENCHMARKS_DIRECTORY, env=os.environ | environment
        )
        fields = json.loads(report)
        stderr = "\n".join(line for _, line in fields["stderr_lines"])
        has_succeeded = 0 <= fields.pop("exit_code") <= max_exit_code and "Traceback" not in stderr
        require_condition(has_succeeded, f"{' '.join(map(str, command))} failed:\n{stderr}")
        return Measurement(**fields, stdout=stdout.read())


def make_call_runner(function: Callable[[], Sized], expected_count: int) -> Runner:
    """Return a runner that times `function`, and checks that it gives `expected_count` results."""

    def call_and_check() -> None:
        count = len(function())
        message = f"a call returned {count:,} results, expected {expected_count:,}"
        require_condition(count == expected_count, message)

    return lambda: Measurement(time_call(call_and_check))
