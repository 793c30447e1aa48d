"""Deriving the years in which words appear and disappear (section 4.2.1 of the paper)."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import batched, groupby, pairwise
from operator import itemgetter
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d

from diachro_fast.errors import CorpusError
from diachro_fast.kernels.normalize import FIRST_DIGIT, decode_symbols
from diachro_fast.kernels.sparse import TermArray
from diachro_fast.kernels.tokenize import HASH_MULTIPLIER_1
from diachro_fast.model.paper import RAMP_YEARS
from diachro_fast.model.phrases import normalize_phrases
from diachro_fast.model.resources import CORPUS_EVIDENCE, Lexicon, LexiconEntry
from diachro_fast.model.terms import TermIndex
from diachro_fast.training.corpus import Corpus
from diachro_fast.training.ngram_counts import CountBlock, YearlyCounts, count_terms_by_year

type CountArray = NDArray[np.float64]
type YearArray = NDArray[np.int64]

# The quantiles of the distribution of a word over the years.
APPEARANCE_QUANTILE, DISAPPEARANCE_QUANTILE = 0.008, 0.7
# The mean yearly count that a word must exceed while it is in use.
NEOLOGISM_COUNT_THRESHOLD, ARCHAISM_COUNT_THRESHOLD = 10, 5
# Every word reaches both quantiles in some year. It is dated only if its expected count while out
# of use, at its frequency while in use, is this many times its actual count (taken as at least 1).
MIN_FREQUENCY_RATIO = 10
WORD_BLOCK_SIZE = 4096

_SHINGLE_TOKEN_COUNT = 8
_SHINGLE_SAMPLING_INTERVAL = 4096
_MIN_SKETCH_OVERLAP = 0.1
_YEAR_COUNT_DTYPE = np.dtype([("label", np.int64), ("count", np.int64)])


class _PeriodCounts(NamedTuple):
    """For each word: its count, the count of all words, and the number of years that have text."""

    occurrences: CountArray
    totals: CountArray
    year_counts: CountArray


def date_words(
    counts: CountArray, totals: CountArray, first_year: int
) -> tuple[YearArray, YearArray]:
    """Return the year in which each word appears and the year in which it disappears, or 0.

    Args:
        counts: Shape (word_count, year_count).
        totals: Shape (year_count,). The number of tokens of each year.
        first_year: The year of the first column.
    """
    cumulative = convolve1d(counts, np.ones(3), axis=1, mode="nearest").cumsum(axis=1)
    appears = (cumulative > APPEARANCE_QUANTILE * cumulative[:, -1:]).argmax(axis=1)
    disappears = (cumulative > DISAPPEARANCE_QUANTILE * cumulative[:, -1:]).argmax(axis=1)

    year_count, rows = len(totals), np.arange(len(counts))
    word_sums = np.pad(counts.cumsum(axis=1), [(0, 0), (1, 0)])
    total_sums, year_sums = np.append(0, np.cumsum(totals)), np.append(0, np.cumsum(totals > 0))

    def sum_period(start: YearArray | int, stop: YearArray | int) -> _PeriodCounts:
        return _PeriodCounts(
            word_sums[rows, stop] - word_sums[rows, start],
            total_sums[stop] - total_sums[start],
            year_sums[stop] - year_sums[start],
        )

    is_neologism = _is_significant(
        sum_period(appears, year_count), sum_period(0, appears), NEOLOGISM_COUNT_THRESHOLD
    )
    ramp_ends = np.minimum(disappears + RAMP_YEARS + 1, year_count)
    is_archaism = _is_significant(
        sum_period(0, disappears + 1), sum_period(ramp_ends, year_count), ARCHAISM_COUNT_THRESHOLD
    )
    return (appears + first_year) * is_neologism, (disappears + first_year) * is_archaism


def _is_significant(
    in_use: _PeriodCounts, out_of_use: _PeriodCounts, count_threshold: int
) -> NDArray[np.bool_]:
    is_frequent = in_use.occurrences > count_threshold * in_use.year_counts
    expected = in_use.occurrences / np.maximum(in_use.totals, 1) * out_of_use.totals
    return is_frequent & (expected >= MIN_FREQUENCY_RATIO * np.maximum(out_of_use.occurrences, 1))


def _build_entries(
    words: Iterable[str], appears: YearArray, disappears: YearArray
) -> list[LexiconEntry]:
    """Return the dated words, without the numbers: a printed year is not a neologism."""
    entries = map(LexiconEntry, words, appears.tolist(), disappears.tolist(), strict=True)
    return [
        entry for entry in entries if (entry.appears or entry.disappears) and entry.word.isalpha()
    ]


def derive_lexicon(corpus: Corpus, word_counts: YearlyCounts | None = None) -> Lexicon:
    """Return the neologisms and archaisms of `corpus`, with its sketch.

    Pass `word_counts` if the words of `corpus` are already counted.
    """
    hashes, counts = word_counts or count_terms_by_year(corpus, "words")
    totals = np.asarray(counts.sum(axis=0), np.float64).ravel()
    # A mean exceeds a threshold only if the maximum does.
    candidates = np.flatnonzero(counts.max(axis=1).toarray() > ARCHAISM_COUNT_THRESHOLD)
    years = np.zeros((2, len(hashes)), np.int64)
    for start in range(0, len(candidates), WORD_BLOCK_SIZE):
        rows = candidates[start : start + WORD_BLOCK_SIZE]
        years[:, rows] = date_words(counts[rows].toarray().astype(float), totals, corpus.span.start)
    dated_rows = np.flatnonzero(years.any(axis=0))
    entries = _build_entries(_decode_words(corpus, hashes[dated_rows]), *years[:, dated_rows])
    entries = [entry._replace(evidence=CORPUS_EVIDENCE) for entry in entries]
    # The leading 0 distinguishes a corpus with no sampled shingle from a lexicon with no corpus.
    return Lexicon.from_entries(entries, [0, *compute_sketch(corpus)])


def _decode_words(corpus: Corpus, hashes: TermArray) -> list[str]:
    """Return the spelling of each word hash, from one of its occurrences in `corpus`."""
    term_index, starts = TermIndex.from_terms(hashes), np.zeros(len(hashes) + 1, np.int64)
    for chunk in corpus.iter_chunks():
        starts[term_index.look_up(chunk.batch.tokens.hashes)] = chunk.batch.tokens.positions
    codes, words = corpus.batch.codes, []
    for start in starts[1:].tolist():
        stop = start
        while codes[stop] >= FIRST_DIGIT:
            stop += 1
        words.append(decode_symbols(codes[start:stop]))
    return words


def compute_sketch(corpus: Corpus) -> NDArray[np.uint32]:
    """Return the sorted hashes of one 8-token shingle in 4,096 of `corpus`.

    Shingles are sampled by their hash, so an excerpt yields a subset of the same hashes.
    """
    samples = []
    for chunk in corpus.iter_chunks():
        token_hashes = chunk.batch.tokens.hashes
        shingles = np.zeros(max(len(token_hashes) - _SHINGLE_TOKEN_COUNT + 1, 0), np.uint64)
        for offset in range(_SHINGLE_TOKEN_COUNT):
            shingles += token_hashes[offset : offset + len(shingles)]
            shingles *= HASH_MULTIPLIER_1
        samples.append(shingles[shingles < 2**64 // _SHINGLE_SAMPLING_INTERVAL] >> 16)
    return np.unique(np.concatenate(samples).astype(np.uint32))


def is_derived_from(lexicon: Lexicon, corpus: Corpus) -> bool:
    """Return whether `lexicon` was derived from text of `corpus`, and so encodes its labels."""
    if not len(lexicon.sketch):
        return False
    is_in_sketch = np.isin(compute_sketch(corpus), lexicon.sketch)
    return bool(is_in_sketch.sum() >= _MIN_SKETCH_OVERLAP * len(is_in_sketch))


def derive_lexicon_from_counts(
    blocks: Iterable[CountBlock], span: range, temporary_root: Path
) -> Lexicon:
    """Return the neologisms and archaisms in yearly counts of any size.

    Two spellings of a word can be gigabytes apart in the input, so SQLite groups them on disk.

    Args:
        blocks: The counts, from `read_counts`.
        span: The years that were counted.
        temporary_root: An existing directory, in which the database is created and then deleted.

    Raises:
        CorpusError: If the database cannot be written.
    """
    try:
        with (
            TemporaryDirectory(prefix=".lexicon-", dir=temporary_root) as directory,
            closing(sqlite3.connect(Path(directory, "counts"))) as database,
        ):
            database.execute("PRAGMA journal_mode = OFF")
            database.execute("PRAGMA synchronous = OFF")
            database.execute("CREATE TABLE counts (word TEXT, records BLOB)")
            totals = np.zeros(len(span))
            for block in blocks:
                rows, block_totals = _encode_block(block, span)
                database.executemany("INSERT INTO counts VALUES (?, ?)", rows)
                totals += block_totals
            database.execute("CREATE INDEX by_word ON counts (word)")
            cursor = database.execute("SELECT word, records FROM counts ORDER BY word")
            return Lexicon.from_entries(_date_series(_sum_by_word(cursor, span), totals, span))
    except (OSError, sqlite3.Error) as error:
        raise CorpusError(f"cannot sort the counts in {temporary_root}: {error}") from error


def _encode_block(block: CountBlock, span: range) -> tuple[list[tuple[str, bytes]], CountArray]:
    """Return each normalized word with its packed counts, and the unigram total of each year."""
    labels, order = block.years - span.start, np.argsort(block.ngram_indices, kind="stable")
    records = np.empty(len(order), _YEAR_COUNT_DTYPE)
    records["label"], records["count"] = labels[order], block.counts[order]
    offsets = np.searchsorted(block.ngram_indices[order], np.arange(len(block.ngrams) + 1))
    words = normalize_phrases(block.ngrams)
    rows = [
        (word, records[start:stop].tobytes())
        for word, (start, stop) in zip(words, pairwise(offsets.tolist()), strict=True)
        if word.isalpha() and start < stop
    ]
    is_unigram = np.array([" " not in word for word in words], np.bool_)
    totals = np.bincount(labels, block.counts * is_unigram[block.ngram_indices], len(span))
    return rows, totals.astype(np.float64)


def _sum_by_word(
    rows: Iterable[tuple[str, bytes]], span: range
) -> Iterator[tuple[str, CountArray]]:
    for word, word_rows in groupby(rows, itemgetter(0)):
        records = np.frombuffer(b"".join(data for _, data in word_rows), _YEAR_COUNT_DTYPE)
        yield word, np.bincount(records["label"], records["count"], len(span)).astype(np.float64)


def _date_series(
    series: Iterator[tuple[str, CountArray]], totals: CountArray, span: range
) -> Iterator[LexiconEntry]:
    # The smoothing has edge effects, so the edges must be those of the data, not of `span`.
    present_labels = np.flatnonzero(totals)
    columns = slice(present_labels[0], present_labels[-1] + 1) if totals.any() else slice(None)
    for block in batched(series, WORD_BLOCK_SIZE, strict=False):
        counts = np.array([word_counts[columns] for _, word_counts in block])
        appears, disappears = date_words(counts, totals[columns], span[columns].start)
        yield from _build_entries((word for word, _ in block), appears, disappears)
