"""Documents merged from the files of their pages, and documents split into their pages."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain

from diachro_fast.errors import ReadStatus
from diachro_fast.readers.directories import EntryGroup, PartReader
from diachro_fast.readers.document import PAGE_BREAK, Document, Skipped, Unit, abbreviate_list
from diachro_fast.readers.limits import Limits, make_page_count_error, make_size_error
from diachro_fast.readers.metadata import fill_metadata_from_name, make_page_id
from diachro_fast.readers.streams import Entry, get_file_name, normalize_file_name

NO_OCR_MESSAGE = "the delivery has images but no OCR"

# These say that a file has no text. Any other status says that its text may be lost.
_TEXTLESS_STATUSES = (
    *(ReadStatus.EMPTY, ReadStatus.HEADER_ONLY, ReadStatus.IMAGE_ONLY),
    *(ReadStatus.BINARY, ReadStatus.UNSUPPORTED),
)
# What the readers of these formats report for a blank page.
_BLANK_PAGE_STATUSES = {
    "txt": ReadStatus.EMPTY,
    "html": ReadStatus.HEADER_ONLY,
    "hocr": ReadStatus.HEADER_ONLY,
}

type _Result = Document | Skipped


@dataclass(slots=True)
class MultiFileDocument:
    """A document whose pages are in separate files.

    Attributes:
        metadata: Its path, what its manifest states, and a message that names its missing pages.
        pages: By page number, the files that may have the page's text, likeliest first.
        manifest: Its manifest file, or None for the files of a plain directory.
        issue_number: Its position among the documents that share its name.
    """

    metadata: Document
    pages: dict[int, list[Entry]]
    manifest: Entry | None = None
    issue_number: int | None = None

    def make_group(self) -> EntryGroup:
        """Return the group of its files, which assembles to its rows."""
        size = sum(entries[0].size for entries in self.pages.values())
        return EntryGroup(self.metadata.path, size, self._iter_entries, self._assemble_rows)

    def _iter_entries(self) -> Iterator[Entry]:
        return chain(filter(None, [self.manifest]), *self.pages.values())

    def _assemble_rows(self, reader: PartReader) -> Iterator[_Result]:
        """Yield one row, or one a page. Tables and archives among its files keep their own rows."""
        document = replace(self.metadata)
        fill_metadata_from_name(document, get_file_name(document.path))
        is_page_unit = reader.options.unit is Unit.PAGE
        if self.issue_number and not is_page_unit:
            document.id = f"{document.name}#issue={self.issue_number}"
        max_size = reader.options.limits.max_text_bytes
        pages: list[Document] = []
        size, has_row = 0, False
        for number, entries in self.pages.items():
            paths = {entry.path for entry in entries}
            for page in self._read_page(entries, reader):
                has_row |= isinstance(page, Document)
                if isinstance(page, Skipped) or page.row is not None or page.path not in paths:
                    yield page
                elif is_page_unit:
                    yield _describe_page(page, number, document)
                    number += not page.error_status
                elif (size := size + page.size) > max_size:
                    raise make_size_error("the document's text", max_size)
                else:
                    pages.append(page)
        if pages:
            yield _merge_pages(document, pages)
        elif self.manifest and not has_row:
            yield replace(document, error_status=ReadStatus.IMAGE_ONLY, message=NO_OCR_MESSAGE)

    def _read_page(self, entries: list[Entry], reader: PartReader) -> Iterator[_Result]:
        """Yield the results of the first of `entries` that has text, and skip the others."""
        textless: list[list[_Result]] = []
        selected: Iterable[_Result] | None = None
        unread_entries = iter(entries)
        for entry in unread_entries:
            results = reader.read(entry)
            if self.manifest:
                results = map(_accept_blank_page, results)
            leading_results = []
            for result in results:
                leading_results.append(result)
                if isinstance(result, Document) and (result.row or result.text.strip()):
                    selected = chain(leading_results, results)
                    break
            if selected:
                break
            textless.append(leading_results)
        if selected is None:
            textless.sort(key=_rank_textless_results)
            selected = textless.pop(0)
        yield from selected
        for results_without_text in textless:
            yield from _skip_unless_damaged(results_without_text)
        yield from (Skipped(entry.path, "copy") for entry in unread_entries)


def split_pages(document: Document, limits: Limits) -> Iterator[Document]:
    """Yield each page of `document`, or raise ReadError if it has more than `limits` allow."""
    text = document.text.rstrip("\n").removesuffix(PAGE_BREAK)  # some tools end each page with one
    if document.error_status or PAGE_BREAK not in text:
        yield document
    elif text.count(PAGE_BREAK) >= limits.max_page_count:
        raise make_page_count_error(limits.max_page_count)
    else:
        for number, page_text in enumerate(text.split(PAGE_BREAK), 1):
            yield replace(document, text=page_text, id=make_page_id(document, number))


def _accept_blank_page(result: _Result) -> _Result:
    if isinstance(result, Document) and result.error_status:
        suffix = normalize_file_name(result.path).rpartition(".")[2]
        if result.error_status is _BLANK_PAGE_STATUSES.get(suffix):
            return replace(result, error_status=None, message=None)
    return result


def _rank_textless_results(results: list[_Result]) -> int:
    """A blank page comes first, then an error, then a file that is not a document."""
    documents = [result for result in results if isinstance(result, Document)]
    return min((bool(document.error_status) for document in documents), default=2)


def _skip_unless_damaged(results: list[_Result]) -> list[_Result]:
    """Return what to report for a file whose page was read from another."""
    errors: list[_Result] = [
        result
        for result in results
        if isinstance(result, Document) and result.error_status not in (None, *_TEXTLESS_STATUSES)
    ]
    skips: list[_Result] = [result for result in results if isinstance(result, Skipped)]
    return errors or skips or [Skipped(result.path, "copy") for result in results[:1]]


def _describe_page(page: Document, number: int, document: Document) -> Document:
    page.id = make_page_id(document, number) if document.id else page.id
    page.catalogue_date = document.catalogue_date or page.catalogue_date
    if document.message and not page.error_status:
        page.message, document.message = document.message, None
    return page


def _merge_pages(document: Document, pages: list[Document]) -> Document:
    read_pages = [page for page in pages if not page.error_status]
    document.text = f"\n{PAGE_BREAK}".join(page.text.removesuffix("\n") for page in read_pages)
    dates = (page.catalogue_date for page in [document, *read_pages])
    document.catalogue_date = next(filter(None, dates), None)
    if unread_pages := [page for page in pages if page.error_status]:
        reasons = [f"{get_file_name(page.path)} ({page.message})" for page in unread_pages]
        message = f"{len(unread_pages)} of {len(pages)} files unread: {abbreviate_list(reasons)}"
        document.message = f"{document.message}; {message}" if document.message else message
        document.has_unread_pages = True
        document.error_status = None if read_pages else unread_pages[0].error_status
    return document
