"""Parquet, streamed a few rows at a time.

Arrow can start reading only at a row group. So each row group of a file on disk is a slice that any
process can read. A group that would unbalance the workers is decoded here instead, in batches.
"""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.readers.document import Document, LazySlice, ReadOptions, make_error_document
from diachro_fast.readers.limits import MB, ROW_COST, ByteBudget, Limits, make_size_error
from diachro_fast.readers.streams import OpenStream
from diachro_fast.readers.tables import ColumnSelection, find_columns, make_row_document

_MAX_BATCH_ROWS = 256
_TARGET_BATCH_BYTES = MB
_READ_BUFFER_BYTES = 1 << 20
_SMALL_GROUP_BYTES = 32 * MB
# A larger group is not split if the groups after it can keep this many other workers busy.
_ASSUMED_WORKER_COUNT = 8

# The footer of the last file opened. It describes every row group, so it is slow to parse for each.
_footer_cache: dict[tuple[int, ...], Any] = {}


class _RowGroup(NamedTuple):
    """A row group of the file at `path`, and the columns to read from it."""

    path: str
    group_index: int
    first_row_number: int
    columns: ColumnSelection


def read_parquet(
    stream: OpenStream, options: ReadOptions, budget: ByteBudget
) -> Iterator[Document | LazySlice]:
    """Yield the rows of a Parquet file as slices, and an error document for each damaged group.

    Raises:
        ReadError: If the footer is invalid, there is no text column, or a limit is exceeded.
    """
    path, source = stream.entry.path, stream.get_seekable_source()
    # Opened here, because Arrow takes some paths for URLs and rejects others.
    with Path(source).open("rb") if isinstance(source, str) else source as file:
        table, names = _open_table(file, stream.is_on_disk)
        columns = find_columns(names, options)
        footer = table.metadata
        # Consumed in advance, so that a bomb of tiny rows is rejected before any is read.
        budget.consume(ROW_COST * footer.num_rows)
        group_shapes = [
            (footer.row_group(index).num_rows, _measure_group(table, index, columns))
            for index in range(footer.num_row_groups)
        ]
        remaining_size, row_number = sum(size for _, size in group_shapes), 1
        # Dictionary encoding makes a group larger than the footer says, so each gets a surplus.
        surplus_per_row = (budget.remaining - remaining_size) // max(footer.num_rows, 1)
        for group_index, (row_count, size) in enumerate(group_shapes):
            group = _RowGroup(path, group_index, row_number, columns)
            remaining_size -= size
            row_number += row_count
            cost, group_budget = max(size, ROW_COST * row_count), size + surplus_per_row * row_count
            is_small = cost <= max(_SMALL_GROUP_BYTES, remaining_size // _ASSUMED_WORKER_COUNT)
            fits_budget = 0 <= size <= group_budget <= budget.remaining
            if row_count and stream.is_on_disk and is_small and fits_budget:
                budget.consume(group_budget)
                yield LazySlice(path, cost, partial(_read_group, group, group_budget))
            elif row_count:
                yield from _split_group(table, group, budget, options.limits)


def _open_table(file: BinaryIO, is_on_disk: bool) -> tuple[Any, tuple[str, ...]]:
    """Return the `ParquetFile` for `file`, and its column names."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    cache_key: tuple[int, ...] = ()
    if is_on_disk:
        status = os.fstat(file.fileno())
        cache_key = (status.st_dev, status.st_ino, status.st_size, status.st_ctime_ns)
    footer = _footer_cache.get(cache_key)
    try:
        table = pq.ParquetFile(
            file,
            metadata=footer,
            buffer_size=_READ_BUFFER_BYTES,
            pre_buffer=False,
            # Spark's timestamps. In nanoseconds, the default, dates before 1677 overflow.
            coerce_int96_timestamp_unit="ms",
        )
        names = tuple(table.schema_arrow.names)
    except (pa.ArrowException, OSError, UnicodeError) as error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None):
            raise
        message = "the Parquet file is cut short or damaged: it has no valid footer"
        raise ReadError(ReadStatus.TRUNCATED, message) from error
    if cache_key and footer is None:
        _footer_cache.clear()
        _footer_cache[cache_key] = table.metadata
    return table, names


def _read_group(
    group: _RowGroup, budget_bytes: int, options: ReadOptions
) -> Iterator[Document | LazySlice]:
    with Path(group.path).open("rb") as file:
        budget = ByteBudget(budget_bytes, options.limits)
        table, _ = _open_table(file, is_on_disk=True)
        yield from _split_group(table, group, budget, options.limits)


def _split_group(
    table: Any, group: _RowGroup, budget: ByteBudget, limits: Limits
) -> Iterator[Document | LazySlice]:
    """Decode `group`, and yield a slice for each batch of its rows."""
    import pyarrow as pa

    metadata, row_number = table.metadata.row_group(group.group_index), group.first_row_number
    try:
        chunks = _select_chunks(table, group.group_index, group.columns)
        batch_size = _choose_batch_size(chunks, metadata.num_rows, limits)
        for batch in table.iter_batches(
            batch_size, [group.group_index], group.columns.get_names(), use_threads=False
        ):
            size = batch.get_total_buffer_size()
            budget.consume(size)
            parse = partial(_convert_batch, batch, row_number, group)
            yield LazySlice(group.path, size + ROW_COST * len(batch), parse)
            row_number += len(batch)
    except (OSError, pa.ArrowException) as error:
        last_row_number = group.first_row_number + metadata.num_rows - 1
        message = f"rows {row_number} to {last_row_number} are damaged: {error}"
        yield make_error_document(group.path, ReadError(ReadStatus.DAMAGED, message), row_number)


def _select_chunks(table: Any, group_index: int, columns: ColumnSelection) -> list[Any]:
    """Return the metadata of `columns` in a row group, or raise Arrow's error if it is invalid."""
    names, metadata = columns.get_names(), table.metadata.row_group(group_index)
    indices = [index for index, column in enumerate(table.schema) if column.path in names]
    # On invalid metadata, `metadata.column` aborts the process, whereas reading no rows raises.
    next(table.reader.iter_batches(0, [group_index], indices, use_threads=False), None)
    return list(map(metadata.column, indices))


def _measure_group(table: Any, group_index: int, columns: ColumnSelection) -> int:
    import pyarrow as pa

    try:
        return _sum_sizes(_select_chunks(table, group_index, columns))
    except OSError, pa.ArrowException:  # `_split_group` reports it
        return 0


def _sum_sizes(chunks: list[Any]) -> int:
    return sum(chunk.total_uncompressed_size for chunk in chunks)


def _choose_batch_size(chunks: list[Any], row_count: int, limits: Limits) -> int:
    """Return the rows to decode at once, or raise ReadError if even one would be too large."""
    row_size = _sum_sizes(chunks) // max(row_count, 1) + 1
    if row_size > limits.max_text_bytes or any(_is_bomb(chunk, limits) for chunk in chunks):
        raise make_size_error("a row, or what a column decompresses to,", limits.max_text_bytes)
    # In the worst case, every row of a batch is one entry as long as its whole dictionary.
    dictionary_size = sum(map(_estimate_dictionary_size, chunks)) + 1
    max_safe_rows = 2 * limits.max_text_bytes // dictionary_size
    return min(_MAX_BATCH_ROWS, _TARGET_BATCH_BYTES // row_size, max_safe_rows) or 1


def _estimate_dictionary_size(chunk: Any) -> int:
    """The footer gives only the compressed size of a dictionary."""
    if not chunk.has_dictionary_page:
        return 0
    size = max(chunk.data_page_offset - chunk.dictionary_page_offset, 0)
    return int(size * chunk.total_uncompressed_size // max(chunk.total_compressed_size, 1))


def _is_bomb(chunk: Any, limits: Limits) -> bool:
    """Arrow decompresses a whole page before any budget can count it."""
    max_size = limits.max_text_bytes + limits.max_expansion_ratio * chunk.total_compressed_size
    return bool(chunk.total_uncompressed_size > max_size)


def _convert_batch(
    batch: Any, first_row_number: int, group: _RowGroup, options: ReadOptions
) -> Iterator[Document]:
    names = batch.schema.names
    rows = zip(*map(_convert_column, batch.columns), strict=True)
    for row_number, cells in enumerate(rows, first_row_number):
        row = dict(zip(names, cells, strict=True))
        yield make_row_document(group.path, row_number, row, group.columns, options)


def _convert_column(column: Any) -> list[Any]:
    """Convert `column` to Python values, so that one invalid cell does not fail the others."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    binary_types = {
        pa.string().id: pa.binary(),
        pa.large_string().id: pa.large_binary(),
        pa.string_view().id: pa.binary_view(),
    }
    if column.type.id in binary_types:  # decoded later, cell by cell
        return column.view(binary_types[column.type.id]).to_pylist()
    return list(map(_convert_scalar, column))


def _convert_scalar(scalar: Any) -> Any:
    """Return the value of `scalar`, or the error if Python cannot represent it."""
    try:
        return scalar.as_py()
    except (OverflowError, ValueError) as error:
        return error
