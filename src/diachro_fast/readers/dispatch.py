"""From paths to documents: work items, and the choice of a reader for each format.

Reading an item expands it recursively into documents. Splitting it yields smaller items, which
other processes can read. The documents and their order are the same either way.
"""

import os
import stat
import sys
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from functools import partial
from itertools import chain, zip_longest
from typing import NamedTuple

from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.readers import mets
from diachro_fast.readers.corpus_xml import read_deft, read_tei
from diachro_fast.readers.delimited import read_delimited, read_tesseract_tsv
from diachro_fast.readers.deliveries import match_manifests
from diachro_fast.readers.detect import (
    Format,
    classify_unstructured,
    classify_unsupported,
    detect_format,
)
from diachro_fast.readers.directories import DiskDirectory, EntryGroup, Part, WalkState
from diachro_fast.readers.document import (
    Document,
    LazySlice,
    ReadOptions,
    Skipped,
    Unit,
    make_error_document,
)
from diachro_fast.readers.html import read_html
from diachro_fast.readers.jsonl import read_json
from diachro_fast.readers.limits import ByteBudget
from diachro_fast.readers.markup import get_local_name, parse_xml
from diachro_fast.readers.metadata import fill_metadata_from_name
from diachro_fast.readers.ocr_xml import read_ocr_xml, read_page_xml
from diachro_fast.readers.pages import split_pages
from diachro_fast.readers.parquet import read_parquet
from diachro_fast.readers.pdf import read_pdf
from diachro_fast.readers.streams import (
    ARCHIVE_SUFFIXES,
    COMPRESSION_SUFFIXES,
    Entry,
    OpenStream,
    get_file_name,
    open_entry,
    prefetch_file,
    read_file_chunks,
)
from diachro_fast.readers.text import make_error_page_error, read_plain_text
from diachro_fast.readers.walk import group_entries, walk_archive

STDIN = "-"

_DOCUMENT_READERS: dict[Format, Callable[[OpenStream], Document]] = {
    Format.TEXT: read_plain_text,
    Format.OCR_XML: read_ocr_xml,
    Format.PAGE: read_page_xml,
    Format.HTML: read_html,
    Format.PDF: read_pdf,
    Format.TESSERACT_TSV: read_tesseract_tsv,
}
_TABLE_READERS: dict[Format, Callable[[OpenStream, ReadOptions, ByteBudget], Iterator[Part]]] = {
    Format.DELIMITED: read_delimited,
    Format.JSON: read_json,
    Format.PARQUET: read_parquet,
}
_ARCHIVE_FORMATS = (Format.TAR, Format.ZIP)
_MAX_SIGNATURE_BYTES = 128  # a tar starts with a name of up to 100 bytes
# The skip kind of each, and the status and message of its row if the user names it.
_TEXTLESS_FORMATS = {
    Format.IMAGE: ("image", ReadStatus.IMAGE_ONLY, "an image, with no text: run OCR on it first"),
    Format.METADATA: ("manifest", ReadStatus.HEADER_ONLY, "only metadata, and no text"),
    Format.MANIFEST: ("manifest", ReadStatus.HEADER_ONLY, "only a manifest: give its whole folder"),
}
# Logs and sidecars are detected as these, or as a table or XML of an unknown kind.
_UNSTRUCTURED_FORMATS = (Format.TEXT, Format.BINARY, Format.EMBEDDED_MARKUP)


class ItemKind(IntEnum):
    """What a work item stands for."""

    FILE = 0  # a file or a member that any process can read; it may be a table or an archive
    STREAM = 1  # standard input or a pipe, which only this process can read, and only once
    SLICE = 2  # several rows of a table, members of an archive, or small files
    DOCUMENT = 3  # a delivery, a parsed document or an error row


