"""HTML: hOCR, Gallica's texteBrut, ordinary web pages, and markup in the cells of a table."""

import html
import io
import re
from collections.abc import Mapping, Sequence
from html.entities import name2codepoint

from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.readers.document import PAGE_BREAK, Document
from diachro_fast.readers.limits import (
    MAX_ELEMENT_DEPTH,
    Limits,
    check_node_count,
    make_depth_error,
)
from diachro_fast.readers.markup import normalize_whitespace, read_utf8
from diachro_fast.readers.metadata import find_ark
from diachro_fast.readers.streams import CHUNK_SIZE, OpenStream
from diachro_fast.readers.text import (
    GALLICA_PAGE_SEPARATOR,
    is_gallica_download,
    make_document,
    reject_error_page,
)

# <del> is also how hOCR gives the rejected readings of a word. A cell may hold TEI.
_HIDDEN_TAGS = {
    *("head", "title", "script", "style", "noscript", "template", "svg", "nav", "footer", "del"),
    "teiheader",
}
_BLOCK_TAGS = {
    *("address", "article", "blockquote", "br", "caption", "center", "dd", "div", "dt", "h1", "h2"),
    *("h3", "h4", "h5", "h6", "header", "li", "main", "p", "pre", "section", "td", "th", "tr"),
    *("l", "lb", "pb"),
}
_OCR_WORD_CLASSES = {"ocrx_word", "ocr_word"}
_OCR_LINE_CLASSES = {"ocr_line", "ocrx_line", "ocr_header", "ocr_caption", "ocr_textfloat"}
_DATE_META_NAMES = ("dc.date", "dc.date.issued", "dcterms.issued", "dcterms.date", "citation_date")
# Tesseract lists its candidate characters in elements with these ids, after the word itself.
_OCR_CHOICE_ID_PREFIXES = ("lstm_choices", "choice_", "timestep", "symbol_")
# OCR noise has many angle brackets, so only these tags show that a text has markup.
_UNMISTAKABLE_TAG = re.compile(r"<(?:/[a-z][a-z\d]*|(?:br|hr|lb|pb|p) ?/?)>", re.I)
_STRAY_LESS_THAN = re.compile(
    r"<(?!!--[^<]*?-->|!doctype |\?xml "
    r"""|/?[a-z][\w:-]*+(?:\s++[\w:-]++=(?:"[^"<]*+"|'[^'<]*+'|[\w#%.:/-]++))*+"""
    r"\s*+/?>)",
    re.I,
)
_CHARACTER_REFERENCE = re.compile(r"&(?:([A-Za-z]\w{1,7});|#\d{1,7};|#[xX][\da-fA-F]{1,6};)")
_CLOSING_TAG = re.compile(rb"</(?:html|body)\s*>", re.I)
_HR_MARKER = "\0"
_MAX_ERROR_PAGE_LENGTH = 5000
_MAX_TITLE_LENGTH = 200


def read_html(stream: OpenStream) -> Document:
    """Read the body of an HTML file, without its scripts, navigation and footers.

    Raises:
        ReadError: If the file is truncated, past a limit, or a saved error page.
    """
    data = read_utf8(stream)
    page = _parse_html(data, stream.limits)
    body = normalize_whitespace(page.body.getvalue(), stream.limits)
    is_download = is_gallica_download(body)
    is_ocr = is_download or page.ocr_page_count > 0
    if len(body) < _MAX_ERROR_PAGE_LENGTH and not is_ocr:
        for heading in (*re.split(r" [-|–:] ", page.title), body):
            reject_error_page(heading)
    if _is_truncated(data, is_ocr):
        raise ReadError(ReadStatus.TRUNCATED, "the file is cut short: its HTML ends too early")
    if is_download:
        body = body.replace(_HR_MARKER, GALLICA_PAGE_SEPARATOR)
    else:
        body = body.replace(f"{_HR_MARKER}\n", "").removesuffix(_HR_MARKER)
    document = make_document(stream.entry.path, body)
    document.id = document.id or find_ark(page.metadata.get("dc.identifier", ""))
    dates = (page.metadata.get(name) for name in _DATE_META_NAMES)
    document.catalogue_date = document.catalogue_date or next(filter(None, dates), None)
    if not (document.error_status or document.text.strip() or page.ocr_page_count):
        document.error_status = ReadStatus.HEADER_ONLY
        document.message = "the web page has no text in its body"
    return document


