"""The quality filter: it rejects text that cannot be dated, and tells books from press."""

from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.dates import YEAR_MENTION_DTYPE
from diachro_fast.kernels.quality import (
    COMMON,
    EARLY_STYLE,
    FIGURES,
    FOREIGN,
    KNOWN,
    NEW_WORDS,
    OLD_SPELLINGS,
    STATISTIC_COUNT,
    VIOLATION_DTYPE,
    apply_thresholds,
    fill_statistics,
)
from diachro_fast.model.batch import Batch
from diachro_fast.model.events import DateMentions
from diachro_fast.model.tables import EmbeddingTable, find_row_ids

CONTEMPORARY_FIRST_YEAR = 2010
"""No corpus or resource is much later, so training sets no limit on new words past such a span."""

_NO_YEAR_MENTIONS = np.zeros(0, YEAR_MENTION_DTYPE)
_ANACHRONISM_STATISTICS = slice(OLD_SPELLINGS, NEW_WORDS + 1)
# An anachronistic word counts once, and once more for each this many tokens of its text.
_TOKENS_PER_REPETITION = 800
# These choose the status of a text that has too little French.
_MIN_FOREIGN_FRACTION = 0.03
_MIN_NUMERIC_FRACTION = 0.25

YEAR_RANGE_MARGIN = 5
"""Probability this many years beyond the allowed ones counts as within them.

A range of a few years holds little probability even if it has the true year.
"""
# A text with less probability than this within the allowed years is rejected.
_MIN_ALLOWED_PROBABILITY = 0.005
# One with less than this gets a warning, if its likeliest year is beyond the margin.
_MIN_UNWARNED_PROBABILITY = 0.3


class Rejection(NamedTuple):
    """The `status` and the `message` of a text that gets no year."""

    status: str
    message: str


