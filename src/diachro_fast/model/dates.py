"""The last stage of `fused`: printed dates sharpen the year that the style gives, and add a day.

The style is all the other evidence. It never sees a printed year, so nothing counts twice, and a
date that contradicts it can be recognized as a stamp or a later edition.
"""

from calendar import isleap
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels import days, imprints
from diachro_fast.kernels.dates import MAX_YEAR
from diachro_fast.kernels.imprints import LAG_KNOTS
from diachro_fast.kernels.jit import RecordArray
from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.kernels.normalize import ALPHABET
from diachro_fast.model.batch import Batch, Indices, Scores
from diachro_fast.model.events import get_calendars
from diachro_fast.model.mentions import PrintedDates

_NO_YEARS = np.empty(0, imprints.PRINTED_YEAR_DTYPE)
_NO_VALUES = np.empty((0, len(LAG_KNOTS)), np.float32)


class YearFeatures(NamedTuple):
    """The inputs of the year's model, for a batch.

    Attributes:
        years: Records of `PRINTED_YEAR_DTYPE`, sorted by text.
        features: Shape (printed years, FEATURE_COUNT).
        calendar_features: Shape (texts, CALENDAR_FEATURE_COUNT, CALENDAR_COUNT).
    """

    years: RecordArray
    features: FloatArray
    calendar_features: FloatArray


class DatePosterior(NamedTuple):
    """What the printed dates make of a batch's style.

    Attributes:
        distributions: Shape (texts, years). The style times `exp(scores)`, normalized.
        scores: Shape (texts, years). The sum of the curves of `years`, and of `calendar_scores`.
        dates: The dates that were read.
        years: Records of `PRINTED_YEAR_DTYPE`.
        values: Shape (printed years, LAG_KNOTS). The curves of `years`.
        calendar_scores: Shape (texts, 14).
    """

    distributions: FloatArray
    scores: Scores
    dates: PrintedDates
    years: RecordArray
    values: FloatArray
    calendar_scores: FloatArray


