"""JSON Lines, JSON files of one record or an array of records, and impresso's canonical pages."""

import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from diachro_fast.encoding import decode_bytes
from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.readers import tables
from diachro_fast.readers.document import (
    PAGE_BREAK,
    Document,
    LazySlice,
    ReadOptions,
    Skipped,
    make_error_document,
)
from diachro_fast.readers.limits import (
    ROW_COST,
    ByteBudget,
    Limits,
    check_node_count,
    make_size_error,
)
from diachro_fast.readers.metadata import fill_metadata_from_name
from diachro_fast.readers.streams import OpenStream, read_file_range
from diachro_fast.readers.text import make_error_page_error

type _Record = dict[str, Any]

# An array, or a record that spans several lines.
_SINGLE_VALUE_START = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[|\{[ \t]*[\r\n]+\s*")')
_ARRAY_THEN_RECORD = re.compile(rb"\[.*\]\s*[\r\n]\{")
_VALUE_SEPARATOR = re.compile(r"[\s,]*")
# Not orjson, which rejects the NaN that Python and pandas write for a missing value.
_DECODER = json.JSONDecoder(strict=False)
_IMPRESSO_PAGE_ID = re.compile(r"(.+)-p(\d{1,4})")


class _LineBlock(NamedTuple):
    """Consecutive lines of a file. `load` is None for a single line that is over the limit."""

    first_line_number: int
    size: int
    load: Callable[[], bytes] | None

    def iter_lines(self, limits: Limits) -> Iterator[tuple[int, bytes | None]]:
        """Yield (line number, line) for each line that is not blank."""
        lines = tables.split_lines(None if self.load is None else self.load(), limits)
        for line_number, line in enumerate(lines, self.first_line_number):
            if line is None or (line and not line.isspace()):
                yield line_number, line

    def parse_lines(
        self, path: str, options: ReadOptions
    ) -> Iterator[tuple[int, _Record | Document]]:
        """Yield (line number, record or error document) for each line that is not blank."""
        for line_number, line in self.iter_lines(options.limits):
            try:
                if options.on_open:  # parsing a line can exhaust memory, like opening a file
                    options.on_open(f"{path}#{line_number}")
                yield line_number, _parse_line(line_number, line, options.limits)
            except ReadError as error:
                yield line_number, make_error_document(path, error, line_number)


def read_json(
    stream: OpenStream, options: ReadOptions, budget: ByteBudget
) -> Iterator[Document | LazySlice | Skipped]:
    """Yield the records of a JSON or JSON Lines file, as documents or as slices of them.

    An invalid line gives an error document, and so does a file in which no record has text.

    Raises:
        ReadError: If a file of one JSON value is invalid, or any file exceeds `budget` or a limit.
    """
    path, limits = stream.entry.path, options.limits
    if _SINGLE_VALUE_START.match(stream.head) and not _ARRAY_THEN_RECORD.match(stream.head):
        yield from _read_json_values(stream, options, budget)
        return
    blocks = _iter_blocks(stream, budget)
    first_block = next((block for block in blocks if any(block.iter_lines(limits))), None)
    if first_block is None:
        return
    blocks = chain([first_block], blocks)
    records = (
        record for _, record in first_block.parse_lines(path, options) if isinstance(record, dict)
    )
    sample = next(records, None)
    if sample is not None and _is_impresso_page(sample):
        pages = (record for block in blocks for _, record in block.parse_lines(path, options))
        yield from _merge_impresso_pages(path, pages, limits)
    elif sample is None or not all(
        _find_column_error(record, options) for record in chain([sample], records)
    ):
        for block in blocks:
            yield LazySlice(path, block.size, partial(_read_block, path, block))
    else:
        yield _classify_textless_file(stream, sample, options)


def _iter_blocks(stream: OpenStream, budget: ByteBudget) -> Iterator[_LineBlock]:
    """A block of a file on disk keeps only its range: the process that parses it reads it again."""
    line_number = 1
    for offset, data in tables.iter_line_blocks(stream.iter_chunks(), stream.limits):
        if data is None:
            yield _LineBlock(line_number, ROW_COST, None)
            line_number += 1
            continue
        line_count = tables.count_lines(data)
        size = max(len(data), ROW_COST * line_count)
        if stream.nesting_depth:
            budget.consume(size - len(data))
        if stream.is_on_disk:
            load = partial(_load_range, stream.entry.path, offset, len(data))
            yield _LineBlock(line_number, size, load)
        else:
            yield _LineBlock(line_number, size, partial(bytes, data))
        line_number += line_count


def _load_range(path: str, offset: int, size: int) -> bytes:
    return b"".join(read_file_range(path, offset, size, size))


def _read_block(path: str, block: _LineBlock, options: ReadOptions) -> Iterator[Document | Skipped]:
    for line_number, record in block.parse_lines(path, options):
        if isinstance(record, Document):
            yield record
        else:
            yield _convert_record(path, line_number, record, options)


def _parse_line(line_number: int, line: bytes | None, limits: Limits) -> _Record:
    if line is None:
        raise make_size_error(f"line {line_number}", limits.max_text_bytes)
    text = decode_bytes(line.rstrip(b", \t\r\n"))
    _check_value_count(text, limits)
    try:
        record = _DECODER.decode(text)
    except (ValueError, RecursionError) as error:
        is_truncated = line[-1] not in b"\r\n"
        raise _convert_json_error(error, f"line {line_number}", is_truncated) from error
    if not isinstance(record, dict):
        raise _make_non_object_error(line_number)
    return record


def _read_json_values(
    stream: OpenStream, options: ReadOptions, budget: ByteBudget
) -> Iterator[Document | Skipped]:
    """Decode one record at a time, so that an error loses none before it."""
    path, limits = stream.entry.path, options.limits
    text = decode_bytes(stream.read_all(limits.max_markup_bytes)).strip()
    _check_value_count(text, limits)
    is_array = text.startswith("[")
    offset, row_number = int(is_array), 0
    while separator := _VALUE_SEPARATOR.match(text, offset):
        if text[separator.end() : separator.end() + 2] == ("]" if is_array else ""):
            return
        row_number += 1
        budget.consume(ROW_COST)
        try:
            record, offset = _DECODER.raw_decode(text, separator.end())
        except (ValueError, RecursionError) as error:
            is_truncated = not text.endswith("]" if is_array else "}")
            raise _convert_json_error(error, f"record {row_number}", is_truncated) from error
        if not isinstance(record, dict):
            yield make_error_document(path, _make_non_object_error(row_number), row_number)
        elif _is_impresso_page(record):
            yield from _merge_impresso_pages(path, iter([record]), limits)
        elif row_number == 1 and not is_array and _find_column_error(record, options):
            yield _classify_textless_file(stream, record, options)
        else:
            yield _convert_record(path, row_number, record, options)


def _convert_record(
    path: str, row_number: int, record: _Record, options: ReadOptions
) -> Document | Skipped:
    try:
        columns = tables.find_columns(tuple(record), options)
    except ReadError as error:
        if _is_impresso_image(record):
            return Skipped(f"{path}#{row_number}", "image")
        return Document(
            path,
            id=str(record.get(options.id_column or "id") or "") or None,
            error_status=error.error_status,
            message=f"row {row_number}: {error}",
            row=row_number,
        )
    return tables.make_row_document(path, row_number, record, columns, options)


def _find_column_error(record: _Record, options: ReadOptions) -> ReadError | None:
    """Return why `record` is not a row of a table of texts, or None if it is one."""
    try:
        tables.find_columns(tuple(record), options)
    except ReadError as error:
        return None if _is_impresso_image(record) else error
    return None


def _classify_textless_file(
    stream: OpenStream, sample: _Record, options: ReadOptions
) -> Document | Skipped:
    """Return the single result for a file whose records, like `sample`, have no text."""
    path = stream.entry.path
    if "@context" in sample and not stream.entry.is_named:  # IIIF and other linked data
        return Skipped(path, "manifest")
    if isinstance(sample.get("i"), list) and "pp" in sample:
        message = "impresso issue records hold only metadata and no text: give the pages file"
        return Document(path, error_status=ReadStatus.HEADER_ONLY, message=message)
    if "error" in sample:
        return make_error_document(path, make_error_page_error(str(sample["error"])))
    message = f"row 1: {_find_column_error(sample, options)}"
    return Document(path, error_status=ReadStatus.UNSUPPORTED, message=message)


def _check_value_count(text: str, limits: Limits) -> None:
    if len(text) > limits.max_node_count:
        # Only half the commas are counted, since prose has them too.
        value_count = text.count("{") + text.count("[") + text.count(",") // 2
        check_node_count("its JSON values", value_count, limits.max_node_count)


def _convert_json_error(error: Exception, location: str, is_truncated: bool) -> ReadError:
    if isinstance(error, RecursionError):
        return ReadError(ReadStatus.TOO_LARGE, f"{location}: JSON nested too deeply")
    if is_truncated:
        message = f"the file is cut short: {location} is not whole JSON"
        return ReadError(ReadStatus.TRUNCATED, message)
    return ReadError(ReadStatus.DAMAGED, f"{location} is not valid JSON: {error}")


def _make_non_object_error(row_number: int) -> ReadError:
    return ReadError(ReadStatus.DAMAGED, f"row {row_number} is not a JSON object")


# impresso. Its rebuilt articles are an ordinary table, in which images have no text.


def _is_impresso_image(record: _Record) -> bool:
    return record.get("tp") in ("img", "image")


def _is_impresso_page(record: _Record) -> bool:
    has_regions = isinstance(record.get("r"), list)
    return has_regions and bool(_IMPRESSO_PAGE_ID.fullmatch(str(record.get("id"))))


def _merge_impresso_pages(
    path: str, records: Iterator[_Record | Document], limits: Limits
) -> Iterator[Document]:
    """Yield a document for each run of pages of one issue. Error documents pass through."""
    current_id, pages, size = "", dict[int, str](), 0
    try:
        for record in records:
            page = record if isinstance(record, Document) else _parse_impresso_page(path, record)
            if isinstance(page, Document):
                yield page
                continue
            issue_id, page_number, text = page
            if issue_id != current_id:
                yield from _join_impresso_issue(path, current_id, pages)
                current_id, pages, size = issue_id, {}, 0
            pages[page_number] = text
            size += len(text)
            if size > limits.max_text_bytes:
                pages = {}
                raise make_size_error(f"issue {current_id}", limits.max_text_bytes)
    except Exception:
        yield from _join_impresso_issue(path, current_id, pages)
        raise
    yield from _join_impresso_issue(path, current_id, pages)


def _join_impresso_issue(path: str, issue_id: str, pages: dict[int, str]) -> Iterator[Document]:
    if pages:
        texts = (pages.get(number, "") for number in range(min(1, *pages), max(pages) + 1))
        document = Document(path, f"\n{PAGE_BREAK}".join(texts), id=issue_id)
        fill_metadata_from_name(document, issue_id)
        yield document


def _parse_impresso_page(path: str, record: _Record) -> tuple[str, int, str] | Document:
    """Return (issue id, page number, text), or an error document."""
    page_id = str(record.get("id"))
    try:
        if not (match := _IMPRESSO_PAGE_ID.fullmatch(page_id)):
            raise _make_impresso_error()
        return match[1], int(match[2]), _get_impresso_text(record)
    except ReadError as error:
        return Document(path, id=page_id, error_status=error.error_status, message=str(error))


def _get_impresso_text(page: _Record) -> str:
    lines: list[list[str]] = []
    hyphenated_line: list[str] | None = None  # the line whose last word continues in the next token
    paragraphs = (
        child for region in _get_children(page, "r") for child in _get_children(region, "p")
    )
    for line in (child for paragraph in paragraphs for child in _get_children(paragraph, "l")):
        words: list[str] = []
        lines.append(words)
        for token in _get_children(line, "t"):
            word = token.get("tx") or ""
            if "tx" not in token or not isinstance(word, str):
                raise _make_impresso_error()
            if hyphenated_line is None:
                words.append(word)
                hyphenated_line = words if token.get("hy") else None
            else:
                hyphenated_line[-1] = str(
                    token.get("nf") or hyphenated_line[-1].rstrip("-¬") + word
                )
                hyphenated_line = None
    return "\n".join(" ".join(words) for words in lines if words)


def _get_children(node: _Record, key: str) -> list[_Record]:
    """Return the objects in the list `node[key]`. Some exports wrap each in nested lists."""
    children: list[_Record] = []
    stack = [node.get(key)]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            children.append(value)
        elif isinstance(value, list):
            stack += reversed(value)
        else:
            raise _make_impresso_error()
    return children


def _make_impresso_error() -> ReadError:
    return ReadError(ReadStatus.DAMAGED, "not an impresso page")
