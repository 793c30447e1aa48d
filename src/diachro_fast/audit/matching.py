"""Joining documents to catalogue records, by id or path, through an SQLite index."""

import os
import posixpath
import re
import sqlite3
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from enum import IntEnum
from itertools import batched
from pathlib import Path
from typing import NamedTuple, Self
from urllib.parse import unquote

from diachro_fast.audit.catalogue import CatalogueError, CatalogueReader, CatalogueRecord
from diachro_fast.encoding import decode_bytes
from diachro_fast.errors import OutputError
from diachro_fast.readers.document import Document
from diachro_fast.readers.metadata import find_ark
from diachro_fast.readers.periods import DateParseError
from diachro_fast.readers.precision import infer_day_order, parse_stated_date

_ARK = re.compile(r"(?:https?://[^?#]*?/)?ark:/?(\d+/[^?#]+)", re.I)
_PAGE_KEY = re.compile(r"(^ark:.*)/f\d+$|(.*)#page=\d+$", re.S)
_EXTENSION = re.compile(r"\.(?:[a-z][a-z0-9]{1,4}|texteBrut)", re.I)
_WINDOWS_ROOT = re.compile(r"/?[a-z]:/|//", re.I)
_ESCAPED_BYTES = re.compile("[\udc80-\udcff]+")
_LEADING_PARENTS = re.compile(r"^(?:\.\./)+")
_INTEGER = re.compile(r"0*([0-9]+?)(?:[.,]0+)?")
# `_INTEGER` takes quadratic time on a long run of zeros.
_MAX_INTEGER_LENGTH = 100
_TO_ASCII_PUNCTUATION = str.maketrans("’‘“”–—\xa0", "''\"\"-- ")

_INSERT_BATCH_SIZE = 5000
_JOIN_BATCH_SIZE = 200
_MAX_CITED_RECORDS = 3
_CREATE_TABLES = """
PRAGMA journal_mode = OFF;
PRAGMA synchronous = OFF;
CREATE TABLE records (record_id INTEGER PRIMARY KEY, location, key_cells, date, error);
CREATE TABLE record_keys (normalized_key, key, period, record_id);
"""
# Records with the same key and period collapse into the first, so duplicates cannot slow a look-up.
_CREATE_KEY_INDEX = """
CREATE TABLE key_index (
    normalized_key, key, period, record_id, PRIMARY KEY (normalized_key, key, period)
) WITHOUT ROWID;
INSERT OR IGNORE INTO key_index
SELECT * FROM record_keys ORDER BY normalized_key, key, period, record_id;
"""
_SELECT_CANDIDATES = """
SELECT record_id, normalized_key, key, period, location, date
FROM key_index JOIN records USING (record_id) WHERE normalized_key IN ({placeholders})
"""


class _MatchLevel(IntEnum):
    """How much of a document's identity a key holds. Lower is more specific."""

    UNIQUE = 0
    PATH_SUFFIX = 1
    STEM = 2


class _Candidate(NamedTuple):
    record_id: int
    normalized_key: str
    key: str
    period: str
    location: str
    date: str


class JoinMatch(NamedTuple):
    """The catalogue record that a document was joined to.

    Attributes:
        record_id: The index of the record in the catalogue.
        key: The record's key that matched.
        rank: 0 for an exact match of an id or a whole path, and higher for each weaker kind. A
            match above 0 is void if another work matches the record with the same or a lower rank.
        work_key: Equal for all formats and pages of one work, such as a.txt and a.pdf.
        date: The record's date, as written.
        conflict: A message if records with this key have different dates, else None.
    """

    record_id: int
    key: str
    rank: int
    work_key: str
    date: str
    conflict: str | None


