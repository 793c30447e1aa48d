"""The results of the cases, as JSON and as Markdown."""

import json
import os
import platform
import re
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from common import print_table_header, print_table_row
from numpy.typing import ArrayLike

from harness.timing import CORES

PACKAGES = (
    *("diachro-fast", "numba", "numpy", "pyarrow", "distributed"),
    *("fasttext-numpy2", "scikit-learn", "pugixml", "lxml"),
)
Record = dict[str, Any]


@dataclass
class Result:
    """The outcome of one case.

    Attributes:
        title: What was measured.
        method: How it was measured.
        figures: The measured quantities.
        points: The points to plot, for the case `accuracy`.
    """

    title: str
    method: str
    figures: list[Record] = field(default_factory=list)
    points: list[Record] = field(default_factory=list)

    def add(self, name: str, unit: str, round_values: ArrayLike) -> None:
        """Add a quantity, from its value in each round. NaN marks a round with no valid value."""
        values = [value for value in np.ravel(round_values).tolist() if np.isfinite(value)]
        quantiles = np.percentile(values, [50, 0, 100]).tolist() if values else [None] * 3
        summary = dict(zip(("median", "lowest", "highest"), quantiles, strict=True))
        self.figures.append({"name": name, "unit": unit, **summary, "rounds": values})


def load_results(path: Path) -> dict[str, Record]:
    """Return the records in `path` by case name. Exit if it exists and is not a results file."""
    try:
        return json.loads(path.read_text("utf-8"))["cases"] if path.exists() else {}
    except OSError, ValueError, KeyError, TypeError:
        raise SystemExit(f"suite: {path} exists, and is not a results file") from None


def save_result(path: Path, case: str, result: Result, conditions: Record) -> Record:
    """Merge `result` into `path` as `case`, and return its record.

    The record includes `conditions` and the machine, since other cases may be from other runs.
    """
    timestamp = datetime.now(UTC).isoformat(timespec="seconds")
    record = asdict(result) | conditions | {"measured": timestamp} | _describe_machine()
    records = load_results(path) | {case: record}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"cases": records}, indent=1) + "\n", "utf-8")
    return record


def print_result(case: str, record: Record) -> None:
    """Print the `record` of `case` as a Markdown section."""
    conditions = f"Data: {record['data']}. Model: {record['model']}."
    print(f"\n## {case}: {record['title']}\n\n{record['method']} {conditions}")
    print_table_header("quantity", "median", "lowest", "highest", "rounds")
    for figure in record["figures"]:
        round_count, median = len(figure["rounds"]), "not measurable"
        if round_count:
            median = f"{_format_number(figure['median'])} {figure['unit']}".strip()
        extremes = [
            _format_number(figure[key]) if round_count > 1 else "" for key in ("lowest", "highest")
        ]
        print_table_row(figure["name"], median, *extremes, round_count)


def _format_number(value: float) -> str:
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:.3f}" if abs(value) < 1 else f"{value:#.3g}"


def _describe_machine() -> Record:
    processors = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory_bytes = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    hardware = {
        "processor": processors[0] if processors else platform.machine(),
        "cores": len(CORES),
        "memory_gb": round(memory_bytes / 1e9, 1),
        "system": platform.platform(),
    }
    versions = {"python": platform.python_version()} | {name: version(name) for name in PACKAGES}
    return {"hardware": hardware, "versions": versions}
