"""Yearly counts of n-grams: from a corpus, from Google Books files, or from tables of counts.

The files can have billions of lines, so they are parsed in blocks and never become documents.
"""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from decimal import Decimal
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csc_matrix, csr_matrix

from diachro_fast.encoding import MojibakeError, decode_bytes, fix_mojibake
from diachro_fast.errors import CorpusError
from diachro_fast.kernels.sparse import TermArray
from diachro_fast.model.terms import TermIndex, TermKind, list_terms
from diachro_fast.readers.archives import iter_zip_members
from diachro_fast.readers.delimited import find_header
from diachro_fast.readers.document import READ_ERRORS, make_error_document
from diachro_fast.readers.streams import Entry, OpenStream, open_entry
from diachro_fast.readers.tables import iter_line_blocks, normalize_column_name, split_lines
from diachro_fast.training.corpus import Corpus, IndexArray
from diachro_fast.training.resources import parse_exact_year

_LINE_BLOCK_SIZE = 4096
_MAX_HEADER_LINE_NUMBER = 20
_LINE_END = re.compile(r"\r\n?|\n")
_BLANK_CHARACTERS = ' \t,;|"\x1a'
_COLUMN_ALIASES = (
    ("word", "lemma", "ngram", "term", "mot", "lemme"),
    ("year", "année", "annee"),
    ("count", "matches", "matchcount", "occurrences"),
)
# Excludes punctuation, and the rows that repeat a word with a part-of-speech tag (mot_NOUN).
_WORDS_ONLY = re.compile(r"[^\W_](?:[^\W_]|[\u0300-\u036f '’-])*")
_COUNT = r"[0-9]{1,12}"
# Versions 1 and 2 of Google Books have one year per line, and version 3 has all the years.
_GOOGLE_SINGLE_YEAR = re.compile(rf"([0-9]{{1,4}})\t({_COUNT})(?:\t{_COUNT}){{0,2}}")
_GOOGLE_ALL_YEARS = re.compile(rf"(?:[0-9]{{1,4}},{_COUNT},{_COUNT}(?:\t|$))++")
_INTEGER = re.compile(rf"({_COUNT})(?:[.,]00?)?")
# R writes 100000 as 1e+05.
_SCIENTIFIC_NOTATION = re.compile(r"[0-9](?:[.,][0-9]{1,15})?[eE]\+?(?:0?[0-9]|1[01])")
_GROUPED_DIGITS = re.compile(r"(?![0-9]+[.,]000$)[1-9][0-9]{0,2}(?:[\s,.'][0-9]{3}){1,3}")

# Maps a line to its n-gram, its years and its counts. It raises ValueError or csv.Error.
type _LineParser = Callable[[str], tuple[str, Sequence[str | int], Sequence[str | int]]]


class YearlyCounts(NamedTuple):
    """The sorted hashes of `terms`, and their `counts`, of the shape (term_count, year_count)."""

    terms: TermArray
    counts: csr_matrix


class CountBlock(NamedTuple):
    """Sparse counts: `ngrams[ngram_indices[i]]` occurs `counts[i]` times in `years[i]`."""

    ngrams: list[str]
    ngram_indices: IndexArray
    years: IndexArray
    counts: IndexArray


def count_terms_by_year(
    corpus: Corpus, kind: TermKind, lemmas: TermIndex | None = None
) -> YearlyCounts:
    """Count the terms of the given `kind` in each year of `corpus`. Lemma kinds need `lemmas`."""
    columns = [
        _count_terms(corpus.select_texts(corpus.years == year), kind, lemmas)
        for year in corpus.span
    ]
    terms = _sort_unique(np.concatenate([year_terms for year_terms, _ in columns]))
    index = TermIndex.from_terms(terms)
    rows = np.concatenate(
        [index.look_up(year_terms).astype(np.int32) - 1 for year_terms, _ in columns]
    )
    indptr = np.cumsum([0, *(len(year_terms) for year_terms, _ in columns)])
    counts = np.concatenate([year_counts for _, year_counts in columns])
    del columns, index  # Gigabytes, for a large corpus.
    matrix = csc_matrix((counts, rows, indptr), (len(terms), len(corpus.span)))
    return YearlyCounts(terms, matrix.tocsr())


