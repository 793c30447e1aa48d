"""The members of zip and tar archives. Nothing is unpacked to disk.

An archive on disk is listed, and any process can then open any member. Any other is streamed.
"""

import io
import re
import stat
import struct
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tarfile import EmptyHeaderError, EOFHeaderError, InvalidHeaderError  # type: ignore
from typing import Any, BinaryIO, NamedTuple, Self, override

from isal.isal_zlib import crc32

from diachro_fast.encoding import decode_bytes
from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.readers.limits import MB, ByteBudget, Limits, make_size_error
from diachro_fast.readers.streams import (
    CHUNK_SIZE,
    ChunkReader,
    CorruptDataError,
    Opener,
    OpenStream,
    count_bytes,
    decompress_stream,
    read_file_range,
)

_TRUNCATION_HINTS = ("eoferror", "truncated", "empty", "unexpected end")
# What tarfile, zipfile and stream-unzip raise on malformed input.
_LIBRARY_ERRORS = (
    *(tarfile.TarError, zipfile.BadZipFile, struct.error, EOFError, ValueError, IndexError),
    *(OverflowError, RecursionError, NotImplementedError),
)

_MAX_TAR_HEADER_BYTES = MB
_TAR_END_BYTES = 2 * tarfile.BLOCKSIZE

_MAX_BUFFERED_ZIP_BYTES = 32 * MB
_ZIP_DEFLATE64 = 9
_ZIP_CODECS = {zipfile.ZIP_DEFLATED: "deflate", zipfile.ZIP_BZIP2: "bz2", 93: "zstd", 20: "zstd"}
_ZIP_ENCRYPTED_FLAG, _ZIP_UTF8_FLAG = 0x1, 0x800
_ZIP_LOCAL_HEADER = struct.Struct("<4s22xHH")
_ZIP_MEMBER_COUNT = re.compile(rb"PK\x05\x06.{6}(..)", re.S)
_ZIP64_MEMBER_COUNT = re.compile(rb"PK\x06\x06.{28}(.{8})", re.S)
# The first member is LZMA, Zstandard, or stored with its size after its data.
_ZIP_NEEDS_DIRECTORY = re.compile(rb"PK\x03\x04..(?:..[\x0e\x5d]|\x08.\x00)\x00", re.S)
_OFFICE_FIRST_MEMBER = re.compile(
    rb"PK\x03\x04.{22}(?:\x08\x00..mimetype|....(?:\[Content_Types\]\.xml|_rels/))", re.S
)

type MemberRecord = tuple[str, int, Any]
"""A member's name, its size, and what its format needs to open it. It is a plain tuple because
one process lists all the members and pickles them for the others."""
type _RangeReader = Callable[[int, int, int], Iterator[bytes]]


class Member(NamedTuple):
    """A member of an archive.

    Attributes:
        name: Its path in the archive.
        size: Its size in bytes, or 0 if the archive does not state it in advance.
        open: Yields its bytes. None for a link or a device.
        compressed_size: The bytes that it takes in a listed archive.
    """

    name: str
    size: int
    open: Opener | None
    compressed_size: int = 0


class Listing(NamedTuple):
    """The `records` of an archive on disk, and the picklable function that makes each a Member."""

    records: Iterator[MemberRecord]
    make_member: Callable[[MemberRecord], Member]


def list_tar_members(stream: OpenStream) -> Listing:
    """List the tar on disk that `stream` is open on. Its `records` raise ReadError on damage."""
    path = stream.entry.path
    return Listing(_iter_tar_records(path), partial(_make_tar_member, path))


def iter_tar_members(stream: OpenStream) -> Iterator[Member]:
    """Yield the members of a tar in order. Each can be opened until the next is requested.

    Raises:
        ReadError: The archive is truncated or damaged. Members after a damaged header come first.
    """
    for member in _abort_on_member_error(_iter_streamed_tar_members(stream)):
        yield _add_zero_block_check(member)


