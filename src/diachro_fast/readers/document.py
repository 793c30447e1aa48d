"""The options that readers take, and the results that they return."""

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import NamedTuple

from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.readers.limits import DEFAULT_LIMITS, Limits

PAGE_BREAK = "\f"
READ_ERRORS = (ReadError, EOFError, MemoryError, OSError)
"""What bad input can raise. Code that only probes a file leaves them for its reader to report."""

_MAX_LISTED_NAMES = 3
_SKIP_REASONS = {
    "copy": "a copy of text that is read from another file",
    "image": "an image",
    "link": "a link loop, a link to a directory that is read anyway, or a link in an archive",
    "log": "a log file",
    "manifest": "a manifest, a metadata record or a list of checksums",
    "sidecar": "technical data about other files",
    "system": "a hidden file, a system file or a device",
}

logger = logging.getLogger(__name__)


class Unit(StrEnum):
    """What one output row represents."""

    DOCUMENT = "document"
    PAGE = "page"
    FOLDER = "folder"


@dataclass(frozen=True, slots=True)
class ReadOptions:
    """Options shared by all readers.

    Attributes:
        unit: What one `Document` represents.
        text_column: The text column of tables, or None to find it by name.
        id_column: The identifier column of tables, or None to find it by name.
        extra_columns: Columns of tables to return in `Document.columns`.
        limits: Limits on size, nesting and decompression.
        on_open: Called with the path of each file or archive member before it is opened, and
            with `PATH#LINE` before a line of JSON is parsed. A ReadError that it raises becomes
            the row of that file or line.
    """

    unit: Unit = Unit.DOCUMENT
    text_column: str | None = None
    id_column: str | None = None
    extra_columns: tuple[str, ...] = ()
    limits: Limits = DEFAULT_LIMITS
    on_open: Callable[[str], None] | None = None


@dataclass(slots=True)
class Document:
    """Printed text and, separately, the metadata that its file states.

    Attributes:
        path: The file, directory or archive member that it was read from.
        text: Lines end with a line feed, and PAGE_BREAK separates pages.
        id: The identifier that its file states.
        catalogue_date: The publication date that its file states, unparsed.
        error_status: Why it could not be read, or None if it was read.
        message: The reason for `error_status`; without one, the pages that could not be read.
        row: Its 1-based line number in a table, or its row number if the table has no lines.
        columns: The values of `ReadOptions.extra_columns`.
        has_unread_pages: Whether some of its files exist but could not be read.
    """

    path: str
    text: str = ""
    id: str | None = None
    catalogue_date: str | None = None
    error_status: ReadStatus | None = None
    message: str | None = None
    row: int | None = None
    columns: Mapping[str, str] | None = None
    has_unread_pages: bool = False

    @property
    def size(self) -> int:
        """The length of `text`, in characters."""
        return len(self.text)

    @property
    def name(self) -> str:
        """`id` if there is one, else `path` and `row`."""
        return self.id or (self.path if self.row is None else f"{self.path}#{self.row}")


class Skipped(NamedTuple):
    """A file that is not a document. It gets no row, and the summary counts it by `kind`."""

    path: str
    kind: str
    size: int = 0

    @property
    def reason(self) -> str:
        """A description of `kind`, for users."""
        return _SKIP_REASONS[self.kind]


class LazySlice(NamedTuple):
    """About `size` bytes of the table at `path`, which any process can `parse`."""

    path: str
    size: int
    parse: Callable[[ReadOptions], Iterable[Document | Skipped | LazySlice]]


def make_error_document(path: str, error: Exception, row: int | None = None) -> Document:
    """Return the row that reports `error`, raised while reading `path` or its `row`.

    An exception that is not in READ_ERRORS is a bug, and is logged with its traceback.
    """
    if isinstance(error, ReadError):
        status, message = error.error_status, str(error)
    elif isinstance(error, EOFError):
        status, message = ReadStatus.TRUNCATED, "the file is cut short: its data ends too early"
    elif isinstance(error, MemoryError):
        status, message = ReadStatus.TOO_LARGE, "too large for the memory available"
    elif isinstance(error, FileNotFoundError):
        status, message = ReadStatus.MISSING, "no such file or folder"
    elif isinstance(error, OSError) and error.strerror:
        status, message = ReadStatus.UNREADABLE, f"cannot be read: {error.strerror}"
    elif isinstance(error, OSError):
        status, message = ReadStatus.DAMAGED, f"the file is damaged: {str(error) or repr(error)}"
    else:
        logger.error("internal error while processing %s", path, exc_info=error)
        status = ReadStatus.INTERNAL_ERROR
        message = f"internal error, which is a bug in diachro-fast: {error!r}"
    return Document(path, error_status=status, message=message, row=row)


def abbreviate_list(names: list[str]) -> str:
    """Join the first few `names` with commas, and count the others."""
    omitted_count = len(names) - _MAX_LISTED_NAMES
    suffix = f" and {omitted_count} more" if omitted_count > 0 else ""
    return ", ".join(names[:_MAX_LISTED_NAMES]) + suffix
