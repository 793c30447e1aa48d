"""The data of a run: rows and their counts, tasks and their results, and the limits."""

import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from diachro_fast.errors import ReadStatus
from diachro_fast.estimate import Estimate
from diachro_fast.readers.dispatch import WorkItem
from diachro_fast.readers.document import Document, Skipped

if TYPE_CHECKING:
    from diachro_fast.model.predict import Predictor

StatusCounts = Counter[tuple[str, str]]
"""Counts by group (a key of `_GROUP_LABELS`) and by status or kind of skip."""

GARBLED = "garbled"
UNREAD_PAGES = ("incomplete", "with unread pages")
MISSING_PAGES = ("incomplete", "with missing pages")

_GROUP_LABELS = {
    "done": "{verb}",
    "declined": "read but not dated",
    "unread": "not read",
    "incomplete": "incomplete",
    "skipped": "skipped",
}
_GROUPS_WITH_ROWS = ("done", "declined", "unread")


class Row(NamedTuple):
    """The output of `date` for one document. The fields are the documented columns."""

    id: str
    path: str
    status: str
    year: int | None = None
    low: int | None = None
    high: int | None = None
    confidence: float | None = None
    words: int | None = None
    message: str | None = None
    catalogue_date: str | None = None
    edtf: str | None = None
    year_probability: float | None = None
    day: str | None = None
    day_probability: float | None = None


class BatchOutput(NamedTuple):
    """What a handler returns for a batch of documents.

    Attributes:
        data: Any picklable value that the sink accepts, such as encoded rows.
        counts: The outcomes of the documents, by `get_count_keys`.
        notes: Text for standard error.
    """

    data: Any
    counts: StatusCounts
    notes: str = ""


def estimate_documents(documents: list[Document], predictor: Predictor) -> list[Estimate | None]:
    """Return the estimate of each document, or None for one with an `error_status`.

    If memory runs out, the largest document is marked `too_large` in place, and the rest retried.
    """
    texts = [document.text for document in documents if not document.error_status]
    try:
        estimates = iter(predictor.predict_many(texts))
    except MemoryError:
        largest = max(documents, key=lambda document: document.size)
        if not largest.text:
            raise
        largest.text, largest.error_status = "", ReadStatus.TOO_LARGE
        largest.message = "too large to date in the memory available"
        return estimate_documents(documents, predictor)
    return [None if document.error_status else next(estimates) for document in documents]


def build_rows(
    documents: list[Document], estimates: list[Estimate | None]
) -> tuple[list[Row], StatusCounts]:
    """Return the row of each document, given its estimate, and the counts of their outcomes."""
    rows = list(map(_build_row, documents, estimates, strict=True))
    keys = map(get_count_keys, documents, (row.status for row in rows), strict=True)
    return rows, Counter(chain.from_iterable(keys))


def _build_row(document: Document, estimate: Estimate | None) -> Row:
    if estimate is None:
        return Row(
            document.name,
            document.path,
            str(document.error_status),
            message=document.message,
            catalogue_date=document.catalogue_date,
        )
    message = estimate.message or document.message
    if estimate.message and document.message:
        message = f"{estimate.message}; {document.message}"
    return Row(
        document.name,
        document.path,
        estimate.status,
        estimate.year,
        estimate.low,
        estimate.high,
        estimate.confidence and round(estimate.confidence, 3),
        estimate.words,
        message,
        document.catalogue_date,
        estimate.edtf,
        estimate.year_probability and round(estimate.year_probability, 3),
        estimate.day,
        estimate.day_probability and round(estimate.day_probability, 3),
    )


def get_count_keys(document: Document, status: str) -> list[tuple[str, str]]:
    """Return the keys of `StatusCounts` under which `document`, with a row of `status`, counts."""
    if document.error_status or status == GARBLED:
        return [("unread", status)]
    outcome = ("done" if status == "ok" else "declined", status)
    if document.message:
        return [outcome, UNREAD_PAGES if document.has_unread_pages else MISSING_PAGES]
    return [outcome]


def count_rows(counts: StatusCounts) -> int:
    """Return the number of documents in `counts`, each of which has one row."""
    return sum(count for (group, _), count in counts.items() if group in _GROUPS_WITH_ROWS)


def is_fully_read(counts: StatusCounts) -> bool:
    """Return whether every document in `counts` was read, with all the pages that are present."""
    return not any(key[0] == "unread" or key == UNREAD_PAGES for key in counts)


def format_summary(counts: StatusCounts, verb: str, seconds: float) -> str:
    """Return the closing summary of a run. `verb` labels the successes, such as "dated"."""
    row_count = count_rows(counts)
    lines = [f"{row_count:,} document{'s' * (row_count != 1)} in {seconds:.1f} s"]
    for group, label in _GROUP_LABELS.items():
        kinds = Counter({key[1]: counts[key] for key in sorted(counts) if key[0] == group})
        if kinds:
            total = f"{kinds.total():>9,} {label.format(verb=verb)}"
            details = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
            lines.append(total if group == "done" else f"{total}: {details}")
    return "\n".join(lines)