def list_zip_members(stream: OpenStream) -> Listing | None:
    """List the zip on disk that `stream` is open on, or return None if it must be streamed.

    Raises:
        ReadError: It is an office file or an e-book.
    """
    _reject_office_file(stream, [])
    with Path(stream.entry.path).open("rb") as file, suppress(CorruptDataError):
        if (records := _read_zip_directory(file, stream.limits)) is not None:
            _reject_office_file(stream, records)
            read_range = partial(read_file_range, stream.entry.path)
            return Listing(iter(records), partial(_make_zip_member, read_range))
    return None


def iter_zip_members(stream: OpenStream) -> Iterator[Member]:
    """Yield the members of a zip in order. Each can be opened until the next is requested.

    A small zip is buffered, since some valid members can be read only through the central
    directory. A zip that is large or has no valid directory is read from its local headers.

    Raises:
        ReadError: The archive is truncated, damaged or encrypted, or is an office file.
    """
    _reject_office_file(stream, [])
    needs_directory = _ZIP_NEEDS_DIRECTORY.match(stream.head)
    max_size = stream.limits.max_in_memory_bytes if needs_directory else _MAX_BUFFERED_ZIP_BYTES
    records, directory_error = None, None
    if stream.is_on_disk or stream.extend_head(max_size):
        path = stream.entry.path
        with Path(path).open("rb") if stream.is_on_disk else io.BytesIO(stream.head) as file:
            try:
                records = _read_zip_directory(file, stream.limits)
            except CorruptDataError as error:
                directory_error = error
    if records is None:
        yield from _abort_on_member_error(_iter_streamed_zip_members(stream))
        if directory_error:
            raise directory_error
        return
    _reject_office_file(stream, records)
    read_range: _RangeReader = partial(_read_buffer_range, stream.head)
    if stream.is_on_disk:
        read_range = partial(read_file_range, stream.entry.path)
    for member in map(partial(_make_zip_member, read_range), records):
        yield member._replace(open=member.open and partial(_charge_budget, member, stream.budget))


@contextmanager
def _translate_errors() -> Iterator[None]:
    """Convert the errors of an archive that can be read no further to ReadError."""
    try:
        yield
    except (CorruptDataError, *_LIBRARY_ERRORS) as error:
        reason = error.reason if isinstance(error, CorruptDataError) else str(error)
        description = f"{type(error).__name__} {reason}".lower()
        if any(hint in description for hint in _TRUNCATION_HINTS):
            status = ReadStatus.TRUNCATED
            message = "the archive is cut short: the rest of it is lost"
        elif "password" in description:
            status, message = ReadStatus.UNREADABLE, "the archive needs a password"
        elif description.startswith(("notstreamunzippable", "unsupportedcompression")):
            status = ReadStatus.UNSUPPORTED
            message = "the rest of this zip cannot be read without its directory: unpack it"
        else:
            status = ReadStatus.DAMAGED
            message = f"the archive is damaged from here on: {reason or description}"
        raise ReadError(status, message) from error


def _abort_on_member_error(members: Iterator[Member]) -> Iterator[Member]:
    """In a stream, an error in a member's bytes is raised again instead of the next member."""
    errors: list[Exception] = []

    def read_chunks(open_member: Opener, chunk_size: int) -> Iterator[bytes]:
        try:
            with _translate_errors():
                yield from open_member(chunk_size)
        except Exception as error:
            errors.append(error)
            raise

    with _translate_errors():
        for member in members:
            yield member._replace(open=member.open and partial(read_chunks, member.open))
            if errors:
                raise errors[0]


