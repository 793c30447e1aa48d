"""The part of a text that is dated: its French passages, with no excess repetition.

The n-gram scorers add up their features, so one feature that a run of zeros or a loop of the OCR
repeats 500 times outweighs a whole text. A foreign passage has features that the model knows only
from quotations. Both are cut from the text itself, so that its length, its genre, its quality and
its explanation all describe the same words.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.excerpts import (
    MAX_PROBE_COUNT,
    MAX_SHINGLE_COUNT,
    SHINGLE_LENGTH,
    TEXT_FLAGS_DTYPE,
    count_shingles,
    decode_two_states,
    flag_texts,
    mark_repeated_ngrams,
)
from diachro_fast.kernels.normalize import APOSTROPHE, FIRST_LETTER
from diachro_fast.kernels.quality import COMMON, FOREIGN, KNOWN
from diachro_fast.model.batch import Batch
from diachro_fast.model.quality import QualityFilter
from diachro_fast.model.tables import find_row_ids
from diachro_fast.preprocessing import remove_spans

type TokenMask = NDArray[np.bool_]

MIN_FRENCH_FRACTION, MAX_FRENCH_FRACTION = 0.18, 0.85
"""Between these fractions of its words, a text's French part is dated alone."""

# The log-odds that a token is in a foreign passage. A number is neutral.
_FOREIGN_LOG_ODDS, _COMMON_LOG_ODDS, _KNOWN_LOG_ODDS, _UNKNOWN_LOG_ODDS = 3.0, -0.7, -1.0, 0.25
_LANGUAGE_SWITCH_PENALTY = 7.0
# A passage with a smaller fraction of foreign function words is a list of names, or OCR noise.
_MIN_PASSAGE_FOREIGN_FRACTION = 0.07
# Not even the first occurrence of so frequent a shingle is kept: the OCR may have invented it.
_MIN_SUSPECT_SHINGLE_COUNT = 10
_SHINGLE_SLOTS_PER_TOKEN = 4
_NGRAM_SLOT_COUNT = 1 << 14


class Excerpt(NamedTuple):
    """The `text` to date in place of a longer one, and the `message` that says so, if any."""

    text: str
    message: str | None


def select_excerpts(
    texts: Sequence[str], batch: Batch, quality_filter: QualityFilter
) -> dict[int, Excerpt]:
    """Return, by index, the excerpt of each of `texts` that must not be dated whole.

    Args:
        texts: Results of `prepare_text`.
        batch: The same texts, normalized.
        quality_filter: Tells French words from foreign ones. No excerpt is too short for it.
    """
    tokens, text_flags = batch.tokens, np.empty(batch.count, TEXT_FLAGS_DTYPE)
    inputs = batch.codes, batch.starts, batch.stops, tokens.positions, tokens.hashes, tokens.flags
    statistics = quality_filter.compute_statistics(batch)
    count = flag_texts(*inputs, tokens.offsets, statistics, text_flags)
    excerpts = {}
    for index, is_repetitive, is_multilingual in text_flags[:count].tolist() if count else ():
        text_batch, message = batch.take(slice(index, index + 1)), None
        is_word = batch.codes[text_batch.tokens.positions - 1] != APOSTROPHE
        is_excluded = np.zeros(len(is_word), np.bool_)
        if is_multilingual:
            is_foreign = find_foreign_tokens(text_batch, quality_filter)
            french_fraction = 1 - (is_word & is_foreign).sum() / max(is_word.sum(), 1)
            if MIN_FRENCH_FRACTION <= french_fraction <= MAX_FRENCH_FRACTION:
                is_excluded = is_foreign
                message = (
                    f"bilingual: dated from its French part, {french_fraction:.0%} of its words"
                )
        if is_repetitive:
            is_reduced = is_excluded | find_excess_tokens(text_batch)
            if (is_word & ~is_reduced).sum() >= quality_filter.min_word_count:
                is_excluded = is_reduced
        if is_excluded.any() and (is_word & ~is_excluded).sum() >= quality_filter.min_word_count:
            excerpts[index] = Excerpt(
                _remove_tokens(texts[index], text_batch, is_excluded), message
            )
    return excerpts


def find_foreign_tokens(batch: Batch, quality_filter: QualityFilter) -> TokenMask:
    """Return whether each token of a `batch` of one text is in a passage of another language."""
    table, tokens = quality_filter.table, batch.tokens
    rows = table.rows.take(find_row_ids(table.slots, tokens.keys), axis=0)
    is_foreign_word = rows[:, FOREIGN] > 0
    log_odds = np.float32(_UNKNOWN_LOG_ODDS) * (batch.codes[tokens.positions] >= FIRST_LETTER)
    log_odds[rows[:, KNOWN] > 0] = _KNOWN_LOG_ODDS
    log_odds[rows[:, COMMON] > 0] = _COMMON_LOG_ODDS
    log_odds[is_foreign_word] = _FOREIGN_LOG_ODDS
    is_foreign = np.empty(len(log_odds), np.bool_)
    decode_two_states(log_odds, _LANGUAGE_SWITCH_PENALTY, is_foreign)
    for start, stop in _find_runs(is_foreign).tolist():
        if is_foreign_word[start:stop].mean() < _MIN_PASSAGE_FOREIGN_FRACTION:
            is_foreign[start:stop] = False
    return is_foreign


def find_excess_tokens(batch: Batch) -> TokenMask:
    """Return whether each token of a `batch` of one text is an excess repetition."""
    hashes, positions = batch.tokens.hashes, batch.tokens.positions
    page_indices = batch.page_starts.searchsorted(positions, "right")
    table = np.zeros(_SHINGLE_SLOTS_PER_TOKEN * len(hashes) + MAX_PROBE_COUNT + 1, np.uint64)
    ranks, totals = counts = np.zeros((2, len(hashes)), np.int64)
    count_shingles(hashes, page_indices, table, counts)
    is_excess = _expand_shingles((ranks > 1) & (totals > MAX_SHINGLE_COUNT))
    is_suspect = _expand_shingles(totals >= _MIN_SUSPECT_SHINGLE_COUNT) & ~is_excess
    # If most of the rest is suspect, the whole text was repeated, and one copy is its content.
    if 2 * is_suspect.sum() < (~is_excess).sum():
        is_excess |= is_suspect
    ngram_counts = np.zeros(_NGRAM_SLOT_COUNT, np.uint32)
    mark_repeated_ngrams(batch.codes, np.append(positions, batch.stops), ngram_counts, is_excess)
    return is_excess


def _expand_shingles(is_start: TokenMask) -> TokenMask:
    """Return whether each token is in a shingle that starts where `is_start` is true."""
    mask = is_start.copy()
    for offset in range(1, SHINGLE_LENGTH):
        mask[offset:] |= is_start[:-offset]
    return mask


def _find_runs(mask: TokenMask) -> NDArray[np.int64]:
    """Return the start and the stop of each run of true values, with shape (runs, 2)."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _remove_tokens(text: str, batch: Batch, is_excluded: TokenMask) -> str:
    """Return `text`, from which `batch` was made, without those tokens and their separators."""
    boundaries = np.append(batch.align_tokens(text)[0], len(text))
    return remove_spans(text, boundaries[_find_runs(is_excluded)].tolist())