class WorkItem(NamedTuple):
    """A unit of reading, which can be pickled and read again unless it is a stream.

    Attributes:
        path: Its file or directory. The slices of a file all have that file's path.
        size: Its size in bytes, which for a slice is an estimate.
        kind: What it stands for.
        file_count: The number of files or deliveries of the walk that it stands for.
        fingerprint: The result of `get_fingerprint`, if it is known.
        part: What to read. None for a file found on disk, so that most items pickle fast.
        is_selected: Tells by its index whether a result is yielded. None selects all.
    """

    path: str
    size: int
    kind: ItemKind
    file_count: int = 1
    fingerprint: int | None = None
    part: Part | None = None
    is_selected: Callable[[int], bool] | None = None

    def read(self, options: ReadOptions) -> Iterator[Document | Skipped]:
        """Yield its results under `options`. An error is a Document, and ends only its file."""
        results = _Reader(options).read(self._get_part())
        if self.is_selected is None:
            return results
        return (result for index, result in enumerate(results) if self.is_selected(index))

    def split(self, options: ReadOptions) -> Iterator[WorkItem | Skipped]:
        """Yield the items directly inside a table, an archive or a stream, or else `self`."""
        part, reader = self._get_part(), _Reader(options)
        if self.is_selected or not isinstance(part, Entry) or not reader.is_container(part):
            yield self
            return
        try:
            for child in reader.list_parts(part):
                yield _make_item(child, self.fingerprint)
        except Exception as error:
            yield _make_item(make_error_document(self.path, error), self.fingerprint)

    def select_records(self, is_selected: Callable[[int], bool]) -> WorkItem:
        """Return the slice of this item with the results whose index satisfies `is_selected`."""
        return self._replace(kind=ItemKind.SLICE, is_selected=is_selected)

    def prefetch_files(self) -> WorkItem:
        """Ask the OS to start reading its files, and return the item to read in its place."""
        part = self._get_part()
        if isinstance(part, EntryGroup) and part.assemble is None:
            entries = list(part.list_entries())
            return self._replace(part=part._replace(list_entries=partial(iter, entries)))
        if isinstance(part, Entry) and part.open is None and part.parts is None:
            prefetch_file(self.path)
        return self

    def get_fingerprint(self) -> int:
        """Return a checksum of the path, size and modification time of its files on disk.

        For a delivery, and for small files that are not prefetched, this stats each file.
        """
        if self.fingerprint is not None:
            return self.fingerprint
        parts = self.part.list_entries() if isinstance(self.part, EntryGroup) else []
        return sum(_hash_entry(part) for part in parts if isinstance(part, Entry))

    def _get_part(self) -> Part:
        return Entry(self.path, self.size) if self.part is None else self.part


def read_paths(paths: Sequence[str], options: ReadOptions) -> Iterator[Document | Skipped]:
    """Yield the documents and skipped files under `paths`, in order, in this process."""
    reader = _Reader(options)
    for parts in _walk_paths(paths, options):
        for part in parts:
            yield from reader.read(part)


def walk_inputs(
    paths: Sequence[str],
    options: ReadOptions,
    outputs: frozenset[tuple[int, int]] = frozenset(),
    sample_sizes: bool = False,
) -> Iterator[Iterator[WorkItem | Skipped]]:
    """Yield, for each of `paths`, an iterator over its work items and skipped files.

    Args:
        paths: Files, directories, pipes, or STDIN.
        options: The unit, which decides what is grouped, and the limits.
        outputs: The device and inode of each file that the run writes, which are omitted.
        sample_sizes: Whether small files may be yielded in slices of estimated size.
    """
    return (map(_make_item, parts) for parts in _walk_paths(paths, options, outputs, sample_sizes))


def _walk_paths(
    paths: Sequence[str],
    options: ReadOptions,
    outputs: frozenset[tuple[int, int]] = frozenset(),
    sample_sizes: bool = False,
) -> Iterator[Iterable[Part]]:
    directories = {os.path.realpath(path) for path in paths if os.path.isdir(path)}
    state = WalkState(options.limits, outputs, directories)
    for path in paths:
        if path == STDIN:
            yield [Entry(path, 0, _read_stdin_chunks, is_stream=True, is_named=True)]
            continue
        try:
            status = os.stat(path)
        except OSError as error:
            yield [make_error_document(path, error)]
            continue
        if stat.S_ISDIR(status.st_mode):
            is_root = os.path.dirname(path) == path
            directory = DiskDirectory(path if is_root else path.rstrip("/" + os.sep), state)
            yield group_entries(directory, options, sample_sizes=sample_sizes)
        elif stat.S_ISREG(status.st_mode):
            yield [Entry(path, status.st_size, mtime_ns=status.st_mtime_ns, is_named=True)]
        else:
            yield [Entry(path, 0, partial(read_file_chunks, path), is_stream=True, is_named=True)]