class _TarHeader(tarfile.TarInfo):
    """Tells its `_TarReader` about each block that is not a valid header."""

    @classmethod
    @override
    def fromtarfile(cls, archive: Any) -> Self:
        offset = archive.fileobj.tell()
        try:
            header = super().fromtarfile(archive)
        except tarfile.HeaderError as error:
            if isinstance(error, EOFHeaderError):
                archive.zero_bytes += tarfile.BLOCKSIZE
            elif isinstance(error, EmptyHeaderError) and archive.zero_bytes:
                archive.check_final_padding(offset)
            elif any(hint in str(error) for hint in _TRUNCATION_HINTS):
                raise EOFError from error
            else:
                archive.damage_offset = archive.damage_offset or offset + 1
                raise InvalidHeaderError from error
            raise
        archive.check_inner_padding(offset)
        return header

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        """Refuse a huge extended header, which tarfile would load. Subclasses may override this."""
        if self.type in b"LKxXg" and self.size > _MAX_TAR_HEADER_BYTES:
            raise make_size_error("a header in the archive", _MAX_TAR_HEADER_BYTES)
        return super()._proc_member(archive)  # type: ignore[misc]


class _TarReader(tarfile.TarFile):
    """Reads to the end of the file, where TarFile stops silently at a zero or invalid block.

    Zero blocks are damage unless they are the end marker and padding of a whole archive.
    """

    tarinfo = _TarHeader
    ignore_zeros = True
    zero_bytes = 0  # since the last header
    damage_offset = 0  # of the first damage, from 1

    def check_inner_padding(self, end: int) -> None:
        """Check the zeros before a header at offset `end`, which start a concatenated archive."""
        if self.zero_bytes and (self.zero_bytes < _TAR_END_BYTES or end % tarfile.RECORDSIZE):
            self.damage_offset = self.damage_offset or end - self.zero_bytes + 1
        self.zero_bytes = 0

    def check_final_padding(self, end: int) -> None:
        """Check the zeros that end a file of `end` bytes. More than a record is missing data."""
        max_record_size = max(tarfile.RECORDSIZE, end & -end)  # the default, or a power of two
        if self.zero_bytes >= _TAR_END_BYTES + max_record_size:
            self.damage_offset = self.damage_offset or end - self.zero_bytes + 1


def _iter_tar_headers(file: Any, mode: Any) -> Iterator[tuple[tarfile.TarFile, tarfile.TarInfo]]:
    with _translate_errors(), _TarReader.open(fileobj=file, mode=mode) as archive:
        while header := archive.next():
            archive.members.clear()  # type: ignore[attr-defined]  # or it caches them all
            if not header.isdir():
                yield archive, header
    if archive.damage_offset:
        message = f"the archive is damaged at byte {archive.damage_offset:,}: members may be lost"
        raise ReadError(ReadStatus.DAMAGED, message)


def _iter_tar_records(path: str) -> Iterator[MemberRecord]:
    with Path(path).open("rb", 4 * tarfile.BLOCKSIZE) as file:
        for _, header in _iter_tar_headers(file, "r:"):
            # A sparse member is opened through its header, which has the map of its holes.
            offset = header.offset if header.issparse() else header.offset_data
            yield header.name, header.size, (offset, header.issparse()) if header.isfile() else None


def _make_tar_member(path: str, record: MemberRecord) -> Member:
    name, size, location = record
    if location is None:
        return Member(name, 0, None)
    offset, is_sparse = location
    if is_sparse:
        return Member(name, size, partial(_read_sparse_member, path, offset), tarfile.BLOCKSIZE)
    open_member = partial(read_file_range, path, offset, size)
    return _add_zero_block_check(Member(name, size, open_member, tarfile.BLOCKSIZE + size))


def _read_sparse_member(path: str, offset: int, chunk_size: int) -> Iterator[bytes]:
    with Path(path).open("rb") as file, _translate_errors():
        file.seek(offset)
        headers = _iter_tar_headers(file, "r:")
        yield from _read_tar_member(*next(headers), chunk_size)


