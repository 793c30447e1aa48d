"""`date` on large inputs: against the peers, and with more threads."""

from collections.abc import Iterable, Mapping
from functools import cache, partial
from itertools import cycle, islice

import numpy as np
from harness.context import PRODUCT_NAME, Context
from harness.data import SYNTHETIC_ALTO_PATHS
from harness.inputs import (
    CONTAINER_WRITERS,
    ROWS_PER_GROUP,
    BulkInput,
    repeat_to_size,
    write_directory,
)
from harness.results import Result
from harness.timing import Measurement, Runner, Series, make_call_runner, run_interleaved
from numpy.typing import NDArray
from peer import BATCH_SIZE, FastText, tokenize_text

TEXT_MEGABYTES = 1000
ALTO_MEGABYTES = 5000
CONTAINER_MEGABYTES = 1000
SMALL_FILE_COUNT = 200_000
# A peer is slower, so it runs on this fraction of the input, and its time is extrapolated.
PEER_FRACTION = 0.1
LXML_FRACTION = 0.02

TWO_THREADS, SIXTEEN_THREADS = "2 threads", "16 threads"
THREAD_COUNTS = {PRODUCT_NAME: 1, TWO_THREADS: 2, SIXTEEN_THREADS: 16}
METHOD = (
    "diachro-fast runs on the whole input, from the start of the process to the last CSV row: on "
    "one core, or on two where threads are stated. Start-up is a run on one small file."
)


def measure_text_files(context: Context) -> Result:
    """Measure a directory of pages, against fastText in memory."""
    pages = write_directory(context.make_page_input("pages", TEXT_MEGABYTES))
    sample = pages.take_prefix(PEER_FRACTION)
    texts = [document.decode() for document in sample.documents]
    lines = list(map(cache(tokenize_text), texts))
    time_sample = make_call_runner(partial(context.fasttext.predict, lines), len(sample))

    def time_fasttext() -> Measurement:
        return Measurement(time_sample().seconds * pages.megabytes / sample.megabytes)

    result = Result(
        f"text files to CSV, {pages}",
        f"The files are copies of pages, not links. {METHOD} fastText's time is its `predict` "
        f"alone on the first {PEER_FRACTION:.0%}, tokenised and in memory, extrapolated by size.",
    )
    timings = _compare_systems(
        result, context, pages, {FastText.name: time_fasttext}, THREAD_COUNTS
    )
    slowdown = timings[SIXTEEN_THREADS].seconds / timings[TWO_THREADS].seconds - 1
    result.add("16 threads, slower than 2 by", "%", 100 * slowdown)
    peak_megabytes = context.measure_peak_megabytes(FastText.name, texts[:BATCH_SIZE])
    result.add("fastText, peak memory on one batch", "MB", peak_megabytes)
    return result


def measure_small_files(context: Context) -> Result:
    """Measure a directory of 500-word files, against a script that calls fastText."""
    portions = [portion.encode() for portion in context.dataset.portions]
    documents = list(islice(cycle(portions), context.scale_count(SMALL_FILE_COUNT)))
    files = write_directory(BulkInput(context.scratch_directory / "small", documents))
    result = Result(
        f"small files to CSV, {files}",
        f"The files are copies of 500-word portions, not links. {METHOD} The script reads, "
        f"tokenises and calls fastText on the first {PEER_FRACTION:.0%}; its loop is extrapolated "
        "by size.",
    )
    peers = {"the script": partial(context.time_peer_script, "text", files, PEER_FRACTION)}
    _compare_systems(result, context, files, peers)
    return result


def measure_alto_files(context: Context) -> Result:
    """Measure a directory of ALTO files, against pugixml and lxml with fastText."""
    paths = context.dataset.alto_paths
    megabytes = ALTO_MEGABYTES * context.size_factor
    documents = repeat_to_size([path.read_bytes() for path in paths], megabytes)
    files = write_directory(BulkInput(context.scratch_directory / "alto", documents, ".xml"))
    source = "one synthetic page" if paths == SYNTHETIC_ALTO_PATHS else f"{len(paths)} real pages"
    result = Result(
        f"ALTO to CSV, {files}",
        f"The files are copies of {source}, not links. {METHOD} A peer parses, tokenises and calls "
        f"fastText: pugixml on the first {PEER_FRACTION:.0%}, lxml on the first "
        f"{LXML_FRACTION:.0%}. Their loops are extrapolated by size.",
    )
    peers = {
        "pugixml with fastText": partial(context.time_peer_script, "pugixml", files, PEER_FRACTION),
        "lxml with fastText": partial(context.time_peer_script, "lxml", files, LXML_FRACTION),
    }
    _compare_systems(result, context, files, peers)
    return result


def measure_container(context: Context, format_name: str) -> Result:
    """Measure one archive or table, whose `format_name` is a key of `CONTAINER_WRITERS`."""
    pages = context.make_page_input(f"pages.{format_name}", CONTAINER_MEGABYTES)
    CONTAINER_WRITERS[format_name](pages)
    remark = f" A row group has {ROWS_PER_GROUP:,} rows." if format_name == "parquet" else ""
    result = Result(f"one {format_name} file to CSV, {pages} of text", METHOD + remark)
    _compare_systems(result, context, pages, {})
    return result


def _compare_systems(
    result: Result,
    context: Context,
    bulk_input: BulkInput,
    peers: Mapping[str, Runner],
    configurations: Iterable[str] = (PRODUCT_NAME, TWO_THREADS),
) -> dict[str, Series]:
    """Time `peers` and the product's `configurations`, and add their speeds to `result`."""
    startup = context.warm_up()
    # This order keeps each system adjacent to the one that it is compared with.
    runners = {name: peers[name] for name in reversed(list(peers))}
    for name in configurations:
        runners[name] = partial(context.time_date_command, bulk_input, THREAD_COUNTS[name])
    timings = run_interleaved(context.round_count, runners)
    for name in (PRODUCT_NAME, *peers):
        result.add(name, "MB/s", bulk_input.megabytes / timings[name].seconds)
        if np.isfinite(timings[name].peak_megabytes).all():
            result.add(f"{name}, peak memory", "MB", timings[name].peak_megabytes)
    for name in peers:
        speedup = timings[name].seconds / timings[PRODUCT_NAME].seconds
        result.add(f"speed over {name}", "times", speedup)
    result.add(TWO_THREADS, "MB/s", bulk_input.megabytes / timings[TWO_THREADS].seconds)
    _add_thread_scaling(result, timings[PRODUCT_NAME], timings[TWO_THREADS], startup)
    return timings


def _add_thread_scaling(result: Result, serial: Series, parallel: Series, startup: Series) -> None:
    def subtract_startup(series: Series, attribute: str) -> NDArray[np.float64]:
        values = series.get_values(attribute) - np.median(startup.get_values(attribute))
        # In a short run, the difference is only noise.
        return np.where(serial.seconds > 2 * np.median(startup.seconds), values, np.nan)

    net_speedup = subtract_startup(serial, "seconds") / subtract_startup(parallel, "seconds")
    parent_seconds = subtract_startup(parallel, "parent_cpu_seconds")
    parent_percent = 100 * parent_seconds / subtract_startup(parallel, "cpu_seconds")
    result.add("2 threads over 1", "times", serial.seconds / parallel.seconds)
    result.add("2 threads over 1, excluding start-up", "times", net_speedup)
    result.add("the parent's share of the CPU time, excluding start-up", "%", parent_percent)
