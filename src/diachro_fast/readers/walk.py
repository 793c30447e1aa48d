"""The walk of directories and archives, which groups their files into documents.

One process walks for all the others, so it spends a few microseconds on each file. It opens only
what may be a manifest, and the members of archives that no other process could open.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import chain, islice
from operator import itemgetter

from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.readers import archives, mets
from diachro_fast.readers.archives import Listing, Member, MemberRecord
from diachro_fast.readers.deliveries import AssignedFiles, match_manifests
from diachro_fast.readers.detect import Format, detect_format, is_document
from diachro_fast.readers.directories import (
    ArchiveContext,
    ArchiveDirectory,
    Directory,
    EntryGroup,
    Part,
    PartReader,
    iter_files,
    split_member_name,
)
from diachro_fast.readers.document import Document, ReadOptions, Skipped, Unit, make_error_document
from diachro_fast.readers.limits import MB, ROW_COST, ByteBudget, make_page_count_error
from diachro_fast.readers.pages import MultiFileDocument
from diachro_fast.readers.streams import (
    COMPRESSION_SUFFIXES,
    IMAGE_SUFFIXES,
    Entry,
    OpenStream,
    get_file_name,
    normalize_file_name,
    open_entry,
    read_buffer_chunks,
)

# A directory with more is a collection, whose documents are spread over several processes.
_MAX_DELIVERY_MANIFESTS = 3
_MAX_DELIVERY_FILES = 5000
_MAX_RECENT_ENTRIES = 4096
# A larger batch of members is spread over several processes.
_MAX_SLICE_BYTES = 16 * MB
# Buffered unparsed, for any process to parse. OCR XML is not: its text is 30 times smaller, and
# scanning it takes little longer than pickling it.
_UNPARSED_FORMATS = (Format.TEXT, Format.HTML, Format.PAGE, Format.TEI, Format.PDF)
_MAX_UNPARSED_BYTES = 8 * MB
# Until a stream shows markup or a PDF, only one volume's worth of plain text is buffered.
_PLAIN_TEXT_WINDOW_BYTES = 8 * MB


def group_entries(
    directory: Directory,
    options: ReadOptions,
    assigned_files: AssignedFiles | None = None,
    sample_sizes: bool = False,
) -> Iterator[Part]:
    """Yield the deliveries and other files at any depth under `directory`.

    Args:
        directory: A directory on disk or in an archive.
        options: The unit, which decides what is grouped, and the limits.
        assigned_files: The files of the enclosing deliveries, or None outside any.
        sample_sizes: Whether small files may be yielded in groups of estimated size.
    """
    try:
        manifests = directory.find_manifests()
    except Exception as error:
        yield make_error_document(directory.path, error)
        return
    if manifests:
        directory = directory.as_delivery(manifests)
        if assigned_files is None and (delivery := _defer_delivery(directory, manifests)):
            yield delivery
            return
        assigned_files = {} if assigned_files is None else assigned_files
        yield from match_manifests(directory, manifests, assigned_files, options)
    is_merged = options.unit is Unit.FOLDER
    sample_sizes &= assigned_files is None and not is_merged
    max_page_count = options.limits.max_page_count
    pages: dict[str, list[Entry]] = {}
    recent_entries: dict[str, Entry] = {}
    for child in directory.iter_children(sample_sizes):
        if assigned_files and child.path in assigned_files:
            if skip_kind := assigned_files[child.path]:
                yield Skipped(child.path, skip_kind)
        elif isinstance(child, Directory):
            yield from group_entries(child, options, assigned_files, sample_sizes)
        elif not isinstance(child, Entry):
            yield child
        elif not is_merged:
            yield _mark_duplicate(child, recent_entries)
        elif len(pages) <= max_page_count:
            pages.setdefault(normalize_file_name(child.path), []).append(child)
    if len(pages) > max_page_count:
        yield make_error_document(directory.path, make_page_count_error(max_page_count))
    elif pages:
        numbered_pages = dict(enumerate(pages.values(), 1))
        yield MultiFileDocument(Document(directory.path), numbered_pages).make_group()


def walk_archive(stream: OpenStream, file_format: Format, reader: PartReader) -> Iterator[Part]:
    """Yield the contents of the zip or tar `stream`, mostly in batches of members.

    Raises:
        ReadError: The archive is damaged or past a limit. What could be read comes first.
    """
    is_zip, options = file_format is Format.ZIP, reader.options
    archive = ArchiveContext(stream.entry.path, stream.nesting_depth + 1, options.limits)
    list_members = archives.list_zip_members if is_zip else archives.list_tar_members
    if stream.is_on_disk and (listing := list_members(stream)):
        windows = _batch_listing(listing, options)
        try:
            batches = chain(next(windows), chain.from_iterable(windows))
        except ReadError:
            pass  # streamed instead, which tells the member that the damage is in
        else:
            archive = archive._replace(budget_ratio=stream.budget.total / stream.entry.size)
            make_entry = partial(_make_listed_entry, archive, listing.make_member)
            return _group_batches(archive.path, batches, make_entry, reader, stream.budget)
    members = archives.iter_zip_members(stream) if is_zip else archives.iter_tar_members(stream)
    buffer = _StreamBuffer(archive, stream.budget, reader)
    return _group_batches(archive.path, buffer.batch_members(members), itemgetter(2), reader)


def _defer_delivery(directory: Directory, manifests: list[Entry]) -> EntryGroup | None:
    """Return a small delivery as one group, so that the process that reads it parses it."""
    if len(manifests) > _MAX_DELIVERY_MANIFESTS:
        return None
    sizes = [entry.size for entry in islice(iter_files(directory), _MAX_DELIVERY_FILES)]
    if len(sizes) == _MAX_DELIVERY_FILES:
        return None
    assemble = partial(_assemble_delivery, directory)
    return EntryGroup(directory.path, sum(sizes), partial(iter_files, directory), assemble)


def _assemble_delivery(directory: Directory, reader: PartReader) -> Iterator[Part]:
    return group_entries(directory, reader.options, assigned_files={})


def _mark_duplicate(entry: Entry, recent_entries: dict[str, Entry]) -> Entry:
    """Link `entry` to a recent one whose path differs only by a compression suffix."""
    path = entry.path
    key = path.rpartition(".")[0] if path.endswith(COMPRESSION_SUFFIXES) else path
    if original := recent_entries.get(key):
        return entry if original.path == path else entry._replace(duplicate_of=original)
    if len(recent_entries) == _MAX_RECENT_ENTRIES:
        recent_entries.clear()
    recent_entries[key] = entry
    return entry


@dataclass(slots=True)
class _Batch:
    """Consecutive members of an archive."""

    directory: str  # of the first member
    records: list[MemberRecord] = field(default_factory=list)
    manifest_indices: list[int] = field(default_factory=list)
    size: int = 0


class _Batcher:
    """Cuts members into batches that keep deliveries whole.

    Members are retained for a while, since a manifest may come long after its pages.
    """

    def __init__(self, options: ReadOptions) -> None:
        self._options = options
        self._max_size = options.limits.member_batch_bytes
        self._segments: list[_Batch] = []  # each within one directory
        self.member_count = self.size = 0

    def add(self, record: MemberRecord, is_manifest: bool) -> None:
        name, size = record[0], record[1] + ROW_COST
        directory = name.replace("\\", "/").rpartition("/")[0]
        segment = self._segments[-1] if self._segments else None
        if segment and segment.size + size > self._max_size:
            is_compressed_copy = name.rpartition(".")[0] == segment.records[-1][0]
            segment = segment if is_compressed_copy else None
        if segment is None or segment.directory != directory:
            self._segments.append(segment := _Batch(directory))
        if is_manifest:
            segment.manifest_indices.append(len(segment.records))
        segment.records.append(record)
        segment.size += size
        self.member_count += 1
        self.size += size

    def pop_batches(self, max_member_count: float = 0, max_size: float = 0) -> list[_Batch]:
        """Remove the oldest batches, until what is retained is within both maximums."""
        batches, segment_count = [], 0
        for batch, end in self._merge_segments():
            if self.member_count <= max_member_count and self.size <= max_size:
                break
            batches.append(batch)
            self.member_count -= len(batch.records)
            self.size -= batch.size
            segment_count = end
        del self._segments[:segment_count]
        return batches

    def _merge_segments(self) -> Iterator[tuple[_Batch, int]]:
        """Yield each batch, and the index of the first segment after it."""
        segments, max_depth = self._segments, self._options.limits.max_directory_depth
        is_merged = self._options.unit is Unit.FOLDER
        deliveries = {
            tuple(split_member_name(segment.directory))
            for segment in segments
            if segment.manifest_indices
        }

        @lru_cache(maxsize=64)
        def find_document_directory(directory: str) -> tuple[str, ...] | None:
            names = tuple(split_member_name(directory)[:max_depth])
            ancestors = (names[:depth] for depth in range(len(names) + 1))
            return next(filter(deliveries.__contains__, ancestors), names if is_merged else None)

        keys: list[tuple[str, ...] | None] = [None] * len(segments)
        if deliveries or is_merged:
            keys = [find_document_directory(segment.directory) for segment in segments]
        last_indices = {key: index for index, key in enumerate(keys) if key is not None}
        batch, last_index = None, -1
        for index, (segment, key) in enumerate(zip(segments, keys, strict=True)):
            if batch and index > last_index and batch.size + segment.size > self._max_size:
                yield batch, index
                batch = None
            batch = batch or _Batch(segment.directory)
            batch.manifest_indices += [len(batch.records) + i for i in segment.manifest_indices]
            batch.records += segment.records
            batch.size += segment.size
            if key is not None:
                last_index = max(last_index, last_indices[key])
        if batch:
            yield batch, len(segments)


def _batch_listing(listing: Listing, options: ReadOptions) -> Iterator[list[_Batch]]:
    """Yield batches, a window at a time. An error in the first window comes before any batch."""
    batcher, limits, has_yielded = _Batcher(options), options.limits, False
    try:
        for record in listing.records:
            is_manifest = False
            if mets.has_manifest_name(record[0].rpartition("/")[2]):
                member = listing.make_member(record)
                entry = Entry(member.name, member.size, member.open)
                is_candidate = member.open is not None and not mets.has_other_root(entry)
                is_manifest = is_candidate and mets.is_manifest(entry, limits)
            batcher.add(record, is_manifest)
            if batcher.member_count >= 2 * limits.max_member_distance:
                has_yielded = True
                yield batcher.pop_batches(limits.max_member_distance, math.inf)
    except ReadError:
        if has_yielded:
            yield batcher.pop_batches()
        raise
    yield batcher.pop_batches()


class _StreamBuffer:
    """Buffers the members of an archive that can only be read in order."""

    def __init__(self, archive: ArchiveContext, budget: ByteBudget, reader: PartReader) -> None:
        self._archive, self._budget, self._reader = archive, budget, reader
        self._batcher = _Batcher(reader.options)
        self._window_bytes = archive.limits.max_buffered_bytes
        if reader.options.unit is not Unit.FOLDER:
            self._window_bytes = min(self._window_bytes, _PLAIN_TEXT_WINDOW_BYTES)
        self._manifest: Entry | None = None
        self._reported_error: Exception | None = None

    def batch_members(self, members: Iterator[Member]) -> Iterator[_Batch | Part]:
        """Yield batches whose records hold entries, and the parts that are not buffered."""
        try:
            for member in members:
                self._budget.consume(ROW_COST)
                entry = self._archive.make_entry(member)
                yield from self._buffer_entry(entry) if isinstance(entry, Entry) else [entry]
                # The slack amortizes the cost of forming batches.
                if self._batcher.size > self._window_bytes * 9 // 8:
                    yield from self._batcher.pop_batches(math.inf, self._window_bytes)
        except Exception as error:
            yield from self._batcher.pop_batches()
            if error is not self._reported_error:
                raise
        yield from self._batcher.pop_batches()

    def _buffer_entry(self, entry: Entry) -> Iterator[_Batch | Part]:
        buffered_parts: list[Part] = []
        size = 0
        parts = self._read_entry(entry)
        for part in parts:
            buffered_parts.append(part)
            size += part.size + ROW_COST
            if size > self._archive.limits.max_text_bytes and len(buffered_parts) > 1:
                yield from chain(self._batcher.pop_batches(), buffered_parts, parts)
                return
        match buffered_parts:
            case [Skipped(kind="image") as image]:
                yield image
                return
            case [Entry() as unparsed] if unparsed.path == entry.path:
                entry = unparsed
            case _:
                entry = Entry(entry.path, size, parts=buffered_parts)
        name = entry.path[len(self._archive.path) + 1 :]
        self._batcher.add((name, entry.size, entry), is_manifest=entry is self._manifest)

    def _read_entry(self, entry: Entry) -> Iterator[Part]:
        """Yield an in-memory copy of `entry`, or else its parsed parts."""
        options, limits = self._reader.options, self._archive.limits
        try:
            if options.on_open:
                options.on_open(entry.path)
            stream = open_entry(entry, limits, self._budget)
            file_format = detect_format(stream, options)
            has_manifest_name = mets.has_manifest_name(get_file_name(entry.path))
            if has_manifest_name or file_format is Format.PDF:
                self._window_bytes = limits.max_buffered_bytes
            is_manifest = has_manifest_name and mets.is_manifest_head(
                entry.path, stream.head, file_format
            )
            is_compressed = stream.nesting_depth > entry.nesting_depth
            is_small = 0 < entry.size <= _MAX_UNPARSED_BYTES and not is_compressed
            if is_manifest or (is_small and file_format in _UNPARSED_FORMATS):
                data = stream.read_all(limits.max_markup_bytes)
                copy = entry._replace(size=len(data), open=partial(read_buffer_chunks, data))
                self._manifest = copy if is_manifest else None
                yield copy
            else:
                yield from self._reader.parse_stream(stream, file_format)
        except Exception as error:
            self._reported_error = error
            yield make_error_document(entry.path, error)


@dataclass(slots=True)
class _ArchiveContents:
    """What an archive has yielded, up to its first document."""

    options: ReadOptions
    has_document: bool = False
    has_image: bool = False
    has_file: bool = False

    def record_part(self, part: Part) -> Part:
        if part.path.lower().endswith(IMAGE_SUFFIXES):
            self.has_image = True
        elif not (self.has_document or isinstance(part, Skipped)):
            self.has_file = True
            self.has_document = not isinstance(part, Entry) or is_document(part, self.options)
        return part

    def require_document(self) -> None:
        """An archive of logs or sidecars is no error."""
        if self.has_image and not self.has_document:
            message = "the archive has only images: run OCR on them first"
            raise ReadError(ReadStatus.IMAGE_ONLY, message)
        if not self.has_file:
            raise ReadError(ReadStatus.EMPTY, "the archive is empty of documents")


def _group_batches(
    path: str,
    batches: Iterator[_Batch | Part],
    make_entry: Callable[[MemberRecord], Part],
    reader: PartReader,
    budget: ByteBudget | None = None,
) -> Iterator[Part]:
    """`budget` is None if the members have been charged to it already."""
    contents = _ArchiveContents(reader.options)
    for batch in batches:
        if not isinstance(batch, _Batch):
            yield contents.record_part(batch)
            continue
        list_entries = partial(map, make_entry, batch.records)
        max_size = min(_MAX_SLICE_BYTES, budget.remaining) if budget else _MAX_SLICE_BYTES
        # Batches are expanded here up to the first document, as an archive without one gets a row.
        if contents.has_document and batch.size <= max_size:
            if budget:
                budget.consume(batch.size)
            assemble = partial(_assemble_batch, path, list_entries, batch.manifest_indices)
            yield EntryGroup(path, batch.size, list_entries, assemble, is_slice=True)
            continue
        if budget:
            list_entries = partial(map, partial(_charge_entry, budget), list_entries())
        parts = _assemble_batch(path, list_entries, batch.manifest_indices, reader)
        yield from map(contents.record_part, parts)
    contents.require_document()


def _assemble_batch(
    path: str,
    list_entries: Callable[[], Iterator[Part]],
    manifest_indices: list[int],
    reader: PartReader,
) -> Iterator[Part]:
    root, manifests = ArchiveDirectory(path), set(manifest_indices)
    for index, part in enumerate(list_entries()):
        if not manifests and reader.options.unit is not Unit.FOLDER:
            root.children.append(part)  # with nothing to group, the archive's order is kept
        elif isinstance(part, Entry):
            root.add(part, is_manifest=index in manifests and part.parts is None)
        else:
            yield part
    yield from group_entries(root, reader.options)


def _make_listed_entry(
    archive: ArchiveContext, make_member: Callable[[MemberRecord], Member], record: MemberRecord
) -> Part:
    return archive.make_entry(make_member(record))


def _charge_entry(budget: ByteBudget, part: Part) -> Part:
    try:
        budget.consume(part.size)
    except ReadError as error:
        return Entry(part.path, 0, parts=[make_error_document(part.path, error)])
    return part
