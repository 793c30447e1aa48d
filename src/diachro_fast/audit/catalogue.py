"""Reading the records of a catalogue file: CSV, or any workbook that calamine reads."""

import datetime
import io
import re
import zipfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

from diachro_fast.encoding import decode_bytes
from diachro_fast.errors import DiachroError, ReadError, ReadStatus
from diachro_fast.readers import delimited, tables
from diachro_fast.readers.detect import is_binary
from diachro_fast.readers.document import make_error_document
from diachro_fast.readers.streams import HEAD_SIZE, Entry, OpenStream, open_entry

# In the form that `tables.normalize_column_name` returns. Each also matches with "e" for "é".
_KEY_COLUMN_NAMES = (
    *tables.ID_COLUMN_NAMES,
    *("dcidentifier", "identifiantark", "url", "uri", "lien", "permalien", "cote", "document"),
    *("path", "filepath", "chemin", "file", "filename", "fichier", "nomdufichier", "nomdefichier"),
)
# In order of preference.
_DATE_COLUMN_NAMES = (
    *("cataloguedate", "catalogdate", "datedédition", "dateédition", "datedepublication"),
    *("datepublication", "publicationdate", "dateofpublication", "dateissued", "datedeparution"),
    *("dcdate", "date", "dates", "annéedédition", "annéedepublication", "publicationyear"),
    *("year", "année"),
)
_ZIP_MAGIC, _XLS_MAGIC = b"PK\3\4", b"\xd0\xcf\x11\xe0"
_STYLES_MEMBER, _WORKBOOK_MEMBER = "xl/styles.xml", "xl/workbook.xml"


class CatalogueError(DiachroError):
    """A catalogue cannot be read, or lacks a required column."""


class CatalogueRecord(NamedTuple):
    """One row of a catalogue.

    Attributes:
        location: Such as "row 12" or "Sheet1, row 12", numbered as a spreadsheet shows it.
        keys: The non-empty cells of the id and path columns.
        date: The cell of the date column, as written.
        error: Why the row could not be parsed, or None.
    """

    location: str
    keys: tuple[str, ...] = ()
    date: str = ""
    error: str | None = None


class CatalogueReader:
    """An iterable of the records of the catalogue at `path`. Iterating can raise `CatalogueError`.

    Args:
        path: A CSV file, which may be compressed, or a workbook.
        key_column: The name of the column of ids or paths, or None to use all with a known name.
        date_column: The name of the column of dates, or None to use the best with a known name.

    Attributes:
        column_descriptions: The columns in use, as a phrase for each distinct header read so far.
    """

    def __init__(
        self, path: Path, key_column: str | None = None, date_column: str | None = None
    ) -> None:
        self._path = path
        self._key_column, self._date_column = key_column, date_column
        self._key_names = _list_candidate_names(key_column, _KEY_COLUMN_NAMES)
        self._date_names = _list_candidate_names(date_column, _DATE_COLUMN_NAMES)
        self.column_descriptions: list[str] = []

    def __iter__(self) -> Iterator[CatalogueRecord]:
        try:
            entry = Entry(str(self._path), self._path.stat().st_size)
            stream = open_entry(entry._replace(is_stream=not self._path.is_file()))
            if stream.head.startswith((_ZIP_MAGIC, _XLS_MAGIC)):
                try:
                    yield from self._read_workbook(stream)
                except CalamineError as error:
                    raise _make_damage_error(error) from error
            elif is_binary(stream.head):
                raise ReadError(ReadStatus.BINARY, "it is neither CSV nor a workbook")
            else:
                yield from self._read_delimited(stream)
        except (ReadError, OSError, EOFError, MemoryError) as error:
            reason = make_error_document(str(self._path), error).message
            raise CatalogueError(f"the catalogue {self._path}: {reason}") from error

    def _read_delimited(self, stream: OpenStream) -> Iterator[CatalogueRecord]:
        first_lines = delimited.decode_first_lines(stream, HEAD_SIZE)
        header = delimited.find_header(first_lines, self._date_names, self._key_names)
        if header is None:
            raise self._make_header_error([re.split("[,;\t|]", line) for line in first_lines])
        key_indices, date_index = self._select_columns(header.names)
        for line_number, cells in delimited.iter_records(stream, header, stream.budget):
            location = f"row {line_number}"
            if isinstance(cells, ReadError):
                yield CatalogueRecord(location, error=str(cells))
            else:
                *keys, date = (_decode_cell(cells[index]) for index in (*key_indices, date_index))
                yield CatalogueRecord(location, tuple(filter(None, keys)), date)

    def _read_workbook(self, stream: OpenStream) -> Iterator[CatalogueRecord]:
        data = stream.read_all(stream.limits.max_in_memory_bytes)
        if data.startswith(_ZIP_MAGIC):
            with _open_zip(data) as archive:
                members = archive.infolist()
            stream.budget.consume(sum(member.file_size for member in members))
        workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheet_names = [
            sheet.name
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        ]
        header_candidates: list[list[str]] = []
        for sheet_name in sheet_names:
            rows = _enumerate_rows(workbook, sheet_name)
            non_empty_rows = (row for _, row in rows if any(row))
            for row in islice(non_empty_rows, tables.MAX_HEADER_ROW):
                header_candidates.append(names := list(map(tables.format_cell, row)))
                if tables.is_header(names, (self._date_names, self._key_names)):
                    prefix = f"{sheet_name}, " if len(sheet_names) > 1 else ""
                    yield from self._read_sheet(data, sheet_name, names, rows, prefix)
                    break
        if not self.column_descriptions:
            raise self._make_header_error(header_candidates)

    def _read_sheet(
        self,
        data: bytes,
        sheet_name: str,
        names: list[str],
        rows: Iterator[tuple[int, list[Any]]],
        location_prefix: str,
    ) -> Iterator[CatalogueRecord]:
        """Yield the records in `rows`, which follow the header `names`, of the workbook `data`."""
        key_indices, date_index = self._select_columns(names)
        negative_dates = None
        for row_number, row in rows:
            if isinstance(row[date_index], datetime.time):
                if negative_dates is None:
                    negative_dates = _read_negative_dates(data, sheet_name, date_index)
                row[date_index] = negative_dates.get(row_number, row[date_index])
            *keys, date = (tables.format_cell(row[index]) for index in (*key_indices, date_index))
            if date or any(keys):
                location = f"{location_prefix}row {row_number}"
                yield CatalogueRecord(location, tuple(filter(None, keys)), date)

    def _select_columns(self, names: Sequence[str]) -> tuple[list[int], int]:
        """Return the indices of the key columns and of the date column in the header `names`."""
        normalized = list(map(tables.normalize_column_name, names))
        key_indices = [index for index, name in enumerate(normalized) if name in self._key_names]
        date_index = next(normalized.index(name) for name in self._date_names if name in normalized)
        if normalized.count(normalized[date_index]) > 1:
            raise CatalogueError(f'{self._path} has two columns "{names[date_index]}": rename one')
        key_list = " or ".join(f'"{names[index]}"' for index in key_indices)
        description = f'dates from "{names[date_index]}", joined by {key_list}'
        if description not in self.column_descriptions:
            self.column_descriptions.append(description)
        return key_indices, date_index

    def _make_header_error(self, first_rows: list[list[str]]) -> CatalogueError:
        """Name the column that the widest of `first_rows` lacks to be a header."""
        if not first_rows:
            return CatalogueError(f"the catalogue {self._path} is empty")
        names = [name.strip() for name in max(first_rows, key=len)]
        if tables.is_header(names, [self._key_names]):
            option, column, description = "--catalogue-date", self._date_column, "of dates"
        else:
            option, column, description = "--catalogue-key", self._key_column, "of ids or paths"
        missing_column = f'"{column}"' if column else description
        name_list = ", ".join(repr(name[:30]) for name in names[:20])
        return CatalogueError(
            f"the catalogue {self._path} has no column {missing_column} (found: {name_list}): "
            f"name one with {option}"
        )


