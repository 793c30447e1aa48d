"""The pipeline sink of `audit`, and the columns that it writes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

from diachro_fast.audit.auditor import Auditor
from diachro_fast.audit.store import AuditStore
from diachro_fast.audit.verdicts import AuditResult
from diachro_fast.pipeline.records import Row
from diachro_fast.pipeline.sinks import OutputTarget, Sink
from diachro_fast.pipeline.writers import AnyRow, OutputFormat

_WRITE_BATCH_SIZE = 2000
_ROW_SPLIT = Row._fields.index("year_probability")
_RESULT_SPLIT = AuditResult._fields.index("catalogue_edtf")


def _order_columns[T](row: Sequence[T], result: Sequence[T]) -> list[T]:
    """Interleave the fields of a `Row` and an `AuditResult`: a column never changes position."""
    return [*row[:_ROW_SPLIT], *result[:_RESULT_SPLIT], *row[_ROW_SPLIT:], *result[_RESULT_SPLIT:]]


def _make_row_type(name: str, columns: list[tuple[str, Any]]) -> Any:
    return NamedTuple(name, columns)


_ROW_COLUMNS = list(Row.__annotations__.items())
_AuditRow = _make_row_type(
    "AuditRow", _order_columns(_ROW_COLUMNS, list(AuditResult.__annotations__.items()))
)
_TableRow = _make_row_type(
    "TableRow", [*_ROW_COLUMNS, ("verdict", str), ("plausibility", str), ("read_as", str)]
)


class AuditSink(Sink):
    """Collects the batches of a run in `store`, and writes the sorted rows on commit.

    Args:
        store: An empty store.
        target: The output for the rows, with the row type that `get_row_type` returns.
        unmatched_target: The output for `UnmatchedRow`s, if any.
        auditor: Audits each batch here, if the workers only date it. Otherwise None.
        excluded_paths: Other files that the walk must not read: the catalogue and the page.
        write_reports: Called last in `commit`.

    Raises:
        OutputError: If an output cannot be opened.
    """

    def __init__(
        self,
        store: AuditStore,
        target: OutputTarget,
        unmatched_target: OutputTarget | None,
        *,
        auditor: Auditor | None,
        excluded_paths: Sequence[Path],
        write_reports: Callable[[], None],
    ) -> None:
        super().__init__()
        self._store, self._auditor = store, auditor
        self._excluded_paths, self._write_reports = excluded_paths, write_reports
        self._target, self._unmatched_target = target, unmatched_target
        with ExitStack() as stack:
            self._sinks = {
                output: stack.enter_context(output.open())
                for output in (target, unmatched_target)
                if output
            }
            self._exit_stack = stack.pop_all()

    def get_output_paths(self) -> list[Path | int]:
        """Return the outputs and the excluded paths."""
        output_paths = (path for sink in self._sinks.values() for path in sink.get_output_paths())
        return [*output_paths, *self._excluded_paths]

    def append(self, data: Any) -> None:
        """Store `data`, the output of the handler for one batch."""
        self._store.add(self._auditor.audit_batch(data) if self._auditor else data)

    def commit(self) -> None:
        """Write the rows, the unmatched records and the reports."""
        self._store.finish_join()
        is_table = self._target.format is OutputFormat.TABLE
        build_row = _build_table_row if is_table else _build_audit_row
        try:
            self._write_rows(self._target, (build_row(*pair) for pair in self._store.iter_rows()))
        except OSError:
            # After `audit | head`, the files that were asked for must still be written.
            self._write_other_outputs()
            raise
        self._write_other_outputs()

    def close(self) -> None:
        """Close the outputs."""
        self._exit_stack.close()

    def _write_other_outputs(self) -> None:
        if self._unmatched_target:
            self._write_rows(self._unmatched_target, self._store.iter_unmatched())
        self._write_reports()

    def _write_rows(self, target: OutputTarget, rows: Iterator[AnyRow]) -> None:
        sink = self._sinks[target]
        for batch in batched(rows, _WRITE_BATCH_SIZE, strict=False):
            sink.append(target.writer.encode(batch))
        sink.commit()


def get_row_type(output_format: OutputFormat) -> type[AnyRow]:
    """Return the named tuple of the columns of `audit` in `output_format`. A table has fewer."""
    return _TableRow if output_format is OutputFormat.TABLE else _AuditRow


def _build_audit_row(row: Row, result: AuditResult) -> AnyRow:
    return _AuditRow(*_order_columns(row, result))


def _build_table_row(row: Row, result: AuditResult) -> AnyRow:
    """Move the reason and the proposal into the message, which follows the document's name."""
    remarks = (
        result.reason,
        result.manifest_date and f"manifest: {result.manifest_date}",
        result.proposal and f"proposed: {result.proposal}",
        row.message,
    )
    row = row._replace(message="; ".join(filter(None, remarks)))
    percentage = None if result.plausibility is None else f"{result.plausibility:.1%}"
    return _TableRow(*row, result.verdict, percentage, result.catalogue_edtf)
