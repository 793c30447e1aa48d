"""What the table readers share: splitting lines, finding columns, and converting a row."""

import codecs
import datetime
import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from diachro_fast.encoding import decode_bytes
from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.readers.document import Document, ReadOptions, make_error_document
from diachro_fast.readers.html import strip_markup
from diachro_fast.readers.limits import (
    DEFAULT_LIMITS,
    ROW_COST,
    ByteBudget,
    Limits,
    make_size_error,
)
from diachro_fast.readers.metadata import find_ark
from diachro_fast.readers.ocr_xml import extract_ocr_text
from diachro_fast.readers.streams import OpenStream
from diachro_fast.readers.text import make_document

# In order of preference, and in the form that `normalize_column_name` returns.
TEXT_COLUMN_NAMES = (
    *("text", "texte", "completetext", "fulltext", "plaintext", "textebrut", "ocrtext", "ft"),
    *("content", "contenu", "body", "transcription"),
)
ID_COLUMN_NAMES = ("id", "identifier", "identifiant", "fileid", "docid", "documentid", "ark")
DATE_COLUMN_NAMES = ("date", "year", "année", "annee", "publicationdate", "cataloguedate", "d")
_GALLICA_HEADER_COLUMN_NAMES = ("entete", "entête", "header")
MAX_HEADER_ROW = 20
"""The last row in which a header is looked for, below titles and notes."""

_ALTO_START = re.compile(r"(?:<\?xml[^>]*>\s*)?<(?:\w+:)?alto[\s>]")
_LINE_END = re.compile(rb"\n|\r\n|\r(?=.)", re.S)


class ColumnSelection(NamedTuple):
    """The columns of a table that are read, by their names in that table.

    Attributes:
        text: The text column.
        id: The identifier column, if any.
        dates: The date columns, in order of preference.
        gallica_header: The column that holds the header of a Gallica download, if any.
        extra: (requested name, column) for each of `ReadOptions.extra_columns` that exists.
    """

    text: str
    id: str | None
    dates: tuple[str, ...]
    gallica_header: str | None
    extra: tuple[tuple[str, str], ...]

    def get_names(self) -> list[str]:
        """Return the name of each selected column, once."""
        names = (self.text, self.id, *self.dates, self.gallica_header, *dict(self.extra).values())
        return list(dict.fromkeys(name for name in names if name is not None))


def normalize_column_name(name: str) -> str:
    """Return `name` in lower case, with only its letters and digits if it has any."""
    return re.sub(r"[\W_]+", "", name.casefold()) or name


def is_header(cells: Sequence[str], required_columns: Sequence[Collection[str]]) -> bool:
    """Return whether `cells` name each of `required_columns`, given as its normalized names."""
    names = set(map(normalize_column_name, cells))
    return not any(map(names.isdisjoint, required_columns))


def find_columns(names: tuple[str, ...], options: ReadOptions) -> ColumnSelection:
    """Select the columns to read among `names`. It is cached, as JSON calls it for every record.

    Raises:
        ReadError: If there is no text column, or none that matches `options.id_column`.
    """
    return _select_columns(names, options.text_column, options.id_column, options.extra_columns)


@lru_cache(maxsize=64)
def _select_columns(
    names: tuple[str, ...], text_column: str | None, id_column: str | None, extra: tuple[str, ...]
) -> ColumnSelection:
    by_normalized_name = {normalize_column_name(name): name for name in reversed(names)}

    def find_matches(candidates: Sequence[str], requested: str | None = None) -> list[str]:
        if requested in names:
            return [requested]
        if requested is not None:
            candidates = [normalize_column_name(requested)]
        return [by_normalized_name[name] for name in candidates if name in by_normalized_name]

    text_columns = find_matches(TEXT_COLUMN_NAMES, text_column)
    id_columns = find_matches(ID_COLUMN_NAMES, id_column)
    if not text_columns:
        raise make_missing_column_error("text", text_column, names)
    if id_column is not None and not id_columns:
        raise make_missing_column_error("id", id_column, names)
    return ColumnSelection(
        text=text_columns[0],
        id=next(iter(id_columns), None),
        dates=tuple(find_matches(DATE_COLUMN_NAMES)),
        gallica_header=next(iter(find_matches(_GALLICA_HEADER_COLUMN_NAMES)), None),
        extra=tuple((name, column) for name in extra for column in find_matches([], name)),
    )


def make_missing_column_error(role: str, requested: str | None, names: Sequence[str]) -> ReadError:
    """Return the error for a table of columns `names` that lacks its "text" or "id" `role`.

    `requested` is the name that the user gave for that column, if any.
    """
    subject = f"{role} column" if requested is None else f'column "{requested}"'
    listed_names = ", ".join(name[:30] for name in names[:20]) or "none"
    message = f"no {subject} (found: {listed_names}): name one with --{role}-column"
    return ReadError(ReadStatus.UNSUPPORTED, message)


