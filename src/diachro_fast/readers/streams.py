"""Entries of any container, and the decompressed byte streams that they open to."""

import codecs
import io
import json
import os
import re
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import chain
from typing import Any, NamedTuple

from isal import isal_zlib

from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.readers.limits import (
    DEFAULT_LIMITS,
    ByteBudget,
    Limits,
    make_depth_error,
    make_size_error,
)

HEAD_SIZE = 8192
CHUNK_SIZE = 1 << 16
ARCHIVE_SUFFIXES = (".zip", ".tar", ".tgz")
COMPRESSION_SUFFIXES = (".gz", ".bz2", ".xz", ".zst")
IMAGE_SUFFIXES = (
    *(".jpg", ".jpeg", ".jp2", ".jpx", ".j2k", ".tif", ".tiff", ".png", ".gif", ".bmp", ".webp"),
    *(".pbm", ".pgm", ".ppm", ".icc"),
)

# Without O_BINARY, Windows translates line endings and stops at the first Ctrl-Z byte.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_PREFETCH_BYTES = 1 << 20
_MIN_DETECTABLE_BYTES = 16
_DEFLATE_WBITS = {"deflate": -15, "gzip": 31}
_COMPRESSION_MAGIC = re.compile(
    rb"(?P<gzip>\x1f\x8b)|(?P<bz2>BZh[1-9](?:1AY|\x17rE))|(?P<lzma>\xfd7zXZ\x00)|"
    rb"(?P<zstd>\(\xb5/\xfd|[P-_]\*M\x18)"
)

type Opener = Callable[[int], Iterator[bytes]]
"""Yields the bytes of an entry. Its argument is a hint of how many to read at a time."""


class CorruptDataError(ReadError):
    """Compressed or archived data is damaged, for the given `reason`."""

    def __init__(self, reason: str) -> None:
        super().__init__(ReadStatus.DAMAGED, f"the file is damaged: {reason}")
        self.reason = reason


class Entry(NamedTuple):
    """A file, a pipe or an archive member that is not yet open.

    Attributes:
        path: For a member, the archive's path, a slash and the member's name.
        size: Its size in bytes, or 0 if unknown.
        open: Yields its bytes. None for the file on disk at `path`.
        nesting_depth: The number of archives and compressions around it.
        mtime_ns: The modification time of a file on disk.
        is_stream: Whether it can be read only once, and only by this process.
        is_named: Whether the user named it, so that it gets a row whatever it contains.
        budget_bytes: For a member that any process can open, its part of the archive's budget.
        parts: For a member of a streamed archive, what parsing it gave. It then cannot be opened.
        duplicate_of: A file with the same name but for compression, and maybe the same text.
    """

    path: str
    size: int
    open: Opener | None = None
    nesting_depth: int = 0
    mtime_ns: int = 0
    is_stream: bool = False
    is_named: bool = False
    budget_bytes: int | None = None
    parts: Sequence[Any] | None = None
    duplicate_of: Entry | None = None

    def create_budget(self, limits: Limits) -> ByteBudget:
        """Return the budget for decompressing this entry under `limits`."""
        if self.budget_bytes is not None:
            return ByteBudget(self.budget_bytes, limits)
        total = limits.free_expansion_bytes + limits.max_expansion_ratio * self.size
        return ByteBudget(total, limits)

    def iter_chunks(self, chunk_size: int = CHUNK_SIZE) -> Iterator[bytes]:
        """Yield its bytes, without decompressing them, reading about `chunk_size` at first."""
        return self.open(chunk_size) if self.open else read_file_chunks(self.path, chunk_size)


