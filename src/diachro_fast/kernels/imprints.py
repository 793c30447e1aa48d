"""Weighing the years that a text prints: is each one its imprint, or a stamp, a plan or a memory?

Each distinct year of a text gets a row of features. A small network maps the row to the values of
a curve over the lag, which is the year of printing minus the printed year.
"""

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels import mentions as parsing
from diachro_fast.kernels.dates import MAX_YEAR, compute_weekday
from diachro_fast.kernels.intrinsics import count_trailing_zeros, stack_array
from diachro_fast.kernels.jit import RecordArray, jit_inline, jit_no_alloc, to_int64
from diachro_fast.kernels.linalg import (
    FloatArray,
    compute_dot_product,
    convert_to_odds,
    vecmat,
    vector_max,
    vector_sum,
)
from diachro_fast.kernels.mastheads import HAS_WEEKDAY, IN_BODY, MIN_YEAR_SCORE, WITH_YEAR
from diachro_fast.kernels.mentions import FLAG_COUNT, convert_republican_date
from diachro_fast.kernels.normalize import FIRST_DIGIT

PRINTED_YEAR_DTYPE = np.dtype(
    [
        *((name, np.int64) for name in ("text", "year", "token", "is_outlier")),
        ("scale", np.float64),
    ],
    align=True,
)
"""A year that a text prints, or may have printed, from `token` on for the first time.

`is_outlier` marks a year that the style makes unlikely, and the dates do not.
`scale` multiplies the
`IS_SATURATED` values of its curve, so that the many years of a history do not add up.
"""

LAG_KNOTS = np.array([-40, -8, -2, -1, 0, 1, 2, 4, 10, 30, 100])
"""A curve is linear between these lags, and constant beyond them. They are part of the format."""
IS_SATURATED = np.abs(LAG_KNOTS) > 1
_KNOT_COUNT, _MIN_LAG, _LAG_COUNT = len(LAG_KNOTS), int(LAG_KNOTS[0]), int(np.ptp(LAG_KNOTS)) + 1
LAG_BASIS = np.array(
    [np.interp(_MIN_LAG + np.arange(_LAG_COUNT), LAG_KNOTS, row) for row in np.eye(_KNOT_COUNT)],
    np.float32,
)
"""Shape (knots, lags). The linear B-splines, from the first knot to the last."""

# A row has a count for each of the mentions' flags, then these. The order is part of the format.
_COUNT, _HEAD_COUNT, _HEAD_FIT, _HEAD_WEEKDAY, _HEAD_SCORE = range(FLAG_COUNT, FLAG_COUNT + 5)
_SUPPORT, _IS_FIRST, _SHARE, _LATER_COUNT, _NEXT_COUNT, _PREVIOUS_COUNT = range(57, 63)
_YEAR_COUNT, _LENGTH, _CALENDAR, _STYLE, _STYLE_BEFORE, _STYLE_AFTER, _STYLE_PEAK = range(63, 70)
_BODY_FIT, _BODY_WEEKDAY, _SEASON, _BIAS = range(70, 74)
FEATURE_COUNT = _BIAS + 1
HIDDEN_UNIT_COUNT = 64

MAX_READINGS = 4
"""The maximum number of years that a masthead, or a Republican date, may stand for."""
# A reading's score is within this margin of the best reading's.
_MAX_YEAR_DEFICIT = 9.0
_MAX_COUNT, _SATURATION_YEAR_COUNT = 200, 6
_LOG_COUNTS = np.log1p(np.arange(_MAX_COUNT + 1), dtype=np.float32)
_MAX_OUTLIER_PRIOR, _MIN_OUTLIER_POSTERIOR = 0.01, 0.1
_YEAR_TABLE_SIZE = MAX_YEAR + 1


