"""Year events: evidence that is anchored to a year, such as a birth or a printed date.

The `emit_*` kernels turn mentions into events. `add_lag_curves` scores an event with a learned
function of the lag, which is the year of printing minus the event's year.
"""

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels import dates
from diachro_fast.kernels.dates import compute_weekday
from diachro_fast.kernels.intrinsics import stack_array
from diachro_fast.kernels.jit import RecordArray, jit_inline, jit_no_alloc, to_int64
from diachro_fast.kernels.linalg import FloatArray

EVENT_DTYPE = np.dtype(
    [("text", np.int64), ("kind", np.int64), ("year", np.int64), ("weight", np.float32)], align=True
)
"""One event. `text` is an index in the batch, and `kind` the index of a lag curve."""

# The order of both lists of kinds is part of the model format.
PERSON_EVENT_KINDS = ("birth", "birth, French", "death", "death, French")
BIRTH, DEATH = 0, 2
"""Add 1 for a French person."""
DATE_EVENT_KINDS = (
    *dates.MENTION_KINDS,
    "latest year",
    "latest date",
    "fraction of the dates",
    "matching weekdays",
    "fraction of matching weekdays",
    "matching weekdays in January and February",
)
(
    LATEST_YEAR,
    LATEST_DATE,
    DATE_FRACTION,
    WEEKDAY_MATCHES,
    WEEKDAY_FRACTION,
    EARLY_WEEKDAY_MATCHES,
) = range(len(dates.MENTION_KINDS), len(DATE_EVENT_KINDS))

# A printed year further than this beyond the model's span is ignored.
_MAX_YEARS_AFTER_SPAN = 10
_SATURATION_WEIGHT = 60.0
_SATURATION_EXPONENT = 0.65
# A common year and a leap year for each weekday of 1 January.
_CALENDAR_COUNT = 14


@jit_inline
def append_event(
    events: RecordArray, count: int, text: int, kind: int, year: int, weight: float
) -> int:
    """Write an event at index `count`, and return the new number of events."""
    event = events[count]
    event.text, event.kind, event.year, event.weight = text, kind, year, weight
    return count + 1


@jit_inline
def _compute_saturation_factor(total_weight: float) -> float:
    """Discount each event of a text that has many, such as a page of history."""
    capped_weight = total_weight if total_weight < _SATURATION_WEIGHT else _SATURATION_WEIGHT
    return capped_weight**_SATURATION_EXPONENT / total_weight


@jit_no_alloc
def emit_person_events(
    text_indices: NDArray[np.int64],
    person_ids: NDArray[np.int64],
    births: NDArray[np.int16],
    deaths: NDArray[np.int16],
    is_french: NDArray[np.bool_],
    events: RecordArray,
) -> int:
    """Write a birth and, if it is known, a death for each person named, and return their number.

    Args:
        text_indices: Shape (matches,), ascending.
        person_ids: Shape (matches,), distinct within a text.
        births: Shape (people,).
        deaths: Shape (people,). 0 if unknown.
        is_french: Shape (people,).
        events: Output of `EVENT_DTYPE`, shape (2 * matches,).
    """
    start = count = 0
    while start < len(text_indices):
        text, stop = text_indices[start], start
        while stop < len(text_indices) and text_indices[stop] == text:
            stop += 1
        weight = _compute_saturation_factor(np.float64(stop - start))
        for index in range(start, stop):
            person = person_ids[index]
            birth, death = to_int64(births[person]), to_int64(deaths[person])
            count = append_event(events, count, text, BIRTH + is_french[person], birth, weight)
            if death > 0:
                count = append_event(events, count, text, DEATH + is_french[person], death, weight)
        start = stop
    return count


@jit_no_alloc
def emit_year_events(
    mentions: RecordArray, novelty_ratios: FloatArray, last_year: int, events: RecordArray
) -> int:
    """Write the events of the printed years, and return their number.

    Equal mentions make one event, whose weight grows with the logarithm of their number.

    Args:
        mentions: `YEAR_MENTION_DTYPE`, shape (mentions,), sorted by text, year and kind.
        novelty_ratios: Shape (texts,). They discount the mentions of repeated passages.
        last_year: The last year of the model's span.
        events: Output of `EVENT_DTYPE`, shape (4 * mentions,).
    """
    index = count = 0
    while index < len(mentions):
        text, first_event = mentions[index].text, count
        total_weight = date_weight = 0.0
        latest_year = latest_date = 0
        while index < len(mentions) and mentions[index].text == text:
            start = index
            year, kind = to_int64(mentions[start].year), to_int64(mentions[start].kind)
            while index < len(mentions):
                mention = mentions[index]
                if (mention.text != text) | (mention.year != year) | (mention.kind != kind):
                    break
                index += 1
            if year > last_year + _MAX_YEARS_AFTER_SPAN:
                continue
            frequency = (index - start) * novelty_ratios[text]
            weight = np.log2(1 + frequency) if frequency > 1 else 1.0
            count = append_event(events, count, text, kind, year, weight)
            total_weight += weight
            if (kind > dates.AMONG_NUMBERS) & (kind != dates.MISREAD_YEAR):
                latest_year = year
            if (kind >= dates.MONTH_AND_YEAR) & (kind != dates.MISREAD_YEAR):
                count = append_event(events, count, text, to_int64(DATE_FRACTION), year, weight)
                latest_date, date_weight = year, date_weight + weight
        saturation_factor = _compute_saturation_factor(total_weight)
        for event_index in range(first_event, count):
            event = events[event_index]
            event.weight *= 1 / date_weight if event.kind == DATE_FRACTION else saturation_factor
        for kind, year in ((LATEST_YEAR, latest_year), (LATEST_DATE, latest_date)):
            if year:
                count = append_event(events, count, text, kind, year, 1.0)
    return count


