"""What runs in a worker: the execution of a task, and the handlers of `date` and `extract`."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import count, islice
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING, NamedTuple, Self

from diachro_fast.encoding import MojibakeError
from diachro_fast.errors import ClusterError, DiachroError, ReadError, ReadStatus
from diachro_fast.pipeline.records import (
    GARBLED,
    BatchOutput,
    BatchResult,
    Cursor,
    PipelineConfig,
    Row,
    StatusCounts,
    Step,
    Task,
    build_rows,
    estimate_documents,
    get_count_keys,
    sum_fingerprints,
)
from diachro_fast.pipeline.writers import encode_json_lines, escape_unprintable
from diachro_fast.preprocessing import prepare_text
from diachro_fast.readers.dispatch import WorkItem
from diachro_fast.readers.document import Document, ReadOptions, Skipped, make_error_document
from diachro_fast.readers.text import dehyphenate
from diachro_fast.runtime import freeze_gc_after

if TYPE_CHECKING:
    from diachro_fast.model.predict import Predictor

type Handler = Callable[[list[Document]], BatchOutput]
"""Turns a batch of documents into an output. It may be called again on the same documents."""
type StepCallback = Callable[[Step], object]

# Counted for each record besides its text, so that a batch of empty records is bounded too.
_RECORD_OVERHEAD_BYTES = 500
# It has every kind of evidence, so that dating it loads every kernel.
_WARM_UP_TEXT = "Victor Hugo a lu le projet de loi à la chambre, le jeudi 22 novembre 1849. " * 20
# The model treats them as spaces, whereas a terminal would execute them.
_CONTROL_CHARACTERS = re.compile("[\0-\x08\x0b\r-\x1f\x7f-\x9f\ud800-\udfff]")
_load_lock = Lock()


class WorkerSpec(NamedTuple):
    """All that a worker needs to execute the tasks of a run. It must be picklable, and small.

    Attributes:
        create_handler: Called once in the parent under `fork`, once in each spawned worker, and
            once for each task on Dask.
        read_options: How the work items are read.
    """

    create_handler: Callable[[], Handler]
    read_options: ReadOptions


@dataclass(slots=True)
class _Batch:
    documents: list[Document] = field(default_factory=list)
    skips: list[Skipped] = field(default_factory=list)
    input_indices: set[int] = field(default_factory=set)
    size: int = 0


class TaskRunner:
    """Executes tasks in the current process. The constructor creates the handler of `spec`."""

    def __init__(self, spec: WorkerSpec, config: PipelineConfig) -> None:
        self._handler = spec.create_handler()
        self._options = spec.read_options
        self._batch_bytes = config.batch_bytes

    def run_task(self, task: Task, on_step: StepCallback) -> Iterator[BatchResult]:
        """Yield the results of `task` batch by batch, since one item may be a whole archive.

        The last result, and no other, ends at `task.end`. If the task is isolated, each batch is
        one record, and `on_step` is called before each step that could kill this process.
        """
        items = [item.prefetch_files() for item in task.items]
        # Taken before reading, so that `--resume` notices a file that changes in the meantime.
        fingerprints = [item.get_fingerprint() for item in items]
        batch_bytes = self._batch_bytes if task.fatal_steps is None else 0
        batch, start = _Batch(), task.start

        def finish_batch(end: Cursor) -> BatchResult:
            first, stop = (_count_begun_items(cursor) for cursor in (start, end))
            offset = task.start.item_index
            checksum = sum_fingerprints(fingerprints[first - offset : stop - offset], first)
            output = self._handle_documents(batch.documents)
            output.counts.update(("skipped", skip.kind) for skip in batch.skips)
            input_indices, skips = tuple(batch.input_indices), tuple(batch.skips)
            return BatchResult(output, end, checksum, input_indices, skips, bool(task.fatal_steps))

        first_record_index = task.start.record_index
        for item_index, item, input_index in zip(
            count(task.start.item_index), items, task.input_indices
        ):
            if task.fatal_steps is None:
                records = item.read(self._options)
            else:
                tracer = _StepTracer(task.start, task.fatal_steps, on_step, item_index)
                records = tracer.read_item(item, self._options)
            for record_count, record in islice(enumerate(records, 1), first_record_index, None):
                if isinstance(record, Document):
                    batch.documents.append(record)
                    batch.input_indices.add(input_index)
                    batch.size += len(record.text)
                else:
                    batch.skips.append(record)
                batch.size += _RECORD_OVERHEAD_BYTES
                if batch.size >= batch_bytes:
                    end = Cursor(item_index, record_count)
                    yield finish_batch(end)
                    batch, start = _Batch(), end
            first_record_index = 0
        yield finish_batch(task.end)

    def _handle_documents(self, documents: list[Document]) -> BatchOutput:
        """Call the handler. A document that makes it raise is replaced by an error document."""
        try:
            return self._handler(documents)
        except DiachroError, OSError:
            raise
        except Exception:
            pass  # Retried outside this clause, so that a logged traceback is not chained to it.
        return self._handler(list(map(self._replace_if_failing, documents)))

    def _replace_if_failing(self, document: Document) -> Document:
        try:
            self._handler([document])
        except Exception as error:
            return _mark_failed(document, error)
        return document


def _count_begun_items(cursor: Cursor) -> int:
    return cursor.item_index + (cursor.record_index > 0)


def _mark_failed(document: Document, error: Exception) -> Document:
    """Return `document` with the status of `error` in place of its text."""
    failure = make_error_document(document.name, error)
    return replace(document, text="", error_status=failure.error_status, message=failure.message)


class _StepTracer:
    """Reads one item of an isolated task: reports each step, and omits the fatal ones."""

    def __init__(
        self, start: Cursor, fatal_steps: dict[Step, str], on_step: StepCallback, item_index: int
    ) -> None:
        self._start, self._fatal_steps, self._on_step = start, fatal_steps, on_step
        self._cursor = Cursor(item_index)
        self._open_count = 0

    def read_item(self, item: WorkItem, options: ReadOptions) -> Iterator[Document | Skipped]:
        """Yield the records of `item`, with a `crashed` document for each fatal step."""

        def on_open(path: str) -> None:
            self._open_count += 1
            self._begin_step(Step(self._cursor, "open", self._open_count - 1), "reading it")
            if options.on_open:
                options.on_open(path)

        records = item.read(replace(options, on_open=on_open))
        while True:
            try:
                activity = "reading the rest of it" if self._cursor.record_index else "reading it"
                self._begin_step(Step(self._cursor, "read"), activity)
            except ReadError as error:
                yield make_error_document(item.path, error)
                return
            if (record := next(records, None)) is None:
                return
            if isinstance(record, Document):
                try:
                    self._begin_step(Step(self._cursor, "handle"), "handling it")
                except ReadError as error:
                    record = _mark_failed(record, error)
            yield record
            self._cursor = Cursor(self._cursor.item_index, self._cursor.record_index + 1)
            self._open_count = 0

    def _begin_step(self, step: Step, activity: str) -> None:
        if cause := self._fatal_steps.get(step):
            raise ReadError(ReadStatus.CRASHED, f"the process {activity} was stopped by {cause}")
        # A step before the start must never become fatal: that would renumber finished records.
        if step.cursor >= self._start:
            self._on_step(step)


class ModelSpec(NamedTuple):
    """A picklable reference to a model.

    Attributes:
        directory: The model directory, or None for the embedded model.
        years: The first and last year of the estimates, or None for the span of the model.
        fingerprint: The fingerprint that the model must have on every worker.
    """

    directory: Path | None
    years: tuple[int, int] | None
    fingerprint: str

    @classmethod
    def from_directory(cls, directory: Path | None, years: tuple[int, int] | None = None) -> Self:
        """Read only the manifest, since a parent that dates nothing need not load the model.

        Raises:
            ModelError: If `directory` has no valid manifest.
        """
        with freeze_gc_after():
            from diachro_fast.model.persistence import read_fingerprint

        return cls(directory and directory.absolute(), years, read_fingerprint(directory))

    def load(self) -> Predictor:
        """Return the predictor, with its kernels loaded. It is cached in each process.

        Raises:
            ModelError: If the model is missing or damaged.
            YearsError: If `years` does not overlap the span of the model.
            ClusterError: If the model does not have the expected fingerprint.
        """
        with _load_lock:
            return _load_predictor(self)


@lru_cache(maxsize=2)
def _load_predictor(spec: ModelSpec) -> Predictor:
    with freeze_gc_after():
        from diachro_fast.model.predict import Predictor

        predictor = Predictor.load(spec.directory, spec.years)
        predictor.predict(_WARM_UP_TEXT)
    if predictor.fingerprint != spec.fingerprint:
        raise ClusterError(
            f"a worker has another model than this machine ({predictor.fingerprint}, not "
            f"{spec.fingerprint}) in {spec.directory or 'its install'}: give them the same"
        )
    return predictor


def create_date_handler(model: ModelSpec, encode: Callable[[Sequence[Row]], object]) -> Handler:
    """Load `model`, and return a handler whose output data is `encode` of one row per document."""
    predictor = model.load()

    def date_documents(documents: list[Document]) -> BatchOutput:
        rows, counts = build_rows(documents, estimate_documents(documents, predictor))
        return BatchOutput(encode(rows), counts)

    return date_documents


def create_extract_handler(*, as_jsonl: bool) -> Handler:
    """Return a handler whose output data is the text that the model would see, in UTF-8.

    With `as_jsonl`, each document is a JSON line that also has its id, path and status. Otherwise
    the messages go to the notes.
    """

    def extract_documents(documents: list[Document]) -> BatchOutput:
        records = list(map(_extract_record, documents))
        counts: StatusCounts = Counter()
        for document, record in zip(documents, records, strict=True):
            # A blank page has the status "empty", but it was read.
            status = "ok" if record["text"] == "" else str(record["status"])
            counts.update(get_count_keys(document, status))
        if as_jsonl:
            return BatchOutput(encode_json_lines(records), counts)
        texts = "".join(f"{record['text']}\n\n" for record in records if record["text"])
        notes = "".join(
            escape_unprintable(f"{record['path']}: {record['message']}") + "\n"
            for record in records
            if record["message"]
        )
        return BatchOutput(texts.encode(), counts, notes)

    return extract_documents


def _extract_record(document: Document) -> dict[str, str | None]:
    status, message, text = str(document.error_status or "ok"), document.message, None
    try:
        if not document.error_status:
            text = dehyphenate(prepare_text(document.text))
            text = _CONTROL_CHARACTERS.sub(" ", text).strip()
    except MojibakeError as error:
        status, message = GARBLED, str(error)
    if text == "":
        status, message = "empty", "; ".join(filter(None, ("the text has no words", message)))
    return {
        "id": document.name,
        "path": document.path,
        "status": status,
        "message": message,
        "catalogue_date": document.catalogue_date,
        "text": text,
    }
