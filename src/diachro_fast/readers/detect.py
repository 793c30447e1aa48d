"""Detecting the format of a file, and the files that are not documents, such as logs."""

import re
from contextlib import suppress
from enum import Enum, auto

from diachro_fast.readers.delimited import is_delimited
from diachro_fast.readers.document import READ_ERRORS, ReadOptions, Skipped
from diachro_fast.readers.streams import (
    HEAD_SIZE,
    IMAGE_SUFFIXES,
    Entry,
    OpenStream,
    normalize_file_name,
    open_entry,
)

_SYSTEM_FILES = {"thumbs.db", "desktop.ini"}
_SYSTEM_DIRECTORIES = {
    *("$recycle.bin", "recycler", "system volume information", "lost+found", "#recycle"),
    *("@eadir", "@tmp", "__macosx"),
}
_PACKAGING_NAME = re.compile(
    r"(?:bagit|bag-info|fetch|(?:tag)?manifest-(?:md\d|sha-?\d+|blake\w+|crc\d*)|md5sums?|"
    r"sha\d+sums?|checksums?)(?:\.txt)?|.*(?:\.md5|\.sha\d+|\.xsd|\.dtd|_mit\.xml)"
)
_PACKAGING_PREFIXES = ("bag", "fetch", "tagman", "manifest-", "md5", "sha", "checksum")

_LOG_NAME = re.compile(r"(?:log(?<![a-z]log)s?(?:[._-][\d._-]+)?(?:\.\w+)?|\.err|\.out)$")
_LOG_LINE = re.compile(
    rb"^\W{0,3}(?:[^\n]{0,24}?\d\d:\d\d:\d\d|(?:DEBUG|INFO|WARN|WARNING|ERROR)\b)", re.M
)
_SIDECAR_SUFFIXES = (
    *(".yml", ".yaml", ".toml", ".ini", ".cfg", ".conf", ".properties", ".xmp", ".exif", ".sfv"),
    *(".css", ".js", ".sh", ".bat", ".torrent", ".sqlite", ".db", ".par2", ".mrc"),
)
_SIDECAR_WORD = re.compile(
    r"(?<![a-z])(?:exif|mix|jhove|jpylyzer|fits|premis|scandata|techmd|meta|metadata|readme|"
    r"license|report|batch|config|info)(?![a-z])"
)
_SIDECAR_ROOT = re.compile(
    rb"<(?:\w+:)?(?:batch|files|jhove|jpylyzer|fits|bookData|ImageMetadata)[\s>]", re.I
)
_TECHNICAL_FIELD = re.compile(
    rb"width|height|mime_?type|checksum|md5|sha-?(?:1|256)|resolution|dpi|exif|scanner|software|"
    rb"file_?(?:name|size)|color_?space|page_?num",
    re.I,
)
# A word may be alone in an element, an attribute or a JSON string, as in OCR.
_FRENCH_WORD = re.compile(rb"\b(?:l[ea]|les|d[eu]|des|et|une?|qu[ei]|est|dans|pour)(?=[\s'\"<])")
_MIN_FRENCH_WORDS = 3


class Format(Enum):
    """The formats that `detect_format` distinguishes."""

    BINARY = auto()
    DEFT = auto()
    DELIMITED = auto()
    EMBEDDED_MARKUP = auto()
    """XML, HTML or JSON after other text. Read as prose, its metadata would reach the model."""
    HTML = auto()
    IMAGE = auto()
    JSON = auto()
    MANIFEST = auto()
    """METS or refNum."""
    METADATA = auto()
    OCR_XML = auto()
    """ALTO, ABBYY FineReader or DjVuXML."""
    OTHER_XML = auto()
    PAGE = auto()
    PARQUET = auto()
    PDF = auto()
    TAR = auto()
    TEI = auto()
    TESSERACT_TSV = auto()
    TEXT = auto()
    ZIP = auto()