@jit_no_alloc
def extract_year_features(
    mentions: RecordArray,
    mastheads: RecordArray,
    offsets: NDArray[np.int64],
    misreadings: FloatArray,
    word_counts: NDArray[np.int64],
    calendar_features: FloatArray,
    first_year: int,
    style: FloatArray,
    years: RecordArray,
    features: FloatArray,
) -> int:
    """Describe each distinct year of each text, and return the number of rows.

    Args:
        mentions: As `score_calendars` leaves them.
        mastheads: As for `score_calendars`.
        offsets: As for `score_calendars`.
        misreadings: As for `read_mastheads`.
        word_counts: Shape (texts,).
        calendar_features: From `score_calendars`.
        first_year: The year of the first column of `style`.
        style: Shape (texts, years). The probabilities that all the other evidence gives.
        years: Output of `PRINTED_YEAR_DTYPE`, with capacity for `MAX_READINGS` for each mention and
            each masthead.
        features: Output, shape (capacity, FEATURE_COUNT).
    """
    # Indexed by year. An entry below the current text's first row is left from an earlier text.
    rows = stack_array(np.int32, _YEAR_TABLE_SIZE)
    for year in range(_YEAR_TABLE_SIZE):
        rows[year] = -1
    readings = stack_array(np.int64, MAX_READINGS)
    fits = stack_array(np.float64, MAX_READINGS)
    row_count = to_int64(0)
    for text in range(len(style)):
        first_row, text_style = row_count, style[text]
        for index in range(offsets[text, 0], offsets[text + 1, 0]):
            mention = mentions[index]
            # A Republican date with a weekday stands for each year in which that is correct.
            is_ambiguous = (mention.month > 12) & (mention.day > 0) & (mention.weekday > 0)
            for candidate in range(parsing.REPUBLICAN_YEAR_COUNT if is_ambiguous else 1):
                year, flags = mention.year, mention.flag_bits
                if is_ambiguous:
                    date = convert_republican_date(candidate + 1, mention.month, mention.day)
                    year = date[0] * (compute_weekday(*date) + 1 == mention.weekday)
                    flags |= 1 << parsing.VERIFIED
                if year == 0:
                    continue
                if rows[year] < first_row:
                    _start_row(years[row_count], features[row_count], text, year, mention.start)
                    rows[year], row_count = row_count, row_count + 1
                row = features[rows[year]]
                while flags:
                    row[count_trailing_zeros(np.uint64(flags))] += 1
                    flags &= flags - 1
                row[_COUNT] += 1
                row[_SEASON] = 2 * mention.season
                row[_SUPPORT] = max(row[_SUPPORT], mention.support / 3)

        for index in range(offsets[text, 1], offsets[text + 1, 1]):
            masthead = mastheads[index]
            has_weekday = masthead.variant & HAS_WEEKDAY
            count = _select_readings(masthead, misreadings, first_year, text_style, readings, fits)
            for reading in range(count):
                year, fit = readings[reading], fits[reading]
                if rows[year] < first_row:
                    _start_row(years[row_count], features[row_count], text, year, masthead.start)
                    rows[year], row_count = row_count, row_count + 1
                row = features[rows[year]]
                if masthead.variant >= IN_BODY:
                    row[_BODY_FIT] = min(row[_BODY_FIT] + fit * fit, 3)
                    row[_BODY_WEEKDAY] = max(row[_BODY_WEEKDAY], fit * has_weekday)
                else:
                    row[_HEAD_COUNT] += fit * fit
                    row[_HEAD_FIT] = max(row[_HEAD_FIT], 2 * fit)
                    row[_HEAD_WEEKDAY] = max(row[_HEAD_WEEKDAY], has_weekday)
                    row[_HEAD_SCORE] = max(row[_HEAD_SCORE], masthead.date_score / 20)

        if row_count > first_row:
            text_years, text_features = years[first_row:row_count], features[first_row:row_count]
            _compare_years(text_years, word_counts[text], calendar_features[text, 1], text_features)
            _compare_with_style(text_years, first_year, text_style, text_features)
    return row_count


@jit_inline
def _start_row(record: np.record, row: FloatArray, text: int, year: int, token: int) -> None:
    record.text, record.year, record.token = text, year, token
    for column in range(FEATURE_COUNT):
        row[column] = 0


