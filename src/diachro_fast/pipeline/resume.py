"""An output file with a journal beside it, from which a stopped run resumes.

The journal is JSON Lines: the settings of the run, then one checkpoint for each batch. Once a
Parquet output is written, a last line holds its size and checksum.
"""

import json
import os
import time
import zlib
from collections import Counter, deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

from diachro_fast.errors import OutputError, ReadStatus
from diachro_fast.files import get_hidden_path, remove_stale_temporary_files, translate_write_errors
from diachro_fast.pipeline.plan import Plan
from diachro_fast.pipeline.records import (
    UNREAD_PAGES,
    BatchOutput,
    BatchResult,
    Cursor,
    StatusCounts,
    count_rows,
    sum_fingerprints,
)
from diachro_fast.pipeline.sinks import (
    OutputTarget,
    RunTask,
    Sink,
    get_journal_path,
    open_reader,
    save_rows,
    write_all,
)
from diachro_fast.pipeline.writers import OutputFormat, decode_parquet
from diachro_fast.readers.document import Skipped
from diachro_fast.runtime import VERSION

_READ_BLOCK_BYTES = 1 << 20
# Forked workers inherit the lock, and hold it for a moment after their parent is killed.
_LOCK_TIMEOUT_SECONDS = 1
_LOCK_POLL_SECONDS = 0.02
_MISSING = ("unread", str(ReadStatus.MISSING))
_UNREADABLE = ("unread", str(ReadStatus.UNREADABLE))
_RETRYABLE_KEYS = (_MISSING, _UNREADABLE, ("unread", str(ReadStatus.CRASHED)), UNREAD_PAGES)
_RESTART_HINT = "start again with --overwrite"


class _Checkpoint(NamedTuple):
    """The state after one batch: the size and CRC-32 of all rows, and the size of the journal."""

    rows_size: int = 0
    rows_checksum: int = 0
    journal_size: int = 0
    result: BatchResult = BatchResult(BatchOutput(b"", Counter()), Cursor())

    @classmethod
    def from_line(cls, line: bytes, journal_size: int) -> Self:
        size, checksum, counts, end, input_checksum, indices, skips, has_crash = json.loads(line)
        output = BatchOutput(b"", Counter({tuple(key): count for key, count in counts}))
        skips = tuple(Skipped(*skip) for skip in skips)
        result = BatchResult(output, Cursor(*end), input_checksum, indices, skips, has_crash)
        return cls(size, checksum, journal_size, result)


