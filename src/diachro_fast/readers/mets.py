"""Manifests: the files of a delivery's pages, and its identifier and publication date.

This reads METS 1 and 2, BnF's refNum, and the MODS and Internet Archive records that stand for a
manifest in deliveries that have none.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from enum import Enum, IntEnum, auto
from itertools import chain
from typing import NamedTuple

from diachro_fast.readers.detect import Format, detect_format
from diachro_fast.readers.document import READ_ERRORS, ReadOptions
from diachro_fast.readers.limits import Limits, make_page_count_error
from diachro_fast.readers.markup import (
    Element,
    get_local_name,
    get_text,
    parse_xml,
    sort_by_attribute,
)
from diachro_fast.readers.metadata import find_ark, find_publication_date, is_full_date
from diachro_fast.readers.streams import IMAGE_SUFFIXES, Entry, normalize_file_name, open_entry

# Only files with these in their names are opened during the walk, which is not parallel.
_NAME_HINT = re.compile(r"\.xml|mets|manifest|refnum")
_PEEK_BYTES = 512
_OTHER_ROOT = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:<\?xml[^>]*>)?\s*<(?:\w+:)?(?!mets|refnum|mods|metadata)\w+[\s>]", re.I
)
_RECORD_PATTERNS = {
    "_meta.xml": re.compile(rb"\A(?=.*?<metadata>).*?<identifier>", re.S),
    "_metadata.xml": re.compile(rb"<(?:\w+:)?mods[\s>]", re.I),
}

_SIDECAR_USE = re.compile(r"\b(?:tech\w*|metadata|amd\w*|mix|exif|premis|jhove|eval|logs?)\b", re.I)
_ISSUE_TYPES = ("issue", "numero", "numéro", "fascicule", "livraison", "ausgabe", "heft")
_MAX_ISSUE_MAPS = 16  # each structure map tried costs a pass over the whole manifest
_VOLUME_TYPES = ("volume", "tome", "")
_SERIAL_TYPES = ("newspaper", "periodical", "serial", "journal", "title")


class Layout(Enum):
    """How the files of a manifest's pages are found."""

    LISTED = auto()  # the manifest refers to them
    UNLISTED = auto()  # a METS without files: they are the numbered files beside it
    MODS_RECORD = auto()  # they are the numbered files named after it
    ARCHIVE_ORG = auto()  # they are the derivatives of an Internet Archive item
    CALIBRATION = auto()  # they are the test targets of a microfilm reel, and not pages


class Page(NamedTuple):
    """A page of a manifest.

    Attributes:
        number: Its 1-based position.
        text_hrefs: References to files that may have its text, likeliest first. An empty one
            stands for a file identifier that the manifest does not define.
        image_hrefs: References to its images.
    """

    number: int
    text_hrefs: list[str]
    image_hrefs: list[str]


class Manifest(NamedTuple):
    """What a manifest file states about one document.

    Attributes:
        entry: The manifest file.
        id: The document's identifier.
        catalogue_date: Its publication date.
        pages: Its pages, in order.
        attachments: References to other files, such as a table of contents or a PDF of it all.
        layout: How the pages are found.
        is_physical: Whether `pages` come from a physical structure, not a table of contents.
        issue_number: Its 1-based position among documents of `entry` that share one `id`.
    """

    entry: Entry
    id: str | None
    catalogue_date: str | None
    pages: list[Page]
    attachments: list[str]
    layout: Layout = Layout.LISTED
    is_physical: bool = False
    issue_number: int | None = None


def has_manifest_name(name: str) -> bool:
    """Return whether a file called `name` is worth probing for a manifest."""
    return _NAME_HINT.search(name.lower()) is not None


def has_other_root(entry: Entry) -> bool:
    """Return whether the first bytes of `entry` rule out a manifest, as they do for most pages."""
    try:
        return _OTHER_ROOT.match(next(entry.iter_chunks(_PEEK_BYTES), b"")) is not None
    except READ_ERRORS:
        return False


def is_manifest(entry: Entry, limits: Limits) -> bool:
    """Open `entry` under `limits`, and return whether it is a manifest."""
    try:
        stream = open_entry(entry, limits)
        return is_manifest_head(entry.path, stream.head, detect_format(stream, ReadOptions()))
    except READ_ERRORS:
        return False


