"""From texts to estimates: preprocessing, batching, the decision rule, and the warnings."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from itertools import chain
from os import PathLike
from typing import NamedTuple, Self

import numpy as np

from diachro_fast.encoding import MojibakeError
from diachro_fast.errors import YearsError
from diachro_fast.estimate import Estimate, deft_score
from diachro_fast.kernels.jit import RecordArray
from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.kernels.posterior import (
    SUMMARY_DTYPE,
    summarize_distributions,
    truncate_distributions,
)
from diachro_fast.model.base import Model
from diachro_fast.model.batch import Batch, Indices
from diachro_fast.model.date_evidence import DateAttributor, DateEvidence
from diachro_fast.model.dates import DatePosterior, LazyDayDistribution
from diachro_fast.model.excerpts import Excerpt, select_excerpts
from diachro_fast.model.mentions import PrintedDates
from diachro_fast.model.persistence import load_model
from diachro_fast.model.quality import Rejection, check_year_range
from diachro_fast.preprocessing import prepare_text

# Large enough to amortize the kernel calls, and small enough to bound memory.
MAX_BATCH_CHARACTERS = 2_200_000
MAX_BATCH_TEXTS = 1_000
MIN_PERIOD_GAP = 10
"""A text mixes two periods if their ranges are more than this many years apart."""
MIN_CONFLICT_GAP = 5
"""A printed year contradicts the style if it is more than this many years outside its range."""
MIN_DAY_PROBABILITY, MIN_BOOK_DAY_PROBABILITY = 0.02, 0.6
"""A day is given only if it has this probability within its year. A book rarely prints its day."""

# The weight that the style keeps against a printed year that contradicts it.
_STYLE_WEIGHT = np.float32(0.12)
# A printed year this likely stands even if the text mixes two periods, as a new edition does.
_DECISIVE_PROBABILITY = 0.75
# The bounds on each period's weight in the distribution of a text that mixes two.
_PERIOD_WEIGHT_BOUNDS = (0.3, 0.7)
# The weight of the uniform distribution for a text that may lie outside the model's span.
_UNIFORM_WEIGHT = np.float32(0.6)
_DEFT_REWARDS = deft_score(np.arange(-18, 19)).astype(np.float32)
_NO_REWARDS = _NO_DISTRIBUTION = np.zeros(0, np.float32)
_EMPTY_TEXT = Rejection("empty", "the text has no words")
# Freeing a block of this size raises glibc's trim threshold to twice as much. Otherwise each
# batch's arrays are returned to the OS, and faulting them in again takes a tenth of the time.
_MALLOC_WARMUP_BYTES = 30_000_000


class _Predictions(NamedTuple):
    """The results for a batch. Years are indices into the allowed years."""

    distributions: FloatArray
    summaries: RecordArray
    messages: dict[int, str]
    rejections: dict[int, Rejection]
    dates: PrintedDates | None


class Predictor:
    """Maps texts to estimates, with a model restricted to a range of years. It is thread-safe.

    Args:
        model: A trained model.
        years: The first and last allowed years, clipped to the model's span, which is the default.
        fingerprint: The identifier of the stored model, or "" if it was not loaded from disk.

    Raises:
        YearsError: If `years` is reversed or does not overlap the model's span.
    """

    def __init__(
        self, model: Model, years: tuple[int, int] | None = None, fingerprint: str = ""
    ) -> None:
        first, last = years or (model.first_year, model.last_year)
        if first > last:
            raise YearsError(f"the years {first}:{last} run backwards: put the earlier one first")
        self.model = model
        self.fingerprint = fingerprint
        self.years = range(max(first, model.first_year), min(last, model.last_year) + 1)
        if not self.years:
            raise YearsError(
                f"the years {first}:{last} do not meet the model's span, "
                f"{model.first_year}:{model.last_year}"
            )
        np.empty(_MALLOC_WARMUP_BYTES, np.uint8)

    @classmethod
    def load(
        cls, path: str | PathLike[str] | None = None, years: tuple[int, int] | None = None
    ) -> Self:
        """Load the model in the directory `path`, or the embedded one, restricted to `years`.

        Raises:
            ModelError: If the model is missing, damaged, or of a newer format version.
            YearsError: If `years` is invalid.
        """
        model, fingerprint = load_model(path)
        return cls(model, years, fingerprint)

    def predict(self, text: str) -> Estimate:
        """Return the estimate for `text`. See `predict_batch`."""
        return self.predict_batch([text])[0]

    def predict_many(
        self,
        texts: Iterable[str],
        threads: int = 1,
        max_batch_texts: int = MAX_BATCH_TEXTS,
        max_batch_characters: int = MAX_BATCH_CHARACTERS,
    ) -> list[Estimate]:
        """Return one estimate per text, in order. No other parameter affects the estimates.

        Args:
            texts: Any number of texts. See `predict_batch`.
            threads: The number of threads that process batches.
            max_batch_texts: A batch ends when it has this many texts.
            max_batch_characters: A batch ends when it has this many characters or more.
        """
        batches = _split_batches(texts, max_batch_texts, max_batch_characters)
        if threads == 1:
            return list(chain.from_iterable(map(self.predict_batch, batches)))
        with ThreadPoolExecutor(threads) as pool:
            return list(chain.from_iterable(pool.map(self.predict_batch, batches)))

    def predict_batch(self, texts: Iterable[str]) -> list[Estimate]:
        """Return one estimate per text, processing all of `texts` at once.

        Each text is dated as `select_text` returns it.

        Raises:
            TypeError: If a text is not a `str`.
        """
        prepared_texts, input_rejections = [], {}
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise TypeError(f"a text must be a str, not {type(text).__name__}")
            try:
                text = prepare_text(text)
            except MojibakeError as error:
                input_rejections[index] = Rejection("garbled", str(error))
            prepared_texts.append(text)
        batch = Batch.from_texts(prepared_texts)
        estimates = self._make_estimates(batch, input_rejections)
        excerpts = self._select_excerpts(prepared_texts, batch)
        if indices := [index for index in excerpts if index not in input_rejections]:
            excerpt_batch = Batch.from_texts([excerpts[index].text for index in indices])
            excerpt_estimates = self._make_estimates(excerpt_batch, {})
            for index, estimate in zip(indices, excerpt_estimates, strict=True):
                messages = filter(None, (excerpts[index].message, estimate.message))
                estimate.message = "; ".join(messages) or None
                estimate.words = estimates[index].words
                estimates[index] = estimate
        return estimates

    def select_text(self, text: str) -> str:
        """Return what is dated of `text`: the result of `prepare_text`, or else its excerpt.

        Raises:
            MojibakeError: If the accents of `text` are lost.
        """
        text = prepare_text(text)
        excerpts = self._select_excerpts([text], Batch.from_texts([text]))
        return excerpts[0].text if excerpts else text

    def _select_excerpts(self, texts: list[str], batch: Batch) -> dict[int, Excerpt]:
        """A model of format 1 reads every text whole, so that its estimates do not change."""
        quality_filter = self.model.quality_filter if self.model.format_version > 1 else None
        return select_excerpts(texts, batch, quality_filter) if quality_filter else {}

    def _make_estimates(
        self, batch: Batch, input_rejections: dict[int, Rejection]
    ) -> list[Estimate]:
        distributions, summaries, messages, rejections, dates = self._predict_normalized(batch)
        word_counts, years = batch.tokens.word_counts.tolist(), self.years
        if 0 in word_counts:
            input_rejections |= {
                index: _EMPTY_TEXT for index, count in enumerate(word_counts) if not count
            }

        exact_probabilities = distributions[np.arange(batch.count), summaries["year"]].tolist()
        rows = zip(summaries.tolist(), word_counts, distributions, exact_probabilities, strict=True)
        first = years.start
        estimates = [
            Estimate(
                "ok",
                first + year,
                first + low,
                first + high,
                confidence,
                words,
                None,
                years,
                distribution,
                year_probability,
            )
            for (year, low, high, confidence), words, distribution, year_probability in rows
        ]
        if dates and len(dates.mentions):
            self._add_days(estimates, batch, dates, first + summaries["year"])
        for index, message in messages.items():
            estimates[index].message = message
        for index, (status, message) in (rejections | input_rejections).items():
            words = word_counts[index]
            estimates[index] = Estimate(
                status, None, None, None, None, words, message, range(0), _NO_DISTRIBUTION
            )
        return estimates

    def find_date_evidence(self, batch: Batch, estimate: Estimate) -> list[DateEvidence]:
        """Return the printed dates that favor the day of `estimate` or else its year, best first.

        `batch` holds the one text that was dated. The list is empty if the model dates no days.
        """
        model = self.model
        if not model.date_model or estimate.year is None:
            return []
        attributor = DateAttributor(model.date_model, model.years, model.compute_posterior)
        day = date.fromisoformat(estimate.day) if estimate.day else None
        return attributor.list_evidence(batch, estimate.year, day)

    def _add_days(
        self, estimates: list[Estimate], batch: Batch, dates: PrintedDates, years: Indices
    ) -> None:
        """Give each of `estimates` its likeliest day within its year, if it has the evidence."""
        date_model, quality_filter = self.model.date_model, self.model.calibration.quality_filter
        assert date_model
        best_days = date_model.select_days(dates, years).tolist()
        books = quality_filter and quality_filter.compute_book_probabilities(batch).tolist()
        for text, (ordinal, probability, has_masthead) in enumerate(best_days):
            is_book = books and books[text] >= 0.5 and not has_masthead
            if probability >= (MIN_BOOK_DAY_PROBABILITY if is_book else MIN_DAY_PROBABILITY):
                estimate = estimates[text]
                estimate.day = date.fromordinal(ordinal).isoformat()
                estimate.day_probability = probability * (estimate.year_probability or 0)
                estimate.day_distribution = LazyDayDistribution(date_model, dates, text)

    def _predict_normalized(self, batch: Batch, checks_quality: bool = True) -> _Predictions:
        model, years = self.model, self.years
        scores, distributions = model.compute_posterior(batch)
        dates, conflicts = None, []
        if model.date_model:
            posterior = model.date_model.compute_posterior(batch, model.years, distributions)
            conflicts = _resolve_conflicts(posterior, distributions, model.years)
            distributions, dates = posterior.distributions, posterior.dates
        if checks_quality and model.quality_filter:
            rejections, messages = model.quality_filter.check_texts(batch, distributions)
        else:
            rejections, messages = {}, {}
        start = years.start - model.first_year
        range_warnings: dict[int, str] = {}
        if len(years) < distributions.shape[1]:
            if checks_quality and model.format_version > 1:
                range_rejections, range_warnings = check_year_range(
                    distributions, model.years, years
                )
                rejections = range_rejections | rejections
            truncated = np.empty((batch.count, len(years)), np.float32)
            truncate_distributions(distributions, start, truncated)
            distributions = truncated
        for text in messages:
            uniform = np.float32(1 / len(years))
            distributions[text] += _UNIFORM_WEIGHT * (uniform - distributions[text])
        messages |= range_warnings

        mixed_ranges, scorer = {}, model.segment_scorer
        for text, low, high, message in conflicts:
            mixed_ranges[text] = max(low - years.start, 0), min(high - years.start, len(years) - 1)
            messages[text] = "; ".join(filter(None, (messages.get(text), message)))
        for text, periods in scorer.find_mixed_periods(batch) if scorer else ():
            # A quality warning would widen one period's range over the other's, and hide the gap.
            predictions = self._predict_normalized(periods, checks_quality=False)
            earlier, later = sorted(predictions.summaries, key=np.void.item)
            if earlier["high"] + MIN_PERIOD_GAP < later["low"]:
                word_counts = periods.tokens.word_counts
                weights = np.clip(word_counts / word_counts.sum(), *_PERIOD_WEIGHT_BOUNDS)
                if not dates or distributions[text].max() < _DECISIVE_PROBABILITY:
                    distributions[text] = (weights[:, None] * predictions.distributions).sum(axis=0)
                mixed_ranges[text] = earlier["low"], later["high"]
                messages[text] = (
                    f"its parts disagree: some read as {years[earlier['year']]}, others as "
                    f"{years[later['year']]}; it may be a reprint or a bound volume"
                )

        argmax = scores[:, start : start + len(years)].argmax(1) if model.predicts_argmax else None
        summaries = select_years(distributions, argmax, prefers_mode=bool(model.date_model))
        for text, (low, high) in mixed_ranges.items():
            summary = summaries[text]
            summary["low"], summary["high"] = min(low, summary["low"]), max(high, summary["high"])
        return _Predictions(distributions, summaries, messages, rejections, dates)


class _Conflict(NamedTuple):
    """A text whose printed year contradicts its style. The years `low` to `high` cover both."""

    text: int
    low: int
    high: int
    message: str


def _resolve_conflicts(posterior: DatePosterior, style: FloatArray, span: range) -> list[_Conflict]:
    """Find the likely printed years that lie far from `style`, and mix it into their rows."""
    if not len(posterior.years):
        return []
    outliers = posterior.years.compress(posterior.years["is_outlier"])
    if not len(outliers):
        return []
    texts, columns = outliers["text"], outliers["year"] - span.start
    ranges = select_years(style[texts])
    gaps = np.maximum(ranges["low"] - columns, columns - ranges["high"])
    conflicts = {}
    for row in np.flatnonzero(gaps > MIN_CONFLICT_GAP).tolist():
        text, printed_year = int(texts[row]), span[columns[row]]
        year, low, high = (span[ranges[row][field]] for field in ("year", "low", "high"))
        if printed_year > year:
            age, reason = "older", "it may be a later edition, or the date a stamp or a deadline"
        else:
            age, reason = "newer", "it may be a modern reprint, or the date that of a past event"
        message = f"it prints {printed_year}, but its wording is {age}, of about {year}: {reason}"
        conflicts[text] = _Conflict(text, min(low, printed_year), max(high, printed_year), message)
    rows, distributions = list(conflicts), posterior.distributions
    distributions[rows] += _STYLE_WEIGHT * (style[rows] - distributions[rows])
    return list(conflicts.values())


def select_years(
    distributions: FloatArray, year_indices: Indices | None = None, prefers_mode: bool = False
) -> RecordArray:
    """Select each text's year, and compute its 90% range and its confidence.

    Args:
        distributions: Shape (texts, years).
        year_indices: Shape (texts,). The years to select. By default, each text's year of highest
            expected DEFT score.
        prefers_mode: Whether a sharp mode earns `EXACT_YEAR_BONUS`. Between two modes, the year of
            highest expected DEFT score is one that the text rules out.

    Returns:
        Records of `SUMMARY_DTYPE`, whose `year`, `low` and `high` are column indices.
    """
    summaries, rewards = np.empty(len(distributions), SUMMARY_DTYPE), _DEFT_REWARDS
    if year_indices is not None:
        summaries["year"], rewards = year_indices, _NO_REWARDS
    summarize_distributions(distributions, rewards, prefers_mode, summaries)
    return summaries


def _split_batches(
    texts: Iterable[str], max_texts: int, max_characters: int
) -> Iterator[list[str]]:
    batch: list[str] = []
    character_count = 0
    for text in texts:
        batch.append(text)
        character_count += len(text) if isinstance(text, str) else 0
        if character_count >= max_characters or len(batch) == max_texts:
            yield batch
            batch, character_count = [], 0
    if batch:
        yield batch