@dataclass(eq=False)
class QualityFilter:
    """Thresholds on the statistics of `kernels.quality`.

    Attributes:
        first_year: The first year of the model's span.
        last_year: The last year of the model's span.
        table: Each token's contribution to each statistic.
        scales: Shape (STATISTIC_COUNT,). The dequantization factors of `table`.
        biases: Shape (STATISTIC_COUNT,). The intercepts of the statistics that are classifiers.
        reject_thresholds: Shape (STATISTIC_COUNT,). Minima for `COMMON` and `KNOWN`, else maxima.
        warn_thresholds: Shape (STATISTIC_COUNT,). Above one, a text may lie outside the span.
        min_word_count: A text with fewer words is rejected.
    """

    first_year: int
    last_year: int
    table: EmbeddingTable
    scales: NDArray[np.float32]
    biases: NDArray[np.float32]
    reject_thresholds: NDArray[np.float32]
    warn_thresholds: NDArray[np.float32]
    min_word_count: int

    def __post_init__(self) -> None:
        self._is_anachronism = self.table.rows[:, _ANACHRONISM_STATISTICS].any(axis=1)

    def compute_statistics(self, batch: Batch) -> NDArray[np.float32]:
        """Return the statistics of `batch`, with shape (texts, STATISTIC_COUNT)."""
        return batch.get_cached(self, self._measure_texts)[0]

    def compute_book_probabilities(self, batch: Batch) -> NDArray[np.float32]:
        """Return the probability that each text of `batch` is from a book and not from press."""
        return batch.get_cached(self, self._measure_texts)[1]

    def check_texts(
        self, batch: Batch, distributions: NDArray[np.float32]
    ) -> tuple[dict[int, Rejection], dict[int, str]]:
        """Apply the thresholds to `batch`, given its `distributions` over the whole span.

        Returns:
            By text index, the rejections, and the warnings that a text may lie outside the span.
        """
        statistics, word_counts = self.compute_statistics(batch), batch.tokens.word_counts
        thresholds = self.min_word_count, self.reject_thresholds, self.warn_thresholds
        violations = np.empty(batch.count, VIOLATION_DTYPE)
        count = apply_thresholds(statistics, word_counts, distributions, *thresholds, violations)
        rejections, warnings = {}, {}
        for index in range(count):
            violation = violations[index]
            text = int(violation["text"])
            rejects, warns = violation["rejects"].tolist(), violation["warns"].tolist()
            if (word_count := int(word_counts[text])) < self.min_word_count:
                words = f"{word_count} word" + "s" * (word_count != 1)
                message = f"only {words}: dating needs {self.min_word_count} or more"
                rejections[text] = Rejection("too_short", message)
            elif any(rejects):
                rejections[text] = self._describe_rejection(statistics[text], rejects)
            if any(warns):
                warnings[text] = f"some of its words suggest a date {self._describe_era(warns)}"
        return rejections, warnings

    def _measure_texts(self, batch: Batch) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
        """Return the statistics and the book probabilities."""
        tokens, year_mentions = batch.tokens, _NO_YEAR_MENTIONS
        if self.last_year < CONTEMPORARY_FIRST_YEAR or self.reject_thresholds[NEW_WORDS] < np.inf:
            year_mentions = DateMentions.from_batch(batch).years
        row_ids = find_row_ids(self.table.slots, tokens.keys)
        sums = self.table.sum_rows(row_ids, tokens.offsets, tokens.word_counts, 1)
        statistics = np.empty((batch.count, STATISTIC_COUNT), np.float32)
        book_probabilities = np.empty(batch.count, np.float32)
        recount_indices = np.empty(batch.count, np.int64)
        inputs = sums, tokens.offsets, tokens.numeric_counts, year_mentions, self.last_year
        outputs = statistics, book_probabilities, recount_indices
        if recount_count := fill_statistics(*inputs, self.scales, self.biases, *outputs):
            for text in recount_indices[:recount_count].tolist():
                span = slice(tokens.offsets[text], tokens.offsets[text + 1])
                self._discount_repetitions(tokens.keys[span], row_ids[span], sums[text, 0])
            fill_statistics(*inputs, self.scales, self.biases, *outputs)
        return statistics, book_probabilities

    def _discount_repetitions(
        self, keys: NDArray[np.uint32], row_ids: NDArray[np.uint32], sums: NDArray[np.float32]
    ) -> None:
        """Cap each anachronism's count in `sums`: it may be the name of a novel's character."""
        indices = self._is_anachronism.take(row_ids).nonzero()
        max_count = 1 + len(keys) // _TOKENS_PER_REPETITION
        anachronisms = zip(keys[indices].tolist(), row_ids[indices].tolist(), strict=True)
        for (_, row_id), count in Counter(anachronisms).items():
            if count > max_count:
                row = self.table.rows[row_id, _ANACHRONISM_STATISTICS]
                sums[_ANACHRONISM_STATISTICS] -= np.float32(count - max_count) * row

    def _describe_rejection(self, statistics: NDArray[np.float32], rejects: list[int]) -> Rejection:
        lacks_french = rejects[COMMON] or rejects[KNOWN]
        if rejects[FIGURES] or (lacks_french and statistics[FIGURES] > _MIN_NUMERIC_FRACTION):
            message = f"a table of figures: {statistics[FIGURES]:.0%} of the words are numbers"
            return Rejection("figures", message)
        if rejects[FOREIGN] or (lacks_french and statistics[FOREIGN] > _MIN_FOREIGN_FRACTION):
            return Rejection("not_french", "the text is not in French")
        if lacks_french:
            message = "too little of the text reads as French prose: it may be OCR noise"
            return Rejection("noise", message)
        return Rejection("out_of_span", f"the text reads as printed {self._describe_era(rejects)}")

    def _describe_era(self, crosses_threshold: list[int]) -> str:
        is_early = crosses_threshold[OLD_SPELLINGS] or crosses_threshold[EARLY_STYLE]
        era = f"before {self.first_year}" if is_early else f"after {self.last_year}"
        return f"{era}, outside the model's span"


def check_year_range(
    distributions: NDArray[np.float32], span: range, years: range
) -> tuple[dict[int, Rejection], dict[int, str]]:
    """Find the texts whose probability lies outside the allowed `years`.

    Restricting such a distribution would renormalize its tail into a confident, wrong estimate.

    Args:
        distributions: Shape (texts, years), over the whole `span`.
        span: The model's span.
        years: The years that an estimate may take, within `span`.

    Returns:
        By text index, the rejections, and the warnings for the texts that are only doubtful.
    """
    start, stop = years.start - span.start - YEAR_RANGE_MARGIN, years.stop - span.start
    probabilities = distributions[:, max(start, 0) : stop + YEAR_RANGE_MARGIN].sum(axis=1)
    rejections, warnings = {}, {}
    for text in (probabilities < _MIN_UNWARNED_PROBABILITY).nonzero()[0].tolist():
        likeliest_year = span[distributions[text].argmax()]
        era = f"about {likeliest_year}, outside the allowed years {years[0]}:{years[-1]}"
        if probabilities[text] < _MIN_ALLOWED_PROBABILITY:
            rejections[text] = Rejection("out_of_span", f"the text reads as printed {era}")
        elif max(years[0] - likeliest_year, likeliest_year - years[-1]) > YEAR_RANGE_MARGIN:
            warnings[text] = f"the text was more likely printed {era}"
    return rejections, warnings
