"""Texts of known year, for training and evaluation."""

import datetime
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from diachro_fast.errors import CorpusError
from diachro_fast.readers.dispatch import read_paths
from diachro_fast.readers.document import Document, ReadOptions
from diachro_fast.readers.periods import DateParseError, parse_year
from diachro_fast.readers.precision import parse_stated_date

_OPTIONAL_COLUMNS = ("group", "kind", "source", "title")


@dataclass(slots=True)
class DatedText:
    """A text, its year of printing, and the optional columns of its corpus.

    Attributes:
        text: The printed text.
        year: The year in which it was printed.
        group: Texts of one group, such as an issue's pages, are never split across folds.
        kind: Its genre, such as press or book.
        source: The collection that it comes from.
        title: The serial or book that it comes from.
        day: The day on which it was printed, within `year`, or None if that is not known.
    """

    text: str
    year: int
    group: str | None = None
    kind: str | None = None
    source: str | None = None
    title: str | None = None
    day: datetime.date | None = None


def read_corpus(
    paths: Sequence[Path],
    join_catalogue: Callable[[Iterable[Document]], Iterable[Document]] | None = None,
) -> Iterator[DatedText]:
    """Yield each document under `paths`, with its `year` column or else its catalogue year.

    Its day is that of its catalogue date, such as a `date` column, if that is one day of its year.

    Args:
        paths: Tables, documents, or directories of either.
        join_catalogue: Sets each document's `catalogue_date` from a catalogue file.

    Raises:
        CorpusError: A document cannot be read, is empty, or does not state exactly one year.
    """
    options = ReadOptions(extra_columns=("year", *_OPTIONAL_COLUMNS))
    records = read_paths([str(path) for path in paths], options)
    documents = (record for record in records if isinstance(record, Document))
    return map(_make_dated_text, join_catalogue(documents) if join_catalogue else documents)


def _make_dated_text(document: Document) -> DatedText:
    location = document.path if document.row is None else f"{document.path}, row {document.row}"
    if document.error_status:
        raise CorpusError(f"{location}: {document.message}")
    if not document.text or document.text.isspace():
        raise CorpusError(f"{location}: the text is missing")
    columns = document.columns or {}
    date = columns.get("year") or document.catalogue_date
    if not date:
        raise CorpusError(f'{location}: the year is missing; a corpus needs a "year" column')
    if (year := parse_year(date)) is None:
        raise CorpusError(f'{location}: "{date[:40]}" is not one year, such as 1855')
    optional_values = {name: columns.get(name) or None for name in _OPTIONAL_COLUMNS}
    day = _parse_day(document.catalogue_date or "", year)
    return DatedText(document.text, year, day=day, **optional_values)


def _parse_day(date: str, year: int) -> datetime.date | None:
    with suppress(DateParseError):
        if (stated := parse_stated_date(date)) and stated.day and stated.day.year == year:
            return stated.day
    return None