@dataclass(frozen=True)
class CatalogueIndex:
    """A catalogue indexed on disk. It holds no open file, so it can be sent to local workers.

    Attributes:
        path: The catalogue file.
        database_path: The SQLite file, with the tables `records`, `record_keys` and `key_index`.
        base_directories: What a relative path in the catalogue may start from: the working
            directory, then the catalogue's.
        column_description: The columns in use, as a phrase.
        record_count: The number of records.
        error_count: The number of records that could not be parsed.
        is_day_first: Whether its dates put the day before the month, or None if they do not show.
    """

    path: Path
    database_path: Path
    base_directories: tuple[str, str]
    column_description: str
    record_count: int
    error_count: int
    is_day_first: bool | None

    @classmethod
    def from_catalogue(
        cls, path: Path, key_column: str | None, date_column: str | None, work_directory: Path
    ) -> Self:
        """Index the catalogue at `path` in `work_directory`. See `CatalogueReader` for the columns.

        Raises:
            CatalogueError: If the catalogue cannot be read, lacks a column, or has no record.
            OutputError: If the index cannot be written.
        """
        reader = CatalogueReader(path, key_column, date_column)
        database_path = work_directory / "catalogue.sqlite"
        with open_database(database_path) as database:
            database.executescript(_CREATE_TABLES)
            for batch in batched(enumerate(reader), _INSERT_BATCH_SIZE, strict=False):
                rows = (
                    (record_id, record.location, " | ".join(record.keys), record.date, record.error)
                    for record_id, record in batch
                )
                database.executemany("INSERT INTO records VALUES (?, ?, ?, ?, ?)", rows)
                database.executemany(
                    "INSERT INTO record_keys VALUES (?, ?, ?, ?)", _iter_keys(batch)
                )
            database.executescript(_CREATE_KEY_INDEX)
            counts = database.execute("SELECT count(), count(error) FROM records").fetchone()
            dates = database.execute("SELECT date FROM records")
            is_day_first = infer_day_order(date for (date,) in dates)
        record_count, error_count = counts
        if not record_count:
            raise CatalogueError(f"the catalogue {path} has a header but no rows")
        bases = _normalize_path(str(Path.cwd())), _normalize_path(str(path.absolute().parent))
        description = "; ".join(reader.column_descriptions)
        if is_day_first is not None:
            description += f", read as {'day/month' if is_day_first else 'month/day'}/year"
        return cls(path, database_path, bases, description, record_count, error_count, is_day_first)

    def join_documents(self, documents: Iterable[Document]) -> Iterator[Document]:
        """Yield `documents`, each with the `catalogue_date` of its record if it has a dated one.

        A day is rewritten in ISO 8601, since only the whole catalogue tells its order.

        Raises:
            CatalogueError: If a document's records disagree, or its record also fits another work.
        """
        first_matches: dict[int, JoinMatch] = {}
        for batch in batched(documents, _JOIN_BATCH_SIZE, strict=False):
            for document, match in zip(batch, self.find_matches(batch), strict=True):
                if match and match.conflict:
                    raise CatalogueError(f"{document.name}: {match.conflict}")
                if match and match.date:
                    first = first_matches.setdefault(match.record_id, match)
                    if first.work_key != match.work_key and (first.rank or match.rank):
                        raise CatalogueError(
                            f'{document.name}: "{match.key}", in the catalogue, also fits another '
                            "document: give each its whole path or id"
                        )
                    document.catalogue_date = self._normalize_day(match.date)
                yield document

    def _normalize_day(self, date: str) -> str:
        with suppress(DateParseError):
            if (stated := parse_stated_date(date, self.is_day_first)) and stated.day:
                return stated.day.isoformat()
        return date

    def find_matches(self, documents: Iterable[Document]) -> list[JoinMatch | None]:
        """Return the best match of each of `documents`, or None for one that has no record.

        Raises:
            OutputError: If the index cannot be read.
        """
        with open_database(self.database_path) as database:
            # One transaction takes the file lock once, instead of once per query.
            database.execute("BEGIN")
            return [self._find_match(database, document) for document in documents]

    def _find_match(self, database: sqlite3.Connection, document: Document) -> JoinMatch | None:
        document_keys = list(_iter_document_keys(document, self.base_directories))
        normalized_keys = {key: _normalize_key(key) for key, _ in document_keys}
        query = _SELECT_CANDIDATES.format(placeholders=",".join("?" * len(normalized_keys)))
        rows = database.execute(query, [*normalized_keys.values()])
        candidates = sorted(map(_Candidate._make, rows), key=lambda row: row.record_id)
        for key, level in document_keys:
            similar = [row for row in candidates if row.normalized_key == normalized_keys[key]]
            if not similar:
                continue
            identical = [row for row in similar if row.key == key]
            matches = identical or similar
            agreed = matches[0] if len(matches) == 1 else self._reconcile_dates(matches)
            best, conflict = agreed or matches[0], None if agreed else _describe_conflict(matches)
            rank, work_key = 2 * level + (not identical), _get_work_key(document)
            return JoinMatch(best.record_id, best.key, rank, work_key, best.date, conflict)
        return None

    def _reconcile_dates(self, candidates: list[_Candidate]) -> _Candidate | None:
        """Return the most precise of `candidates` if all agree with it, as 1855 with 1855-03-01."""
        if len({candidate.period for candidate in candidates}) == 1:
            return candidates[0]
        with suppress(DateParseError):
            parsed = (parse_stated_date(row.date, self.is_day_first) for row in candidates)
            if len(dates := list(filter(None, parsed))) == len(candidates):
                best = min(dates, key=lambda date: date.days.last - date.days.first)
                if all(date.period == best.period and date.has_overlap(best) for date in dates):
                    return candidates[dates.index(best)]
        return None