@jit_no_alloc
def emit_weekday_events(
    mentions: RecordArray,
    first_year: int,
    calendars: NDArray[np.int64],
    count: int,
    events: RecordArray,
) -> int:
    """Append events for each year in which some of a text's dates fall on their printed weekday.

    Args:
        mentions: `WEEKDAY_MENTION_DTYPE`, shape (mentions,), sorted by text and then by date.
        first_year: The first year of the model's span.
        calendars: Shape (years,). The weekday of each year's 1 January, plus 7 in a leap year.
        count: The number of events that `events` already holds.
        events: Output of `EVENT_DTYPE`, with capacity for 3 more for each year and text.

    Returns:
        The new number of events.
    """
    match_counts = stack_array(np.int64, _CALENDAR_COUNT)
    # A December issue announces next year's events, so January and February are also counted apart.
    early_match_counts = stack_array(np.int64, _CALENDAR_COUNT)
    index = 0
    while index < len(mentions):
        text, date_count = mentions[index].text, 0
        for calendar in range(_CALENDAR_COUNT):
            match_counts[calendar] = early_match_counts[calendar] = 0
        weekday = month = day = 0
        while index < len(mentions) and mentions[index].text == text:
            date = mentions[index]
            index += 1
            if (date.weekday == weekday) & (date.month == month) & (date.day == day):
                continue
            weekday, month, day = to_int64(date.weekday), to_int64(date.month), to_int64(date.day)
            # 2001 is a common year that began on a Monday.
            common_calendar = (weekday - compute_weekday(to_int64(2001), month, day)) % 7
            for calendar in (common_calendar, 7 + (common_calendar - (month > 2)) % 7):
                match_counts[calendar] += 1
                early_match_counts[calendar] += month <= 2
            date_count += 1
        for year_index in range(len(calendars)):
            match_count = match_counts[calendars[year_index]]
            early_count = early_match_counts[calendars[year_index]]
            kind_count = 2 * (match_count > 0) + (early_count > 0)
            for kind in range(WEEKDAY_MATCHES, WEEKDAY_MATCHES + kind_count):
                frequency = early_count if kind == EARLY_WEEKDAY_MATCHES else match_count
                is_fraction = kind == WEEKDAY_FRACTION
                weight = match_count / date_count if is_fraction else np.log2(1.0 + frequency)
                count = append_event(events, count, text, kind, first_year + year_index, weight)
    return count


@jit_inline
def _clamp_column(column: int, max_column: int) -> int:
    return min(max(column, 0), max_column)


@jit_no_alloc
def add_lag_curves(
    events: RecordArray, origin: int, curves: FloatArray, scores: FloatArray
) -> None:
    """Add to each event's text a window of its kind's curve, times its weight.

    Args:
        events: `EVENT_DTYPE`, shape (events,).
        origin: The window of an event starts at column `origin - event.year`, clamped to the curve.
        curves: Shape (kinds, lags).
        scores: Updated in place, shape (texts, years).
    """
    max_column = curves.shape[1] - scores.shape[1]
    for index in range(len(events)):
        event = events[index]
        text_scores, weight = scores[event.text], event.weight
        window = curves[event.kind][_clamp_column(origin - event.year, max_column) :]
        for year in range(len(text_scores)):
            text_scores[year] += weight * window[year]


@jit_no_alloc
def accumulate_curve_gradients(
    events: RecordArray, origin: int, score_gradients: FloatArray, curve_gradients: FloatArray
) -> None:
    """Backpropagate through `add_lag_curves`, from the scores to the curves.

    Args:
        events: `EVENT_DTYPE`, shape (events,).
        origin: As for `add_lag_curves`.
        score_gradients: Shape (texts, years).
        curve_gradients: Updated in place, shape (kinds, lags).
    """
    max_column = curve_gradients.shape[1] - score_gradients.shape[1]
    for index in range(len(events)):
        event = events[index]
        gradients, weight = score_gradients[event.text], event.weight
        window = curve_gradients[event.kind][_clamp_column(origin - event.year, max_column) :]
        for year in range(len(gradients)):
            window[year] += weight * gradients[year]
