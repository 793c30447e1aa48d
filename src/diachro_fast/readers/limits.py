"""Limits on size, nesting and decompression, and the errors raised past them."""

from dataclasses import dataclass

from diachro_fast.errors import ReadError, ReadStatus

MB = 1_000_000
MAX_ELEMENT_DEPTH = 256
"""Nesting depth of XML and HTML elements. libxml2 and the C scanner fix it."""
ROW_COST = 1000
"""Bytes charged for each table row or archive member, which bounds a bomb of tiny ones."""


@dataclass(frozen=True, slots=True)
class Limits:
    """The limits that readers enforce, and the block sizes that they work in.

    Attributes:
        max_text_bytes: One document's text, or one line of a table.
        max_markup_bytes: One file that lxml or the JSON decoder parses whole.
        max_in_memory_bytes: One ALTO or ABBYY file, or a file that needs random access and is
            not on disk.
        max_node_count: Tags, attributes, JSON values or cells parsed at once. Each takes about
            200 bytes of memory.
        max_nesting_depth: Archives and compressions nested in each other.
        max_directory_depth: Directories nested in each other.
        max_page_count: Pages of one document.
        max_member_distance: Members from the first to the last of a delivery in a listed archive.
        max_buffered_bytes: Text buffered from a streamed archive, in case a later manifest
            lists it.
        max_zip_directory_count: Members of a zip whose central directory is loaded, at about 500
            bytes each. A larger zip is streamed.
        max_pdf_memory_bytes: Memory for reading one PDF.
        max_pdf_seconds: Time for reading one PDF.
        free_expansion_bytes: Decompressed bytes allowed to a file of any size.
        max_expansion_ratio: Further decompressed bytes allowed for each byte of the file.
        line_block_bytes: Target size of a block of lines of a table.
        member_batch_bytes: Target size of a batch of archive members.
        name_block_size: File names sorted at once when a directory is listed.
        size_sample_interval: One small page in this many is stat'ed when sizes are sampled.
    """

    max_text_bytes: int = 50 * MB
    max_markup_bytes: int = 100 * MB
    max_in_memory_bytes: int = 256 * MB
    max_node_count: int = 2_000_000
    max_nesting_depth: int = 8
    max_directory_depth: int = 64
    max_page_count: int = 100_000
    max_member_distance: int = 100_000
    max_buffered_bytes: int = 96 * MB
    max_zip_directory_count: int = 150_000
    max_pdf_memory_bytes: int = 400 * MB
    max_pdf_seconds: int = 120
    free_expansion_bytes: int = 512 * MB
    max_expansion_ratio: int = 200
    line_block_bytes: int = 250_000
    member_batch_bytes: int = MB
    name_block_size: int = 50_000
    size_sample_interval: int = 32


DEFAULT_LIMITS = Limits()


class ByteBudget:
    """The bytes that one file may still decompress to, over all its layers and members.

    Attributes:
        total: The initial number of bytes.
        remaining: The number of bytes not yet consumed.
    """

    __slots__ = ("_limits", "remaining", "total")

    def __init__(self, total: int, limits: Limits = DEFAULT_LIMITS) -> None:
        self.total = self.remaining = total
        self._limits = limits

    def add_input(self, size: int) -> None:
        """Extend the budget for `size` more bytes of an input whose total size is unknown."""
        self.remaining += self._limits.max_expansion_ratio * size

    def consume(self, size: int) -> None:
        """Subtract `size` bytes, or raise ReadError if fewer remain."""
        if size > self.remaining:
            raise ReadError(
                ReadStatus.TOO_LARGE,
                "too large: it decompresses past the limit of "
                f"{self._limits.free_expansion_bytes // MB} MB "
                f"plus {self._limits.max_expansion_ratio} times its size",
            )
        self.remaining -= size


def make_size_error(subject: str, limit: int) -> ReadError:
    """Return the error for a `subject` of more than `limit` bytes."""
    message = f"too large: {subject} is over the limit of {limit // MB} MB"
    return ReadError(ReadStatus.TOO_LARGE, message)


def make_depth_error(subject: str, limit: int) -> ReadError:
    """Return the error for `subject`, a plural noun, nested more than `limit` deep."""
    return ReadError(ReadStatus.TOO_LARGE, f"{subject} are nested deeper than the limit of {limit}")


def make_page_count_error(limit: int) -> ReadError:
    """Return the error for a document of more than `limit` pages."""
    return ReadError(ReadStatus.TOO_LARGE, f"too large: it is over the limit of {limit:,} pages")


def check_node_count(subject: str, count: int, limit: int) -> None:
    """Raise ReadError if `count`, the number of `subject`, exceeds `limit`."""
    if count > limit:
        message = f"too large: {subject} are over the limit of {limit:,}"
        raise ReadError(ReadStatus.TOO_LARGE, message)
