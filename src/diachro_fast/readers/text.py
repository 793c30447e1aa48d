"""Plain text, Gallica's downloads, whose header states the date, and saved error pages."""

import re

from diachro_fast.encoding import decode_bytes
from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.preprocessing import remove_stamps
from diachro_fast.readers.document import PAGE_BREAK, Document
from diachro_fast.readers.metadata import find_ark
from diachro_fast.readers.streams import OpenStream

GALLICA_PAGE_SEPARATOR = "\n----------\n"

_MAX_HEADER_OFFSET = 400
_HEADER_START = re.compile(
    r"(?:[^\n]{0,200}\n){0,4}?\W{0,40}(?:rappel.de.votre.demande|reminder.of.your.request)", re.I
)
# Wildcards stand for accented letters, which may be decomposed or mojibake.
_HEADER_END = re.compile(
    r"(?:taux.de.reconnaissance|recognition.rate)[^%]{0,120}%[^\S\n]?\.?"
    r"(?:\s*(?:en.savoir.plus.sur.l|(?:learn|find.out).more.about).{1,5}ocr)?",
    re.I,
)
_DATE_FIELD = re.compile(
    r"^[^\w\n]*(?:date.d.{1,9}dition|publication.date)[^:\n]{0,3}:(.*)", re.I | re.M
)
_IDENTIFIER_FIELD = re.compile(r"^(?:identifiant|identifier)\b.*", re.I | re.M)
_SEPARATOR_LINE = re.compile(r"^[^\S\n]*-{10}[^\S\n]*$\n?", re.M)
# Target cards that the microfilm operator inserted between pages.
_OPERATOR_NOTE = re.compile(
    r"^(?:d.{1,2}but|fin) d.une s.{1,2}rie de documents.{0,20}$", re.I | re.M
)
# The pattern starts at the hyphen, not at the letter before it, so that `re` can skip to each one.
_LINE_END_HYPHEN = re.compile(
    r"[-‐‑⸗¬\xad](?<=[^\W\d_].)"
    r"(?:(?:(?<=[¬\xad])[¬\xad]*[-‐‑⸗]?)?[^\S\n]*\n\s*|(?<=\xad))(?=[^\W\d_])"
)
_MAX_ERROR_HEADING_LENGTH = 300
_ERROR_HEADING = re.compile(
    r"\W*(?:(?:http\S*|error|erreur)\W+){0,2}(?:[45]\d\d\W+)?"
    r"(?:(?:page |file )?not found|forbidden|"
    r"access denied|unauthorized|bad (?:gateway|request)|too many requests|internal server error|"
    r"service (?:temporarily )?unavailable|gateway time-?out|just a moment|attention required|"
    r"v.{1,3}rification de s.{1,3}curit|page (?:introuvable|non trouv)|"
    r"acc.{1,3}s (?:refus|interdit)|"
    r"service (?:temporairement |momentan.{1,3}ment )?indisponible|une erreur est survenue)|"
    r"\W*(?:http(?: status)?|error|erreur)\W+[45]\d\d\b|\W*(?:error|erreur)\W*$",
    re.I,
)


def read_plain_text(stream: OpenStream) -> Document:
    """Read a text file, which may be a Gallica download.

    Raises:
        ReadError: If the file is too large, or is a saved error page.
    """
    text = decode_bytes(stream.read_all(stream.limits.max_text_bytes))
    document = make_document(stream.entry.path, text)
    if not document.error_status and (not document.text or document.text.isspace()):
        document.error_status, document.message = ReadStatus.EMPTY, "the file is empty"
    elif len(document.text) < _MAX_ERROR_HEADING_LENGTH:
        reject_error_page(document.text)
    return document


def make_document(path: str, text: str) -> Document:
    """Return the document for `text`, which is the whole file at `path` or one of its cells.

    Line endings become line feeds, and the header of a Gallica download becomes metadata.
    """
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    if is_gallica_download(text):
        return _parse_gallica_download(path, text)
    return Document(path, text)


def is_gallica_download(text: str) -> bool:
    """Return whether `text` starts with the header of Gallica's text downloads."""
    return ":" in text[:_MAX_HEADER_OFFSET] and bool(
        _HEADER_START.match(text, 0, _MAX_HEADER_OFFSET)
    )


def dehyphenate(text: str) -> str:
    """Join the words of `text` that are hyphenated at a line end, as normalization does."""
    return _LINE_END_HYPHEN.sub("", text)


def reject_error_page(heading: str) -> None:
    """Raise ReadError if `heading` starts like an HTTP error or a security check."""
    if _ERROR_HEADING.match(heading[:_MAX_ERROR_HEADING_LENGTH]):
        raise make_error_page_error(heading)


def make_error_page_error(heading: str) -> ReadError:
    """Return the error for a saved error page, quoting the start of its `heading`."""
    excerpt = " ".join(heading[:_MAX_ERROR_HEADING_LENGTH].split())[:80]
    message = f'a saved error page ("{excerpt}"), not a document: download it again'
    return ReadError(ReadStatus.ERROR_PAGE, message)


def _parse_gallica_download(path: str, text: str) -> Document:
    separator = _SEPARATOR_LINE.search(text)
    header_end = _HEADER_END.search(text, 0, separator.start() if separator else len(text))
    header_end = header_end or separator
    header, body = text, ""
    if header_end:
        header, body = text[: header_end.start()], text[header_end.end() :]
    body = _OPERATOR_NOTE.sub("", remove_stamps(body))
    pages = [page.strip() for page in _SEPARATOR_LINE.split(body)]
    if header_end is not separator and not pages[0]:
        del pages[0]
    date_field = _DATE_FIELD.search(header)
    document = Document(
        path,
        f"\n{PAGE_BREAK}".join(pages),
        id=find_ark(" ".join(_IDENTIFIER_FIELD.findall(header))) or find_ark(header),
        catalogue_date=(date_field and date_field[1].strip()) or None,
    )
    if not any(pages):
        reason = "the document has no OCR" if header_end else "the download is cut short"
        document.error_status = ReadStatus.HEADER_ONLY
        document.message = f"only Gallica's header, and no text: {reason}"
    return document
