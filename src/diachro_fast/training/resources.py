"""Reading and writing the resource tables that training uses in addition to its corpus."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from diachro_fast.encoding import MojibakeError, fix_mojibake
from diachro_fast.errors import CorpusError
from diachro_fast.files import check_output_path, translate_write_errors, write_atomically
from diachro_fast.model.batch import Batch
from diachro_fast.model.persistence import load_model
from diachro_fast.model.phrases import MAX_PHRASE_TOKENS, PhraseMatcher, normalize_phrases
from diachro_fast.model.resources import (
    CORPUS_EVIDENCE,
    EVIDENCE_KINDS,
    LISTED_EVIDENCE,
    Gazetteer,
    Lexicon,
    LexiconEntry,
    OfficeTerms,
    WordFrequencySeries,
)
from diachro_fast.readers.dispatch import read_paths
from diachro_fast.readers.document import Document, ReadOptions
from diachro_fast.readers.periods import parse_year

type ResourceTables = dict[str, Any]
"""Tables by their name in `TABLE_READERS`."""

SKETCH_FILE = "lexicon-sketch.tsv"
TRAINING_ONLY_TABLES = ("dated_forms", "word_counts")
"""A model does not store these: the first becomes its lexicon, and the second is too large."""
MIN_AUTHOR_COUNT = 5
"""The counts of a word that fewer authors use reflect their books more than its period."""
_TOTAL_ROW_KEY = "__TOTAL__"
_BIN_COUNTS = re.compile(r"(?:[0-9]{1,4}:[0-9]{1,12}(?: |$))++")
_PROMINENCE_BY_OFFICE = {"deputy": 1, "senator": 1, "minister": 3}
_TRUE_VALUES = ("1", "1.0", "true", "vrai")
_FREQUENCY_YEARS = range(1840, 2000, 5)
# A frequency is stored in a uint8 as `_LOG_FREQUENCY_SCALE * log1p(count)`.
_LOG_FREQUENCY_SCALE, _MAX_FREQUENCY = 16, 8e6
# Leading symbols, which a spreadsheet could evaluate as a formula, and a qualifier in parentheses.
_NAME_AFFIXES = re.compile(r"^[\W_]+|\([^()]*\)$")


def parse_exact_year(cell: str) -> int | None:
    """Return the year in a table `cell`, which may precede 1000, or None if it is not exact."""
    return parse_year(cell, min_year=0, allow_approximate=False)


class Person(NamedTuple):
    """One row of `people.tsv`. `birth` and `death` are years, and an unknown `death` is 0."""

    name: str
    birth: int
    death: int
    is_french: bool


class WordCounts(NamedTuple):
    """The counts of single words in an external corpus, by period.

    Attributes:
        keys: Shape (words,). Each word's key.
        hashes: Shape (words,). Each word's token hash.
        years: Shape (periods,), ascending. Each period's first year.
        counts: Shape (words, periods).
        totals: Shape (periods,). The number of tokens of each period.
    """

    keys: NDArray[np.uint32]
    hashes: NDArray[np.uint64]
    years: NDArray[np.int64]
    counts: NDArray[np.float32]
    totals: NDArray[np.float32]


def load_tables(directory: Path | None) -> ResourceTables:
    """Read the resource tables in `directory`, or those of the embedded model if it is None.

    A table is `NAME.tsv` or `NAME.tsv.gz`. A directory without `people.tsv` takes its missing
    tables from the embedded model. Otherwise they stay missing, and `train_model` builds a missing
    lexicon from `dated_forms.tsv` and the corpus.

    Raises:
        CorpusError: If `directory` has no table, or a table is malformed.
    """
    tables: ResourceTables = {}
    if directory is not None:
        paths = {
            name: path
            for name in TABLE_READERS
            for suffix in (".tsv.gz", ".tsv")
            if (path := directory / f"{name}{suffix}").is_file()
        }
        if not paths:
            file_names = " or ".join(f"{name}.tsv" for name in TABLE_READERS)
            raise CorpusError(f"no resources in {directory}: it should hold {file_names}")
        if "lexicon" in paths:
            paths.pop("dated_forms", None)
        tables = {name: TABLE_READERS[name](path) for name, path in paths.items()}
    if "people" in tables:
        return tables
    embedded_tables = load_model()[0].tables
    if "dated_forms" in tables:
        del embedded_tables["lexicon"]
    return embedded_tables | tables


def read_persons(path: Path) -> Iterator[Person]:
    """Yield the rows of the table at `path` that have a birth year.

    Raises:
        CorpusError: If the table cannot be read, or a year is malformed.
    """
    for row in _read_rows(path, "name", "birth", "death", "french"):
        if birth := row.get_year("birth"):
            is_french = row.cells.get("french", "").lower() in _TRUE_VALUES
            yield Person(row.key, birth, row.get_year("death"), is_french)


def read_gazetteer(path: Path) -> Gazetteer:
    """Read `people.tsv` from `path`. A name shared by homonyms gets the earliest birth.

    One-word names are skipped, since most are common words or have many homonyms.

    Raises:
        CorpusError: If the table is malformed, or has no usable row.
    """
    persons = list(read_persons(path))
    normalized_names = normalize_phrases([person.name for person in persons])
    homonyms_by_name: dict[str, list[Person]] = {}
    for name, person in zip(normalized_names, persons, strict=True):
        if 0 < name.count(" ") < MAX_PHRASE_TOKENS:
            homonyms_by_name.setdefault(name, []).append(person)
    if not homonyms_by_name:
        raise CorpusError(f'{path}: no row has a "name" of two words or more and a "birth" year')
    names = sorted(homonyms_by_name)
    groups = [homonyms_by_name[name] for name in names]
    lifetimes = [min((person.birth, person.death) for person in group) for group in groups]
    births, deaths = np.array(lifetimes, np.int16).T
    is_ambiguous = np.array([len({person.birth for person in group}) > 1 for group in groups])
    is_french = np.array([any(person.is_french for person in group) for group in groups])
    return Gazetteer(
        PhraseMatcher.from_phrases(names), births.copy(), deaths.copy(), is_ambiguous, is_french
    )


def read_lexicon(path: Path) -> Lexicon:
    """Read `lexicon.tsv` from `path`, with the sketch in the same directory if there is one.

    A duplicated word gets its earliest appearance and its latest disappearance.

    Raises:
        CorpusError: If either file is malformed, or the table has no usable row.
    """
    rows = list(_read_rows(path, "word", "appears", "disappears"))
    periods_by_word: dict[str, list[tuple[int, int]]] = {}
    for word, row in zip(normalize_phrases([row.key for row in rows]), rows, strict=True):
        period = row.get_year("appears"), row.get_year("disappears")
        if word and word.count(" ") < MAX_PHRASE_TOKENS and any(period):
            periods_by_word.setdefault(word, []).append(period)
    if not periods_by_word:
        raise CorpusError(f'{path}: no row has a "word" and a year in "appears" or "disappears"')
    entries, sketch = [], _read_sketch(path.with_name(SKETCH_FILE))
    evidence = CORPUS_EVIDENCE if sketch else LISTED_EVIDENCE
    for word, periods in periods_by_word.items():
        appears, disappears = zip(*periods, strict=True)
        first_year = min(filter(None, appears), default=0)
        entries.append(LexiconEntry(word, first_year, max(disappears), evidence))
    return Lexicon.from_entries(entries, sketch)


def read_dated_forms(path: Path) -> Lexicon:
    """Read `dated_forms.tsv` from `path`: form, kind, year, and optionally evidence and attested.

    An evidence that is not in `EVIDENCE_KINDS` counts as "listed". Of the forms that normalize
    alike, the first is kept.

    Raises:
        CorpusError: If the table is malformed, or has no usable row.
    """
    rows = list(_read_rows(path, "form", "kind", "year", "evidence", "attested"))
    evidence_by_name = {name: index for index, name in enumerate(EVIDENCE_KINDS)}
    del evidence_by_name["corpus"]
    entry_by_word: dict[str, LexiconEntry] = {}
    for word, row in zip(normalize_phrases([row.key for row in rows]), rows, strict=True):
        kind, year = row.cells.get("kind", "").lower(), row.get_year("year")
        if kind not in ("neologism", "archaism"):
            raise row.make_error("kind", "neologism or archaism")
        if word and year and word.count(" ") < MAX_PHRASE_TOKENS and word not in entry_by_word:
            period = (year, 0) if kind == "neologism" else (0, year)
            evidence = evidence_by_name.get(row.cells.get("evidence", "").lower(), LISTED_EVIDENCE)
            is_attested = (row.cells.get("attested") or "1").lower() in _TRUE_VALUES
            entry_by_word[word] = LexiconEntry(word, *period, evidence, is_attested)
    if not entry_by_word:
        raise CorpusError(f'{path}: no row has a "form" and a "year"')
    return Lexicon.from_entries(entry_by_word.values())


def read_word_counts(path: Path, min_author_count: int = MIN_AUTHOR_COUNT) -> WordCounts:
    """Read `word_counts.tsv` from `path`: form, counts ("1850:12 1855:3") and author_count.

    The form `__TOTAL__` gives the periods and their sizes. Forms of several tokens are skipped,
    and so are those with an author_count under `min_author_count`.

    Raises:
        CorpusError: If the table is malformed, or has no totals.
    """
    cells_by_form: dict[str, str] = {}
    for row in _read_rows(path, "form", "author_count", "counts"):
        if not (author_count := row.cells.get("author_count") or "").isdecimal():
            raise row.make_error("author_count", "a count")
        if float(author_count) >= min_author_count or row.key == _TOTAL_ROW_KEY:
            if not _BIN_COUNTS.fullmatch(cell := row.cells.get("counts", "")):
                raise row.make_error("counts", 'a list such as "1850:12 1855:3"')
            cells_by_form[row.key] = cell
    if _TOTAL_ROW_KEY not in cells_by_form:
        raise CorpusError(f"{path}: no row has the form {_TOTAL_ROW_KEY}")

    cells = [cells_by_form.pop(_TOTAL_ROW_KEY), *cells_by_form.values()]
    pairs = np.fromstring(" ".join(cells).replace(":", " "), np.int64, sep=" ").reshape(-1, 2)
    row_indices = np.repeat(np.arange(len(cells)), [cell.count(":") for cell in cells])
    years, columns = np.unique(pairs[:, 0], return_inverse=True)
    if len(years) > cells[0].count(":"):
        raise CorpusError(f"{path}: a word has a period that {_TOTAL_ROW_KEY} lacks")
    counts = np.zeros((len(cells), len(years)), np.float32)
    counts[row_indices, columns] = pairs[:, 1]
    tokens = Batch.from_texts(list(cells_by_form)).tokens
    is_word = np.diff(tokens.offsets) == 1
    hashes, first_indices, word_indices = np.unique(
        tokens.hashes[tokens.offsets[:-1][is_word]], return_index=True, return_inverse=True
    )
    word_counts = np.zeros((len(hashes), len(years)), np.float32)
    np.add.at(word_counts, word_indices, counts[1:][is_word])
    keys = tokens.keys[tokens.offsets[:-1][is_word][first_indices]]
    return WordCounts(keys, hashes, years, word_counts, counts[0].copy())


def read_office_terms(path: Path) -> OfficeTerms:
    """Read the terms of the deputies, senators and ministers in `entities.tsv` from `path`.

    Raises:
        CorpusError: If the table cannot be read, or a year is malformed.
    """
    rows = [
        row
        for row in _read_rows(path, "name", "kind", "start", "end")
        if row.cells.get("kind", "").lower() in _PROMINENCE_BY_OFFICE
        and row.get_year("start")
        and row.get_year("end")
    ]
    names = Batch.from_texts([row.key for row in rows])
    indices = np.flatnonzero(names.tokens.word_counts)
    rows = [rows[index] for index in indices]
    return OfficeTerms(
        names.take(indices).hash_last_tokens(),
        np.array([row.get_year("start") for row in rows], np.int16),
        np.array([row.get_year("end") for row in rows], np.int16),
        np.array([_PROMINENCE_BY_OFFICE[row.cells["kind"].lower()] for row in rows], np.uint8),
    )


def read_word_frequencies(path: Path) -> WordFrequencySeries:
    """Read a table from `path` that has a "word" and a count for every fifth year of 1840-1995.

    Raises:
        CorpusError: If the table cannot be read, or a count is missing or malformed.
    """
    columns = [str(year) for year in _FREQUENCY_YEARS]
    rows = list(_read_rows(path, "word", *columns))
    batch = Batch.from_texts([row.key for row in rows])
    keys, offsets = batch.hash_unigrams()
    is_word = (np.diff(offsets) == 1) & (batch.stops - batch.starts > 4)
    try:
        counts = np.array([[row.cells[column] for column in columns] for row in rows], np.float64)
    except (KeyError, ValueError) as error:
        raise CorpusError(f"{path}: each word needs a count for 1840, 1845 ... 1995") from error
    counts = np.nan_to_num(counts.reshape(-1, len(columns))[is_word]).clip(0, _MAX_FREQUENCY)
    log_counts = np.rint(_LOG_FREQUENCY_SCALE * np.log1p(counts)).astype(np.uint8)
    years = np.array(_FREQUENCY_YEARS, np.int16)
    return WordFrequencySeries(keys[offsets[:-1][is_word]], years, log_counts)


def decode_frequencies(series: WordFrequencySeries) -> NDArray[np.float64]:
    """Return the counts of `series` on a linear scale, with the shape (word_count, bin_count)."""
    return np.expm1(series.counts / _LOG_FREQUENCY_SCALE)


TABLE_READERS: dict[str, Callable[[Path], Any]] = {
    "people": read_gazetteer,
    "lexicon": read_lexicon,
    "dated_forms": read_dated_forms,
    "word_counts": read_word_counts,
    "entities": read_office_terms,
    "letemps_rising_words": read_word_frequencies,
}
"""The reader of each table, by the stem of its file name."""


def prepare_output(path: Path, input_paths: Sequence[Path], *, overwrite: bool) -> None:
    """Create the directory of the table `path`, and check before any slow work that it is free.

    Raises:
        OutputError: If the directory cannot be created, `path` is among `input_paths`, or `path`
            exists and `overwrite` is false.
    """
    with translate_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
    check_output_path(path, input_paths, overwrite=overwrite)


def write_people(persons: Iterable[Person], path: Path) -> int:
    """Write the distinct `persons` to `path`, sorted by cleaned name, and return their number.

    Homonyms keep one row each, so that `read_gazetteer` can mark their name as ambiguous.

    Raises:
        CorpusError: If no person has a name.
        OutputError: If `path` cannot be written.
    """
    cleaned = (person._replace(name=_clean_name(person.name)) for person in persons)
    rows = sorted({person for person in cleaned if person.name})
    if not rows:
        raise CorpusError("found nobody with a name and a year of birth")
    cells = ((name, birth, death or "", int(is_french)) for name, birth, death, is_french in rows)
    _write_table(path, ["name", "birth", "death", "french"], cells)
    return len(rows)


def write_lexicon(lexicon: Lexicon, path: Path) -> None:
    """Write `lexicon` to `path`, and write or delete the sketch in the same directory.

    Raises:
        CorpusError: If `lexicon` is empty.
        OutputError: If a file cannot be written.
    """
    if not len(lexicon):
        raise CorpusError(
            "no word appears or disappears: a lexicon needs millions of words, spread over decades"
        )
    # In this order, an interruption never leaves a lexicon without the sketch that it needs.
    sketch_path = path.with_name(SKETCH_FILE)
    if len(lexicon.sketch):
        sketch_rows = ((value, index) for index, value in enumerate(lexicon.sketch))
        _write_table(sketch_path, ["hash", "number"], sketch_rows)
    rows = ((word, start or "", end or "") for word, start, end, *_ in lexicon.list_entries())
    _write_table(path, ["word", "appears", "disappears"], rows)
    if not len(lexicon.sketch):
        sketch_path.unlink(missing_ok=True)


class _Row:
    """One row of a resource table: the text of its `key` column, and its other `cells`."""

    def __init__(self, document: Document) -> None:
        self._location = document.path + (f", row {document.row}" if document.row else "")
        if document.error_status:
            reason = (document.message or "").removesuffix(": name one with --text-column")
            raise CorpusError(f"{self._location}: {reason}")
        self.cells = document.columns or {}
        try:
            self.key = fix_mojibake(document.text)
        except MojibakeError as error:
            raise CorpusError(f"{self._location}: {error}") from error

    def get_year(self, column: str) -> int:
        """Return the year in `column`, or 0 if the cell is empty."""
        cell = self.cells.get(column)
        if not cell:
            return 0
        if (year := parse_exact_year(cell)) is not None:
            return year
        raise self.make_error(column, "a year")

    def make_error(self, column: str, expected: str) -> CorpusError:
        """Return the error for a cell of `column` that is not the `expected` kind of value."""
        cell = self.cells.get(column, "")[:40]
        return CorpusError(f'{self._location}: "{cell}" in the column "{column}" is not {expected}')


def _read_rows(path: Path, key_column: str, *columns: str) -> Iterator[_Row]:
    options = ReadOptions(text_column=key_column, extra_columns=columns)
    return (_Row(item) for item in read_paths([str(path)], options) if isinstance(item, Document))


def _read_sketch(path: Path) -> list[int]:
    cells = [row.key.strip() for row in _read_rows(path, "hash")] if path.is_file() else []
    if not all(re.fullmatch(r"[0-9]{1,10}", cell) and int(cell) < 2**32 for cell in cells):
        raise CorpusError(f"{path} is damaged: build the lexicon again")
    return list(map(int, cells))


def _clean_name(name: str) -> str:
    return _NAME_AFFIXES.sub("", " ".join(name.split())).strip()


def _write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write unquoted TSV: no cell has a tab, a line break or a leading quotation mark."""
    lines = ("\t".join(map(str, row)) + "\n" for row in (header, *rows))
    write_atomically(path, "".join(lines).encode("utf-8"))
