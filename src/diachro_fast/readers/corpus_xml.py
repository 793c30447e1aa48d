"""The XML of text corpora: TEI editions, and the `<portion>` files of the DEFT campaigns."""

import re
from collections.abc import Iterator
from itertools import chain

from diachro_fast.errors import ReadStatus
from diachro_fast.readers.document import PAGE_BREAK, Document
from diachro_fast.readers.markup import (
    Element,
    get_local_name,
    get_text,
    iter_elements,
    normalize_whitespace,
    parse_xml,
)
from diachro_fast.readers.metadata import find_ark
from diachro_fast.readers.streams import OpenStream
from diachro_fast.readers.text import make_document

_TEI_BLOCK_TAGS = {
    *("ab", "byline", "cell", "closer", "dateline", "div", "docAuthor", "docImprint", "fw", "head"),
    *("item", "l", "label", "note", "opener", "p", "salute", "signed", "speaker", "stage"),
    *("titlePart", "trailer", "line", "zone"),
}
_TEI_UNPRINTED_TAGS = {
    *("binaryObject", "certainty", "del", "desc", "figDesc", "fs", "index", "interp", "interpGrp"),
    *("metamark", "spanGrp", "teiHeader", "witDetail"),
}
# Within <choice> or <app>, these are read only if there is no other alternative.
_TEI_SECONDARY_READING_TAGS = {"reg", "corr", "expan", "rdg", "rdgGrp", "note", "wit"}
# A date within one of these is not that of the publication.
_TEI_NON_PUBLICATION_TAGS = {
    *("author", "editor", "name", "note", "notesStmt", "persName", "person", "provenance"),
    *("acquisition", "relatedItem", "respStmt", "series", "seriesStmt", "title", "titleStmt"),
}
_TEI_NON_PUBLICATION_TYPE = re.compile("access|birth|death|digit|num[eé]ris|premi|scan|writ", re.I)
_TEI_PUBLICATION_TYPE = re.compile("print|publi|impr", re.I)
# Marks a line break within a word. XML text cannot contain this character.
_WORD_JOINER = "\0"
_WORD_JOINER_AND_SPACE = re.compile(rf"{_WORD_JOINER}\s*")
_DEFT_METADATA_TAGS = ("meta", "date", "journal")


def read_tei(stream: OpenStream) -> Iterator[Document]:
    """Yield a document for each `<TEI>`: its text as printed, without the editor's additions.

    Raises:
        ReadError: As `parse_xml` does.
    """
    root = parse_xml(stream)
    nested_works = list(root.iterfind(".//{*}TEI"))
    for row_number, work in enumerate(nested_works or [root], 1):
        text = normalize_whitespace(_get_printed_text(work), stream.limits)
        document = make_document(stream.entry.path, text)
        document.row = row_number if nested_works else None
        if (header := work.find("{*}teiHeader")) is not None:
            document.catalogue_date = _find_publication_date(work)
            document.id = find_ark(" ".join(map(get_text, header.iter("{*}idno"))))
        if not document.text:
            document.error_status = ReadStatus.HEADER_ONLY
            document.message = "only a TEI header, and no text"
        yield document


def read_deft(stream: OpenStream) -> Iterator[Document]:
    """Yield a document for each `<portion>`. This reader is untested on a real DEFT file.

    Raises:
        ReadError: As `parse_xml` does, after the portions that precede the error.
    """
    for row_number, portion in enumerate(iter_elements(stream, "portion"), 1):
        date = portion.find(".//{*}date")
        stated_date = None if date is None else date.get("annee") or get_text(date)
        body = portion.find("{*}texte")
        if body is None:
            body = portion
            for child in portion:
                if get_local_name(child) in _DEFT_METADATA_TAGS:
                    child.clear(keep_tail=True)
        text = normalize_whitespace(" ".join(body.itertext()), stream.limits)
        document = make_document(stream.entry.path, text)
        document.id, document.row = portion.get("id"), row_number
        document.catalogue_date = stated_date or portion.get("annee")
        portion.clear()
        yield document