class JournaledFileSink(Sink):
    """Appends rows to the file of `target`, and records each batch in its journal.

    Parquet cannot be appended to, so its rows go to a hidden file that `commit` converts.

    A resumed run never deletes a byte that it cannot account for. The rows up to the last
    checkpoint must have its checksum. Any further bytes, left by a kill or added by hand, stay in
    place and must equal what the run writes next.

    Args:
        target: The output, which must be a regular file.
        settings: What a resumed run must share with the run that it continues.
        write: Writes bytes to the rows or to the journal.

    Raises:
        OutputError: If the output exists and may not be replaced, another run is writing it, or
            it cannot be resumed. Later calls may also find that it cannot.
    """

    is_resumable = True

    def __init__(
        self,
        target: OutputTarget,
        settings: Mapping[str, Any],
        write: Callable[[IO[bytes], bytes], None] = write_all,
    ) -> None:
        super().__init__()
        assert target.path is not None
        self._path, self._writer, self._write = target.path, target.writer, write
        self._is_parquet = target.format is OutputFormat.PARQUET
        self._rows_path = get_hidden_path(self._path, "rows") if self._is_parquet else self._path
        self._journal_path = get_journal_path(self._path)
        self._settings = {
            "release": VERSION,
            "columns": ",".join(target.columns),
            "--format": target.format,
            **settings,
        }
        self._checkpoint = _Checkpoint()
        # How many bytes of rows follow the checkpoint, and how many the journal records in all.
        self._unverified_size = self._journaled_size = 0
        # Whether the Parquet file holds exactly the rows, which are then only a temporary copy.
        self._is_converted = False
        self._check_existing_files(target)
        with translate_write_errors(self._path), ExitStack() as stack:
            self._journal = stack.enter_context(self._journal_path.open("a+b", buffering=0))
            _lock_journal(self._journal, self._path)
            is_resumed = bool(target.resume) and self._check_journal()
            self._rows = stack.enter_context(self._rows_path.open("a+b", buffering=0))
            self._exit_stack = stack.pop_all()
        try:
            with translate_write_errors(self._path):
                if is_resumed:
                    self._restore_checkpoint()
                else:
                    self._start_journal()
        except BaseException:
            self.close()
            raise

    def get_output_paths(self) -> list[Path | int]:
        """Return the output, the rows and the journal."""
        return [self._path, self._rows_path, self._journal_path]

    def replay_results(self, plan: Plan, run_task: RunTask) -> Iterator[BatchResult]:
        """Check the finished input against the journal, and yield the results that still hold.

        If a `crashed`, `missing` or `unreadable` document can now be read, the rows from there on
        are dropped, for the run to write them again.
        """
        last_checkpoint = self._checkpoint
        with open_reader(self._journal) as journal:
            previous = _Checkpoint(journal_size=len(journal.readline()))
            for span in _group_into_spans(_read_checkpoints(journal, last_checkpoint.rows_size)):
                is_last = span[-1].journal_size == last_checkpoint.journal_size
                if _must_redo(previous, span, is_last, plan, run_task):
                    self._roll_back(previous)
                    break
                previous = span[-1]
                plan.advance_cursor(previous.result.end)
                for checkpoint in span:
                    self.counts.update(checkpoint.result.output.counts)
                    yield checkpoint.result
        if not self._checkpoint.rows_size and self._writer.header:
            self.write(BatchResult(BatchOutput(self._writer.header, Counter()), Cursor()))

    def write(self, result: BatchResult) -> None:
        """Record `result` in the journal, then append its rows."""
        data, previous = result.output.data, self._checkpoint
        overlap_size = min(len(data), self._unverified_size)
        if overlap_size:
            self._rows.seek(previous.rows_size)
            if self._rows.read(overlap_size) != data[:overlap_size]:
                raise self._make_edit_error()
        size, checksum = previous.rows_size + len(data), zlib.crc32(data, previous.rows_checksum)
        self._append_to_journal([size, checksum, list(result.output.counts.items()), *result[1:]])
        try:
            self._write(self._rows, data[overlap_size:])
        except OSError:
            with suppress(OSError):  # Leave no partial row on a full disk.
                self._rows.truncate(previous.rows_size + overlap_size)
            raise
        self._checkpoint = self._checkpoint._replace(rows_size=size, rows_checksum=checksum)
        self._unverified_size -= overlap_size
        self.counts.update(result.output.counts)

    def commit(self) -> None:
        """Check that the file has no further rows, and write a Parquet output."""
        if self._unverified_size:
            raise self._make_edit_error()
        if self._is_parquet and not self._is_converted:
            remove_stale_temporary_files(self._path)
            save_rows(self._rows, self._path, self._writer)
            self._append_to_journal({"converted": _summarize_file(self._path)})
            self._is_converted = True

    def close(self) -> None:
        """Close the files, and delete the rows of a finished Parquet output."""
        self._rows.close()
        if self._is_converted:
            self._rows_path.unlink(missing_ok=True)
        self._exit_stack.close()

    def _check_existing_files(self, target: OutputTarget) -> None:
        path = self._path
        if not (target.resume or target.overwrite) and (path.exists() or self._rows_path.exists()):
            state = "exists" if path.exists() else "was begun by an earlier run"
            raise OutputError(
                f"{path} {state}: add --resume to go on, or --overwrite to replace it"
            )
        if target.resume and _has_data(path) and not self._journal_path.exists():
            raise self._make_no_journal_error()

    def _check_journal(self) -> bool:
        """Return whether there is a run to resume, after checking that its settings match."""
        if not (_has_data(self._rows_path) or _has_data(self._path)):
            return False
        with open_reader(self._journal) as journal:
            first_line, last_line = journal.readline(), b"".join(deque(journal, maxlen=1))
        try:
            recorded = dict(json.loads(first_line))
        except (ValueError, TypeError) as error:
            raise self._make_no_journal_error() from error
        if any(recorded.get(name) != self._settings[name] for name in ("release", "columns")):
            raise OutputError(
                f"cannot resume: {self._path} was begun by another release, or with other columns. "
                f"Its rows are intact: keep them, and choose another --output, or {_RESTART_HINT}"
            )
        for name, value in self._settings.items():
            if recorded.get(name) != value:
                raise OutputError(
                    f"cannot resume: the run that began {self._path} had a different {name} "
                    f"({recorded.get(name)}, not {value}); use the same, or --overwrite"
                )
        if last_line.startswith(b'{"converted"') and last_line.endswith(b"\n"):
            if not self._path.exists():
                return False
            if last_line != _encode_line({"converted": _summarize_file(self._path)}):
                raise self._make_edit_error()
            self._is_converted = True
        return True

    def _start_journal(self) -> None:
        """Start a new run. The rows go first, so that a kill leaves none without a journal."""
        self._rows.truncate(0)
        self._append_to_journal(self._settings)

    def _restore_checkpoint(self) -> None:
        """Find the last checkpoint that the rows reach, and check the rows against it."""
        if self._is_converted:
            self._rows.truncate(0)
            for data in decode_parquet(self._path):
                self._write(self._rows, data)
        size = os.fstat(self._rows.fileno()).st_size
        with open_reader(self._journal) as journal:
            self._checkpoint = _Checkpoint(journal_size=len(journal.readline()))
            for checkpoint in _read_checkpoints(journal):
                self._journaled_size = checkpoint.rows_size
                if checkpoint.rows_size > size:
                    break
                self._checkpoint = checkpoint
        self._unverified_size = size - self._checkpoint.rows_size
        checksum = _compute_checksum(self._rows, self._checkpoint.rows_size)
        if checksum != self._checkpoint.rows_checksum:
            raise self._make_edit_error()

    def _roll_back(self, checkpoint: _Checkpoint) -> None:
        """Drop what follows `checkpoint`, unless the rows go past all that the journal records."""
        if self._checkpoint.rows_size + self._unverified_size > self._journaled_size:
            raise self._make_edit_error()
        self._rows.truncate(checkpoint.rows_size)
        self._journal.truncate(checkpoint.journal_size)
        self._checkpoint, self._unverified_size, self._is_converted = checkpoint, 0, False

    def _append_to_journal(self, record: object) -> None:
        """Write `record` after the current checkpoint, in place of any later lines."""
        line, size = _encode_line(record), self._checkpoint.journal_size
        if os.fstat(self._journal.fileno()).st_size > size:
            self._journal.truncate(size)
        self._is_converted = False
        self._write(self._journal, line)
        self._checkpoint = self._checkpoint._replace(journal_size=size + len(line))

    def _make_edit_error(self) -> OutputError:
        return OutputError(
            f"cannot resume: {self._path} was changed after the run wrote it, and is left as it "
            f"is; undo the change, or {_RESTART_HINT}"
        )

    def _make_no_journal_error(self) -> OutputError:
        return OutputError(
            f"cannot resume: there is no record of the run that wrote {self._path}; {_RESTART_HINT}"
        )