class OpenStream:
    """An open entry: its first bytes, for format detection, and the rest, to be read once.

    Attributes:
        entry: The entry that was opened.
        limits: The limits for parsing it.
        budget: What it and its members may still decompress to.
        nesting_depth: The number of archives and compressions around these bytes.
        is_on_disk: Whether these are the bytes of the file at `entry.path`, unchanged.
        head: At least the first HEAD_SIZE bytes, unless the stream ends or fails before.
    """

    __slots__ = ("_rest", "budget", "entry", "head", "is_on_disk", "limits", "nesting_depth")

    def __init__(
        self, entry: Entry, chunks: Iterator[bytes], limits: Limits, budget: ByteBudget
    ) -> None:
        self.entry, self.limits, self.budget = entry, limits, budget
        self.nesting_depth = entry.nesting_depth
        self._read_head(chunks)
        self.is_on_disk = entry.open is None
        while magic := _COMPRESSION_MAGIC.match(self.head):
            self.nesting_depth += 1
            decompressed = decompress_file(self.iter_chunks(), str(magic.lastgroup))
            self._read_head(count_bytes(decompressed, budget.consume))
            self.is_on_disk = False
        encoding = json.detect_encoding(self.head)
        if not encoding.startswith("utf-8") and _is_wide_text(self.head, encoding):
            texts = codecs.iterdecode(self.iter_chunks(), encoding, errors="replace")
            self._read_head(text.encode() for text in texts)
            self.is_on_disk = False

    def iter_chunks(self) -> Iterator[bytes]:
        """Yield all the bytes, starting with `head`."""
        return chain((self.head,), self._rest)

    def read_all(self, limit: int) -> bytes:
        """Return all the bytes, or raise ReadError if there are more than `limit`."""
        if self.entry.size > limit:
            raise make_size_error("the file", limit)
        second_chunk = next(self._rest, None)
        if second_chunk is None:
            return self.head
        return join_chunks(chain((self.head, second_chunk), self._rest), limit)

    def get_seekable_source(self) -> str | io.BytesIO:
        """Return the path if the bytes are on disk, else an in-memory copy of them."""
        if self.is_on_disk:
            return self.entry.path
        return io.BytesIO(self.read_all(self.limits.max_in_memory_bytes))

    def extend_head(self, size: int) -> bool:
        """Extend `head` to at least `size` bytes. Return whether it now has the whole stream."""
        return self._read_head(self.iter_chunks(), size)

    def _read_head(self, chunks: Iterator[bytes], size: int = HEAD_SIZE) -> bool:
        if self.nesting_depth > self.limits.max_nesting_depth:
            raise make_depth_error("archives and compressions", self.limits.max_nesting_depth)
        self._rest = chunks
        head_chunks, head_size, is_complete = [], 0, False
        try:
            for chunk in chunks:
                head_chunks.append(chunk)
                if (head_size := head_size + len(chunk)) >= size:
                    break
            else:
                is_complete = True
        except Exception as error:
            if head_size < _MIN_DETECTABLE_BYTES:
                raise
            # Deferred, so that the rows before the error are read first.
            self._rest = _raise_on_iteration(error)
        self.head = b"".join(head_chunks)
        return is_complete