@contextmanager
def open_database(path: Path) -> Iterator[sqlite3.Connection]:
    """Yield a connection to the temporary SQLite file `path`, and close it.

    Raises:
        OutputError: If an operation in the block fails, as it does when the disk is full.
    """
    try:
        with closing(sqlite3.connect(path)) as database:
            yield database
    except sqlite3.OperationalError as error:
        raise OutputError(
            f"cannot sort the rows ({error}): set TMPDIR to a directory with free space"
        ) from error


def _describe_conflict(candidates: list[_Candidate]) -> str:
    citations = (f'{row.location} has "{row.date[:40]}"' for row in candidates[:_MAX_CITED_RECORDS])
    return f"the catalogue disagrees with itself: {'; '.join(citations)}"


def _iter_keys(
    records: Iterable[tuple[int, CatalogueRecord]],
) -> Iterator[tuple[str, str, str, int]]:
    """Yield the rows of the table `record_keys` for `records`, given with their ids."""
    for record_id, record in records:
        try:
            period = str(parse_stated_date(record.date))
        except DateParseError:
            period = f"unread {record.date}"
        for cell in record.keys:
            for key in _list_cell_keys(cell):
                yield _normalize_key(key), key, period, record_id


def _list_cell_keys(cell: str) -> list[str]:
    """Return the keys of a catalogue cell that holds an id, a path or a URL."""
    if ark := _parse_ark(cell):
        # A URL copied from Gallica's viewer ends in the page that was open.
        return list(dict.fromkeys([ark, _strip_page(ark)]))
    if cell.startswith("file:"):
        cell = unquote(cell.removeprefix("file:").removeprefix("//"))
    key = _normalize_path(cell)
    # Of a path on another machine, only the last directory and the name can be compared.
    return [key, "/".join(key.split("/")[-2:])] if _WINDOWS_ROOT.match(key) else [key]


def _iter_document_keys(
    document: Document, base_directories: tuple[str, str]
) -> Iterator[tuple[str, _MatchLevel]]:
    """Yield the keys under which a catalogue may list `document`, most specific first."""
    if document.name != document.path:
        key = _parse_ark(document.name) or _normalize_path(document.name)
        yield key, _MatchLevel.UNIQUE
        yield _strip_page(key), _MatchLevel.UNIQUE
    if document.row is not None:  # The path of a table identifies none of its rows.
        return
    path = _normalize_path(os.path.join(base_directories[0], document.path))  # noqa: PTH118
    yield path, _MatchLevel.UNIQUE
    for directory in base_directories:
        yield path.removeprefix(f"{directory}/"), _MatchLevel.UNIQUE
    suffixes = [path]
    while "/" in suffixes[-1]:
        suffixes.append(suffixes[-1].partition("/")[2])
        yield suffixes[-1], _MatchLevel.PATH_SUFFIX
    for stem in _iter_stems(path):
        extension_length = len(path) - len(stem)
        for suffix in suffixes[-2:]:
            yield suffix[:-extension_length], _MatchLevel.STEM


def _get_work_key(document: Document) -> str:
    if document.row is not None:
        return _strip_page(_normalize_path(document.name))
    path = _normalize_path(document.path)
    return min(_iter_stems(path), default=path)


def _normalize_key(key: str) -> str:
    """Remove what a spreadsheet or a file system may change: case, quotes and leading zeros."""
    if not key.isascii():
        key = key.translate(_TO_ASCII_PUNCTUATION)
    is_short_number = key[:1].isdigit() and len(key) < _MAX_INTEGER_LENGTH
    integer = _INTEGER.fullmatch(key) if is_short_number else None
    return integer[1] if integer else key.casefold()


def _normalize_path(path: str) -> str:
    """Return `path` in NFC, with forward slashes, and with no "." or ".." component."""
    if not path.isascii():
        # A file name may be in another encoding than the system's.
        path = _ESCAPED_BYTES.sub(
            lambda match: decode_bytes(match[0].encode(errors="surrogateescape")), path
        )
        path = unicodedata.normalize("NFC", path.encode(errors="replace").decode())
    return _LEADING_PARENTS.sub("", posixpath.normpath(path.replace("\\", "/")))


def _iter_stems(path: str) -> Iterator[str]:
    """Remove one extension at a time: "a.alto.xml" yields "a.alto", then "a"."""
    stem, extension = posixpath.splitext(path)
    while _EXTENSION.fullmatch(extension):
        yield stem
        stem, extension = posixpath.splitext(stem)


def _parse_ark(text: str) -> str | None:
    """Return the canonical ARK that `text` holds, whole, in a URL or as a bare Gallica name."""
    if match := _ARK.match(text):
        return find_ark(f"ark:/{match[1].lower()}") or f"ark:/{match[1].rstrip('/')}"
    return find_ark(f"ark:/12148/{text.lower()}") if text.isalnum() else None


def _strip_page(key: str) -> str:
    match = _PAGE_KEY.match(key)
    return (match[1] or match[2]) if match else key