_STRUCTURED_FORMATS = (Format.OTHER_XML, Format.JSON, Format.DELIMITED)
# A key and the start of its value, since OCR noise can also start with a brace and a quote.
_JSON_OBJECT_START = rb'\{\s*"[^"\n]*"\s*:\s*(?:["\[{\d-]|true|false|null|NaN|$)'
# The pattern starts at the brace, not at the line break before it, so that `re` can skip to it.
_JSON_LINE = re.compile(rb"\{(?<=[\r\n].)" + _JSON_OBJECT_START.removeprefix(rb"\{"))
# Each group has the name of a format. PAR1 is also a misreading of PARIS, so binary must follow it.
_MAGIC = re.compile(
    rb"(?P<PARQUET>PAR1.{0,60}?[\0-\x08\x0e-\x19])|(?P<ZIP>PK\x03\x04|PK\x05\x06)|"
    rb"(?P<PDF>\s*%PDF-)|(?P<IMAGE>\xff\xd8\xff|\x89PNG|II[*+]\0|MM\0[*+]|GIF8[79]a|"
    rb"\0\0\0\x0cjP|\xff\x4f\xff\x51|RIFF....WEBP)|"
    rb"(?:\xef\xbb\xbf)*\s*(?:(?P<JSON>(?:\[\s*)?" + _JSON_OBJECT_START + rb"|"
    rb"\{\s*\}\s*(?:\{|$)|\[\s*\]\s*$)|(?P<OTHER_XML><))",
    re.S,
)
_TAR_MAGIC, _TAR_MAGIC_OFFSET, _TAR_BLOCK_SIZE = (b"ustar\0", b"ustar  \0"), 257, 512
_ROOT_TAG = re.compile(
    rb"(?:\xef\xbb\xbf)*(?P<prolog>(?:\s*+(?:<\?.*?\?>|<!--.*?-->|"
    rb"<!(?i:doctype)[^>\[]*+(?:\[.*?\]\s*)?>))*+)"
    rb"\s*<(?:[\w.-]+:)?(?P<name>[A-Za-z_][\w.-]*)(?:[\s/>]|$)",
    re.S,
)
_HTML_ROOTS = b"html head body title meta link script style div p span pre br center table h1 h2"
_METADATA_ROOTS = (
    b"mods modscollection dc spar_dc rdf oai-pmh record collection ead mix premis metadata "
    b"xmpmeta schema stylesheet"
)
_FORMAT_BY_ROOT = {
    **dict.fromkeys(_HTML_ROOTS.split(), Format.HTML),
    **dict.fromkeys(_METADATA_ROOTS.split(), Format.METADATA),
    **dict.fromkeys((b"tei", b"tei.2", b"teicorpus"), Format.TEI),
    **dict.fromkeys((b"mets", b"refnum"), Format.MANIFEST),
    **dict.fromkeys((b"alto", b"djvuxml"), Format.OCR_XML),
    b"pcgts": Format.PAGE,
    b"svg": Format.IMAGE,
}
_ABBYY_SIGNATURE = re.compile(
    rb"abbyy\.com/FineReader|<(?:\w+:)?(?:charParams|block [^>]*blockType)\b"
)
_TESSERACT_HEADER = re.compile(rb"(?:\xef\xbb\xbf)?[\t,;]?level[\t,;]page_num[\t,;].*text")
_DEFT_SIGNATURE = re.compile(rb"<portion[\s>]")
_EMBEDDED_TAG = re.compile(
    rb"<(?:\?xml |!doctype html|html[ >]|alto[ >]|String [^<]*CONTENT=)", re.I
)
_EMBEDDED_JSON = re.compile(rb'\{\s*"\w+"\s*:\s*[\["{\dn]')
_EMBEDDED_SAMPLE_BYTES = 2000
_BINARY_SAMPLE_BYTES = 512
_NON_CONTROL_BYTES = bytes([*range(9, 14), *range(32, 256)])
# `in` finds an integer in bytes several times faster than it finds a bytes object.
_LEFT_BRACE, _LESS_THAN = b"{<"


def detect_format(stream: OpenStream, options: ReadOptions) -> Format:
    """Return the format of `stream`. Its file name is used only where its content is ambiguous.

    `options.text_column` helps to recognize the header of a table.
    """
    head = stream.head
    if head.startswith(_TAR_MAGIC, _TAR_MAGIC_OFFSET):
        return Format.TAR
    if magic := _MAGIC.match(head):
        magic_format = Format[str(magic.lastgroup)]
        if magic_format is not Format.OTHER_XML:
            return magic_format
        if markup_format := _detect_markup_format(head):
            return markup_format
    name = normalize_file_name(stream.entry.path)
    if is_binary(head):
        if name.endswith(".tar") and len(head) > _TAR_BLOCK_SIZE:  # V7 tar has no magic number
            return Format.TAR
        return Format.IMAGE if name.endswith(IMAGE_SUFFIXES) else Format.BINARY
    if not head:
        return Format.IMAGE if name.endswith(IMAGE_SUFFIXES) else Format.TEXT
    if _LEFT_BRACE in head and _is_damaged_json(head, name):
        return Format.JSON
    if _TESSERACT_HEADER.match(head):
        return Format.TESSERACT_TSV
    if is_delimited(stream, options):
        return Format.DELIMITED
    sample = head[:_EMBEDDED_SAMPLE_BYTES]
    has_tag = _LESS_THAN in sample and _EMBEDDED_TAG.search(sample)
    has_json = _LEFT_BRACE in sample and _EMBEDDED_JSON.search(sample)
    return Format.EMBEDDED_MARKUP if has_tag or has_json else Format.TEXT


