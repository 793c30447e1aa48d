"""Each command on a small and a large input, and the start-up time."""

import json
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from common import CLI_COMMAND
from harness.context import PRODUCT_NAME, Context
from harness.data import write_corpus
from harness.inputs import BulkInput, write_directory
from harness.results import Result
from harness.timing import Measurement, require_condition, run_interleaved, time_command

from diachro_fast.readers.corpus import DatedText

LARGE_DOCUMENT_COUNT = 2_000
PAGES_PER_LONG_TEXT = 20
HTML_COMMANDS = ("audit", "evaluate", "explain")


class _Invocation(NamedTuple):
    command: str
    arguments: list[object]
    input_description: str
    count_results: Callable[[bytes], int]
    expected_count: int


def measure_commands(context: Context) -> Result:
    """Measure the time and peak memory of each command but `train`."""
    result = Result(
        "each command",
        "On one core, from the start of the process to its exit. `train` is a separate case.",
    )
    context.warm_up()
    records = context.dataset.test_sets[context.dataset.page_set_name]
    invocations = [_Invocation("info", ["--json"], "the model", _count_json_documents, 1)]
    # In a quick run, the large input is already small.
    for count in [LARGE_DOCUMENT_COUNT] if context.is_quick else [1, LARGE_DOCUMENT_COUNT]:
        sample = list(islice(cycle(records), context.scale_count(count)))
        invocations += _prepare_invocations(sample, context.scratch_directory)
    runners, html_path = {}, context.scratch_directory / "page.html"
    for invocation in invocations:
        run = partial(_time_invocation, context, invocation)
        runners[f"`{invocation.command}`, {invocation.input_description}"] = run
        if invocation.command in HTML_COMMANDS:
            name = f"`{invocation.command} --html`, {invocation.input_description}"
            runners[name] = partial(run, "--html", html_path, "--overwrite")
    for name, series in run_interleaved(context.round_count, runners).items():
        result.add(name, "s", series.seconds)
        result.add(f"{name}, peak memory", "MB", series.peak_megabytes)
    return result


def measure_startup(context: Context) -> Result:
    """Measure `date` on one small file, against importing Numba."""
    result = Result("one small file, warm", "On one core, with the kernels already compiled.")
    context.warm_up()
    import_numba = partial(time_command, [sys.executable, "-c", "import numba"])
    runners = {PRODUCT_NAME: context.time_small_file, "numba": import_numba}
    product, numba = run_interleaved(context.short_round_count, runners).values()
    result.add("`date`", "s", product.seconds)
    result.add('`python -c "import numba"`', "s", numba.seconds)
    result.add("time over importing Numba", "times", product.seconds / numba.seconds)
    return result


def measure_first_run(context: Context) -> Result:
    """Measure `date` on one small file, including the compilation of the kernels."""

    def run_with_empty_cache() -> Measurement:
        cache_directory = tempfile.mkdtemp(dir=context.scratch_directory)
        return context.time_small_file(NUMBA_CACHE_DIR=cache_directory)

    result = Result("the first run after installing", "On one core, with an empty NUMBA_CACHE_DIR.")
    (series,) = run_interleaved(context.round_count, {PRODUCT_NAME: run_with_empty_cache}).values()
    result.add("`date` on one small file", "s", series.seconds)
    result.add("peak memory", "MB", series.peak_megabytes)
    return result


def _prepare_invocations(records: list[DatedText], scratch_directory: Path) -> list[_Invocation]:
    """Write `records` in the form that each command reads."""
    count, directory = len(records), Path(tempfile.mkdtemp(dir=scratch_directory))
    documents = [record.text.encode() for record in records]
    pages = write_directory(BulkInput(directory / "pages", documents))
    corpus_path = write_corpus(records, directory / "corpus.parquet")
    catalogue_path, long_text_path = directory / "catalogue.csv", directory / "long.txt"
    catalogue_lines = [
        f"{pages.path / name},{record.year}\n"
        for (name, _), record in zip(pages.iter_members(), records, strict=True)
    ]
    catalogue_path.write_text("path,date\n" + "".join(catalogue_lines), "utf-8")
    long_text_bytes = long_text_path.write_bytes(b"\n".join(documents[:PAGES_PER_LONG_TEXT]))

    description = f"{count:,} page{'s' * (count > 1)}, {pages.megabytes:.3g} MB"
    long_text_description = f"one text of {long_text_bytes / 1e3:,.0f} kB"
    bulk_arguments = [pages.path, "--format", "jsonl"]
    audit_arguments = [*bulk_arguments, "--catalogue", catalogue_path]
    return [
        _Invocation("date", bulk_arguments, description, _count_lines, count),
        _Invocation("extract", bulk_arguments, description, _count_lines, count),
        _Invocation("audit", audit_arguments, description, _count_lines, count),
        _Invocation("evaluate", [corpus_path, "--json"], description, _count_evaluated, count),
        _Invocation(
            "explain", [long_text_path, "--json"], long_text_description, _count_json_documents, 1
        ),
    ]


def _time_invocation(context: Context, invocation: _Invocation, *options: object) -> Measurement:
    model_arguments = [] if invocation.command == "extract" else context.model_arguments
    command = [*CLI_COMMAND, invocation.command, *invocation.arguments, *options, *model_arguments]
    measurement = time_command(command, max_exit_code=1)
    count, expected_count = invocation.count_results(measurement.stdout), invocation.expected_count
    message = f"`{invocation.command}` gave {count:,} results, expected {expected_count:,}"
    require_condition(count == expected_count, message)
    return measurement


def _count_lines(stdout: bytes) -> int:
    return stdout.count(b"\n")


def _count_json_documents(stdout: bytes) -> int:
    return 1 if json.loads(stdout) else 0


def _count_evaluated(stdout: bytes) -> int:
    return json.loads(stdout)["documents"]