def _count_terms(
    corpus: Corpus, kind: TermKind, lemmas: TermIndex | None
) -> tuple[TermArray, NDArray[np.uint32]]:
    terms, counts = np.unique(list_terms(corpus.batch, kind, lemmas)[0], return_counts=True)
    return terms, counts.astype(np.uint32)


def _sort_unique(terms: TermArray) -> TermArray:
    """Return `np.unique(terms)`. Sorting in place is many times faster than NumPy's hashing."""
    terms.sort()
    return np.append(terms[:1], terms[1:][terms[1:] != terms[:-1]])


def read_counts(paths: Sequence[Path], span: range) -> Iterator[CountBlock]:
    """Yield the counts of the n-grams that consist of words. An n-gram may be in several blocks.

    Args:
        paths: Google Books n-gram files (versions 1 to 3), or CSV or TSV tables with the columns
            word, year and count. Each may be compressed, or be a zip of such files.
        span: The years to keep.

    Raises:
        CorpusError: If a file cannot be read, or a line is malformed.
    """
    for path in paths:
        try:
            for stream in _open_streams(path):
                yield from _parse_stream(stream, span)
        except (MojibakeError, csv.Error) as error:
            raise CorpusError(f"{path}: {error}") from error
        except READ_ERRORS as error:
            raise CorpusError(f"{path}: {make_error_document(str(path), error).message}") from error


def _open_streams(path: Path) -> Iterator[OpenStream]:
    """Yield the decompressed file at `path`, or each of its members if it is a zip."""
    stream = open_entry(Entry(str(path), path.stat().st_size, is_stream=not path.is_file()))
    if not stream.head.startswith(b"PK\x03\x04"):
        yield stream
        return
    for member in iter_zip_members(stream):
        if not member.name.startswith("__MACOSX/"):
            entry = Entry(f"{path}/{member.name}", member.size, member.open, nesting_depth=1)
            yield open_entry(entry, budget=stream.budget)


def _iter_lines(stream: OpenStream) -> Iterator[bytes]:
    # Unlike the rows of a corpus, these lines are not kept, so they have no cost in the budget.
    for _, block in iter_line_blocks(stream.iter_chunks()):
        for line in split_lines(block):
            if line is None:
                raise CorpusError(f"{stream.entry.path}: a line is far too long to hold counts")
            yield line


def _parse_stream(stream: OpenStream, span: range) -> Iterator[CountBlock]:
    path = stream.entry.path
    if not stream.head:
        raise CorpusError(f"{path} is empty")
    parse_line: _LineParser | None = None
    header_line_count, first_line_number = 0, 1
    for raw_lines in batched(_iter_lines(stream), _LINE_BLOCK_SIZE, strict=False):
        text = decode_bytes(b"".join(raw_lines))
        if parse_line is None:
            header_line_count, parse_line = _detect_layout(path, text)
        # Google's files contain garbled words, which do not indicate a wrong encoding.
        lines = _LINE_END.split(fix_mojibake(text) if header_line_count else text)
        numbered_lines = (
            (line_number, line)
            for line_number, line in enumerate(lines[: len(raw_lines)], first_line_number)
            if line_number > header_line_count and line.strip(_BLANK_CHARACTERS)
        )
        yield _parse_block(path, numbered_lines, parse_line, span)
        first_line_number += len(raw_lines)


