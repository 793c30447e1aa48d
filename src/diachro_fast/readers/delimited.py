"""CSV and TSV, as programs and spreadsheets save them, and the word tables of Tesseract."""

import csv
import io
import re
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice
from typing import NamedTuple

from diachro_fast.encoding import decode_bytes
from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.readers import tables
from diachro_fast.readers.document import PAGE_BREAK, Document, ReadOptions, make_error_document
from diachro_fast.readers.limits import ByteBudget, Limits, check_node_count, make_size_error
from diachro_fast.readers.markup import normalize_whitespace
from diachro_fast.readers.streams import HEAD_SIZE, OpenStream, normalize_file_name

_DELIMITERS = ",;\t|"
_MAX_COLUMN_NAME_LENGTH = 60
_DELIMITER_SAMPLE_BYTES = 300
_HEADER_SAMPLE_BYTES = 1000
_LINE_OVERHEAD_BYTES = 50  # the memory that a buffered line takes besides its characters
_IDENTIFIER_ROW = re.compile(
    rb'(?:\xef\xbb\xbf)?"?[a-z_]\w+"?([,;\t])"?[a-z_]\w+"?(?:\1"?[a-z_]\w+"?)+ *[\r\n]', re.I
)
_TO_COMMAS_AND_SPACES = bytes.maketrans(b";|\r\n", b",,  ")
_TO_COMMAS = bytes.maketrans(b";|\t\r\n", b",,,,,")
_IGNORED_NAME_BYTES = b' "_-.\xef\xbb\xbf'
_ENCODED_TEXT_COLUMN_NAMES = frozenset(name.encode() for name in tables.TEXT_COLUMN_NAMES)
_METADATA_COLUMN_NAMES = {*tables.ID_COLUMN_NAMES, *tables.DATE_COLUMN_NAMES} - {"d"}
_TESSERACT_WORD_LEVELS = ("5", "5.0", "5,0")  # a spreadsheet may add a decimal
_TESSERACT_LINE_COLUMNS = ("block_num", "par_num", "line_num")


class Header(NamedTuple):
    """The header of a table: its 1-based line number, its delimiter and its column names."""

    line_number: int
    delimiter: str
    names: tuple[str, ...]


def is_delimited(stream: OpenStream, options: ReadOptions) -> bool:
    """Return whether `stream` is a CSV or TSV table.

    Prose has commas too, so a file with another suffix must start with an unmistakable header.
    """
    head = stream.head
    has_suffix = normalize_file_name(stream.entry.path).endswith((".csv", ".tsv"))
    has_delimiter = _has_unspaced_delimiter(head[:_DELIMITER_SAMPLE_BYTES])
    if not (has_suffix or has_delimiter or head.startswith((b"text\n", b"text\r"))):
        return False
    if has_suffix and has_delimiter:
        return True
    if (identifiers := _IDENTIFIER_ROW.match(head)) and _is_grid(head, identifiers[1].decode()):
        return True
    # OCR is full of unspaced commas, so most files must be ruled out before any line is parsed.
    if not (has_suffix or options.text_column or _has_text_column(head[:_HEADER_SAMPLE_BYTES])):
        return False
    lines = decode_first_lines(stream, HEAD_SIZE if has_suffix else _HEADER_SAMPLE_BYTES)
    header = find_header(lines, _get_text_column_names(options))
    return header is not None and (
        has_suffix
        or tables.is_header(header.names, [_METADATA_COLUMN_NAMES])
        or (
            header.line_number == 1
            and " " not in lines[0].strip()
            and (len(header.names) == 1 or _is_grid(head, header.delimiter))
        )
    )


def read_delimited(
    stream: OpenStream, options: ReadOptions, budget: ByteBudget
) -> Iterator[Document]:
    """Yield a document for each row, and an error document for each run of invalid lines.

    Raises:
        ReadError: If the table has no text column, or exceeds `budget`.
    """
    path, lines = stream.entry.path, decode_first_lines(stream, HEAD_SIZE)
    header = find_header(lines, _get_text_column_names(options))
    if header is None:
        names = re.split(f"[{_DELIMITERS}]", lines[0].strip()) if lines else []
        raise tables.make_missing_column_error("text", options.text_column, names)
    columns = tables.find_columns(header.names, options)
    column_indices = {name: header.names.index(name) for name in columns.get_names()}
    for line_number, cells in iter_records(stream, header, budget):
        if isinstance(cells, ReadError):
            yield make_error_document(path, cells, line_number)
        else:
            row = {name: cells[index].encode("latin-1") for name, index in column_indices.items()}
            yield tables.make_row_document(path, line_number, row, columns, options)


