"""The per-text statistics of `model.quality.QualityFilter`, and their thresholds."""

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels import dates
from diachro_fast.kernels.jit import RecordArray, jit_no_alloc
from diachro_fast.kernels.linalg import FloatArray

# Each statistic is the mean, over a text's tokens, of one dimension of their embeddings. The order
# is part of the model format.
COMMON = 0
"""The fraction of tokens that are among the most frequent French words."""
KNOWN = 1
"""The fraction of tokens that are known French words of 4 letters or more."""
FOREIGN = 2
"""The fraction of tokens that are function words of other languages, or in other scripts."""
BOOK = 3
"""The margin of a linear classifier of books against press."""
OLD_SPELLINGS = 4
"""The mean log-ratio of spellings that predate the model's span."""
NEW_WORDS = 5
"""The mean log-ratio of words and printed years that postdate the span."""
EARLY_STYLE = 6
"""The margin of a linear classifier of text from before the span."""
LATE_STYLE = 7
"""The margin of a linear classifier of text from after the span."""
FIGURES = 8
"""The fraction of tokens that start with a digit."""
STATISTIC_COUNT = 9

VIOLATION_DTYPE = np.dtype(
    [
        ("text", np.int64),
        ("rejects", np.uint8, STATISTIC_COUNT),
        ("warns", np.uint8, STATISTIC_COUNT),
    ],
    align=True,
)
"""A text's index, and for each statistic 1 if it crosses its reject or its warn threshold."""

# A short text's mean is noisy, so it is shrunk towards 0 as if by this many more tokens.
_PSEUDO_COUNTS = np.array([0, 0, 0, 100, 100, 150, 150, 150, 0], np.float32)
_MIN_RECOUNT_STATISTIC = 0.005
# A year printed this far beyond the span counts as a new word with this log-ratio.
_LATE_YEAR_MARGIN, _LATE_YEAR_LOG_RATIO = 15, 4.0
_MIN_FOREIGN_TO_COMMON_RATIO = 0.4
_SHORT_TEXT_WORD_COUNT, _SHORT_TEXT_STYLE_MARGIN = 300, 0.5
_FINAL_YEAR_COUNT = 12
_THRESHOLD_SCALE, _FINAL_YEARS_THRESHOLD_SCALE = 1.4, 0.65


@jit_no_alloc
def fill_statistics(
    sums: FloatArray,
    offsets: NDArray[np.int64],
    numeric_counts: NDArray[np.int64],
    year_mentions: RecordArray,
    last_year: int,
    scales: FloatArray,
    biases: FloatArray,
    statistics: FloatArray,
    book_probabilities: FloatArray,
    recount_indices: NDArray[np.int64],
) -> int:
    """Compute each text's statistics, and its probability of being a book.

    Args:
        sums: Shape (texts, 1, EMBEDDING_DIM). The sum of each text's token embeddings.
        offsets: Shape (texts + 1,). The offsets of the texts' tokens.
        numeric_counts: Shape (texts,).
        year_mentions: `YEAR_MENTION_DTYPE`, shape (mentions,), in text order.
        last_year: The last year of the model's span.
        scales: Shape (STATISTIC_COUNT,). The dequantization factors.
        biases: Shape (STATISTIC_COUNT,).
        statistics: Output, shape (texts, STATISTIC_COUNT).
        book_probabilities: Output, shape (texts,).
        recount_indices: Output, shape (texts,). The texts with enough anachronistic words for
            their repetitions to matter.

    Returns:
        The number of `recount_indices`.
    """
    mention_index = recount_count = 0
    for text in range(len(statistics)):
        token_count, values = max(offsets[text + 1] - offsets[text], 1), statistics[text]
        for statistic in range(STATISTIC_COUNT):
            values[statistic] = sums[text, 0, statistic] * scales[statistic]
        needs_recount = False
        for statistic in (OLD_SPELLINGS, NEW_WORDS):
            smoothed_count = token_count + _PSEUDO_COUNTS[statistic]
            needs_recount |= values[statistic] > _MIN_RECOUNT_STATISTIC * smoothed_count
        recount_indices[recount_count] = text
        recount_count += needs_recount

        values[FIGURES] = numeric_counts[text]
        while mention_index < len(year_mentions) and year_mentions[mention_index].text == text:
            kind, year = year_mentions[mention_index].kind, year_mentions[mention_index].year
            is_date = (kind >= dates.MONTH_AND_YEAR) & (kind <= dates.HEADER_DATE)
            is_reliable = is_date | (kind == dates.AFTER_IN) | (kind == dates.AFTER_SINCE)
            is_late = year > last_year + _LATE_YEAR_MARGIN
            values[NEW_WORDS] += _LATE_YEAR_LOG_RATIO * (is_reliable & is_late)
            mention_index += 1
        for statistic in range(STATISTIC_COUNT):
            total = values[statistic] + biases[statistic] * token_count
            values[statistic] = total / (token_count + _PSEUDO_COUNTS[statistic])
        # Biased towards books: a book that is taken for press gets too narrow a range.
        book_probabilities[text] = 0.5 + 0.5 * np.tanh(3 * values[BOOK] + 0.35)
    return recount_count


@jit_no_alloc
def apply_thresholds(
    statistics: FloatArray,
    word_counts: NDArray[np.int64],
    distributions: FloatArray,
    min_word_count: int,
    reject_thresholds: FloatArray,
    warn_thresholds: FloatArray,
    violations: RecordArray,
) -> int:
    """List the texts that are too short or that cross any threshold, and return their number.

    Args:
        statistics: Shape (texts, STATISTIC_COUNT).
        word_counts: Shape (texts,).
        distributions: Shape (texts, years), over the model's whole span.
        min_word_count: A text with fewer words is listed.
        reject_thresholds: Shape (STATISTIC_COUNT,). Minima for `COMMON` and `KNOWN`, else maxima.
        warn_thresholds: Shape (STATISTIC_COUNT,). Maxima.
        violations: Output of `VIOLATION_DTYPE`, shape (texts,).
    """
    count, year_count = 0, distributions.shape[1]
    for text in range(len(statistics)):
        # A style margin of 0 is on the span's boundary, so a short text is shifted into the span.
        missing_words = max(_SHORT_TEXT_WORD_COUNT - word_counts[text], 0)
        style_margin = _SHORT_TEXT_STYLE_MARGIN * (missing_words / _SHORT_TEXT_WORD_COUNT) ** 2
        # Later text is dated to the span's final years, so new words warn sooner there.
        new_word_scale = _THRESHOLD_SCALE
        for year in range(max(year_count - _FINAL_YEAR_COUNT, 0), year_count):
            probability = distributions[text, year]
            new_word_scale += (_FINAL_YEARS_THRESHOLD_SCALE - _THRESHOLD_SCALE) * probability

        values, violation = statistics[text], violations[count]
        violation.text, is_listed = text, word_counts[text] < min_word_count
        for statistic in range(STATISTIC_COUNT):
            is_style = (statistic == EARLY_STYLE) | (statistic == LATE_STYLE)
            value = values[statistic] - style_margin * is_style
            threshold = reject_thresholds[statistic]
            rejects = value < threshold if statistic <= KNOWN else value > threshold
            if statistic == FOREIGN:
                rejects &= value > _MIN_FOREIGN_TO_COMMON_RATIO * values[COMMON]
            scale = new_word_scale if statistic == NEW_WORDS else 1
            warns = value > warn_thresholds[statistic] * scale
            violation.rejects[statistic], violation.warns[statistic] = rejects, warns
            is_listed |= rejects | warns
        count += is_listed
    return count
