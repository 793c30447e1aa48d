"""A document's identifier and stated date, from its file name or its descriptive record."""

import re

from diachro_fast.readers.document import Document
from diachro_fast.readers.markup import Element, get_text

# The ARK of a document, as opposed to that of its catalogue record (cb...) or of its producer.
_ARK = r"(?P<name>(?:bpt6k|btv1b|bd6t)[0-9][0-9a-z]{3,})"
_ARK_IN_TEXT = re.compile(rf"ark:/12148/{_ARK}(?:/f(?P<page>\d+))?")
_ARK_IN_NAME = re.compile(rf"{_ARK}(?:[-_.][fp]?0*(?P<page>\d+)(?![0-9a-z]))?")
# Complete dates only: four digits in a file name are as often a serial number as a year.
_DATE_IN_NAME = re.compile(
    r"(?P<year>1(?<!\d1)[6-9]\d\d)([-_.]?)(?P<month>0[1-9]|1[0-2])\2"
    r"(?P<day>0[1-9]|[12]\d|3[01])(?![0-9])"
)

_DATE_TAGS = ("dateIssued", "issued", "date", "dateEdition", "copyrightDate", "year")
_MARC_DATE_PATHS = [
    f".//{{*}}datafield[@tag='{tag}']/{{*}}subfield[@code='c']" for tag in (260, 264)
]
_DIGITIZATION = re.compile(r"digiti|digital|num[eé]ri[sq]|captur|scan|[eé]le[ck]troni|_elec", re.I)
_FULL_DATE = re.compile(r"\d{4}\D\d\d\D\d\d|\d\d\D\d\d\D\d{4}|\d{8}")
_YEAR_OR_MONTH = re.compile(r"\d{4}(?:-\d\d)?")
_EDTF_QUALIFIERS = {"approximate": "~", "questionable": "?"}
_OPEN_ENDS = ("", "9999", "uuuu")


def find_ark(text: str) -> str | None:
    """Return the first ARK of a Gallica document or page in `text`, or None."""
    return _format_ark(_ARK_IN_TEXT.search(text))


def fill_metadata_from_name(document: Document, name: str) -> None:
    """Set `document.id` and `document.catalogue_date` from the file `name`, where they are None."""
    if document.id is None:
        document.id = _format_ark(_ARK_IN_NAME.search(name))
    if document.catalogue_date is None and (date := _DATE_IN_NAME.search(name)):
        document.catalogue_date = f"{date['year']}-{date['month']}-{date['day']}"


def make_page_id(document: Document, page_number: int) -> str:
    """Return the id of the 1-based `page_number` of `document`: a page ARK, or `NAME#page=N`."""
    if document.id and document.id.startswith("ark:") and "/f" not in document.id:
        return f"{document.id}/f{page_number}"
    return f"{document.name}#page={page_number}"


def _format_ark(match: re.Match[str] | None) -> str | None:
    if match is None:
        return None
    return f"ark:/12148/{match['name']}" + (f"/f{match['page']}" if match["page"] else "")


def find_publication_date(record: Element) -> str | None:
    """Return the date of the printed document that `record` describes, or None.

    The date is as written, except that a MODS range or qualifier is added in EDTF: `1861/1891`,
    `1861~`. Dates of digitization and of related items, such as the host serial, are ignored.
    """
    if _DIGITIZATION.search(record.get("ID", "")):
        return None
    originals = record.findall(".//{*}relatedItem[@type='original']")
    # A record with a digital origin describes the copy, and its original has the date of printing.
    is_digital = record.find(".//{*}digitalOrigin") is not None
    scopes = [*originals, record] if is_digital else [record, *originals]
    marc_dates = (get_text(record.find(path)) for path in _MARC_DATE_PATHS)
    return next(filter(None, [*map(_find_date, scopes), *marc_dates]), None)


def is_full_date(date: str) -> bool:
    """Return whether `date` is a day, month and year in digits."""
    return _FULL_DATE.fullmatch(date) is not None


def _find_date(scope: Element) -> str | None:
    for tag in _DATE_TAGS:
        for element in scope.iter(f"{{*}}{tag}"):
            is_related = next(element.iterancestors("{*}relatedItem"), scope) is not scope
            if get_text(element) and not is_related and not _is_digitization_date(element):
                return _format_date(element)
    return None


def _is_digitization_date(element: Element) -> bool:
    origin = element.getparent()
    labels = [origin.get("eventType", ""), origin.get("displayLabel", ""), element.get("type", "")]
    return bool(_DIGITIZATION.search(" ".join([*labels, get_text(origin.find("{*}edition"))])))


def _format_date(element: Element) -> str:
    """Return the range that `element` and its siblings state, or else its own date."""
    points = {
        sibling.get("point"): _format_point(sibling)
        for sibling in element.getparent().iterchildren(element.tag)
    }
    start, end, date = points.get("start"), points.get("end"), _format_point(element)
    if end is None or start == end or (is_full_date(date) and not element.get("point")):
        return date
    if end.rstrip("~?") in _OPEN_ENDS:
        # Templates leave an empty end after the date of a single issue.
        return f"{start}/.." if start and end else date
    return f"{start or '..'}/{end}"


def _format_point(element: Element) -> str:
    date = get_text(element)
    # Some libraries mark the exact day of every issue as approximate.
    is_qualifiable = _YEAR_OR_MONTH.fullmatch(date)
    return date + _EDTF_QUALIFIERS.get(element.get("qualifier"), "") if is_qualifiable else date