@dataclass(frozen=True, slots=True)
class PipelineConfig:
    """The sizes and timeouts of a run. None of them changes the rows of an unsharded run.

    Attributes:
        first_task_bytes: Input size of the first task. Tasks start small, so that rows appear at
            once and a small run still uses every core.
        task_bytes: Input size that local tasks grow to.
        max_task_bytes: Input size of Dask tasks, each of which costs the scheduler milliseconds,
            and of local tasks far into a run, where a late finisher matters less.
        batch_bytes: Text size at which a worker calls the handler and sends a result.
        max_unsplit_bytes: A file of up to this size is never split to balance the load.
        max_buffered_bytes: Size of the results that may wait behind one slow task, and of those
            that one Dask task may return.
        max_buffered_tasks: Number of tasks that may wait behind one slow task.
        max_worker_deaths: Number of consecutive deaths, with no progress on a task, that stops
            the run.
        start_method: The `multiprocessing` start method, or None for the fastest available.
        max_unshared_bytes: A larger file may be shared between shards, whatever its name.
        shared_by_all_bytes: With less than this in all tables and archives, every shard reads them.
        partitions_per_shard: Past that size, roughly how many of them one shard reads through.
        row_partitioned_bytes: The first slices of a table or archive, up to this size, go to the
            shards row by row, so that a short one is balanced. Later slices go whole, so that only
            one shard parses each.
        dask_connect_timeout: Seconds to wait for the Dask scheduler.
        dask_first_worker_timeout: Seconds to wait for its first worker.
        dask_no_worker_timeout: Seconds without any worker after which a run stops.
        dask_tasks_per_thread: Number of tasks in flight for each thread of the cluster.
        dask_max_sent_bytes: Total size of the tasks in flight, which may hold slices of a table.
    """

    first_task_bytes: int = 250_000
    task_bytes: int = 4_000_000
    max_task_bytes: int = 16_000_000
    batch_bytes: int = 4_000_000
    max_unsplit_bytes: int = 250_000
    max_buffered_bytes: int = 32_000_000
    max_buffered_tasks: int = 4096
    max_worker_deaths: int = 20
    start_method: str | None = None
    max_unshared_bytes: int = 16_000_000
    shared_by_all_bytes: int = 1 << 28
    partitions_per_shard: int = 32
    row_partitioned_bytes: int = 32_000_000
    dask_connect_timeout: float = 10
    dask_first_worker_timeout: float = 10
    dask_no_worker_timeout: float = 120
    dask_tasks_per_thread: int = 4
    dask_max_sent_bytes: int = 256_000_000


DEFAULT_CONFIG = PipelineConfig()


class Cursor(NamedTuple):
    """A position in a run, which is independent of the number of workers.

    Attributes:
        item_index: Number of work items that are finished.
        record_index: Number of records (documents and skips) that are finished in the next item.
    """

    item_index: int = 0
    record_index: int = 0


class Step(NamedTuple):
    """One action of a worker, the unit to which its death is attributed.

    Attributes:
        cursor: The record that is being read or handled.
        action: "read" advances the reader, which may "open" files or archive members. "handle"
            passes the document to the handler.
        open_index: Number of files already opened for this record.
    """

    cursor: Cursor
    action: Literal["read", "open", "handle"]
    open_index: int = 0


class Task(NamedTuple):
    """Consecutive work items, for one worker.

    Attributes:
        start: The first record to process, which is in `items[0]`.
        items: The work items.
        input_indices: For each item, the index of the input path that it came from.
        fatal_steps: None at first. After a worker's death, the task is *isolated*: the worker
            handles one document at a time and reports each step. This then maps each step that is
            known to kill a worker to the cause of death, and that step yields a `crashed` row.
    """

    start: Cursor
    items: list[WorkItem]
    input_indices: list[int]
    fatal_steps: dict[Step, str] | None = None

    @property
    def end(self) -> Cursor:
        """The cursor after the last item."""
        return Cursor(self.start.item_index + len(self.items))

    def get_remainder(self, cursor: Cursor) -> Task:
        """Return the part of this task from `cursor` on."""
        offset = cursor.item_index - self.start.item_index
        return Task(cursor, self.items[offset:], self.input_indices[offset:], self.fatal_steps)

    def __reduce__(self) -> tuple[Any, ...]:
        # A plain tuple pickles several times faster than a named one, and the parent pickles all.
        return _restore_task, (self.start, list(map(tuple, self.items)), *self[2:])


def _restore_task(start: Cursor, items: list[tuple[Any, ...]], *fields: Any) -> Task:
    return Task(start, list(map(WorkItem._make, items)), *fields)


class BatchResult(NamedTuple):
    """What a worker produced for consecutive records.

    Attributes:
        output: The return value of the handler. Its counts include `skips`.
        end: The cursor after the last record.
        input_checksum: `sum_fingerprints` of the items that begin in this batch.
        input_indices: The indices of the input paths that contributed a document.
        skips: The files that the worker found not to be documents.
        has_crash: Whether the task has a fatal step, so that `--resume` should retry it.
    """

    output: BatchOutput
    end: Cursor
    input_checksum: int = 0
    input_indices: tuple[int, ...] = ()
    skips: tuple[Skipped, ...] = ()
    has_crash: bool = False


def sum_fingerprints(fingerprints: Iterable[int], first_item_index: int) -> int:
    """Return a checksum of consecutive items, from their fingerprints and their indices.

    It is a sum, so that the total over a range of items does not depend on how they were batched.
    """
    pairs = enumerate(fingerprints, first_item_index)
    return sum(zlib.crc32(b"%d:%d" % pair) for pair in pairs)