@jit_inline
def _select_readings(
    masthead: np.record,
    misreadings: FloatArray,
    first_year: int,
    style: FloatArray,
    years: NDArray[np.int64],
    fits: NDArray[np.float64],
) -> int:
    """Write the likeliest `years` of the span that `masthead` may print, and return their number.

    Their `fits` run from 0, for the worst reading that is allowed, to 1 for the best.
    """
    if masthead.variant < WITH_YEAR:
        return 0
    symbols, count = masthead.year_symbols, 0
    priorities = stack_array(np.float64, MAX_READINGS)
    # A weekday that is correct in its own year votes for no other.
    max_deficit = 1e-3 if masthead.is_verified else _MAX_YEAR_DEFICIT
    min_score = max(masthead.max_year_score - max_deficit, MIN_YEAR_SCORE - 3)
    digit_scores = misreadings[FIRST_DIGIT : FIRST_DIGIT + 10]
    max_unit_score = digit_scores[0, symbols[3]]
    for digit in range(10):
        max_unit_score = max(max_unit_score, digit_scores[digit, symbols[3]])
    stop = min(first_year + len(style), _YEAR_TABLE_SIZE)
    for decade in range(max(first_year, 0) // 10, (stop + 9) // 10):
        decade_score = (
            digit_scores[decade // 100, symbols[0]] + digit_scores[decade % 10, symbols[2]]
        )
        decade_score += digit_scores[decade // 10 % 10, symbols[1]]
        for digit in range(10 if decade_score + max_unit_score >= min_score else 0):
            year, score = 10 * decade + digit, decade_score + digit_scores[digit, symbols[3]]
            if (score < min_score) | (year < first_year) | (year >= stop):
                continue
            priority = score + 0.5 * np.log(style[year - first_year] + np.float32(1e-6))
            slot = count
            for other in range(count if count == MAX_READINGS else 0):
                if (other == 0) or priorities[other] < priorities[slot]:
                    slot = other
            if count < MAX_READINGS or priority > priorities[slot]:
                years[slot], priorities[slot] = year, priority
                fits[slot] = 1 - (masthead.max_year_score - score) / _MAX_YEAR_DEFICIT
                count = min(count + 1, MAX_READINGS)
    return count


@jit_inline
def _get_log_count(count: float) -> np.float32:
    return np.float32(_LOG_COUNTS[min(to_int64(count), _MAX_COUNT)])


@jit_inline
def _compare_years(
    years: RecordArray, word_count: int, calendar_scores: FloatArray, features: FloatArray
) -> None:
    """Complete the `features` of one text's `years` with their relations to each other."""
    total_count = 1e-3
    for index in range(len(years)):
        year, row = years[index].year, features[index]
        later_count = next_count = previous_count = 0
        for other in range(len(years)):
            lag, count = years[other].year - year, to_int64(features[other, _COUNT])
            later_count += count * (lag > 1)
            next_count += count * (lag == 1)
            previous_count += count * ((lag > -3) & (lag < 0))
        row[_LATER_COUNT], row[_NEXT_COUNT] = (
            _get_log_count(later_count),
            _get_log_count(next_count),
        )
        row[_PREVIOUS_COUNT] = _get_log_count(previous_count)
        total_count += row[_COUNT]
    year_count, length = _get_log_count(len(years) - 1), _get_log_count(word_count // 100)
    for index in range(len(years)):
        year, row = years[index].year, features[index]
        years[index].scale = 1 / np.sqrt(1 + len(years) / _SATURATION_YEAR_COUNT)
        row[_SHARE], row[_IS_FIRST] = row[_COUNT] / total_count, index == 0
        for column in range(_HEAD_COUNT + 1):
            row[column] = np.float32(3) * row[column] / (row[column] + np.float32(2))
        row[_YEAR_COUNT], row[_LENGTH], row[_BIAS] = year_count / 2, length / 2, 1
        calendar = compute_weekday(year, to_int64(1), to_int64(1)) + 7 * parsing.is_leap_year(year)
        row[_CALENDAR] = calendar_scores[calendar]


@jit_inline
def _compare_with_style(
    years: RecordArray, first_year: int, style: FloatArray, features: FloatArray
) -> None:
    """Complete the `features` of one text's `years` with their relations to its `style`."""
    peak, total = _scale_probability(vector_max(style)), vector_sum(style)
    for index in range(len(years)):
        column, row = years[index].year - first_year, features[index]
        probability = style[column] if 0 <= column < len(style) else np.float32(0)
        before = vector_sum(style[: max(column + 1, 0)])
        row[_STYLE], row[_STYLE_PEAK] = _scale_probability(probability), peak
        row[_STYLE_BEFORE] = _scale_probability(before)
        row[_STYLE_AFTER] = _scale_probability(total - before + probability)


@jit_inline
def _scale_probability(probability: np.float32) -> np.float32:
    return np.float32(np.log(probability + np.float32(1e-4)) / 3 + 1)


@jit_no_alloc
def apply_network(
    years: RecordArray,
    features: FloatArray,
    hidden_weights: FloatArray,
    output_weights: FloatArray,
    values: FloatArray,
) -> None:
    """Compute `relu(features @ hidden_weights) @ output_weights.T`, and apply each year's scale.

    Args:
        years: `PRINTED_YEAR_DTYPE`, shape (rows,).
        features: Shape (rows, FEATURE_COUNT).
        hidden_weights: Shape (FEATURE_COUNT, HIDDEN_UNIT_COUNT).
        output_weights: Shape (knots, HIDDEN_UNIT_COUNT).
        values: Output, shape (rows, knots).
    """
    hidden = stack_array(np.float32, HIDDEN_UNIT_COUNT)
    for row in range(len(values)):
        vecmat(features[row], hidden_weights[0], to_int64(HIDDEN_UNIT_COUNT), hidden)
        for unit in range(HIDDEN_UNIT_COUNT):
            hidden[unit] = hidden[unit] if hidden[unit] > 0 else 0
        for knot in range(_KNOT_COUNT):
            value = compute_dot_product(hidden, output_weights[knot])
            values[row, knot] = value * years[row].scale if IS_SATURATED[knot] else value


@jit_inline
def _locate_curve(year: int, first_year: int, year_count: int) -> tuple[int, int, int]:
    """Return the column of the first knot of `year`, and the columns that its knots span."""
    origin = year + _MIN_LAG - first_year
    return origin, min(max(origin, 0), year_count), min(max(origin + _LAG_COUNT, 0), year_count)


@jit_no_alloc
def add_year_curves(
    years: RecordArray, values: FloatArray, basis: FloatArray, first_year: int, scores: FloatArray
) -> None:
    """Add the curve of each of `years` to the scores of its text.

    Args:
        years: `PRINTED_YEAR_DTYPE`, shape (rows,).
        values: Shape (rows, knots).
        basis: `LAG_BASIS`.
        first_year: The year of the first column of `scores`.
        scores: Updated in place, shape (texts, years).
    """
    curve = stack_array(np.float32, _LAG_COUNT)
    for row in range(len(years)):
        text_scores = scores[years[row].text]
        origin, start, stop = _locate_curve(years[row].year, first_year, len(text_scores))
        vecmat(values[row], basis[0], to_int64(_LAG_COUNT), curve)
        window, middle, after = (
            curve[max(start - origin, 0) :],
            text_scores[start:],
            text_scores[stop:],
        )
        for column in range(start):
            text_scores[column] += curve[0]
        for column in range(stop - start):
            middle[column] += window[column]
        for column in range(len(after)):
            after[column] += curve[_LAG_COUNT - 1]


@jit_no_alloc
def compute_value_gradients(
    years: RecordArray,
    basis: FloatArray,
    first_year: int,
    score_gradients: FloatArray,
    value_gradients: FloatArray,
) -> None:
    """Backpropagate through `add_year_curves`, whose `scores` and `values` give the shapes."""
    for row in range(len(years)):
        gradients = score_gradients[years[row].text]
        origin, start, stop = _locate_curve(years[row].year, first_year, len(gradients))
        for knot in range(_KNOT_COUNT):
            window = basis[knot][max(start - origin, 0) :]
            value_gradients[row, knot] = compute_dot_product(gradients[start:stop], window)
        value_gradients[row, 0] += vector_sum(gradients[:start])
        value_gradients[row, -1] += vector_sum(gradients[stop:])


@jit_no_alloc
def update_distributions(
    style: FloatArray,
    offsets: NDArray[np.int64],
    calendars: NDArray[np.int64],
    calendar_features: FloatArray,
    calendar_weights: FloatArray,
    first_year: int,
    years: RecordArray,
    calendar_scores: FloatArray,
    scores: FloatArray,
    distributions: FloatArray,
) -> None:
    """Add each year's calendar score to `scores`, and multiply `style` by their exponentials.

    Args:
        style: Shape (texts, years).
        offsets: As for `score_calendars`. A text with no mention keeps its style exactly.
        calendars: Shape (years,). Each year's column in `calendar_scores`.
        calendar_features: From `score_calendars`.
        calendar_weights: Shape (CALENDAR_FEATURE_COUNT,).
        first_year: The year of the first column of `style`.
        years: `PRINTED_YEAR_DTYPE`, shape (rows,). Their `is_outlier` is an output.
        calendar_scores: Output, shape (texts, CALENDAR_COUNT).
        scores: Updated in place, shape (texts, years).
        distributions: Output, shape (texts, years). Each row sums to 1.
    """
    for text in range(len(style)):
        text_scores, odds, priors = scores[text], distributions[text], style[text]
        text_calendar_scores, features = calendar_scores[text], calendar_features[text]
        vecmat(calendar_weights, features[0], features.shape[1], text_calendar_scores)
        if offsets[text, 0] == offsets[text + 1, 0]:
            for year in range(len(odds)):
                odds[year] = priors[year]
            continue
        for year in range(len(odds)):
            text_scores[year] += text_calendar_scores[np.uint64(calendars[year])]
            odds[year] = text_scores[year]
        convert_to_odds(odds)
        scale = np.float32(1) / compute_dot_product(odds, priors)
        for year in range(len(odds)):
            odds[year] *= priors[year] * scale
    for row in range(len(years)):
        text, column = years[row].text, years[row].year - first_year
        years[row].is_outlier = (
            0 <= column < style.shape[1]
            and style[text, column] < _MAX_OUTLIER_PRIOR
            and distributions[text, column] >= _MIN_OUTLIER_POSTERIOR
        )