def is_manifest_head(path: str, head: bytes, file_format: Format) -> bool:
    """Return whether the file at `path`, in `file_format`, whose bytes start with `head` is one."""
    if file_format is Format.METADATA:
        pattern = _RECORD_PATTERNS.get("_" + normalize_file_name(path).rpartition("_")[2])
        return bool(pattern and pattern.search(head))
    return file_format is Format.MANIFEST


def refers_to_parent(entry: Entry, limits: Limits) -> bool:
    """Return whether the manifest `entry` refers to files above its directory, without parsing."""
    try:
        data = open_entry(entry, limits).read_all(limits.max_markup_bytes)
    except READ_ERRORS:
        return False
    return b'href="../' in data or b"href='../" in data


def read_manifest(entry: Entry, limits: Limits) -> list[Manifest]:
    """Return what the manifest `entry` states about each of its documents.

    Raises:
        ReadError: It is malformed, or past `limits`.
    """
    root = parse_xml(open_entry(entry, limits))
    root_name = get_local_name(root).lower()
    if root_name == "mets":
        manifests = _Mets(root).list_documents(entry)
    else:
        manifest = Manifest(entry, _find_first_ark([root]), find_publication_date(root), [], [])
        if root_name == "refnum":
            manifest = _add_refnum_pages(manifest, root)
        elif root_name == "metadata":
            identifier = get_text(root.find("identifier")) or None
            manifest = manifest._replace(id=identifier, layout=Layout.ARCHIVE_ORG)
        else:
            manifest = manifest._replace(layout=Layout.MODS_RECORD)
        manifests = [manifest]
    if sum(len(manifest.pages) for manifest in manifests) > limits.max_page_count:
        raise make_page_count_error(limits.max_page_count)
    return manifests


def _add_refnum_pages(manifest: Manifest, root: Element) -> Manifest:
    orders = (view.get("ordre", "").strip() for view in root.iter("{*}vueObjet"))
    views = sorted({int(order) for order in orders if order.isdecimal() and len(order) < 10})
    return manifest._replace(
        pages=[Page(number, [f"X/X{view:07}.xml"], []) for number, view in enumerate(views, 1)],
        attachments=[f"T{element.get('identifiant')}.xml" for element in root.iter("{*}document")],
        is_physical=True,
    )


class _Rank(IntEnum):
    """The order in which the files of a page are tried."""

    MARKUP = auto()
    PLAIN_TEXT = auto()
    PDF = auto()
    UNDEFINED = auto()
    SIDECAR = auto()
    IMAGE = auto()


class _File(NamedTuple):
    rank: _Rank
    href: str
    id: str
    group: Element = None


