"""Matching of the pages that manifests list with the files that exist.

References are looked up only among a delivery's own files, so none can lead outside it.
"""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from itertools import chain, islice
from urllib.parse import quote, unquote

from diachro_fast.errors import ReadStatus
from diachro_fast.readers import mets
from diachro_fast.readers.detect import is_document
from diachro_fast.readers.directories import (
    ArchiveDirectory,
    Directory,
    EntryGroup,
    Part,
    PartReader,
)
from diachro_fast.readers.document import (
    READ_ERRORS,
    Document,
    ReadOptions,
    Skipped,
    Unit,
    abbreviate_list,
    make_error_document,
)
from diachro_fast.readers.limits import make_size_error
from diachro_fast.readers.mets import Layout, Manifest, Page
from diachro_fast.readers.pages import NO_OCR_MESSAGE, MultiFileDocument
from diachro_fast.readers.streams import (
    ARCHIVE_SUFFIXES,
    IMAGE_SUFFIXES,
    Entry,
    normalize_file_name,
)

type AssignedFiles = dict[str, str | None]
"""Files that a delivery accounts for: by path, the skip kind, or None if it is part of a row."""

_OCR_SUFFIXES = (".xml", ".alto", ".hocr", ".html")
_LAST_NUMBER = re.compile(r"(?<!\d)(\d{1,9})\D*$")
_NUMBERED_STEM = re.compile(r"(.*?)(?:[._-]p?)?(?<!\d)(\d{1,9})")
_MANIFEST_SUFFIX = re.compile(r"[._-]?(?:mets|manifest|metadata|meta)?(?:\.xml)?$")
_MAX_CANDIDATES = 16

# The derivatives of an Internet Archive item, with its text in order of preference.
_ITEM_TEXTS = (
    *("_djvu.txt", "_hocr.html", "_djvu.xml", "_abbyy", "_abbyy.xml", "_hocr_searchtext.txt"),
    *("_chocr.html", "_text.pdf", ".pdf", "_bw.pdf"),
)
_ITEM_COPY = r"\.epub|\.djvu|\.mobi|_daisy\.zip|_encrypted\.pdf|_lcp\.epub"
_ITEM_SIDECAR = (
    r"_(?:files|marc|dc|metasource|reviews|scandata)\.xml|_meta\.\w+|_archive\.torrent|"
    r"_(?:page_numbers|hocr_pageindex|events|scandata)\.json|"
    r"(?:_orig|_raw)?_(?:jp2|jpg|tif|images|flippy|scandata)\.(?:zip|tar)"
)
_ITEM_FILE = re.compile(
    rf"(?P<base>.+?)(?:(?P<text>{'|'.join(map(re.escape, _ITEM_TEXTS))})|"
    rf"(?P<copy>{_ITEM_COPY})|(?P<sidecar>{_ITEM_SIDECAR}))"
)


def match_manifests(
    directory: Directory, entries: list[Entry], assigned_files: AssignedFiles, options: ReadOptions
) -> Iterator[EntryGroup | Document]:
    """Yield the documents that the manifests of a directory describe, and their errors.

    Args:
        directory: The directory, whose files at any depth may be pages.
        entries: Its manifests.
        assigned_files: The files of enclosing deliveries. This adds those of `directory`.
        options: The unit and the limits.
    """
    is_nested = bool(assigned_files)
    assigned_files.update((entry.path, "manifest") for entry in entries)
    index = _FileIndex(directory, assigned_files, options)
    manifests: list[Manifest] = []
    for entry in entries:
        if is_nested and not index.by_path and mets.refers_to_parent(entry, options.limits):
            continue  # a table of contents of the enclosing delivery
        try:
            if options.on_open:
                options.on_open(entry.path)
            for manifest in mets.read_manifest(entry, options.limits):
                manifests += _resolve_layout(manifest, index, is_alone=len(entries) == 1)
        except Exception as error:
            assigned_files[entry.path] = None
            yield make_error_document(entry.path, error)
    # A table of contents lists the same pages as the main manifest, which must get them.
    manifests.sort(key=lambda manifest: not manifest.is_physical)
    pages = chain.from_iterable(manifest.pages for manifest in manifests)
    index.listed_paths = {entry.path for page in pages for entry in index.find_listed(page)}
    matches = [(manifest, _match_pages(manifest, index)) for manifest in manifests]
    is_alone = len({manifest.entry.path for manifest, document in matches if document.pages}) == 1
    for manifest, document in matches:
        if document.pages:
            _assign_copies(manifest, document, index, is_alone)
            if is_alone and not manifest.entry.is_named:
                document.metadata.path = directory.path
    for manifest, document in matches:
        if document.pages:
            yield document.make_group()
        elif archive := _find_page_archive(manifest, index):
            assigned_files[archive.path] = None
            assemble = partial(_assemble_archived_pages, manifest.entry, archive)
            list_entries = partial(iter, [manifest.entry, archive])
            yield EntryGroup(archive.path, archive.size, list_entries, assemble)
        elif error_document := _explain_missing_pages(manifest, document, index):
            assigned_files[manifest.entry.path] = None
            yield error_document


