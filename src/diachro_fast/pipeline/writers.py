"""Rows encoded as a terminal table, CSV, JSON Lines or Parquet. User text stays inert in each."""

import csv
import io
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO, Any, NamedTuple, get_args, get_type_hints

import orjson

from diachro_fast.pipeline.records import Row

# Control characters, bidirectional marks, and the surrogates of a path's undecodable bytes.
_UNPRINTABLE = re.compile("[\0-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")
# A spreadsheet in a French locale also starts a cell at each semicolon.
_FORMULA_START = re.compile(r"(?:^|(?<=;))(?=[\s\"]*[-=+@＝＋－＠].)")
_SAFE_INITIALS = frozenset("abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._")
_TRUSTED_COLUMNS = ("status", "edtf", "day")
_TABLE_TEMPLATE = "{:<4}  {:<9}  {:>6}  {:>9}  {:<10}  {:<11}  {:<40}  {:<12}  {:>7}  {:<10}  {:>6}"
_TABLE_HEADER = (
    *("year", "90% range", "±5 yrs", "words", "catalogue", "status", "document", "edtf"),
    *("P(year)", "day", "P(day)"),
)
_MIN_EXTRA_COLUMN_WIDTH = 12
_PARQUET_ROWS_PER_GROUP = 20_000

AnyRow = Any
"""A named tuple. For a terminal table, its first fields must be those of `Row`."""


class OutputFormat(StrEnum):
    """The values of `--format`."""

    TABLE = "table"
    CSV = "csv"
    JSONL = "jsonl"
    PARQUET = "parquet"


FORMAT_BY_SUFFIX = {
    ".csv": OutputFormat.CSV,
    ".jsonl": OutputFormat.JSONL,
    ".ndjson": OutputFormat.JSONL,
    ".parquet": OutputFormat.PARQUET,
    ".txt": OutputFormat.TABLE,
}


class Writer(NamedTuple):
    """The picklable encoder of one format.

    Attributes:
        header: The bytes before the first row.
        encode: Encodes a batch of rows, to be appended to the earlier batches.
        convert: Reads the header and all encoded rows from one file, and writes the output to
            another. Only Parquet, which cannot be appended to, does more than copy.
    """

    header: bytes
    encode: Callable[[Sequence[AnyRow]], bytes]
    convert: Callable[[IO[bytes], IO[bytes]], None] = shutil.copyfileobj


def make_writer(output_format: OutputFormat, row_type: type[AnyRow] = Row) -> Writer:
    """Return the writer of `row_type`, whose fields are `str`, `int`, `float`, `bool` or None."""
    types = {name: (get_args(hint) or [hint])[0] for name, hint in get_type_hints(row_type).items()}
    if output_format is OutputFormat.TABLE:
        extra_names = row_type._fields[len(Row._fields) :]
        widths = (max(len(name), _MIN_EXTRA_COLUMN_WIDTH) for name in extra_names)
        template = "".join(f"{{:<{width}}}  " for width in widths) + _TABLE_TEMPLATE
        header = template.format(*extra_names, *_TABLE_HEADER)
        return Writer(f"{header}\n".encode(), partial(_encode_table, template))
    if output_format is OutputFormat.CSV:
        is_user_text = [
            issubclass(column_type, str) and name not in _TRUSTED_COLUMNS
            for name, column_type in types.items()
        ]
        return Writer(f"{','.join(types)}\n".encode(), partial(_encode_csv, is_user_text))
    if output_format is OutputFormat.PARQUET:
        return Writer(b"", _encode_jsonl, partial(_convert_to_parquet, types))
    return Writer(b"", _encode_jsonl)


def escape_unprintable(text: str) -> str:
    """Return `text` with control characters and undecodable bytes as backslash escapes."""
    return text if text.isprintable() else _UNPRINTABLE.sub(_escape_character, text)


def _escape_character(match: re.Match[str]) -> str:
    if "\udc80" <= match[0] <= "\udcff":
        return f"\\x{ord(match[0]) & 0xFF:02x}"
    return ascii(match[0])[1:-1]