class _Mets:
    """A parsed METS, indexed by identifier."""

    def __init__(self, root: Element) -> None:
        self._root = root
        self._maps = list(root.iter("{*}structMap"))
        self._files = {file.id: file for file in map(_parse_file, root.iter("{*}file"))}
        self._dates = {
            section: find_publication_date(section)
            for section in root.iter("{*}dmdSec", "{*}md")
            if _is_descriptive(section)
        }
        self._sections = {section.get("ID"): section for section in self._dates}

    def list_documents(self, entry: Entry) -> list[Manifest]:
        """Return a manifest for each issue, or one for the whole."""
        physical_maps = [
            element
            for element in self._maps
            if "phys" in f"{element.get('TYPE')} {element.get('LABEL')}".lower()
        ]
        other_maps = [element for element in self._maps if _get_type(element) != "logical"]
        pages = next(filter(None, map(self._list_pages, physical_maps or other_maps)), [])
        text_files = [file for file in self._files.values() if file.rank < _Rank.SIDECAR]
        if text_files and not any(page[0].rank < _Rank.UNDEFINED for page in pages):
            best_rank = min(file.rank for file in text_files)
            pages = [[file] for file in text_files if file.rank == best_rank]
        page_ids = {file.id for page in pages for file in page}
        attachments = [
            file.href
            for file in self._files.values()
            if file.rank < _Rank.IMAGE and file.id not in page_ids
        ]
        layout = Layout.LISTED
        if _get_type(self._root).endswith("microfilmreel"):
            layout = Layout.CALIBRATION
        elif not self._files and self._root.find(".//{*}mptr") is None:
            layout = Layout.UNLISTED
        ark = find_ark(self._root.get("OBJID", ""))
        manifest = Manifest(entry, ark, None, [], attachments, layout, bool(physical_maps))
        issues = self._group_by_issue(pages)
        if len(issues) > 1:
            return list(self._describe_issues(manifest, issues))
        return [
            manifest._replace(
                id=ark or _find_first_ark([self._root]),
                catalogue_date=self._find_main_date(),
                pages=[_make_page(number, page) for number, page in enumerate(pages, 1)],
            )
        ]

    def _list_pages(self, division: Element) -> list[list[_File]]:
        """Return the files of each page under `division`, in rank order."""
        children = sort_by_attribute(list(division.iterchildren("{*}div")), "ORDER")
        child_pages = [page for child in children for page in self._list_pages(child)]
        # A division above pages with text points to a copy of them all.
        if any(map(_has_text_file, child_pages)):
            return child_pages
        pages = self._list_pointed_pages(division)
        return pages if any(map(_has_text_file, pages)) else child_pages or pages

    def _list_pointed_pages(self, division: Element) -> list[list[_File]]:
        """The files of a division are one page, unless some are a `seq` or a numbered series."""
        series: dict[object, dict[str, _File]] = defaultdict(dict)
        is_page = "page" in _get_type(division)
        for element in chain.from_iterable(fptr.iter() for fptr in division.iterfind("{*}fptr")):
            if file_id := element.get("FILEID"):
                file = self._files.get(file_id) or _File(_Rank.UNDEFINED, "", file_id)
                sequence = next(element.iterancestors("{*}seq"), None)
                directory, _, name = file.href.rpartition("/")
                pattern = directory, re.sub(r"\d+", "0", name)
                key = sequence if sequence is not None else file_id if is_page else pattern
                series[key, file.group, file.rank].setdefault(file.href or file_id, file)
        columns = [list(files.values()) for files in series.values()]
        lengths = [len(files) for files in columns if files[0].rank < _Rank.SIDECAR]
        page_count = max(lengths or map(len, columns), default=0)
        if lengths:  # sidecars are tried only for pages that list nothing else
            columns = [files for files in columns if files[0].rank is not _Rank.SIDECAR]
        rows = zip(*(files for files in columns if len(files) == page_count), strict=True)
        return [sorted(files, key=lambda file: file.rank) for files in rows]

    def _group_by_issue(self, pages: list[list[_File]]) -> dict[Element, list[list[_File]]]:
        """Return the pages of each issue's division. Pages in no issue have the key None."""
        maps = self._maps[:_MAX_ISSUE_MAPS]
        for divisions in chain.from_iterable(map(self._list_issue_candidates, maps)):
            if len(divisions) > 1:
                issue_by_file = self._map_files_to_divisions(divisions)
                issues = defaultdict(list)
                for page in pages:
                    matches = (issue_by_file[file.id] for file in page if file.id in issue_by_file)
                    issues[next(matches, None)].append(page)
                if len(issues.keys() - {None}) > 1:
                    return issues
        return {}

    def _list_issue_candidates(self, structure: Element) -> Iterator[list[Element]]:
        """Yield the divisions typed as issues, and then the volumes that have a date."""
        yield _select_innermost(filter(_is_issue, structure.iter("{*}div")))
        yield _select_innermost(
            division
            for division in structure.iter("{*}div")
            if _get_type(division) in _VOLUME_TYPES
            and division.find("{*}div") is not None
            and self._find_division_date([division])
        )

    def _map_files_to_divisions(self, divisions: list[Element]) -> dict[str, Element]:
        """A division has the files under it, and those under the divisions that it links to."""
        targets = {division.get("ID"): division for division in self._root.iter("{*}div")}
        links = defaultdict(list)
        for link in self._root.iter("{*}smLink"):
            links[_get_attribute(link, "from")].append(_get_attribute(link, "to"))
        for group in self._root.iter("{*}smLinkGrp"):
            ends = [_get_attribute(end, "href")[1:] for end in group.iter("{*}smLocatorLink")]
            links[ends[0] if ends else ""] += ends[1:]
        division_by_file: dict[str, Element] = {}
        for division in divisions:
            target_ids = (
                end for inner in division.iter("{*}div") for end in links[inner.get("ID")]
            )
            # Each target is popped, so that many links to one do not take quadratic time.
            for element in [division, *(targets.pop(end) for end in target_ids if end in targets)]:
                for pointer in element.iter("{*}fptr", "{*}area"):
                    division_by_file.setdefault(pointer.get("FILEID"), division)
        return division_by_file

    def _describe_issues(
        self, manifest: Manifest, issues: dict[Element, list[list[_File]]]
    ) -> Iterator[Manifest]:
        first_number = 1
        for issue_number, (division, pages) in enumerate(issues.items(), 1):
            divisions = [] if division is None else [division, *division.iterancestors("{*}div")]
            ark = _find_first_ark(self._list_sections(divisions[:1]))
            ark = None if ark == manifest.id else ark
            numbered_pages = enumerate(pages, 1 if ark else first_number)
            yield manifest._replace(
                id=ark or manifest.id,
                catalogue_date=self._find_division_date(divisions),
                pages=[_make_page(number, page) for number, page in numbered_pages],
                attachments=manifest.attachments if issue_number == 1 else [],
                issue_number=None if ark else issue_number,
            )
            first_number += len(pages)

    def _find_main_date(self) -> str | None:
        """Prefer the issue's record, then that of the innermost division that has all the pages."""
        divisions = list(filter(_is_issue, self._root.iter("{*}div")))
        for structure in self._maps:
            trunk = [structure]
            while len(children := trunk[-1].findall("{*}div")) == 1:
                trunk += children
            divisions += reversed(trunk)
        used_sections = set(self._list_sections(divisions))
        other_dates = (date for key, date in self._dates.items() if key not in used_sections)
        return self._find_division_date(divisions) or next(filter(None, other_dates), None)

    def _find_division_date(self, divisions: list[Element]) -> str | None:
        """Return the first date of `divisions`, other than a serial's years of publication."""
        for division in divisions:
            for section in self._list_sections([division]):
                date = self._dates[section]
                if date and (is_full_date(date) or not _is_serial(division)):
                    return date
        return None

    def _list_sections(self, divisions: list[Element]) -> list[Element]:
        references = " ".join(
            element.get("DMDID") or element.get("MDID", "") for element in divisions
        )
        return [self._sections[name] for name in references.split() if name in self._sections]