def _read_checkpoints(
    journal: IO[bytes], max_rows_size: int | None = None
) -> Iterator[_Checkpoint]:
    """Yield the checkpoints from the position of `journal`, up to any line that is not one."""
    journal_size = journal.tell()
    for line in journal:
        journal_size += len(line)
        try:
            checkpoint = _Checkpoint.from_line(line, journal_size)
        except ValueError, TypeError:
            return
        is_past_rows = max_rows_size is not None and checkpoint.rows_size > max_rows_size
        if is_past_rows or not line.endswith(b"\n"):  # A kill may have cut the last line short.
            return
        yield checkpoint


def _group_into_spans(checkpoints: Iterator[_Checkpoint]) -> Iterator[list[_Checkpoint]]:
    """Group `checkpoints` into spans of whole work items. The last may end within an item."""
    span = []
    for checkpoint in checkpoints:
        span.append(checkpoint)
        if not checkpoint.result.end.record_index:
            yield span
            span = []
    if span:
        yield span


def _must_redo(
    previous: _Checkpoint, span: list[_Checkpoint], is_last: bool, plan: Plan, run_task: RunTask
) -> bool:
    """Return whether the run must go back to `previous`, the checkpoint before `span`.

    A doubtful span is first run on trial, so that a document that always crashes or is still
    missing does not cause all later work to be repeated at every resumption.

    Raises:
        OutputError: If the input of `span` has changed, and redoing it could lose rows.
    """
    results = [checkpoint.result for checkpoint in span]
    counts: StatusCounts = sum((result.output.counts for result in results), Counter())
    task = plan.peek_task(results[-1].end)
    fingerprints = [item.get_fingerprint() for item in task.items]
    checksum = sum_fingerprints(fingerprints, task.start.item_index)
    is_changed = checksum != sum(result.input_checksum for result in results)
    has_crash = any(result.has_crash for result in results)
    if has_crash and not is_changed and results[-1].end.record_index:
        return True  # The finished part of the last item cannot be read again without a crash.
    # A path that the walk still cannot find has fingerprint 0, and needs no trial.
    may_have_appeared = counts[_MISSING] > (0 if is_changed else fingerprints.count(0))
    may_improve = has_crash or may_have_appeared or _UNREADABLE in counts
    if may_improve or (is_changed and is_last):
        new_counts: StatusCounts = Counter()
        unmatched_size, checksum = span[-1].rows_size - previous.rows_size, previous.rows_checksum
        for result in run_task(task):
            new_counts.update(result.output.counts)
            prefix = result.output.data[:unmatched_size]
            unmatched_size, checksum = unmatched_size - len(prefix), zlib.crc32(prefix, checksum)
        if may_improve and _count_final_rows(new_counts) > _count_final_rows(counts):
            return True
        if is_changed and is_last and checksum == span[-1].rows_checksum:
            return True  # The input was only extended.
    if is_changed:
        raise OutputError(
            "cannot resume: files were added, removed, renamed or changed since the run began; "
            + _RESTART_HINT
        )
    return False