def is_binary(head: bytes) -> bool:
    """Return whether `head`, the start of a file, has too many control bytes to be text.

    A tenth of random bytes are control characters, whereas text has hardly any.
    """
    sample = head[:_BINARY_SAMPLE_BYTES]
    return len(sample.translate(None, _NON_CONTROL_BYTES)) > 1 + len(sample) // 32


def _is_damaged_json(head: bytes, name: str) -> bool:
    """Recognize JSON or JSON Lines whose first line is invalid."""
    return (
        name.endswith((".jsonl", ".ndjson"))
        or (name.endswith(".json") and head.lstrip().startswith((b"{", b"[")))
        or _JSON_LINE.search(head, 0, HEAD_SIZE) is not None
    )


def _detect_markup_format(head: bytes) -> Format | None:
    """Return None for text that only happens to start with "<", as OCR often does."""
    root = _ROOT_TAG.match(head)
    if root is None:
        start = head.lstrip(b"\xef\xbb\xbf \t\r\n")[:14].lower()
        if start == b"<!doctype html":
            return Format.HTML
        return Format.OTHER_XML if start.startswith((b"<?xml", b"<!doctype", b"<!--")) else None
    name, prolog = root["name"].lower(), root["prolog"].lower()
    if not prolog and b">" not in head[:HEAD_SIZE] and len(name) < 4:
        return None
    root_format = _FORMAT_BY_ROOT.get(name)
    if root_format not in (None, Format.METADATA):
        return root_format
    if _DEFT_SIGNATURE.search(head):
        return Format.DEFT
    if name in (b"document", b"page") and _ABBYY_SIGNATURE.search(head):
        return Format.OCR_XML
    if b"<!doctype html" in prolog:
        return Format.HTML
    return root_format or (Format.OTHER_XML if prolog or b"</" in head or b"/>" in head else None)


def classify_name(name: str, is_directory: bool = False) -> str | None:
    """Return the skip kind of a file or directory whose `name` is reserved, or else None."""
    name = name.lower()
    if name[0] == "." or name in _SYSTEM_FILES:
        return "system"
    if is_directory:
        return "system" if name in _SYSTEM_DIRECTORIES else None
    # Most names end in .txt, and the prefix test is several times faster than the pattern.
    is_candidate = not name.endswith(".txt") or name.startswith(_PACKAGING_PREFIXES)
    return "manifest" if is_candidate and _PACKAGING_NAME.fullmatch(name) else None


def classify_unstructured(stream: OpenStream) -> str | None:
    """Return "log" or "sidecar" for such a text or binary file, or else None.

    A name alone never decides, since a document can have any name: French prose is not skipped.
    """
    name = normalize_file_name(stream.entry.path)
    if _LOG_NAME.search(name):
        head = stream.head[:HEAD_SIZE]
        is_timestamped = 2 * len(_LOG_LINE.findall(head)) > head.count(b"\n")
        return "log" if is_timestamped or not _has_french_prose(head) else None
    if name.endswith(_SIDECAR_SUFFIXES) and not _has_french_prose(stream.head[:HEAD_SIZE]):
        return "sidecar"
    return None


def classify_unsupported(stream: OpenStream, file_format: Format) -> str | None:
    """Return "log" or "sidecar" for such a file in which no reader found text, or else None.

    XML, JSON or a table that may contain prose is not skipped, so that its row reports it.
    """
    if skip_kind := classify_unstructured(stream):
        return skip_kind
    if file_format not in _STRUCTURED_FORMATS or _has_french_prose(stream.head):
        return None
    head = stream.head[:HEAD_SIZE]
    is_technical = (
        _SIDECAR_WORD.search(normalize_file_name(stream.entry.path))
        or _SIDECAR_ROOT.search(head)
        or _TECHNICAL_FIELD.search(head)
    )
    return "sidecar" if is_technical else None


def is_document(entry: Entry, options: ReadOptions) -> bool:
    """Return whether `entry` would get a row under `options`, judging by its first bytes."""
    if entry.parts is not None:
        return not all(isinstance(part, Skipped) for part in entry.parts)
    with suppress(*READ_ERRORS):
        stream = open_entry(entry, options.limits)
        file_format = detect_format(stream, options)
        if file_format in (Format.OTHER_XML, Format.JSON):
            return not classify_unsupported(stream, file_format)
        is_metadata = file_format in (Format.IMAGE, Format.METADATA, Format.MANIFEST)
        return not (is_metadata or classify_unstructured(stream))
    return True


def _has_french_prose(head: bytes) -> bool:
    return len(set(_FRENCH_WORD.findall(head.lower()))) >= _MIN_FRENCH_WORDS