def _parse_file(element: Element) -> _File:
    hrefs = (_get_attribute(child, "href") or child.get("LOCREF") for child in element)
    href, group = next(filter(None, hrefs), ""), element.getparent()
    if element.get("MIMETYPE", "").startswith("image/") or href.lower().endswith(IMAGE_SUFFIXES):
        rank = _Rank.IMAGE
    elif _SIDECAR_USE.search(f"{element.get('USE')} {group.get('USE')}"):
        rank = _Rank.SIDECAR
    else:
        ranks = {"": _Rank.UNDEFINED, ".txt": _Rank.PLAIN_TEXT, ".pdf": _Rank.PDF}
        rank = ranks.get(href[-4:].lower(), _Rank.MARKUP)
    return _File(rank, href, element.get("ID") or href, group)


def _make_page(number: int, files: list[_File]) -> Page:
    text_hrefs = [file.href for file in files if file.rank < _Rank.IMAGE]
    return Page(number, text_hrefs, [file.href for file in files if file.rank is _Rank.IMAGE])


def _has_text_file(page: list[_File]) -> bool:
    return page[0].rank < _Rank.SIDECAR


def _get_type(element: Element) -> str:
    return str(element.get("TYPE", "")).lower()


def _get_attribute(element: Element, name: str) -> str:
    """Return the attribute `name` in any namespace, or an empty string."""
    return next((value for key, value in element.items() if key.rpartition("}")[2] == name), "")


def _is_issue(division: Element) -> bool:
    return _get_type(division).endswith(_ISSUE_TYPES)


def _is_serial(division: Element) -> bool:
    return _get_type(division) in _SERIAL_TYPES and any(map(_is_issue, division.iter("{*}div")))


def _select_innermost(divisions: Iterable[Element]) -> list[Element]:
    candidates = list(divisions)
    ancestors = {ancestor for division in candidates for ancestor in division.iterancestors()}
    return [division for division in candidates if division not in ancestors]


def _is_descriptive(section: Element) -> bool:
    """METS 2 has one element for all metadata, whose USE tells the kind."""
    use = section.get("USE") or section.getparent().get("USE") or "descriptive"
    return use.lower() == "descriptive"


def _find_first_ark(elements: list[Element]) -> str | None:
    texts = chain.from_iterable(element.itertext() for element in elements)
    return next(filter(None, map(find_ark, texts)), None)