class ChunkReader(io.RawIOBase):
    """A read-only file object over `chunks`, for libraries that require one."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = filter(None, chunks)
        self._unread = memoryview(b"")

    def readable(self) -> bool:
        """Return True."""
        return True

    def readinto(self, buffer: Any) -> int:
        """Copy at most one chunk into `buffer`, and return the number of bytes copied."""
        unread = self._unread or memoryview(next(self._chunks, b""))
        size = min(len(buffer), len(unread))
        buffer[:size] = unread[:size]
        self._unread = unread[size:]
        return size


def open_entry(
    entry: Entry, limits: Limits = DEFAULT_LIMITS, budget: ByteBudget | None = None
) -> OpenStream:
    """Open `entry`, removing its compressions and transcoding UTF-16 and UTF-32 to UTF-8.

    Args:
        entry: What to open.
        limits: The limits for opening and parsing it.
        budget: The budget of the archive that it is streamed from. By default it has its own.

    Raises:
        OSError: The file cannot be read.
        EOFError: It is truncated within its first bytes.
        ReadError: Its first bytes are damaged, or it is past a limit.
    """
    budget = budget or entry.create_budget(limits)
    chunks = entry.iter_chunks()
    if entry.is_stream and not entry.nesting_depth:
        chunks = count_bytes(chunks, budget.add_input)
    return OpenStream(entry, chunks, limits, budget)


def get_file_name(path: str) -> str:
    """Return the last component of `path`, whose separators are slashes or `os.sep`."""
    return path.rpartition("/")[2].rpartition(os.sep)[2]


def normalize_file_name(path: str) -> str:
    """Return the file name of `path` in lower case, without its compression suffix."""
    name = get_file_name(path).lower()
    return name[: name.rfind(".")] if name.endswith(COMPRESSION_SUFFIXES) else name


def prefetch_file(path: str) -> os.stat_result | None:
    """Ask the OS to start reading `path`, so that disk I/O overlaps with dating.

    Returns:
        The file's status, which is cheap once it is open, or None if it was not opened.
    """
    if hasattr(os, "posix_fadvise") and not path.lower().endswith(IMAGE_SUFFIXES):
        with suppress(OSError):  # reading the file reports the error
            descriptor = os.open(path, _OPEN_FLAGS)
            try:
                os.posix_fadvise(descriptor, 0, _PREFETCH_BYTES, os.POSIX_FADV_WILLNEED)
                return os.fstat(descriptor)
            finally:
                os.close(descriptor)
    return None


def read_file_chunks(path: str, chunk_size: int = CHUNK_SIZE) -> Iterator[bytes]:
    """Yield the bytes of the file at `path`.

    Only the first chunk has `chunk_size` bytes: it is small because an image is read no further.
    """
    descriptor = os.open(path, _OPEN_FLAGS)
    try:
        while chunk := os.read(descriptor, chunk_size):
            yield chunk
            if len(chunk) == chunk_size:
                chunk_size = 16 * CHUNK_SIZE
    finally:
        os.close(descriptor)


def read_file_range(path: str, start: int, size: int, chunk_size: int) -> Iterator[bytes]:
    """Yield `size` bytes of `path` from offset `start`, or raise EOFError if it is too short."""
    descriptor = os.open(path, _OPEN_FLAGS)
    try:
        os.lseek(descriptor, start, os.SEEK_SET)
        while size > 0:
            if not (chunk := os.read(descriptor, min(chunk_size, size))):
                raise EOFError
            yield chunk
            size -= len(chunk)
    finally:
        os.close(descriptor)


def read_buffer_chunks(data: bytes, chunk_size: int) -> Iterator[bytes]:
    """Yield `data` whole. Bound to `data`, this is the `Opener` of a buffered entry."""
    yield data


def join_chunks(chunks: Iterable[bytes], limit: int) -> bytes:
    """Concatenate `chunks`, or raise ReadError if they total more than `limit` bytes."""
    buffer = io.BytesIO()
    for chunk in chunks:
        buffer.write(chunk)
        if buffer.tell() > limit:
            raise make_size_error("the file", limit)
    return buffer.getvalue()


def count_bytes(chunks: Iterator[bytes], on_chunk: Callable[[int], None]) -> Iterator[bytes]:
    """Yield `chunks`, after calling `on_chunk` with the length of each."""
    for chunk in chunks:
        on_chunk(len(chunk))
        yield chunk


def decompress_file(chunks: Iterator[bytes], codec: str) -> Iterator[bytes]:
    """Yield the data of all the streams of a file in `codec`: gzip, bz2, lzma or zstd.

    The libraries' file objects are not used. They take a damaged later stream for trailing
    garbage and end silently, or discard the data that precedes an error.

    Raises:
        EOFError: The last stream is truncated.
        CorruptDataError: A stream is damaged, or is followed by anything but a stream or padding.
    """
    # Unconsumed input is copied at each call, so large chunks would take quadratic time.
    blocks = (
        chunk[start : start + CHUNK_SIZE]
        for chunk in chunks
        for start in range(0, len(chunk), CHUNK_SIZE)
    )
    has_padding = False
    for block in blocks:
        while block:
            has_padding |= block[0] == 0
            if not (block := block.lstrip(b"\0")):
                break
            is_other_data = codec == "gzip" and not b"\x1f\x8b".startswith(block[:2])
            # bzip2 and Zstandard define no padding: tar may append some, but never inserts any.
            if is_other_data or (has_padding and codec in ("bz2", "zstd")):
                raise CorruptDataError(f"what follows its compressed data is not {codec}")
            block = yield from decompress_stream(chain([block], blocks), codec)


def decompress_stream(chunks: Iterator[bytes], codec: str) -> Generator[bytes, None, bytes]:
    """Yield the data of one stream, and return the bytes that follow it in its last chunk.

    Args:
        chunks: The compressed bytes. None is consumed after the end of the stream.
        codec: deflate, gzip, bz2, lzma or zstd.

    Raises:
        EOFError: The stream is truncated.
        CorruptDataError: It is damaged.
    """
    decompressor, error_type = _create_decompressor(codec)
    for chunk in chunks:
        while True:
            try:
                data = decompressor.decompress(chunk, CHUNK_SIZE)
            except error_type as error:
                raise CorruptDataError(str(error)) from error
            if data:
                yield data
            if decompressor.eof:
                return decompressor.unused_data
            # Only the deflate decompressor hands back its unconsumed input. The others keep it.
            chunk = getattr(decompressor, "unconsumed_tail", b"")
            if not (chunk or data):
                break
    raise EOFError


def _create_decompressor(codec: str) -> tuple[Any, Any]:
    """Return a decompressor for one stream, and the exception that it raises on bad data."""
    if codec in _DEFLATE_WBITS:
        # ISA-L takes less than half of zlib's time.
        return isal_zlib.decompressobj(_DEFLATE_WBITS[codec]), isal_zlib.error
    try:
        library = import_module(f"compression.{codec}")
    except ImportError as error:
        message = f"compressed with {codec}, which this build of Python cannot read"
        raise ReadError(ReadStatus.UNSUPPORTED, message) from error
    if codec == "bz2":
        return library.BZ2Decompressor(), OSError
    if codec == "lzma":
        return library.LZMADecompressor(), library.LZMAError
    return library.ZstdDecompressor(), library.ZstdError


def _is_wide_text(head: bytes, encoding: str) -> bool:
    """Distinguish UTF-16 and UTF-32 text from binary data with similar first bytes."""
    sample = head[:400].decode(encoding, errors="replace")
    return 2 * sum(" " <= char <= "~" or char in "\t\r\n" for char in sample) >= len(sample)


def _raise_on_iteration(error: Exception) -> Iterator[bytes]:
    yield from ()
    raise error