def _iter_streamed_tar_members(stream: OpenStream) -> Iterator[Member]:
    # A file on disk can seek past the images.
    is_on_disk, path = stream.is_on_disk, Path(stream.entry.path)
    with path.open("rb") if is_on_disk else ChunkReader(stream.iter_chunks()) as file:
        for archive, header in _iter_tar_headers(file, "r:" if is_on_disk else "r|"):
            if header.issparse():
                stream.budget.consume(header.size)
            open_member = partial(_read_tar_member, archive, header)
            yield Member(header.name, header.size, open_member if header.isfile() else None)


def _read_tar_member(
    archive: tarfile.TarFile, header: tarfile.TarInfo, chunk_size: int
) -> Iterator[bytes]:
    file: Any = archive.extractfile(header)
    while chunk := file.raw.read(chunk_size):
        yield chunk


def _add_zero_block_check(member: Member) -> Member:
    """Tar has no checksum of data, and plain text has no syntax that zeros would break."""
    if member.open and member.name.endswith(".txt"):
        return member._replace(open=partial(_reject_zero_blocks, member.open))
    return member


def _reject_zero_blocks(open_member: Opener, chunk_size: int) -> Iterator[bytes]:
    for chunk in open_member(chunk_size):
        starts = range(0, len(chunk), tarfile.BLOCKSIZE) if 0 in chunk else ()
        if not all(any(chunk[start : start + tarfile.BLOCKSIZE]) for start in starts):
            raise CorruptDataError("a block of its text is all zero bytes")
        yield chunk


def _reject_office_file(stream: OpenStream, records: list[MemberRecord]) -> None:
    has_content_types = any(name == "[Content_Types].xml" for name, _, _ in records)
    if has_content_types or _OFFICE_FIRST_MEMBER.match(stream.head):
        message = "an office file or an e-book, which is not read: save it as text or CSV"
        raise ReadError(ReadStatus.UNSUPPORTED, message)


def _read_zip_directory(file: BinaryIO, limits: Limits) -> list[MemberRecord] | None:
    """Return None if the directory is too long to load. Raise CorruptDataError if it is invalid."""
    file_size = file.seek(0, io.SEEK_END)
    file.seek(max(file_size - 2 * CHUNK_SIZE, 0))
    tail = file.read()
    zip64_counts = [int.from_bytes(count, "little") for count in _ZIP64_MEMBER_COUNT.findall(tail)]
    if zip64_counts and zip64_counts[-1] > limits.max_zip_directory_count:
        return None
    try:
        infos = zipfile.ZipFile(file).infolist()
    except (OSError, *_LIBRARY_ERRORS) as error:
        raise CorruptDataError("its directory of members is missing or invalid") from error
    # zipfile does not check the count, and in a truncated zip it may find a nested zip's directory.
    counts = {int.from_bytes(count, "little") for count in _ZIP_MEMBER_COUNT.findall(tail)}
    offsets = [info.header_offset for info in infos] or [0]
    if counts.isdisjoint([len(infos) & 0xFFFF, 0xFFFF]) or min(offsets) or max(offsets) > file_size:
        raise CorruptDataError("its directory does not match its members")
    return [
        _make_zip_record(info)
        for info in infos
        if info.file_size or not info.filename.endswith(("/", "\\"))
    ]


def _make_zip_record(info: zipfile.ZipInfo) -> MemberRecord:
    name, mode = info.filename, info.external_attr >> 16
    # Most tools write UTF-8 without setting the flag, and zipfile then decodes code page 437.
    if not (name.isascii() or info.flag_bits & _ZIP_UTF8_FLAG):
        with suppress(UnicodeError):
            name = name.encode("cp437").decode()
    if stat.S_ISLNK(mode) and mode & stat.S_IXUSR:
        return name, 0, None
    location = info.header_offset, info.flag_bits, info.compress_type, info.CRC, info.compress_size
    return name, info.file_size, location