def read_tesseract_tsv(stream: OpenStream) -> Document:
    """Read the TSV output of Tesseract, which has a row for each word, as one document.

    Raises:
        ReadError: If a row lacks cells, or the file is larger than `max_markup_bytes`.
    """
    lines = io.StringIO(decode_bytes(stream.read_all(stream.limits.max_markup_bytes)), newline=None)
    header = lines.readline()
    delimiter = max(_DELIMITERS, key=header.count)
    names = header.rstrip().split(delimiter)
    output, previous_page, previous_line = io.StringIO(), None, None
    for line_number, line in enumerate(lines, 2):
        # Tesseract quotes nothing. The text is the last cell, and it may be a delimiter.
        cells = dict(zip(names, line.rstrip("\n").split(delimiter, len(names) - 1), strict=False))
        if len(cells) < len(names) - 1 and line.strip():
            if not line.endswith("\n"):
                raise _make_truncation_error(line_number)
            raise ReadError(ReadStatus.DAMAGED, f"line {line_number} is not a valid row")
        if (page := cells.get("page_num") or previous_page) != previous_page:
            output.write(PAGE_BREAK if previous_page else "")
            previous_page = page
        if cells.get("level") in _TESSERACT_WORD_LEVELS:
            current_line = list(map(cells.get, _TESSERACT_LINE_COLUMNS))
            output.write((" " if current_line == previous_line else "\n") + cells.get("text", ""))
            previous_line = current_line
    return Document(stream.entry.path, normalize_whitespace(output.getvalue(), stream.limits))


def decode_first_lines(stream: OpenStream, size: int) -> list[str]:
    """Return the lines that may hold the header, within the first `size` bytes of `stream`."""
    return list(map(decode_bytes, stream.head[:size].splitlines()[: tables.MAX_HEADER_ROW]))


def find_header(lines: list[str], *required_columns: Collection[str]) -> Header | None:
    """Find the header among the first `lines` of a table, below any titles and notes.

    Args:
        lines: The first lines of the table.
        required_columns: For each column that the header must have, its possible names, in the
            form that `normalize_column_name` returns.

    Returns:
        The header, or None if no line names every required column.
    """
    candidates: list[Header] = []
    for line_number, line in enumerate(lines, 1):
        line = line[:HEAD_SIZE].replace("\r", "")
        normalized_line = tables.normalize_column_name(line)
        if not any(name in normalized_line for name in required_columns[0]):
            continue
        for delimiter in _DELIMITERS:
            cells = next(csv.reader(io.StringIO(line), delimiter=delimiter, skipinitialspace=True))
            names = tuple(cell.strip() for cell in cells)
            is_short = max(map(len, names)) <= _MAX_COLUMN_NAME_LENGTH
            if is_short and tables.is_header(names, required_columns):
                candidates.append(Header(line_number, delimiter, names))
        # A lone "Texte" may be a title, so a later line with more names takes precedence.
        if any(_count_names(header) > 1 for header in candidates):
            break
    return max(
        candidates, key=lambda header: (_count_names(header), len(header.names)), default=None
    )


def iter_records(
    stream: OpenStream, header: Header, budget: ByteBudget
) -> Iterator[tuple[int, list[str] | ReadError]]:
    """Yield (first line number, cells) for each non-blank record below `header`.

    The cells are undecoded, as in `tables.iter_lines`. For a run of invalid lines, one error is
    yielded in their place.
    """
    # The limit is global to the process, so it is never lowered.
    csv.field_size_limit(max(csv.field_size_limit(), stream.limits.max_text_bytes))
    lines = islice(enumerate(tables.iter_lines(stream, budget), 1), header.line_number, None)
    return iter(_RecordParser(lines, header, stream.limits))


def _get_text_column_names(options: ReadOptions) -> Collection[str]:
    if options.text_column:
        return {tables.normalize_column_name(options.text_column)}
    return tables.TEXT_COLUMN_NAMES


def _count_names(header: Header) -> int:
    return sum(map(bool, header.names))


def _has_unspaced_delimiter(sample: bytes) -> bool:
    """Prose puts a space after each comma."""
    sample = sample.translate(_TO_COMMAS_AND_SPACES)
    return sample.find(b"\t") >= 0 or sample.count(b",", 0, -1) > sample.count(b", ")


def _is_grid(head: bytes, delimiter: str) -> bool:
    """Return whether most records at the start of `head` have as many cells as the first."""
    lines = io.StringIO(head[:HEAD_SIZE].decode("latin-1"), newline=None)
    header, *records = filter(None, csv.reader(lines, delimiter=delimiter))
    if len(head) >= HEAD_SIZE:
        del records[-1:]  # it is incomplete
    # The commas of prose are each followed by a space.
    match_count = sum(
        len(cells) == len(header) and not all(cell.startswith(" ") for cell in cells[1:])
        for cells in records
    )
    return not records or 2 * match_count >= len(records)


def _make_truncation_error(line_number: int) -> ReadError:
    message = f"the file is cut short in the row at line {line_number}"
    return ReadError(ReadStatus.TRUNCATED, message)


def _has_text_column(sample: bytes) -> bool:
    cells = sample.lower().translate(_TO_COMMAS, _IGNORED_NAME_BYTES).split(b",")
    return not _ENCODED_TEXT_COLUMN_NAMES.isdisjoint(cells)