def _encode_table(template: str, rows: Sequence[AnyRow]) -> bytes:
    """Extra columns come first, since they are the purpose of the command that adds them."""
    lines = []
    for row in rows:
        name = row.id if row.id.startswith(row.path) else f"{row.id} in {row.path}"
        is_dated = row.year is not None and row.confidence is not None
        estimate_cells = (row.year, f"{row.low}-{row.high}", f"{row.confidence or 0:.0%}")
        extra_values = row[len(Row._fields) :]
        cells = (
            *("" if value is None else escape_unprintable(str(value)) for value in extra_values),
            *(estimate_cells if is_dated else ("", "", "")),
            "" if row.words is None else f"{row.words:,}",
            escape_unprintable(row.catalogue_date or ""),
            row.status,
            escape_unprintable(f"{name}: {row.message}" if row.message else name),
            row.edtf or "",
            "" if row.year_probability is None else f"{row.year_probability:.0%}",
            row.day or "",
            "" if row.day_probability is None else f"{row.day_probability:.0%}",
        )
        lines.append(f"{template.format(*cells).rstrip()}\n")
    return "".join(lines).encode()


def _encode_csv(is_user_text: list[bool], rows: Sequence[AnyRow]) -> bytes:
    columns = zip(zip(*rows, strict=True), is_user_text, strict=False)
    escaped = (map(_escape_cell, column) if is_text else column for column, is_text in columns)
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows(zip(*escaped, strict=True))
    return buffer.getvalue().encode()


def _escape_cell(text: str | None) -> str | None:
    """Insert an apostrophe wherever a spreadsheet would see the start of a formula."""
    if not text or (text[0] in _SAFE_INITIALS and ";" not in text and text.isprintable()):
        return text
    return _FORMULA_START.sub("'", escape_unprintable(text))


def encode_json_lines(records: Iterable[Mapping[str, Any]]) -> bytes:
    """Return one line of JSON for each of `records`, with lone surrogates as backslash escapes."""
    return b"".join(map(_encode_json_line, records))


def _encode_json_line(record: Mapping[str, Any]) -> bytes:
    try:
        return orjson.dumps(record, option=orjson.OPT_APPEND_NEWLINE)
    except orjson.JSONEncodeError:
        escaped = {
            key: _SURROGATE.sub(_escape_character, value) if isinstance(value, str) else value
            for key, value in record.items()
        }
        return orjson.dumps(escaped, option=orjson.OPT_APPEND_NEWLINE)


def _encode_jsonl(rows: Sequence[AnyRow]) -> bytes:
    return encode_json_lines(row._asdict() for row in rows)


def _convert_to_parquet(types: Mapping[str, type], lines: IO[bytes], output: IO[bytes]) -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    arrow_types = {int: pa.int32(), float: pa.float64(), bool: pa.bool_()}
    schema = pa.schema({name: arrow_types.get(types[name], pa.string()) for name in types})
    with pq.ParquetWriter(output, schema) as writer:
        while rows := list(map(orjson.loads, islice(lines, _PARQUET_ROWS_PER_GROUP))):
            writer.write_table(pa.Table.from_pylist(rows, schema))


def read_parquet_columns(path: Path) -> tuple[str, ...] | None:
    """Return the column names of the file at `path`, or None if it cannot be read as Parquet."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with path.open("rb") as file:
            return tuple(pq.read_schema(file).names)
    except OSError, pa.ArrowException:
        return None


def decode_parquet(path: Path) -> Iterator[bytes]:
    """Yield, in blocks, the encoded rows from which the Parquet output at `path` was converted."""
    import pyarrow.parquet as pq

    # Without threads, since the run forks its workers afterwards.
    with path.open("rb") as file, pq.ParquetFile(file, pre_buffer=False) as table:
        for batch in table.iter_batches(_PARQUET_ROWS_PER_GROUP, use_threads=False):
            yield encode_json_lines(batch.to_pylist())