def strip_markup(text: str, limits: Limits) -> str:
    """Return `text` without its HTML tags, and with its character references expanded.

    Text whose "<" and "&" are only punctuation or OCR noise is returned as it is.

    Raises:
        ReadError: If the markup exceeds `limits`.
    """
    if "<" in text and _UNMISTAKABLE_TAG.search(text):
        data = _STRAY_LESS_THAN.sub("&lt;", text).encode(errors="replace")
        body = _parse_html(data, limits).body.getvalue().replace(_HR_MARKER, "")
        return normalize_whitespace(body, limits)
    return _CHARACTER_REFERENCE.sub(_expand_reference, text) if "&" in text else text


def _expand_reference(match: re.Match[str]) -> str:
    # The names of HTML 4 only: `unescape` would also expand OCR noise such as "&ii;" or "&notre;".
    is_known = match[1] in (None, "apos") or match[1] in name2codepoint
    return html.unescape(match[0]) if is_known else match[0]


class _TextCollector:
    """An lxml parser target. It builds no tree, since one file can hold a whole book."""

    def __init__(self) -> None:
        self.body = io.StringIO()
        self.title = ""
        self.metadata: dict[str, str] = {}
        self.ocr_page_count = 0
        # For each open element, what to write at its end and whether it is hidden.
        self._open_elements: list[tuple[str, bool]] = []
        self._hidden_depth = self._word_depth = 0
        self._is_in_title = False

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if len(self._open_elements) >= MAX_ELEMENT_DEPTH:
            raise make_depth_error("elements", MAX_ELEMENT_DEPTH)
        classes = attributes.get("class", "").split() if attributes else ()
        separator = ""
        if not _OCR_WORD_CLASSES.isdisjoint(classes):
            separator = " "
            self._word_depth += 1
        elif "ocr_page" in classes:
            self.body.write(PAGE_BREAK if self.ocr_page_count else "")
            self.ocr_page_count += 1
        elif tag in _BLOCK_TAGS or not _OCR_LINE_CLASSES.isdisjoint(classes):
            separator = "\n"
        elif tag == "hr":
            self.body.write(f"\n{_HR_MARKER}\n")
        elif tag == "meta":
            name = attributes.get("name", "").lower()
            self.metadata.setdefault(name, attributes.get("content", ""))
        is_hidden = tag in _HIDDEN_TAGS or (
            self._word_depth > 0 and _is_ocr_choice(classes, attributes)
        )
        self._hidden_depth += is_hidden
        self._is_in_title = tag == "title"
        self._open_elements.append((separator, is_hidden))
        self.body.write(separator)

    def end(self, tag: str) -> None:
        separator, is_hidden = self._open_elements.pop() if self._open_elements else ("", False)
        self._word_depth -= separator == " "
        self._hidden_depth -= is_hidden
        self._is_in_title = False
        self.body.write(separator)

    def data(self, text: str) -> None:
        if self._is_in_title:
            self.title = (self.title + text)[:_MAX_TITLE_LENGTH]
        elif not (self._hidden_depth or (self._word_depth and not text.strip(" \t\r\n"))):
            self.body.write(text.replace("\n", " ") if self.ocr_page_count else text)

    def close(self) -> None:
        """Do nothing: lxml requires this method."""


def _is_ocr_choice(classes: Sequence[str], attributes: Mapping[str, str]) -> bool:
    return bool(classes) and attributes.get("id", "").startswith(_OCR_CHOICE_ID_PREFIXES)


def _parse_html(data: bytes, limits: Limits) -> _TextCollector:
    from lxml import etree

    check_node_count("its elements", data.count(b"<") - data.count(b"</"), limits.max_node_count)
    collector = _TextCollector()
    parser = etree.HTMLParser(target=collector, encoding="utf-8", no_network=True, huge_tree=True)
    try:
        for start in range(0, len(data), CHUNK_SIZE):
            parser.feed(data[start : start + CHUNK_SIZE])
        parser.close()
    except etree.XMLSyntaxError as error:
        message = f"the file is damaged: its HTML is malformed ({error.msg})"
        raise ReadError(ReadStatus.DAMAGED, message) from error
    return collector


def _is_truncated(data: bytes, is_ocr: bool) -> bool:
    """HTML may omit its closing tags, but OCR software never does."""
    if _CLOSING_TAG.search(data, max(len(data) - CHUNK_SIZE, 0)):
        return False
    has_html_tag = b"<html" in data[:CHUNK_SIZE].lower()
    return (
        data.rfind(b"<") > data.rfind(b">")
        or data.count(b"<div") > data.count(b"</div")
        or (has_html_tag and (is_ocr or not data.rstrip().endswith(b">")))
    )