class _FileIndex:
    """The files of a delivery, other than images, whatever their letter case and compression.

    Attributes:
        by_path: All of them, by normalized relative path.
        by_stem: Those that are under no nested manifest, by name without suffixes.
        listed_paths: The files that a manifest refers to exactly, which no guess may take.
    """

    def __init__(
        self, directory: Directory, assigned_files: AssignedFiles, options: ReadOptions
    ) -> None:
        self.assigned_files, self.options = assigned_files, options
        self.is_document = partial(is_document, options=options)
        self.listed_paths: set[str] = set()
        self.by_path: dict[str, Entry] = {}
        self.by_stem: dict[str, list[Entry]] = defaultdict(list)
        self._by_number: dict[tuple[str, int], list[Entry]] = defaultdict(list)
        self._prefix_length = len(directory.path.removesuffix("/")) + 1
        for entry, is_nested in islice(_iter_files(directory), 2 * options.limits.max_page_count):
            name = normalize_file_name(entry.path)
            if assigned_files.get(entry.path) == "manifest" or name.endswith(IMAGE_SUFFIXES):
                continue
            self.by_path.setdefault(_normalize_path(self.get_href(entry)), entry)
            if not is_nested:
                self.by_stem[_get_stem(name)].append(entry)
                if name.endswith(_OCR_SUFFIXES) and (number := _get_number(name)) is not None:
                    self._by_number[self.get_directory(entry), number].append(entry)

    @cached_property
    def series(self) -> dict[str, dict[int, list[Entry]]]:
        """The numbered files, by the stem before the number, and then by number."""
        series: dict[str, dict[int, list[Entry]]] = defaultdict(lambda: defaultdict(list))
        for stem, entries in self.by_stem.items():
            if match := _NUMBERED_STEM.fullmatch(stem):
                series[match[1]][int(match[2])] += entries
        return series

    @cached_property
    def item_files(self) -> dict[str, list[re.Match[str]]]:
        """The top-level files named as Internet Archive derivatives, by base name."""
        item_files = defaultdict(list)
        for path in self.by_path:
            if path.startswith("/") and (match := _ITEM_FILE.fullmatch(path, 1)):
                item_files[match["base"]].append(match)
        return item_files

    @cached_property
    def has_document(self) -> bool:
        return any(map(self.is_document, self.by_path.values()))

    @cached_property
    def has_unassigned_document(self) -> bool:
        """Whether a file gets a row of its own. Valid once all pages are assigned."""
        paths = self.assigned_files
        entries = chain.from_iterable(self.by_stem.values())
        return any(self.is_document(entry) for entry in entries if entry.path not in paths)

    def get_href(self, entry: Entry) -> str:
        return entry.path[self._prefix_length :]

    def get_directory(self, entry: Entry) -> str:
        return posixpath.dirname(self.get_href(entry)).lower()

    def find_href(self, href: str) -> Entry | None:
        path = _parse_href(href)
        entry = self.by_path.get(_normalize_path(path))
        return entry or self.by_path.get(_normalize_path(unquote(path)))

    def find_listed(self, page: Page) -> list[Entry]:
        return list(filter(None, map(self.find_href, page.text_hrefs)))

    def find_namesakes(self, path: str) -> list[Entry]:
        """Return the unassigned files with the stem of `path`."""
        return self._select_unassigned(self.by_stem.get(_get_stem(normalize_file_name(path)), []))

    def guess_page(self, page: Page, directories: set[str]) -> Entry | None:
        """Resolve a stale reference to the only free file with its name, or else its number."""
        for href in filter(None, (*page.text_hrefs, *page.image_hrefs)):
            name = normalize_file_name(_parse_href(href))
            namesakes = self.find_namesakes(name)
            for suffixes in (name, _OCR_SUFFIXES, ".txt"):
                if entry := self._select_only(_filter_suffix(namesakes, suffixes)):
                    return entry
        number = page.number
        if href := next(filter(None, page.text_hrefs), ""):
            directory, name = posixpath.split(_parse_href(href).lower())
            directories = directories | {directory} if directory else directories
            number = _get_number(name) or number
        entries = (self._by_number.get((directory, number), []) for directory in directories)
        return self._select_only(self._select_unassigned(list(chain.from_iterable(entries))))

    def _select_unassigned(self, entries: list[Entry]) -> list[Entry]:
        # A name that many files share identifies none, and would take quadratic time.
        return [
            entry
            for entry in (entries if len(entries) <= _MAX_CANDIDATES else [])
            if entry.path not in self.assigned_files and entry.path not in self.listed_paths
        ]

    def _select_only(self, entries: list[Entry]) -> Entry | None:
        """Return the only one of `entries`, not counting sidecars and compressed copies."""
        entries = list(filter(self.is_document, entries))
        return entries[0] if len({_normalize_path(entry.path) for entry in entries}) == 1 else None