def _make_zip_member(read_range: _RangeReader, record: MemberRecord) -> Member:
    name, size, location = record
    if location is None:
        return Member(name, 0, None)
    *_, compressed_size = location
    return Member(name, size, partial(_read_zip_member, read_range, record), compressed_size)


def _read_zip_member(
    read_range: _RangeReader, record: MemberRecord, chunk_size: int
) -> Iterator[bytes]:
    """Do as ZipFile.open, without loading the directory again."""
    _, remaining_size, (offset, flags, method, expected_crc, compressed_size) = record
    if flags & _ZIP_ENCRYPTED_FLAG:
        raise ReadError(ReadStatus.UNREADABLE, "this member of the archive needs a password")
    header = b"".join(read_range(offset, _ZIP_LOCAL_HEADER.size, chunk_size))
    signature, *field_lengths = _ZIP_LOCAL_HEADER.unpack(header)
    if signature != b"PK\x03\x04":
        raise CorruptDataError("the archive has no member where its directory says")
    start = offset + _ZIP_LOCAL_HEADER.size + sum(field_lengths)
    chunks = read_range(start, compressed_size, chunk_size)
    if method in _ZIP_CODECS and compressed_size:
        chunks = decompress_stream(chunks, _ZIP_CODECS[method])
    elif method != zipfile.ZIP_STORED and compressed_size:
        chunks = _decompress_other_method(chunks, method, compressed_size, remaining_size)
    crc = 0
    for chunk in chunks:
        if (remaining_size := remaining_size - len(chunk)) < 0:
            raise CorruptDataError("it is longer than the archive's directory says")
        crc = crc32(chunk, crc)
        # Checked before the last chunk is yielded, as a short file is read no further.
        if not remaining_size and crc != expected_crc:
            break
        yield chunk
    if crc != expected_crc:
        raise CorruptDataError("its checksum is wrong")


def _decompress_other_method(
    chunks: Iterator[bytes], method: int, compressed_size: int, size: int
) -> Iterator[bytes]:
    from lzma import LZMAError

    from stream_inflate import stream_inflate64

    try:
        if method == _ZIP_DEFLATE64:
            yield from stream_inflate64()[0](chunks)
        elif method == zipfile.ZIP_LZMA:
            info = zipfile.ZipInfo()
            info.compress_type, info.compress_size, info.file_size = method, compressed_size, size
            file = zipfile.ZipExtFile(ChunkReader(chunks), "r", info)
            # Small reads, as zipfile may decompress all the input that it reads at once.
            yield from iter(partial(file.read1, 4096), b"")
        else:
            message = f"this member is compressed with zip method {method}, which is not read"
            raise ReadError(ReadStatus.UNSUPPORTED, message)
    except (LZMAError, *_LIBRARY_ERRORS) as error:
        raise CorruptDataError(str(error) or "its compressed data is invalid") from error


def _iter_streamed_zip_members(stream: OpenStream) -> Iterator[Member]:
    from stream_unzip import stream_unzip

    for name, size, chunks in stream_unzip(stream.iter_chunks()):
        data = count_bytes(chunks, stream.budget.consume)
        if not name.endswith((b"/", b"\\")):
            yield Member(decode_bytes(name), size or 0, partial(_resume_chunks, data))
        for _ in data:
            pass


def _resume_chunks(chunks: Iterator[bytes], chunk_size: int) -> Iterator[bytes]:
    """Not `yield from`, which would close `chunks` when a reader stops early."""
    while (chunk := next(chunks, None)) is not None:
        yield chunk


def _charge_budget(member: Member, budget: ByteBudget, chunk_size: int) -> Iterator[bytes]:
    assert member.open is not None
    return count_bytes(member.open(chunk_size), budget.consume)


def _read_buffer_range(data: bytes, start: int, size: int, chunk_size: int) -> Iterator[bytes]:
    if start + size > len(data):
        raise EOFError
    for offset in range(start, start + size, chunk_size):
        yield data[offset : min(offset + chunk_size, start + size)]