def _count_final_rows(counts: StatusCounts) -> int:
    """Return the number of rows that a retry could not improve."""
    return count_rows(counts) - sum(counts[key] for key in _RETRYABLE_KEYS)


def _lock_journal(journal: IO[bytes], output_path: Path) -> None:
    from filelock import lock_descriptor

    deadline = time.monotonic() + _LOCK_TIMEOUT_SECONDS
    with suppress(OSError):  # Some cluster file systems have no locks.
        while not lock_descriptor(journal.fileno(), blocking=False):
            if time.monotonic() > deadline:
                raise OutputError(f"another run is writing {output_path}")
            time.sleep(_LOCK_POLL_SECONDS)


def _encode_line(record: object) -> bytes:
    # Not orjson, which rejects the surrogates that stand for the undecodable bytes of a path.
    return json.dumps(record).encode() + b"\n"


def _has_data(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


def _summarize_file(path: Path) -> tuple[int, int]:
    """Return the size and the CRC-32 of the file at `path`."""
    size = path.stat().st_size
    with path.open("rb", buffering=0) as file:
        return size, _compute_checksum(file, size)


def _compute_checksum(file: IO[bytes], size: int) -> int:
    """Return the CRC-32 of the first `size` bytes of `file`."""
    file.seek(0)
    checksum = 0
    while block := file.read(min(size, _READ_BLOCK_BYTES)):
        checksum, size = zlib.crc32(block, checksum), size - len(block)
    return checksum