def _resolve_layout(manifest: Manifest, index: _FileIndex, is_alone: bool) -> list[Manifest]:
    """Return the documents of `manifest`, with the pages that its layout implies."""
    name = _MANIFEST_SUFFIX.sub("", normalize_file_name(manifest.entry.path), count=1)
    if manifest.layout is Layout.CALIBRATION:
        targets = chain.from_iterable(map(index.find_listed, manifest.pages))
        index.assigned_files.update((entry.path, "sidecar") for entry in targets)
        return []
    if manifest.layout is Layout.ARCHIVE_ORG:
        return _list_item_documents(manifest, name, index, is_alone)
    if manifest.layout is Layout.LISTED:
        return [manifest]
    if manifest.layout is Layout.UNLISTED and is_alone and len(index.series) == 1:
        [name] = index.series
    pages = _list_numbered_pages(index.series.get(name, {}), index)
    return [manifest._replace(pages=pages)] if pages or manifest.layout is Layout.UNLISTED else []


def _list_numbered_pages(series: dict[int, list[Entry]], index: _FileIndex) -> list[Page]:
    """Return no pages if two documents of one format share a number, as in separate issues."""
    pages = []
    for number, (_, entries) in enumerate(sorted(series.items()), 1):
        entries = _filter_suffix(entries, _OCR_SUFFIXES) + _filter_suffix(entries, ".txt")
        entries = list(filter(index.is_document, entries)) if len(entries) > 1 else entries
        paths = {_normalize_path(entry.path) for entry in entries}
        if len(paths) > len(set(map(posixpath.basename, paths))):
            return []
        pages.append(Page(number, [_quote_href(index.get_href(entry)) for entry in entries], []))
    return [page for page in pages if page.text_hrefs]


def _list_item_documents(
    manifest: Manifest, name: str, index: _FileIndex, is_alone: bool
) -> list[Manifest]:
    """Return a document for each scan in an Internet Archive item, whose derivatives are copies."""
    # Plain text is the fastest to read, but may have no page breaks.
    last_suffixes = ["_djvu.txt"] if index.options.unit is Unit.PAGE else []
    documents = []
    for base in index.item_files if is_alone else [name]:
        matches = index.item_files.get(base, [])
        texts = sorted(filter(None, (match["text"] for match in matches)), key=_ITEM_TEXTS.index)
        if base != name and texts in ([], [".pdf"]):
            continue  # an upload that has no derivatives
        for match in matches:
            if match["sidecar"]:
                index.assigned_files[index.by_path[match.string].path] = "sidecar"
        if texts:
            texts.sort(key=last_suffixes.__contains__)
            page = Page(1, [_quote_href(base + suffix) for suffix in texts], [])
            copies = [_quote_href(match[0]) for match in matches if match["copy"]]
            documents.append(manifest._replace(pages=[page], attachments=copies))
    if len(documents) > 1:
        return [item._replace(issue_number=number) for number, item in enumerate(documents, 1)]
    return documents or [manifest._replace(pages=[Page(1, [], [])])]