def _make_item(part: Part, fingerprint: int | None = None) -> WorkItem | Skipped:
    """`fingerprint` is that of the container that `part` was split from."""
    match part:
        case Entry(is_stream=True):
            return WorkItem(part.path, part.size, ItemKind.STREAM, 1, 0, part)
        case Entry():
            fingerprint = _hash_entry(part) if fingerprint is None else fingerprint
            is_plain = not (part.open or part.is_named or part.duplicate_of) and part.parts is None
            entry = None if is_plain else part
            return WorkItem(part.path, part.size, ItemKind.FILE, 1, fingerprint, entry)
        case EntryGroup():
            kind = ItemKind.SLICE if part.is_slice else ItemKind.DOCUMENT
            return WorkItem(part.path, part.size, kind, part.file_count, fingerprint, part)
        case Skipped():
            return part
    kind = ItemKind.SLICE if isinstance(part, LazySlice) else ItemKind.DOCUMENT
    return WorkItem(part.path, part.size, kind, 1, fingerprint, part)


def _hash_entry(entry: Entry) -> int:
    return zlib.crc32(f"{entry.path} {entry.size} {entry.mtime_ns}".encode(errors="surrogatepass"))


class _Reader:
    """The `PartReader` for all formats."""

    __slots__ = ("options",)

    def __init__(self, options: ReadOptions) -> None:
        self.options = options

    def read(self, part: Part) -> Iterator[Document | Skipped]:
        try:
            for child in [part] if isinstance(part, Document | Skipped) else self.list_parts(part):
                if not isinstance(child, Document | Skipped):
                    yield from self.read(child)
                elif self.options.unit is Unit.PAGE and isinstance(child, Document):
                    yield from split_pages(child, self.options.limits)
                else:
                    yield child
        except Exception as error:
            yield make_error_document(part.path, error)

    def list_parts(self, part: Entry | EntryGroup | LazySlice) -> Iterable[Part]:
        if isinstance(part, LazySlice):
            return part.parse(self.options)
        if isinstance(part, EntryGroup):
            return part.assemble(self) if part.assemble else part.list_entries()
        if part.duplicate_of and self._has_same_text(part, part.duplicate_of):
            return [Skipped(part.path, "copy")]
        if part.parts is not None:
            return part.parts
        if self.options.on_open:
            self.options.on_open(part.path)
        stream = open_entry(part, self.options.limits)
        return self.parse_stream(stream, detect_format(stream, self.options))

    def is_container(self, entry: Entry) -> bool:
        if entry.is_stream or entry.parts is not None:
            return True
        try:
            file_format = detect_format(open_entry(entry, self.options.limits), self.options)
        except Exception:  # reading the entry reports it
            return False
        return file_format in _TABLE_READERS or file_format in _ARCHIVE_FORMATS

    def parse_stream(self, stream: OpenStream, file_format: Format) -> Iterator[Part]:
        entry = stream.entry
        if file_format is Format.TEXT and _is_truncated_signature(stream):
            raise EOFError
        may_skip = not entry.is_named and file_format in _UNSTRUCTURED_FORMATS
        if may_skip and (skip_kind := classify_unstructured(stream)):
            yield Skipped(entry.path, skip_kind)
        elif read_document := _DOCUMENT_READERS.get(file_format):
            yield _add_name_metadata(read_document(stream))
        elif file_format is Format.TEI:
            yield from map(_add_name_metadata, read_tei(stream))
        elif file_format in _TEXTLESS_FORMATS:
            yield from self._parse_textless(stream, file_format)
        elif file_format in _ARCHIVE_FORMATS:
            yield from walk_archive(stream, file_format, self)
        else:
            yield from self._parse_records(stream, file_format)

    def _parse_records(self, stream: OpenStream, file_format: Format) -> Iterator[Part]:
        """Yield the parts of a table, or the skip or error row of a file that has no text."""
        entry = stream.entry
        parts: Iterator[Part] = iter(())
        try:
            if read_table := _TABLE_READERS.get(file_format):
                parts = read_table(stream, self.options, stream.budget)
            elif file_format is Format.DEFT:
                parts = read_deft(stream)
            else:
                raise _make_format_error(stream, file_format)
            if (first_part := next(parts, None)) is None:
                raise ReadError(ReadStatus.HEADER_ONLY, "the table is empty: it has no rows")
        except ReadError as error:
            if error.error_status is not ReadStatus.UNSUPPORTED:
                raise
            first_part = make_error_document(entry.path, error)
        is_unsupported = (
            isinstance(first_part, Document) and first_part.error_status is ReadStatus.UNSUPPORTED
        )
        may_skip = is_unsupported and not entry.is_named
        if may_skip and (skip_kind := classify_unsupported(stream, file_format)):
            yield Skipped(entry.path, skip_kind)
        else:
            yield from chain([first_part], parts)

    def _parse_textless(self, stream: OpenStream, file_format: Format) -> list[Part]:
        """A manifest that the user names stands for its delivery."""
        entry = stream.entry
        skip_kind, status, message = _TEXTLESS_FORMATS[file_format]
        if not entry.is_named:
            return [Skipped(entry.path, skip_kind)]
        parts: list[Part] = []
        if mets.is_manifest_head(entry.path, stream.head, file_format) and not entry.is_stream:
            state = WalkState(self.options.limits)
            directory = DiskDirectory(os.path.dirname(entry.path) or ".", state)
            parts += match_manifests(directory.as_delivery([entry]), [entry], {}, self.options)
        return parts or [Document(entry.path, error_status=status, message=message)]

    def _has_same_text(self, entry: Entry, other: Entry) -> bool:
        """Names alone do not prove that two files are copies."""
        contents = (
            ((row.text, row.error_status) for row in self.read(part) if isinstance(row, Document))
            for part in (entry._replace(duplicate_of=None), other)
        )
        return all(first == second for first, second in zip_longest(*contents))