def make_row_document(
    path: str,
    row_number: int,
    row: Mapping[str, Any],
    columns: ColumnSelection,
    options: ReadOptions,
) -> Document:
    """Return the document for `row`, which maps the names in `columns` to cells.

    Markup in the text cell is removed. A text cell that is too long, or is not text, gives an error
    document.
    """
    document = _convert_text_cell(path, row_number, row[columns.text], columns, options.limits)
    document.row = row_number
    if columns.gallica_header and (header := format_cell(row[columns.gallica_header])):
        metadata = make_document(path, header)
        document.id, document.catalogue_date = metadata.id, metadata.catalogue_date
    if columns.id is not None and (row_id := format_cell(row[columns.id])):
        is_url = options.id_column is None and row_id.startswith("http")
        document.id = (is_url and find_ark(row_id)) or row_id
    dates = (format_cell(row[name]) for name in columns.dates)
    document.catalogue_date = next(filter(None, dates), document.catalogue_date)
    if columns.extra:
        document.columns = {name: format_cell(row[column]) for name, column in columns.extra}
    return document


def format_cell(value: object) -> str:
    """Return `value` as stripped text: "" if missing, 1850 for 1850.0, a date for a datetime."""
    if isinstance(value, bytes):
        value = decode_bytes(value)
    elif isinstance(value, float) and value.is_integer():
        value = int(value)
    elif isinstance(value, datetime.datetime):
        value = value.date()
    return "" if value is None or value != value else str(value).strip()


def _convert_text_cell(
    path: str, row_number: int, cell: object, columns: ColumnSelection, limits: Limits
) -> Document:
    if isinstance(cell, bytes):
        cell = decode_bytes(cell)
    if cell is None or cell != cell:  # pandas writes a missing value as NaN
        cell = ""
    if not isinstance(cell, str):
        message = f'row {row_number}: "{columns.text}" holds {type(cell).__name__}, not text'
        return Document(path, error_status=ReadStatus.DAMAGED, message=message)
    try:
        if len(cell) > limits.max_text_bytes:
            raise make_size_error(f"row {row_number}", limits.max_text_bytes)
        if _ALTO_START.match(cell):
            return make_document(path, extract_ocr_text(cell.encode(errors="replace"), limits))
        return make_document(path, strip_markup(cell, limits))
    except ReadError as error:
        return make_error_document(path, error)


def iter_line_blocks(
    chunks: Iterator[bytes], limits: Limits = DEFAULT_LIMITS
) -> Iterator[tuple[int, bytearray | None]]:
    """Regroup `chunks` into blocks of complete lines, without doing any work for each line.

    If `chunks` raises an error, the complete lines before it are yielded first.

    Yields:
        (offset in the file, block). The block is None for one line over `limits.max_text_bytes`.
    """
    buffer, offset, boundary, is_skipping = bytearray(), 0, 0, False
    try:
        for chunk in chunks:
            buffer += chunk
            if is_skipping:
                line_end = _LINE_END.search(buffer) if b"\n" in buffer or b"\r" in buffer else None
                skipped_size = line_end.end() if line_end else len(buffer) - 1
                is_skipping = line_end is None
                offset += skipped_size
                del buffer[:skipped_size]
            # A final carriage return is no boundary yet, because a line feed may follow it.
            search_start = max(len(buffer) - len(chunk) - 1, 0)
            boundary = max(boundary, buffer.rfind(b"\n", search_start) + 1)
            boundary = max(boundary, buffer.rfind(b"\r", max(search_start, boundary), -1) + 1)
            is_too_long = len(buffer) - boundary > limits.max_text_bytes
            if boundary and (len(buffer) >= limits.line_block_bytes or is_too_long):
                block, buffer = buffer, buffer[boundary:]
                del block[boundary:]
                yield offset, block
                offset, boundary = offset + boundary, 0
            if is_too_long:
                yield offset, None
                offset, buffer, is_skipping = offset + len(buffer) - 1, buffer[-1:], True
    except Exception:
        yield offset, buffer[:boundary]
        raise
    if not is_skipping:
        yield offset, buffer


def count_lines(block: bytearray) -> int:
    """Return the number of lines that `split_lines` yields for `block`."""
    import numpy as np

    # Ten times faster than `bytearray.count`.
    codes = np.frombuffer(block, np.uint8)
    is_line_end = codes == ord("\n")
    if b"\r" in block:
        is_line_end[:-1] |= (codes[:-1] == ord("\r")) & ~is_line_end[1:]
    is_line_end[-1:] = True
    return int(np.count_nonzero(is_line_end))


def split_lines(
    block: bytes | bytearray | None, limits: Limits = DEFAULT_LIMITS
) -> Iterator[bytes | None]:
    """Yield each line of `block` with its ending, or None for one over `limits.max_text_bytes`."""
    if block is None:
        yield None
        return
    # BytesIO is faster than `splitlines`, but splits only at line feeds.
    for line in bytes(block).splitlines(keepends=True) if b"\r" in block else io.BytesIO(block):
        yield line.removeprefix(codecs.BOM_UTF8) if len(line) < limits.max_text_bytes else None


def iter_lines(stream: OpenStream, budget: ByteBudget) -> Iterator[str | None]:
    """Yield the lines of `stream` as `split_lines` does, with one character for each byte.

    The caller decodes each row or cell, so that an invalid byte affects no other. In a compressed
    stream, each line consumes at least ROW_COST bytes of `budget`.
    """
    for _, block in iter_line_blocks(stream.iter_chunks(), stream.limits):
        for line in split_lines(block, stream.limits):
            if line is not None and stream.nesting_depth:
                budget.consume(max(ROW_COST - len(line), 0))
            yield None if line is None else line.decode("latin-1")
