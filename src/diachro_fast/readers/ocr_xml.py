"""The XML of OCR engines: ALTO, ABBYY and DjVuXML through the C scanner, PAGE through lxml."""

import html
from collections.abc import Iterator

from diachro_fast.encoding import decode_bytes
from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.readers._scanner import scan
from diachro_fast.readers.document import Document
from diachro_fast.readers.limits import (
    DEFAULT_LIMITS,
    MAX_ELEMENT_DEPTH,
    Limits,
    make_depth_error,
    make_size_error,
)
from diachro_fast.readers.markup import (
    Element,
    get_local_name,
    get_text,
    make_truncation_error,
    normalize_whitespace,
    parse_xml,
    sort_by_attribute,
)
from diachro_fast.readers.streams import OpenStream
from diachro_fast.readers.text import make_document

# A level of PAGE with less than this fraction of the text of another level is incomplete.
_MIN_COMPLETE_FRACTION = 0.8


def read_ocr_xml(stream: OpenStream) -> Document:
    """Read an ALTO, ABBYY or DjVuXML file, or raise ReadError as `extract_ocr_text` does."""
    xml = stream.read_all(stream.limits.max_in_memory_bytes)
    return make_document(stream.entry.path, extract_ocr_text(xml, stream.limits))


def extract_ocr_text(xml: bytes, limits: Limits = DEFAULT_LIMITS) -> str:
    """Return the printed text of the ALTO, ABBYY or DjVuXML document `xml`.

    These formats are mostly coordinates, so the C scanner reads them without building a tree.

    Raises:
        ReadError: If `xml` is malformed, truncated, past `limits`, or declares entities.
    """
    status, text, stop_offset = scan(xml)
    if status == "truncated":
        raise make_truncation_error()
    if status == "too_deep":
        raise make_depth_error("elements", MAX_ELEMENT_DEPTH)
    if status == "entities":
        message = "the XML declares entities, which are never expanded"
        raise ReadError(ReadStatus.UNSUPPORTED, message)
    if status == "malformed":
        line_number = xml.count(b"\n", 0, stop_offset) + 1
        message = f"the file is damaged: its XML is malformed at line {line_number}"
        raise ReadError(ReadStatus.DAMAGED, message)
    if len(text) > limits.max_text_bytes:
        raise make_size_error("the text", limits.max_text_bytes)
    # Apostrophes are so frequent in French that they would take most of the time of `unescape`.
    escaped_text = decode_bytes(text.replace(b"&apos;", b"'"))
    try:
        return html.unescape(escaped_text)
    except ValueError as error:  # a character reference has too many digits for `int`
        message = "the file is damaged: its XML has an invalid character reference"
        raise ReadError(ReadStatus.DAMAGED, message) from error


def read_page_xml(stream: OpenStream) -> Document:
    """Read a PAGE file: the regions of its reading order first, then the others.

    PAGE may repeat its text for regions, lines, words and glyphs. One level is read: the lines,
    unless another level is more complete.

    Raises:
        ReadError: As `parse_xml` does.
    """
    root = parse_xml(stream)
    ordered_ids = dict.fromkeys(
        region_id for group in root.iter("{*}ReadingOrder") for region_id in _iter_region_ids(group)
    )
    ranks = {region_id: rank for rank, region_id in enumerate(ordered_ids)}

    def get_rank(region: Element) -> int:
        region_ids = (element.get("id") for element in (region, *region.iterancestors()))
        return next((ranks[key] for key in region_ids if key in ranks), len(ranks))

    regions = sorted(_collect_regions(root), key=lambda pair: get_rank(pair[0]))
    text = "\n".join(text for _, text in regions)
    return make_document(stream.entry.path, normalize_whitespace(text, stream.limits))


def _iter_region_ids(group: Element) -> Iterator[str]:
    members = [child for child in group if "Ref" in child.tag or "Group" in child.tag]
    for member in sort_by_attribute(members, "index"):
        if region_id := member.get("regionRef"):
            yield region_id
        yield from _iter_region_ids(member)


def _collect_regions(element: Element) -> list[tuple[Element, str]]:
    """Return (region, text) for `element` and the regions in it, with each text given once."""
    children = (child for child in element if not child.tag.endswith("TextLine"))
    nested_regions = [pair for child in children for pair in _collect_regions(child)]
    if get_local_name(element) not in ("TextRegion", "TableCell"):
        return nested_regions
    lines = list(map(_get_line_text, element.iterchildren("{*}TextLine")))
    region_text = _get_text_equiv(element)
    if _is_more_complete(region_text, lines + [text for _, text in nested_regions]):
        return [(element, region_text)]
    if nested_regions and not lines:
        return nested_regions
    return [(element, "\n".join(lines)), *nested_regions]


def _is_more_complete(parent_text: str, child_texts: list[str]) -> bool:
    parent_length = sum(map(len, parent_text.split()))
    child_length = sum(len(word) for text in child_texts for word in text.split())
    return child_length < parent_length * (_MIN_COMPLETE_FRACTION if all(child_texts) else 1)


def _get_line_text(line: Element) -> str:
    line_text, words = _get_text_equiv(line), list(line.iterchildren("{*}Word"))
    if len(line_text.split()) >= _MIN_COMPLETE_FRACTION * len(words):
        return line_text
    word_texts = [
        _get_text_equiv(word) or "".join(map(_get_text_equiv, word.iterchildren("{*}Glyph")))
        for word in words
    ]
    words_text = " ".join(word_texts).strip()
    return words_text if _is_more_complete(words_text, [line_text]) else line_text


def _get_text_equiv(element: Element) -> str:
    """Return the best-ranked transcription that `element` itself carries."""
    for alternative in sort_by_attribute(list(element.iterchildren("{*}TextEquiv")), "index"):
        for tag in ("{*}Unicode", "{*}PlainText"):
            if text := get_text(alternative.find(tag)):
                return text
    return ""
