"""Parsing XML with lxml, without loading any external entity or DTD."""

import re
from collections.abc import Iterator
from typing import Any

from diachro_fast.encoding import decode_bytes
from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.readers.document import PAGE_BREAK
from diachro_fast.readers.limits import (
    MAX_ELEMENT_DEPTH,
    MB,
    Limits,
    check_node_count,
    make_depth_error,
    make_size_error,
)
from diachro_fast.readers.streams import CHUNK_SIZE, OpenStream

Element = Any
"""An lxml element. lxml has no type information, and is imported only when it is needed."""

_PARSER_OPTIONS = {
    "encoding": "utf-8",  # whatever the file declares: see `decode_bytes`
    "resolve_entities": "internal",
    "no_network": True,
    "load_dtd": False,
    "remove_comments": True,
    "remove_pis": True,
}
_MAX_TEXT_NODE_BYTES = 10 * MB  # fixed by libxml2
_WHITESPACE_REPLACEMENTS = (
    *(("\t", " "), ("\r", "\n"), ("  ", " "), (" \n", "\n"), ("\n ", "\n"), ("\n\n", "\n")),
    *((f"\n{PAGE_BREAK}", PAGE_BREAK), (f"{PAGE_BREAK}\n", PAGE_BREAK)),
)
# XML 1.0 forbids control characters, but OCR software writes them. NUL remains a sign of damage.
_CONTROL_BYTES = bytes(set(range(1, 32)) - set(b"\t\n\r"))
_CONTROLS_TO_SPACES = bytes.maketrans(_CONTROL_BYTES, b" " * len(_CONTROL_BYTES))
_CONTROL_REFERENCE = re.compile(
    rb"&#(?:x0{0,6}(?:[0-8bcef]|1[\da-f])|0{0,6}(?:[0-8]|1[124-9]|2\d|3[01]));", re.I
)
_FIRST_TAG = re.compile(rb"<([A-Za-z_][\w.:-]*)")


def read_utf8(stream: OpenStream) -> bytes:
    """Return the markup in `stream` as UTF-8, without leading white space.

    Raises:
        ReadError: If it is larger than `max_markup_bytes`.
    """
    text = decode_bytes(stream.read_all(stream.limits.max_markup_bytes))
    return text.lstrip("\ufeff \t\r\n").encode()


def parse_xml(stream: OpenStream) -> Element:
    """Return the root element of the XML in `stream`.

    Raises:
        ReadError: If the XML is malformed, truncated, past a limit, or uses external entities.
    """
    from lxml import etree

    data = _read_xml(stream)
    try:
        return etree.fromstring(data, etree.XMLParser(**_PARSER_OPTIONS))
    except etree.XMLSyntaxError as error:
        raise _convert_syntax_error(data, error) from error


def iter_elements(stream: OpenStream, local_name: str) -> Iterator[Element]:
    """Yield each element called `local_name` as it ends, so that an error loses none before it.

    Raises:
        ReadError: As `parse_xml` does.
    """
    from lxml import etree

    data = _read_xml(stream)
    parser = etree.XMLPullParser(tag=f"{{*}}{local_name}", **_PARSER_OPTIONS)
    try:
        for start in range(0, len(data), CHUNK_SIZE):
            parser.feed(data[start : start + CHUNK_SIZE])
            yield from (element for _, element in parser.read_events())
        parser.close()
    except etree.XMLSyntaxError as error:
        # lxml also ends the element that contains the error. That one has no tail and no sibling.
        for _, element in parser.read_events():
            if element.tail or element.getnext() is not None:
                yield element
        raise _convert_syntax_error(data, error) from error


def get_local_name(element: Element) -> str:
    """Return the tag of `element` without its namespace."""
    return str(element.tag).rpartition("}")[2]


def get_text(element: Element | None) -> str:
    """Return the stripped text of `element` and its descendants, or "" for None."""
    return "" if element is None else "".join(element.itertext()).strip()


def sort_by_attribute(elements: list[Element], attribute: str) -> list[Element]:
    """Sort `elements` by the integer `attribute`. If one lacks it, keep the document order."""
    try:
        return sorted(elements, key=lambda element: int(element.get(attribute, "")))
    except ValueError:
        return elements


def normalize_whitespace(text: str, limits: Limits) -> str:
    """Return `text` without the indentation and the empty lines that markup leaves in it.

    Raises:
        ReadError: If `text` is longer than `limits.max_text_bytes`.
    """
    if len(text) > limits.max_text_bytes:
        raise make_size_error("the text", limits.max_text_bytes)
    # A list of lines or words would take many times the memory of the text.
    for old, new in _WHITESPACE_REPLACEMENTS:
        while old in text:
            text = text.replace(old, new)
    return text.strip(" \n").replace(PAGE_BREAK, f"\n{PAGE_BREAK}")


def make_truncation_error() -> ReadError:
    """Return the error for XML that ends before its root element does."""
    return ReadError(ReadStatus.TRUNCATED, "the file is cut short: its XML ends too early")


def _read_xml(stream: OpenStream) -> bytes:
    data, max_node_count = read_utf8(stream), stream.limits.max_node_count
    if len(data) > max_node_count:
        node_count = data.count(b"<") + data.count(b"=")
        check_node_count("its tags and attributes", node_count, max_node_count)
    return _CONTROL_REFERENCE.sub(b" ", data.translate(_CONTROLS_TO_SPACES))


def _convert_syntax_error(data: bytes, error: Any) -> ReadError:
    reason = str(error.msg)
    if "depth" in reason.lower():
        return make_depth_error("elements", MAX_ELEMENT_DEPTH)
    if "XML_PARSE_HUGE" in reason:
        return make_size_error("one run of text in the XML", _MAX_TEXT_NODE_BYTES)
    if b"<!ENTITY" in data and "entit" in reason.lower():
        message = "the XML uses external or endlessly nested entities, which are never expanded"
        return ReadError(ReadStatus.UNSUPPORTED, message)
    root_tag = _FIRST_TAG.search(data)
    if root_tag is None or b"</" + root_tag[1] not in data:
        return make_truncation_error()
    return ReadError(ReadStatus.DAMAGED, f"the file is damaged: its XML is malformed ({reason})")