def _match_pages(manifest: Manifest, index: _FileIndex) -> MultiFileDocument:
    """Assign to `manifest` the files of its pages that no other manifest has."""
    metadata = Document(manifest.entry.path, id=manifest.id, catalogue_date=manifest.catalogue_date)
    listed_entries = list(map(index.find_listed, manifest.pages))
    directories = {index.get_directory(entries[0]) for entries in listed_entries if entries}
    directories = directories if len(directories) <= _MAX_CANDIDATES else set()
    page_counts = Counter(entry.path for entries in listed_entries for entry in entries[1:])
    pages: dict[int, list[Entry]] = {}
    missing_hrefs: dict[str, None] = {}
    for page, entries in zip(manifest.pages, listed_entries, strict=True):
        entries = entries or list(filter(None, [index.guess_page(page, directories)]))
        if not entries and page.text_hrefs:
            missing_hrefs[page.text_hrefs[0][-100:] or f"page {page.number}"] = None
        is_new_page = bool(entries) and entries[0].path not in index.assigned_files
        for entry in entries:
            if entry.path in index.assigned_files:
                continue
            # A second choice of several pages, such as a PDF, is a copy of the whole document.
            is_candidate = is_new_page and (entry is entries[0] or page_counts[entry.path] == 1)
            index.assigned_files[entry.path] = None if is_candidate else "copy"
            if is_candidate:
                pages.setdefault(page.number, []).append(entry)
    if missing_hrefs:
        counts = f"{len(missing_hrefs)} of {len(missing_hrefs) + len(pages)}"
        names = abbreviate_list(list(missing_hrefs))
        metadata.message = f"{counts} pages missing from the delivery: {names}"
    return MultiFileDocument(metadata, pages, manifest.entry, manifest.issue_number)


def _assign_copies(
    manifest: Manifest, document: MultiFileDocument, index: _FileIndex, is_alone: bool
) -> None:
    """Add unlisted formats of each page to its candidates, and skip copies of the whole."""
    directories = {index.get_directory(entries[0]) for entries in document.pages.values()}
    for entries in document.pages.values():
        for entry in index.find_namesakes(entries[0].path):
            if is_alone or index.get_directory(entry) in directories:
                index.assigned_files[entry.path] = None
                entries.append(entry)
    copies = [
        entry
        for entry in filter(None, map(index.find_href, manifest.attachments))
        # An OCR file among the pages may be a page that the structure map omits.
        if index.get_directory(entry) not in directories
        or not _filter_suffix([entry], _OCR_SUFFIXES)
    ]
    if (
        is_alone
        and manifest.layout is not Layout.ARCHIVE_ORG
        and manifest.issue_number in (None, 1)
    ):
        pdfs = _filter_suffix(chain.from_iterable(index.by_stem.values()), ".pdf")
        copies += pdfs if len({_normalize_path(entry.path) for entry in pdfs}) == 1 else []
    for entry in copies:
        index.assigned_files.setdefault(entry.path, "copy")