def _list_candidate_names(column: str | None, default_names: Sequence[str]) -> Collection[str]:
    """Return an ordered set of the normalized names to accept for a column."""
    names = default_names if column is None else [tables.normalize_column_name(column)]
    return dict.fromkeys(variant for name in names for variant in (name, name.replace("é", "e")))


def _decode_cell(cell: str) -> str:
    """Decode a cell of `delimited.iter_records`, which holds one character per byte."""
    return (cell if cell.isascii() else decode_bytes(cell.encode("latin-1"))).strip()


def _make_damage_error(error: Exception) -> ReadError:
    return ReadError(ReadStatus.DAMAGED, f"the file is damaged: {error}")


@contextmanager
def _open_zip(data: bytes) -> Iterator[zipfile.ZipFile]:
    try:
        yield zipfile.ZipFile(io.BytesIO(data))
    except MemoryError:
        raise
    except Exception as error:  # Each codec of zipfile raises its own type for invalid data.
        raise _make_damage_error(error) from error


def _enumerate_rows(workbook: CalamineWorkbook, sheet_name: str) -> Iterator[tuple[int, list[Any]]]:
    sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
    return enumerate(sheet.iter_rows() if sheet.height else (), 1)


def _read_negative_dates(data: bytes, sheet_name: str, column: int) -> dict[int, datetime.date]:
    """Return the dates before the workbook's epoch in one column, by row number.

    LibreOffice saves such a date as a negative serial number, which calamine converts to a time of
    day. From a copy of the workbook that has no styles, it returns the number.
    """
    if not data.startswith(_ZIP_MAGIC):
        return {}
    buffer = io.BytesIO()
    with (
        _open_zip(data) as archive,
        zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as unstyled_archive,
    ):
        member_names = set(archive.namelist())
        if not {_STYLES_MEMBER, _WORKBOOK_MEMBER} <= member_names:
            return {}
        for name in member_names - {_STYLES_MEMBER}:
            unstyled_archive.writestr(name, archive.read(name))
        uses_1904_epoch = re.search(rb'date1904="(1|true)"', archive.read(_WORKBOOK_MEMBER))
    epoch = datetime.date(1904, 1, 1) if uses_1904_epoch else datetime.date(1899, 12, 30)
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(buffer.getvalue()))
    return {
        row_number: epoch + datetime.timedelta(days // 1)
        for row_number, row in _enumerate_rows(workbook, sheet_name)
        if isinstance(days := row[column], float) and 1 - epoch.toordinal() <= days < 0
    }