def _is_truncated_signature(stream: OpenStream) -> bool:
    """Detect an archive or a compressed file that ends too early to be recognized as one."""
    return (
        0 < len(stream.head) < _MAX_SIGNATURE_BYTES
        and b" " not in stream.head
        and stream.nesting_depth == stream.entry.nesting_depth
        and stream.entry.path.lower().endswith(ARCHIVE_SUFFIXES + COMPRESSION_SUFFIXES)
    )


def _make_format_error(stream: OpenStream, file_format: Format) -> ReadError:
    """Return the error for a file in a format that has no reader."""
    if file_format is Format.BINARY:
        return ReadError(ReadStatus.BINARY, "a binary file, in no format that holds text")
    if file_format is Format.EMBEDDED_MARKUP:
        reason = "it holds XML, HTML or JSON that does not start at its first line"
        return ReadError(ReadStatus.DAMAGED, f"the file is damaged: {reason}")
    root = parse_xml(stream)
    name = get_local_name(root)
    if any(word in name.lower() for word in ("error", "erreur", "exception")):
        return make_error_page_error(" ".join(root.itertext()))
    return ReadError(ReadStatus.UNSUPPORTED, f"XML of an unknown kind: its root is <{name[:60]}>")


def _add_name_metadata(document: Document) -> Document:
    if document.row is None:
        fill_metadata_from_name(document, get_file_name(document.path))
    return document


def _read_stdin_chunks(chunk_size: int) -> Iterator[bytes]:
    # read1 returns what a slow pipe has so far, where read would wait for a full chunk.
    return iter(partial(sys.stdin.buffer.read1, chunk_size), b"")  # type: ignore[union-attr]