def _explain_missing_pages(
    manifest: Manifest, document: MultiFileDocument, index: _FileIndex
) -> Document | None:
    """Return the row of a manifest that got no file, unless other rows have its pages."""
    metadata = document.metadata
    if any(map(index.find_listed, manifest.pages)):
        return None
    if metadata.message:
        metadata.error_status = ReadStatus.MISSING
    elif manifest.pages:
        hrefs = (href for page in manifest.pages for href in page.image_hrefs)
        namesakes = (index.by_stem.get(_get_stem(normalize_file_name(href))) for href in hrefs)
        has_namesake = any(index.is_document(entries[0]) for entries in filter(None, namesakes))
        if has_namesake or index.has_unassigned_document:
            return None
        metadata.error_status, metadata.message = ReadStatus.IMAGE_ONLY, NO_OCR_MESSAGE
    elif index.has_document:
        return None
    else:
        metadata.error_status = ReadStatus.HEADER_ONLY
        metadata.message = "the manifest lists no pages"
    if manifest.issue_number:
        metadata.id = f"{metadata.name}#issue={manifest.issue_number}"
    return metadata


def _find_page_archive(manifest: Manifest, index: _FileIndex) -> Entry | None:
    """Return the archive beside `manifest` that has its pages, as in a HathiTrust volume."""
    href = next(chain.from_iterable(page.text_hrefs for page in manifest.pages), None)
    if href is None or any(map(index.find_listed, manifest.pages)):
        return None
    name = _MANIFEST_SUFFIX.sub("", normalize_file_name(manifest.entry.path), count=1)
    stems = (_quote_href(name), _parse_href(href).partition("/")[0])
    hrefs = [stem + suffix for stem in stems for suffix in ARCHIVE_SUFFIXES]
    entries = filter(None, map(index.find_href, hrefs + manifest.attachments))
    archives = _filter_suffix(entries, ARCHIVE_SUFFIXES)
    return next((entry for entry in archives if entry.path not in index.assigned_files), None)


def _assemble_archived_pages(manifest: Entry, archive: Entry, reader: PartReader) -> Iterator[Part]:
    directory, members = ArchiveDirectory(archive.path), []
    max_size, buffered_size = reader.options.limits.max_buffered_bytes, 0
    for part in _iter_members(archive, reader):
        if not isinstance(part, Entry):
            yield part
            continue
        buffered_size += part.size if part.budget_bytes is None else 0
        if buffered_size > max_size:
            raise make_size_error("the text of the archive", max_size)
        directory.add(part)
        members.append(part)
    assigned_files: AssignedFiles = {}
    yield from match_manifests(directory, [manifest], assigned_files, reader.options)
    for member in members:
        if member.path not in assigned_files:
            yield member
        elif skip_kind := assigned_files[member.path]:
            yield Skipped(member.path, skip_kind)


def _iter_members(archive: Entry, reader: PartReader) -> Iterator[Part]:
    """Yield the members of an archive one by one, even those that form a delivery inside it."""
    try:
        for part in reader.list_parts(archive):
            yield from part.list_entries() if isinstance(part, EntryGroup) else [part]
    except Exception as error:
        yield make_error_document(archive.path, error)


def _iter_files(directory: Directory, is_nested: bool = False) -> Iterator[tuple[Entry, bool]]:
    """Yield each file, and whether another manifest is between it and `directory`."""
    for child in directory.iter_children():
        if isinstance(child, Entry):
            yield child, is_nested
        elif isinstance(child, Directory):
            with suppress(*READ_ERRORS):  # the walk reports an unlistable directory
                yield from _iter_files(child, is_nested or bool(child.find_manifests()))


def _filter_suffix(entries: Iterable[Entry], suffixes: str | tuple[str, ...]) -> list[Entry]:
    return [entry for entry in entries if normalize_file_name(entry.path).endswith(suffixes)]


def _parse_href(href: str) -> str:
    # A URL parser would mangle "file://./ALTO/x" and "file:///./alto/x".
    path = re.sub(r"^file:/*", "", href.strip().replace("\\", "/"), flags=re.I)
    return posixpath.normpath(path.partition("#")[0])


def _quote_href(path: str) -> str:
    return re.sub(r"[%#\\]", lambda match: quote(match[0]), path)


def _normalize_path(path: str) -> str:
    return f"{posixpath.dirname(path).lower()}/{normalize_file_name(path)}"


def _get_stem(name: str) -> str:
    return re.sub(r"(?:\.[a-z]\w{1,4}){1,2}$", "", name)


def _get_number(name: str) -> int | None:
    match = _LAST_NUMBER.search(_get_stem(name))
    return int(match[1]) if match else None
