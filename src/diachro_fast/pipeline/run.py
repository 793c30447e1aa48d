"""The run loop, which connects a plan, a backend and a sink, and shows progress."""

import os
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import NamedTuple

from diachro_fast.pipeline.plan import Plan, Shard
from diachro_fast.pipeline.records import (
    DEFAULT_CONFIG,
    BatchResult,
    PipelineConfig,
    StatusCounts,
    count_rows,
    is_fully_read,
)
from diachro_fast.pipeline.scheduler import Backend, ProcessBackend, run_tasks
from diachro_fast.pipeline.sinks import Sink, SkipRow
from diachro_fast.pipeline.worker import WorkerSpec
from diachro_fast.pipeline.writers import OutputFormat, make_writer
from diachro_fast.readers.document import Skipped
from diachro_fast.runtime import count_available_cpus

_REFRESH_SECONDS = 0.2
_COUNTING_SECONDS_PER_REFRESH = 0.02
_COPY_BLOCK_BYTES = 1 << 20


class RunSummary(NamedTuple):
    """The outcome of a run.

    Attributes:
        counts: The documents and the skipped files, those of a resumed run included.
        empty_inputs: The input paths that hold no document.
        seconds: The duration of the run.
    """

    counts: StatusCounts
    empty_inputs: list[str]
    seconds: float

    @property
    def is_complete(self) -> bool:
        """Whether every input has a document, and every document was read in full."""
        return is_fully_read(self.counts) and not self.empty_inputs


def open_backend(
    spec: WorkerSpec,
    paths: Sequence[str],
    worker_count: int | None = None,
    scheduler_address: str | None = None,
    config: PipelineConfig = DEFAULT_CONFIG,
) -> Backend:
    """Return a backend whose workers are ready to execute `spec`.

    Args:
        spec: What the workers do.
        paths: The inputs, which Dask workers must be able to see.
        worker_count: The most local processes, or None for one per available CPU. Even a single
            worker is a child process, so that its death does not end the run.
        scheduler_address: The address of a Dask scheduler, or None for local processes.
        config: The limits of the run.

    Raises:
        DiachroError: If the handler cannot be created, or the cluster cannot take the run.
    """
    if scheduler_address is not None:
        from diachro_fast.pipeline.dask import ClientEnvironment, DaskBackend

        return DaskBackend(spec, scheduler_address, ClientEnvironment.from_paths(paths), config)
    cpu_count = count_available_cpus()
    # More workers than CPUs only evict each other's caches, but a second one overlaps I/O.
    return ProcessBackend(spec, min(worker_count or cpu_count, max(cpu_count, 2)), config)


def run_pipeline(
    paths: Sequence[str],
    backend: Backend,
    sink: Sink,
    *,
    shard: Shard | None = None,
    skip_sink: Sink | None = None,
    show_progress: bool = False,
) -> RunSummary:
    """Pass every document under `paths` through the handler of `backend`, and commit `sink`.

    Args:
        paths: The input files and directories, or "-" for standard input.
        backend: Executes the tasks. It is left open.
        sink: Receives the results in input order. It is left open.
        shard: The part of the input to process, or None for all of it.
        skip_sink: Receives a `SkipRow`, encoded as CSV, for each file that is not a document.
        show_progress: Whether to draw a progress bar on standard error.

    Raises:
        OutputError: If `sink` cannot resume its earlier run.
        OSError: If an output cannot be written, or the workers or the cluster are lost.
    """
    start_time = time.monotonic()
    output_paths = [*sink.get_output_paths(), *(skip_sink.get_output_paths() if skip_sink else ())]
    with ExitStack() as stack:
        skip_list = stack.enter_context(closing(_SkipList(skip_sink)))
        plan = Plan(
            paths,
            backend.spec.read_options,
            backend.config,
            excluded_files=_identify_files(output_paths),
            shard=shard,
            on_skip=skip_list.add_planned,
        )
        input_indices: set[int] = set()

        def record_result(result: BatchResult) -> None:
            input_indices.update(result.input_indices)
            skip_list.add_read(result.skips)

        for result in sink.replay_results(plan, lambda task: run_tasks(backend, [task])):
            record_result(result)
        progress = stack.enter_context(closing(_ProgressBar(plan))) if show_progress else None
        for result in run_tasks(backend, plan.generate_tasks(backend.task_bytes)):
            if progress and (sink.is_terminal or result.output.notes):
                progress.close()
            sink.write(result)
            record_result(result)
            sys.stderr.write(result.output.notes)
            if progress:
                progress.update(count_rows(sink.counts))
        if progress:
            progress.close()
        sink.commit()
        skip_list.commit()
    input_indices |= plan.shared_input_indices
    empty_inputs = [path for index, path in enumerate(paths) if index not in input_indices]
    return RunSummary(sink.counts + skip_list.counts, empty_inputs, time.monotonic() - start_time)