@dataclass(eq=False)
class DateModel:
    """The weights of the printed dates. They hold no year, and so fit a model of any span.

    Attributes:
        misreadings: Shape (symbols, symbols). See `read_mastheads`.
        day_curves: Shape (kinds, 2 * MAX_DAY_COUNT). See `kernels.days`.
        hidden_weights: Shape (FEATURE_COUNT, HIDDEN_UNIT_COUNT). See `kernels.imprints`.
        output_weights: Shape (LAG_KNOTS, HIDDEN_UNIT_COUNT).
        calendar_weights: Shape (CALENDAR_FEATURE_COUNT,).

    Raises:
        ValueError: If an array has the wrong shape. The kernels check no bounds.
    """

    misreadings: FloatArray
    day_curves: FloatArray
    hidden_weights: FloatArray
    output_weights: FloatArray
    calendar_weights: FloatArray

    def __post_init__(self) -> None:
        shapes = {
            "misreadings": (len(ALPHABET), len(ALPHABET)),
            "day_curves": (days.FORM_COUNT * days.CONTEXT_COUNT, 2 * days.MAX_DAY_COUNT),
            "hidden_weights": (imprints.FEATURE_COUNT, imprints.HIDDEN_UNIT_COUNT),
            "output_weights": (len(LAG_KNOTS), imprints.HIDDEN_UNIT_COUNT),
            "calendar_weights": (days.CALENDAR_FEATURE_COUNT,),
        }
        for name, shape in shapes.items():
            if (array := getattr(self, name)).shape != shape:
                raise ValueError(f"{name} must have shape {shape}, got {array.shape}")

    def compute_posterior(self, batch: Batch, span: range, style: FloatArray) -> DatePosterior:
        """Update `style`, the distributions of `batch` over `span`, with the printed dates."""
        dates = PrintedDates.from_batch(batch, self.misreadings)
        calendar_scores = np.zeros((batch.count, days.CALENDAR_COUNT), np.float32)
        if not len(dates.mentions):
            scores = np.zeros(style.shape, np.float32)
            return DatePosterior(style, scores, dates, _NO_YEARS, _NO_VALUES, calendar_scores)
        years, features, calendar_features = extract_features(
            dates, self.day_curves, batch.tokens.word_counts, span, style
        )
        values = np.empty((len(years), len(LAG_KNOTS)), np.float32)
        imprints.apply_network(years, features, self.hidden_weights, self.output_weights, values)
        scores = sum_year_curves(years, values, batch.count, span)
        distributions = np.empty(style.shape, np.float32)
        calendars = get_calendars(span), calendar_features, self.calendar_weights
        outputs = years, calendar_scores, scores, distributions
        imprints.update_distributions(style, dates.offsets, *calendars, span.start, *outputs)
        return DatePosterior(distributions, scores, dates, years, values, calendar_scores)

    def select_days(self, dates: PrintedDates, years: Indices) -> RecordArray:
        """Return each text's likeliest day within its year, as a record of `BEST_DAY_DTYPE`."""
        return self._score_days(dates, years, 1)[0]

    def compute_day_probabilities(self, dates: PrintedDates, years: Indices) -> FloatArray:
        """Return each text's distribution over the days of its year, with shape (texts, 366).

        Args:
            dates: From `compute_posterior`.
            years: Shape (texts,).
        """
        return self._score_days(dates, years, len(years))[1]

    def _score_days(
        self, dates: PrintedDates, years: Indices, row_count: int
    ) -> tuple[RecordArray, FloatArray]:
        best_days = np.empty(len(years), days.BEST_DAY_DTYPE)
        probabilities = np.empty((row_count, days.MAX_DAY_COUNT), np.float32)
        days.compute_day_probabilities(
            *dates, self.day_curves, dates.allocate_events(), years, best_days, probabilities
        )
        return best_days, probabilities


@dataclass(slots=True)
class LazyDayDistribution:
    """The `DayDistribution` of the text at index `text` in `dates`."""

    model: DateModel
    dates: PrintedDates
    text: int

    def compute_probabilities(self, year: int) -> NDArray[np.float32]:
        """Return the probability of each day of `year`, given that year."""
        dates = self.dates.select_text(self.text)
        probabilities = self.model.compute_day_probabilities(dates, np.array([year]))
        return probabilities[0, : 365 + isleap(year)]

    def __reduce__(self) -> tuple[type, tuple[DateModel, PrintedDates, int]]:
        """Pickle no dates of the batch's other texts."""
        return LazyDayDistribution, (self.model, self.dates.select_text(self.text), 0)


def extract_features(
    dates: PrintedDates,
    day_curves: FloatArray,
    word_counts: Indices,
    span: range,
    style: FloatArray,
) -> YearFeatures:
    """Return the inputs of the year's model, for texts whose `style` is over `span`."""
    calendar_features = dates.score_calendars(day_curves)
    # Few rows are written, and the others take no physical memory.
    capacity = imprints.MAX_READINGS * (len(dates.mentions) + len(dates.mastheads))
    capacity = min(capacity, len(style) * (MAX_YEAR + 1))
    years = np.empty(capacity, imprints.PRINTED_YEAR_DTYPE)
    features = np.empty((capacity, imprints.FEATURE_COUNT), np.float32)
    count = imprints.extract_year_features(
        *dates, word_counts, calendar_features, span.start, style, years, features
    )
    return YearFeatures(years[:count], features[:count], calendar_features)


def sum_year_curves(years: RecordArray, values: FloatArray, text_count: int, span: range) -> Scores:
    """Return each text's sum of the curves of its `years`, which have `values` at `LAG_KNOTS`."""
    scores = np.zeros((text_count, len(span)), np.float32)
    imprints.add_year_curves(years, values, imprints.LAG_BASIS, span.start, scores)
    return scores
