"""Sinks, which receive the results of a run in input order, and the choice of an output."""

import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from diachro_fast.errors import OutputError
from diachro_fast.files import (
    STANDARD_STREAM,
    check_output_path,
    get_hidden_path,
    is_regular_file_path,
    replace_atomically,
    translate_write_errors,
)
from diachro_fast.pipeline.plan import Plan
from diachro_fast.pipeline.records import BatchResult, Row, StatusCounts, Task
from diachro_fast.pipeline.writers import (
    FORMAT_BY_SUFFIX,
    AnyRow,
    OutputFormat,
    Writer,
    make_writer,
    read_parquet_columns,
)

_HEAD_BYTES = 1 << 16

type RunTask = Callable[[Task], Iterable[BatchResult]]


class Sink:
    """The base class of sinks. As a context manager, a sink closes itself.

    Attributes:
        counts: The sum of the counts of all results so far.
        is_terminal: Whether it writes to a terminal, where it must not overlap the progress bar.
        is_resumable: Whether `--resume` can continue a run that stops.
    """

    is_terminal = False
    is_resumable = False

    def __init__(self) -> None:
        self.counts: StatusCounts = Counter()

    def get_output_paths(self) -> list[Path | int]:
        """Return the files, as paths or descriptors, that the walk must not read."""
        return []

    def replay_results(self, plan: Plan, run_task: RunTask) -> Iterator[BatchResult]:
        """Advance `plan` past the work of an earlier run, and yield its results without data."""
        return iter(())

    def write(self, result: BatchResult) -> None:
        """Append the data of `result`, and add its counts."""
        self.append(result.output.data)
        self.counts.update(result.output.counts)

    def append(self, data: Any) -> None:
        """Store the data of one batch."""
        raise NotImplementedError

    def commit(self) -> None:
        """Complete the output, after the last batch."""

    def close(self) -> None:
        """Release files and delete temporary ones, whether or not the output was committed."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()


class StreamSink(Sink):
    """Writes `header`, then each batch, to the pipe or device at `path` or to standard output."""

    def __init__(self, path: Path | None = None, header: bytes = b"") -> None:
        super().__init__()
        self._path, self._header = path, header
        self._stream: IO[bytes] = path.open("ab", buffering=0) if path else sys.stdout.buffer
        self.is_terminal = self._stream.isatty()

    def get_output_paths(self) -> list[Path | int]:
        """Return the descriptor, since the stream may be redirected into an input directory."""
        with suppress(OSError):
            return [self._stream.fileno()]
        return []

    def append(self, data: bytes) -> None:
        """Write `data`. The header waits for the first batch, so a rejected run prints nothing."""
        write_all(self._stream, self._header + data)
        self._header = b""

    def commit(self) -> None:
        """Write the header if no batch has."""
        self.append(b"")

    def close(self) -> None:
        """Close the stream, unless it is standard output."""
        if self._path:
            self._stream.close()


class AtomicFileSink(Sink):
    """Collects the rows of `writer` in a temporary file, and replaces `path` only on commit."""

    def __init__(self, path: Path, writer: Writer) -> None:
        super().__init__()
        self._path, self._writer = path, writer
        # It has no name, so that even a killed run leaves nothing behind.
        self._rows = tempfile.TemporaryFile(buffering=0, dir=path.parent)  # noqa: SIM115
        self.append(writer.header)

    def get_output_paths(self) -> list[Path | int]:
        """Return the output and the temporary file."""
        return [self._path, self._rows.fileno()]

    def append(self, data: bytes) -> None:
        """Write `data` to the temporary file."""
        write_all(self._rows, data)

    def commit(self) -> None:
        """Replace the output."""
        save_rows(self._rows, self._path, self._writer)

    def close(self) -> None:
        """Delete the temporary file."""
        self._rows.close()


def write_all(file: IO[bytes], data: bytes) -> None:
    """Write and flush all of `data`, of which an unbuffered `file` may accept only a part."""
    remaining = memoryview(data)
    while remaining:
        remaining = remaining[file.write(remaining) :]
    file.flush()


def open_reader(file: IO[bytes]) -> IO[bytes]:
    """Return a buffered reader of the unbuffered `file`, from its start, that leaves it open."""
    file.seek(0)
    return open(file.fileno(), "rb", closefd=False)


def save_rows(rows: IO[bytes], path: Path, writer: Writer) -> None:
    """Atomically replace `path` with the output that `writer` makes of the encoded `rows`."""
    with (
        replace_atomically(path) as temporary_path,
        temporary_path.open("wb") as output,
        open_reader(rows) as reader,
    ):
        writer.convert(reader, output)


class OutputTarget:
    """Where rows go, and in what format. The constructor checks, and only `open` touches a file.

    Args:
        path: The output file. None or "-" is standard output.
        output_format: The format, or None to infer it from `path`.
        input_paths: The files and directories that the command reads.
        row_type: The named tuple that defines the columns.
        overwrite: Whether an existing file may be replaced.
        resume: Whether to continue an earlier run, or None if the command cannot.
        option: The command-line option that named `path`, for error messages.

    Raises:
        OutputError: If the arguments conflict, or `path` cannot or must not be written.
    """

    def __init__(
        self,
        path: Path | None,
        output_format: OutputFormat | None,
        input_paths: Sequence[str],
        row_type: type[AnyRow] = Row,
        *,
        overwrite: bool,
        resume: bool | None = None,
        option: str = "--output",
    ) -> None:
        self.path = None if path == Path(STANDARD_STREAM) else path
        self.format = output_format or infer_output_format(self.path)
        self.writer = make_writer(self.format, row_type)
        self.columns: tuple[str, ...] = row_type._fields
        self.overwrite, self.resume = overwrite, resume
        self.is_file = self.path is not None and is_regular_file_path(self.path)
        if resume and overwrite:
            raise OutputError("--resume keeps the output and --overwrite replaces it: choose one")
        if (resume or self.format is OutputFormat.PARQUET) and not self.is_file:
            subject = "--resume" if resume else "Parquet"
            raise OutputError(f"{subject} needs a file: add --output FILE")
        if resume and any(map(_is_pipe, input_paths)):
            raise OutputError("cannot resume from a pipe, which may not hold the same text again")
        if self.path:
            check_output_path(
                self.path,
                input_paths,
                # A command that can resume decides on an existing file when it opens the journal.
                overwrite=overwrite or resume is not None,
                option=option,
                is_replaceable=self._is_replaceable,
            )

    def open(self) -> Sink:
        """Return a sink that cannot be resumed.

        Raises:
            OutputError: If the file cannot be opened.
        """
        if self.path is None:
            return StreamSink(None, self.writer.header)
        with translate_write_errors(self.path):
            if self.is_file:
                return AtomicFileSink(self.path, self.writer)
            return StreamSink(self.path, self.writer.header)

    def is_earlier_output(self, path: Path) -> bool:
        """Return whether the file at `path` has the format and the columns of this output."""
        if self.format is OutputFormat.PARQUET:
            return read_parquet_columns(path) == self.columns
        head = _read_head(path)
        if self.writer.header:
            return head.startswith(self.writer.header)
        try:
            return tuple(json.loads(head.partition(b"\n")[0])) == self.columns
        except ValueError, TypeError, RecursionError:
            return False

    def _is_replaceable(self, path: Path) -> bool:
        """Below an input directory, only an earlier output or an empty table is not an input."""
        head = _read_head(path)
        is_header_only = len(head) < _HEAD_BYTES and len(head.splitlines()) < 2
        is_empty = head == b"" or (path.suffix.lower() == ".csv" and is_header_only)
        # A run that was killed may have written only part of its first row.
        return is_empty or self.is_earlier_output(path) or get_journal_path(path).exists()


class SkipRow(NamedTuple):
    """A row of `--skipped`: a file that is not a document, its kind, and what that means."""

    path: str
    kind: str
    reason: str


def infer_output_format(path: Path | None) -> OutputFormat:
    """Return the format for the suffix of `path`, or for standard output if it is None or "-".

    Raises:
        OutputError: If the suffix is unknown.
    """
    if path is None or path == Path(STANDARD_STREAM):
        return OutputFormat.TABLE if sys.stdout.isatty() else OutputFormat.CSV
    if path.suffix and path.suffix.lower() not in FORMAT_BY_SUFFIX:
        raise OutputError(
            f"cannot tell a format from {path.name}: end it in {', '.join(FORMAT_BY_SUFFIX)}, "
            "or add --format"
        )
    return FORMAT_BY_SUFFIX.get(path.suffix.lower(), OutputFormat.CSV)


def get_journal_path(path: Path) -> Path:
    """Return the path of the journal that `--resume` keeps beside the output at `path`."""
    return get_hidden_path(path, "resume")


def _read_head(path: Path) -> bytes:
    with translate_write_errors(path), path.open("rb") as file:
        return file.read(_HEAD_BYTES)


def _is_pipe(path: str) -> bool:
    return path == STANDARD_STREAM or not (is_regular_file_path(path) or os.path.isdir(path))  # noqa: PTH112