class _RecordParser:
    """Parses numbered lines into records, and resynchronizes after an invalid one.

    An unmatched quote makes `csv` consume the following lines, so those are parsed again.
    """

    def __init__(
        self, lines: Iterator[tuple[int, str | None]], header: Header, limits: Limits
    ) -> None:
        self._lines, self._header, self._limits = lines, header, limits
        self._min_cell_count = max(number for number, name in enumerate(header.names, 1) if name)
        self._record_lines: list[tuple[int, str]] = []
        self._pending_lines: deque[tuple[int, str]] = deque()
        self._reparse_budget = limits.max_text_bytes  # keeps the time linear
        self._is_reparsing = self._is_exhausted = False

    def __iter__(self) -> Iterator[tuple[int, list[str] | ReadError]]:
        follows_error = False
        while True:
            self._record_lines, self._is_exhausted = [], False
            self._is_reparsing = bool(self._pending_lines)
            try:
                cells = self._parse_record()
            except ReadError as error:
                if not self._record_lines:  # the stream failed, not a record
                    raise
                if not (follows_error and self._is_reparsing):
                    yield self._record_lines[0][0], error
                follows_error = True
                continue
            if cells is None:
                return
            if cells:
                follows_error = False
                yield self._record_lines[0][0], cells

    def _feed_lines(self) -> Iterator[str]:
        """Yield lines to `csv`, keeping those of the current record and checking its limits."""
        limits, size, cell_count = self._limits, 0, 0
        while True:
            try:
                pending_lines = self._pending_lines
                line_number, line = pending_lines.popleft() if pending_lines else next(self._lines)
            except StopIteration:
                self._is_exhausted = True
                return
            except ReadError:
                self._record_lines = []
                raise
            self._record_lines.append((line_number, line or ""))
            first_number = self._record_lines[0][0]
            size += len(line or "") + _LINE_OVERHEAD_BYTES
            if line is None or size > limits.max_text_bytes:
                raise make_size_error(f"the row at line {first_number}", limits.max_text_bytes)
            if size > limits.max_node_count:
                cell_count += line.count(self._header.delimiter)
                subject = f"the cells at line {first_number}"
                check_node_count(subject, cell_count, limits.max_node_count)
            yield line

    def _parse_record(self) -> list[str] | None:
        """Return the cells of the next record: [] if it is blank, and None after the last."""
        reader = csv.reader(
            self._feed_lines(), delimiter=self._header.delimiter, skipinitialspace=True, strict=True
        )
        try:
            cells = next(reader, None)
        except csv.Error:
            return self._recover_record("its quotes do not match")
        if cells is None:
            return None
        if len(self._record_lines) > 1 and self._spans_unquoted_rows():
            return self._recover_record("its quotes do not match")
        if not any(cell.strip() for cell in cells):
            return []
        if self._fits_header(cells):
            return cells
        reason = f"it has {len(cells)} cells where the header has {self._min_cell_count}"
        return self._recover_record(reason)

    def _fits_header(self, cells: list[str]) -> bool:
        extra_cells = cells[len(self._header.names) :]
        return len(cells) >= self._min_cell_count and not any(cell.strip() for cell in extra_cells)

    def _spans_unquoted_rows(self) -> bool:
        """Return whether the record is really rows of a TSV, between two stray quotation marks."""
        if self._header.delimiter != "\t" or self._min_cell_count == 1:
            return False
        is_first_a_row, *are_rows = (
            self._fits_header(line.split("\t")) and not line.startswith("\t")
            for _, line in self._record_lines
            if line.strip("\r\n")
        )
        return is_first_a_row and 2 * sum(are_rows) > len(are_rows)

    def _recover_record(self, reason: str) -> list[str]:
        """Requeue all but the first line of an invalid record, and read that one as unquoted."""
        (line_number, line), *following = self._record_lines
        delimiter = self._header.delimiter
        # Most TSV uses no quoting, so that a quotation mark in it is only text.
        cells = line.rstrip("\r\n").split(delimiter)
        are_rows = all(
            self._fits_header(other.split(delimiter)) for _, other in following if other.strip()
        )
        is_unquoted = (
            delimiter == "\t" and self._fits_header(cells) and (are_rows or not self._is_exhausted)
        )
        is_terminated = self._record_lines[-1][1].endswith(("\n", "\r"))
        ends_in_quotes = self._is_exhausted and not (following and are_rows)
        ends_in_line = not (is_terminated or following)
        if (ends_in_quotes or ends_in_line) and not (is_unquoted and is_terminated):
            raise _make_truncation_error(line_number)
        following_size = sum(len(other) + _LINE_OVERHEAD_BYTES for _, other in following)
        self._reparse_budget -= following_size - len(line)
        if self._reparse_budget > 0:
            self._pending_lines.extendleft(reversed(following))
        elif following:
            message = f"lines {line_number} to {following[-1][0]}: {reason}"
            raise ReadError(ReadStatus.DAMAGED, message)
        if is_unquoted:
            return cells
        raise ReadError(ReadStatus.DAMAGED, f"line {line_number} is not a valid row: {reason}")