def _identify_files(files: Iterable[Path | int]) -> frozenset[tuple[int, int]]:
    """Return the device and the inode of each of `files` that exists."""
    identities = set()
    for file in files:
        with suppress(OSError):
            status = os.stat(file)  # noqa: PTH116
            identities.add((status.st_dev, status.st_ino))
    return frozenset(identities)


class _SkipList:
    """Counts the skips of the plan, and lists them in `sink` before those of the workers.

    The plan runs ahead of the workers, so the order of arrival would depend on timing.
    """

    def __init__(self, sink: Sink | None) -> None:
        self.counts: StatusCounts = Counter()
        self._sink = sink
        self._encode = make_writer(OutputFormat.CSV, SkipRow).encode
        self._spool = tempfile.SpooledTemporaryFile(_COPY_BLOCK_BYTES)  # noqa: SIM115

    def add_planned(self, skip: Skipped) -> None:
        self.counts["skipped", skip.kind] += 1
        if self._sink:
            self._sink.append(self._encode_skips([skip]))

    def add_read(self, skips: Sequence[Skipped]) -> None:
        if self._sink and skips:
            self._spool.write(self._encode_skips(skips))

    def commit(self) -> None:
        if self._sink:
            self._spool.seek(0)
            while block := self._spool.read(_COPY_BLOCK_BYTES):
                self._sink.append(block)
            self._sink.commit()

    def close(self) -> None:
        self._spool.close()

    def _encode_skips(self, skips: Sequence[Skipped]) -> bytes:
        return self._encode([SkipRow(skip.path, skip.kind, skip.reason) for skip in skips])


class _ProgressBar:
    """A transient progress bar on standard error. It has no refresh thread, as the run forks."""

    def __init__(self, plan: Plan) -> None:
        from rich.console import Console
        from rich.progress import (
            BarColumn,
            Progress,
            TaskProgressColumn,
            TimeElapsedColumn,
            TimeRemainingColumn,
        )

        self._plan = plan
        self._file_counts = plan.count_files()
        self._file_count = 0
        self._next_refresh_time = 0.0
        self._progress = Progress(
            BarColumn(30),
            TaskProgressColumn(),
            "{task.fields[row_count]:,} documents",
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
        )
        self._task_id = self._progress.add_task("", total=None, row_count=0)

    def update(self, row_count: int) -> None:
        """Show the bar, and redraw it if it is due."""
        if time.monotonic() >= self._next_refresh_time:
            self._progress.update(
                self._task_id,
                total=self._count_files(),
                completed=self._plan.begun_file_count,
                row_count=row_count,
                refresh=True,
            )
            self._next_refresh_time = time.monotonic() + _REFRESH_SECONDS
        self._progress.start()

    def close(self) -> None:
        """Erase the bar until the next update."""
        self._progress.stop()

    def _count_files(self) -> int | None:
        """Count for a moment, as a million files take a while. Return the total once known."""
        deadline = time.monotonic() + _COUNTING_SECONDS_PER_REFRESH
        for file_count in self._file_counts:
            self._file_count += file_count
            if time.monotonic() > deadline:
                return None
        # How much of a single table or archive has been read is not known.
        return self._file_count if self._file_count > 1 else None
