"""Options, dev sets, timing and Markdown tables, shared by the benchmark scripts."""

import argparse
import datetime
import re
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from diachro_fast import Dater
from diachro_fast.evaluation import Metrics
from diachro_fast.readers.corpus import DatedText, read_corpus

ROOT = Path(__file__).resolve().parents[1]
WORK_DIRECTORY = ROOT / "benchmarks" / "work"
DEFAULT_SHARED_DIRECTORY = ROOT.parent / "shared"
CLI_COMMAND = (sys.executable, "-m", "diachro_fast")

MODEL_SPAN = (1550, 2025)
DEV_SPAN = (1801, 1944)
DEV_SETS = ("press-300", "press-500", "gallica-500", "books-500", "press-pages", "gallica-pages")
"""The dev sets that lie within `DEV_SPAN`."""
ALL_DEV_SETS = (
    *DEV_SETS,
    *("dailies", "early-500", "recent-500", "issues", "front-pages", "reviews", "debates"),
    "title-pages",
)
PORTION_WORDS = 500


def create_parser(description: str | None, has_model: bool = True) -> argparse.ArgumentParser:
    """Return a parser with the option `--shared` and, if `has_model`, `--model`."""
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument(
        "--shared",
        type=Path,
        default=DEFAULT_SHARED_DIRECTORY,
        metavar="DIR",
        help="the corpus, dev sets and resources; default: ../shared",
    )
    if has_model:
        parser.add_argument("--model", type=Path, metavar="DIR", help="default: the embedded model")
    return parser


def get_dev_set_path(shared_directory: Path, name: str) -> Path:
    """Return the path of the dev set `name`."""
    return shared_directory / "eval" / f"{name}.parquet"


def load_dev_set(shared_directory: Path, name: str) -> list[DatedText]:
    """Return the records of the dev set `name`."""
    records = list(read_corpus([get_dev_set_path(shared_directory, name)]))
    if name in ("press-pages", "gallica-pages"):
        # These have no date column, but a group ends with its day where that is known.
        for record in records:
            if day := re.search(r"\d{4}-\d\d-\d\d$", record.group or ""):
                record.day = datetime.date.fromisoformat(day[0])
    return records


def evaluate_dater(dater: Dater, records: Sequence[DatedText]) -> Metrics:
    """Date `records`, and return the metrics against their true years."""
    estimates = dater.date_many(record.text for record in records)
    return Metrics.from_estimates(estimates, [record.year for record in records])


def split_into_portions(text: str, word_count: int = PORTION_WORDS) -> list[str]:
    """Return consecutive portions of exactly `word_count` words. The remainder is dropped."""
    words = text.split()
    starts = range(0, len(words) - word_count + 1, word_count)
    return [" ".join(words[start : start + word_count]) for start in starts]


def count_megabytes(texts: Iterable[str]) -> float:
    """Return the total size of `texts` in UTF-8."""
    return sum(len(text.encode()) for text in texts) / 1e6


def time_call(function: Callable[[], object]) -> float:
    """Call `function`, and return its wall time in seconds."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time


def print_table_header(*headings: str) -> None:
    """Start a Markdown table in which every column but the first is right-aligned."""
    print(f"\n| {' | '.join(headings)} |\n|---|{'--:|' * (len(headings) - 1)}")


def print_table_row(*cells: object) -> None:
    """Print one row of a Markdown table."""
    print(f"| {' | '.join(map(str, cells))} |", flush=True)