def _parse_block(
    path: str, numbered_lines: Iterable[tuple[int, str]], parse_line: _LineParser, span: range
) -> CountBlock:
    index_by_ngram: dict[str, int] = {}
    ngram_indices: list[int] = []
    years: list[str | int] = []
    counts: list[str | int] = []
    for line_number, line in numbered_lines:
        try:
            ngram, line_years, line_counts = parse_line(line)
        except (ValueError, csv.Error) as error:
            raise CorpusError(f"{path}, line {line_number}: {error}") from error
        if ngram in index_by_ngram or _WORDS_ONLY.fullmatch(ngram):
            index = index_by_ngram.setdefault(ngram, len(index_by_ngram))
            ngram_indices += [index] * len(line_years)
            years += line_years
            counts += line_counts
    year_array = np.array(list(map(int, years)), np.int64)
    is_in_span = (span.start <= year_array) & (year_array < span.stop)
    return CountBlock(
        list(index_by_ngram),
        np.array(ngram_indices, np.int64)[is_in_span],
        year_array[is_in_span],
        np.array(list(map(int, counts)), np.int64)[is_in_span],
    )


def _detect_layout(path: str, text: str) -> tuple[int, _LineParser]:
    """Return the line number of the header, or 0 for Google Books, and the parser of a line."""
    lines = _LINE_END.split(text, _MAX_HEADER_LINE_NUMBER)[:_MAX_HEADER_LINE_NUMBER]
    if header := find_header(lines, *_COLUMN_ALIASES):
        names = [normalize_column_name(name) for name in header.names]
        columns = [
            next(names.index(alias) for alias in aliases if alias in names)
            for aliases in _COLUMN_ALIASES
        ]
        return header.line_number, _TableLayout(header.delimiter, len(names), *columns).parse_line
    for line in lines:
        fields = line.partition("\t")[2].rstrip()
        if _GOOGLE_SINGLE_YEAR.fullmatch(fields) or _GOOGLE_ALL_YEARS.fullmatch(fields):
            return 0, _parse_google_line
    raise CorpusError(
        f"{path} is neither a Google Books n-gram file nor a CSV or TSV table with the columns "
        "word, year and count"
    )


def _parse_google_line(line: str) -> tuple[str, Sequence[str], Sequence[str]]:
    ngram, _, fields = line.rstrip().partition("\t")
    if match := _GOOGLE_SINGLE_YEAR.fullmatch(fields):
        return ngram.strip(), (match[1],), (match[2],)
    if _GOOGLE_ALL_YEARS.fullmatch(fields):
        values = fields.replace("\t", ",").split(",")
        return ngram.strip(), values[::3], values[1::3]
    raise ValueError(f'"{line[:60]}" is not an n-gram with its years and counts')


class _TableLayout(NamedTuple):
    delimiter: str
    column_count: int
    word_column: int
    year_column: int
    count_column: int

    def parse_line(self, line: str) -> tuple[str, tuple[int], tuple[int]]:
        cells = line.split(self.delimiter)
        # Most TSV is unquoted, so an unpaired quotation mark in it is text.
        if '"' in line and (self.delimiter != "\t" or line.count('"') % 2 == 0):
            cells = next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True))
        last_column = max(self.word_column, self.year_column, self.count_column)
        if len(cells) <= last_column or any(map(str.strip, cells[self.column_count :])):
            raise ValueError(f"it has {len(cells)} cells where the header has {self.column_count}")
        year = parse_exact_year(cells[self.year_column].strip())
        if year is None:
            raise ValueError(f'"{cells[self.year_column][:40]}" is not a year')
        count = _parse_count(cells[self.count_column].strip())
        return cells[self.word_column].strip(), (year,), (count,)


def _parse_count(cell: str) -> int:
    if match := _INTEGER.fullmatch(cell):
        return int(match[1])
    if _SCIENTIFIC_NOTATION.fullmatch(cell):
        count = Decimal(cell.replace(",", "."))
        if count == int(count):
            return int(count)
    if _GROUPED_DIGITS.fullmatch(cell):
        return int(re.sub(r"\D", "", cell))
    raise ValueError(f'"{cell[:40]}" is not a count: write a whole number, with digits only')