def _get_printed_text(work: Element) -> str:
    text = "".join(chain.from_iterable(map(_iter_fragments, work.iterchildren("{*}text"))))
    if not text.strip():
        surfaces = work.xpath("*[local-name() = 'sourceDoc']//*[local-name() = 'surface']")
        text = PAGE_BREAK.join(
            "".join(_iter_fragments(surface))
            for surface in surfaces
            if next(surface.iterancestors("{*}surface"), None) is None
        )
    *segments, last_segment = _WORD_JOINER_AND_SPACE.split(text)
    joined = "".join(segment.rstrip().removesuffix("-") for segment in segments)
    return (joined + last_segment).strip()


def _iter_fragments(element: Element) -> Iterator[str]:
    """Yield the printed text of a TEI `element`, without its tail."""
    tag = get_local_name(element)
    if tag in ("lb", "cb", "pb"):
        yield _WORD_JOINER if element.get("break") == "no" else PAGE_BREAK if tag == "pb" else "\n"
    elif tag in ("choice", "app", "rdgGrp"):
        originals = [
            child for child in element if get_local_name(child) not in _TEI_SECONDARY_READING_TAGS
        ]
        for child in (originals or list(element))[:1]:
            yield from _iter_fragments(child)
    elif not _is_unprinted(element, tag):
        separator = "\n" if tag in _TEI_BLOCK_TAGS else " " if tag == "w" else ""
        yield separator + (element.text or "")
        for child in element:
            yield from _iter_fragments(child)
            yield child.tail or ""
        yield separator


def _is_unprinted(element: Element, tag: str) -> bool:
    if tag == "note":
        return bool(
            element.get("type", "").startswith("edit") or "edit" in element.get("resp", "").lower()
        )
    return tag in _TEI_UNPRINTED_TAGS


def _find_publication_date(work: Element) -> str | None:
    """Return the date of the printed source, rather than of its author, its title or its scan."""
    dates = filter(_is_publication_date, work.iterfind("{*}teiHeader//{*}sourceDesc//{*}date"))
    events = (
        event
        for event in work.iterfind("{*}standOff//{*}event")
        if _TEI_PUBLICATION_TYPE.match(event.get("type", ""))
    )
    candidates = chain(sorted(dates, key=_rank_date), events)
    return next(filter(None, map(_format_date, candidates)), None)


def _get_source_type(date: Element) -> str:
    sources = date.iterancestors("{*}bibl", "{*}biblStruct", "{*}biblFull")
    return next((source.get("type", "") for source in sources), "")


def _is_publication_date(date: Element) -> bool:
    return not (
        _TEI_NON_PUBLICATION_TAGS.intersection(map(get_local_name, date.iterancestors()))
        or _TEI_NON_PUBLICATION_TYPE.search(date.get("type", ""))
        or "digital" in _get_source_type(date).lower()
    )


def _rank_date(date: Element) -> tuple[bool, bool]:
    """Prefer the edition that was transcribed, then a date marked as that of its publication."""
    parent_tag = get_local_name(date.getparent())
    is_marked = _TEI_PUBLICATION_TYPE.match(date.get("type") or parent_tag)
    return _get_source_type(date) != "printSource", not is_marked


def _format_date(element: Element) -> str:
    """Return the date or the range in the attributes of `element`, in EDTF, or else its text."""
    start = element.get("from") or element.get("notBefore")
    end = element.get("to") or element.get("notAfter")
    bounds = [element.get("when") or element.get("when-iso")]
    if not bounds[0] and (start or end):
        bounds = [start, end]
    if not any(bounds):
        return get_text(element) if get_local_name(element) == "date" else ""
    is_approximate = "low" in (element.get("cert"), element.get("precision"))
    return "/".join(f"{bound}{'~' * is_approximate}" if bound else ".." for bound in bounds)
