"""A log-linear model of the day of printing, given the year.

Each mention emits events, and each kind of event has a learned periodic curve over the lag in days
from the event to the day of printing. The model's normalizer depends on the year's calendar, and
so is evidence about the year: "hier mardi" and a dispatch of 12 March agree in one year of seven.
"""

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.dates import compute_weekday
from diachro_fast.kernels.events import append_event
from diachro_fast.kernels.intrinsics import stack_array
from diachro_fast.kernels.jit import RecordArray, jit_inline, jit_no_alloc, to_int64
from diachro_fast.kernels.linalg import (
    FloatArray,
    argmax,
    compute_dot_product,
    convert_to_odds,
    vector_sum,
)
from diachro_fast.kernels.mastheads import (
    FIRST_DAY,
    FIRST_MONTH,
    HAS_WEEKDAY,
    WITH_YEAR,
    score_year,
)
from diachro_fast.kernels.mentions import (
    CONTEXTS,
    DATELINE,
    MONTH_LENGTHS,
    OLD_DATELINE,
    REPUBLICAN_YEAR_COUNT,
    convert_republican_date,
    get_republican_year,
    is_leap_year,
)

MAX_DAY_COUNT = 366
"""The length of a vector over days. A curve has twice as many columns, with lag 0 in the middle."""

# The order is part of the model format. An event's kind is `form * CONTEXT_COUNT + context`, and
# its `year` field is an index: of a day in the year, of a day in the month, or of a weekday.
FORM_COUNT, CONTEXT_COUNT = 11, len(CONTEXTS)
DATE, FIRST_OF_MONTH, DATE_WITH_YEAR, WEEKDAY_MATCH, MONTH, MONTH_WITH_YEAR = range(6)
HEADING, MASTHEAD, DAY_OF_MONTH, WEEKDAY, WEEKDAY_WITH_DAY = range(6, FORM_COUNT)
MAX_MASTHEAD_EVENTS = 62

BEST_DAY_DTYPE = np.dtype(
    [("ordinal", np.int64), ("probability", np.float64), ("has_masthead", np.int64)], align=True
)
"""A day as a `date.toordinal`, its probability, and whether a masthead has a weekday."""

CALENDAR_COUNT, CALENDAR_FEATURE_COUNT = 14, 5
CALENDAR_YEARS = 2000 + np.array([1, 2, 3, 9, 10, 5, 6, 24, 8, 20, 4, 16, 0, 12])
"""A year of each calendar. The index is the weekday of 1 January, plus 7 in a leap year."""
MONTH_STARTS = np.cumsum([0, *MONTH_LENGTHS[:-1]]) - np.outer([1, 0], np.arange(13) > 2)
"""Shape (2, 13). The index of each month's first day, in a common year and in a leap year."""

# The events that are the same in every calendar, those that are not, and those of printed years.
_FIXED, _MOVABLE, _DATED = 1, 2, 4
_ALL_EVENTS = _FIXED | _MOVABLE | _DATED
_PADDED_DAY_COUNT = 7 * 54
_REPEAT_TABLE_SIZE = 509
# A dateline is old if another follows it within this many days. A later one may be misread.
_DATELINE_WINDOW = 12
_QUARTER_LENGTH = 91
_SATURATION_COUNT, _SATURATION_EXPONENT = 20.0, -0.35
_MASTHEAD_ODDS, _MIN_MASTHEAD_ODDS = 0.2, 0.5
# A masthead counts in full for any year whose score is within this margin of its best year's.
_YEAR_SCORE_MARGIN = 6.0
UNIFORM_WEIGHT = 0.01
_CALENDAR_FLOORS = (0.02, 0.2, 2.0)


@jit_no_alloc
def score_calendars(
    mentions: RecordArray,
    mastheads: RecordArray,
    offsets: NDArray[np.int64],
    misreadings: FloatArray,
    curves: FloatArray,
    events: RecordArray,
    features: FloatArray,
) -> None:
    """Rate each calendar by each text's dates that have no year, and annotate the mentions.

    A calendar's features are `log(floor + odds)` for each of three floors, which bound the
    influence of its likelihood, and two measures of the weekdays that are correct in it.

    Args:
        mentions: `MENTION_DTYPE`, shape (mentions,). Updated in place.
        mastheads: `MASTHEAD_DTYPE`, shape (mastheads,).
        offsets: Shape (texts + 1, 2). Each text's offsets into `mentions` and `mastheads`.
        misreadings: As for `read_mastheads`.
        curves: Shape (kinds, 2 * MAX_DAY_COUNT).
        events: A workspace of `EVENT_DTYPE`, with capacity for 2 for each mention of a text, and
            `MAX_MASTHEAD_EVENTS` for each masthead.
        features: Zeros, updated in place. Shape (texts, CALENDAR_FEATURE_COUNT, CALENDAR_COUNT).
    """
    score_buffer = stack_array(np.float32, MAX_DAY_COUNT)
    odds_buffer = stack_array(np.float32, MAX_DAY_COUNT)
    day_buffer = stack_array(np.float32, MAX_DAY_COUNT)
    weekday_scores = stack_array(np.float32, _PADDED_DAY_COUNT)
    weekday_odds = stack_array(np.float32, _PADDED_DAY_COUNT)
    for text in range(len(features)):
        text_mentions = mentions[offsets[text, 0] : offsets[text + 1, 0]]
        text_mastheads = mastheads[offsets[text, 1] : offsets[text + 1, 1]]
        if not len(text_mentions):
            continue
        _mark_old_datelines(text_mentions)
        has_weekday, has_year = _weigh_mentions(text_mentions)
        has_weekday |= len(text_mastheads) > 0
        likelihoods, matches = features[text, 0], features[text, -1]
        # Without a weekday the calendars are equal, and only the years need a leap year's days.
        for is_leap in range(not has_weekday, 2 if has_weekday | has_year else 0):
            day_count, year = 365 + is_leap, CALENDAR_YEARS[7 * is_leap]
            scores, odds = score_buffer[:day_count], odds_buffer[:day_count]
            sources = text_mentions, text_mastheads, misreadings
            count = _emit_events(*sources, year, to_int64(_FIXED), events)
            _score_days(events[:count], curves, year, scores, weekday_scores)
            for day in range(day_count):
                odds[day] = scores[day]
            log_scale = convert_to_odds(odds)
            if is_leap:
                _annotate_years(text_mentions, odds)
            if not has_weekday:
                break
            for day in range(_PADDED_DAY_COUNT):
                weekday_odds[day] = weekday_scores[day]
            log_scale += convert_to_odds(weekday_odds)
            for calendar in range(7 * is_leap, 7 * is_leap + 7):
                count = _emit_events(*sources, CALENDAR_YEARS[calendar], to_int64(_MOVABLE), events)
                # Without an event of its own, a calendar needs no new exponentials.
                total = compute_dot_product(odds, weekday_odds[calendar % 7 :])
                max_score = log_scale
                if count:
                    day_scores = day_buffer[:day_count]
                    shifted_scores = weekday_scores[calendar % 7 :]
                    for day in range(day_count):
                        day_scores[day] = scores[day] + shifted_scores[day]
                    _add_curves(events[:count], curves, day_scores, weekday_scores)
                    max_score = convert_to_odds(day_scores)
                    total = vector_sum(day_scores)
                likelihoods[calendar] = max_score + np.log(total / np.float32(day_count))
                for index in range(count):
                    is_match = events[index].kind // CONTEXT_COUNT == WEEKDAY_MATCH
                    matches[calendar] += is_match * events[index].weight
        if has_weekday:
            _complete_calendar_features(features[text])


@jit_inline
def _complete_calendar_features(features: FloatArray) -> None:
    """Fill `features`, whose first row has log-likelihoods and whose last has match weights."""
    convert_to_odds(features[0])
    scale, total_matches = CALENDAR_COUNT / vector_sum(features[0]), vector_sum(features[-1])
    for calendar in range(CALENDAR_COUNT):
        odds, matches = scale * features[0, calendar], features[-1, calendar]
        for index, floor in enumerate(_CALENDAR_FLOORS):
            features[index, calendar] = np.log(np.float32((floor + odds) / (floor + 1)))
        features[-2, calendar] = np.log(np.float32(1) + matches) if matches else 0
        features[-1, calendar] = 2 * matches / (total_matches + 1)


@jit_no_alloc
def compute_day_probabilities(
    mentions: RecordArray,
    mastheads: RecordArray,
    offsets: NDArray[np.int64],
    misreadings: FloatArray,
    curves: FloatArray,
    events: RecordArray,
    years: NDArray[np.int64],
    best_days: RecordArray,
    probabilities: FloatArray,
) -> None:
    """Write each text's distribution over the days of one year, and its likeliest day.

    Args:
        mentions: As `score_calendars` leaves them.
        mastheads: As for `score_calendars`.
        offsets: As for `score_calendars`.
        misreadings: As for `score_calendars`.
        curves: As for `score_calendars`.
        events: As for `score_calendars`.
        years: Shape (texts,).
        best_days: Output of `BEST_DAY_DTYPE`, shape (texts,).
        probabilities: Output, shape (texts, MAX_DAY_COUNT). A common year ends with a 0. With a
            single row, it is only a workspace.
    """
    weekday_scores = stack_array(np.float32, _PADDED_DAY_COUNT)
    for text in range(len(years)):
        text_mentions = mentions[offsets[text, 0] : offsets[text + 1, 0]]
        text_mastheads = mastheads[offsets[text, 1] : offsets[text + 1, 1]]
        year, best_day, row = years[text], best_days[text], min(text, len(probabilities) - 1)
        best_day.ordinal = best_day.probability = best_day.has_masthead = 0
        if not len(text_mentions) and len(probabilities) < len(years):
            continue
        probabilities[row, MAX_DAY_COUNT - 1] = 0
        scores = probabilities[row][: 365 + is_leap_year(year)]
        sources = text_mentions, text_mastheads, misreadings, year
        count = _emit_events(*sources, to_int64(_ALL_EVENTS), events)
        _score_days(events[:count], curves, year, scores, weekday_scores)
        shifted_scores = weekday_scores[compute_weekday(year, to_int64(1), to_int64(1)) :]
        for day in range(len(scores)):
            scores[day] += shifted_scores[day]
        convert_to_odds(scores)
        scale, floor = (1 - UNIFORM_WEIGHT) / vector_sum(scores), UNIFORM_WEIGHT / len(scores)
        for day in range(len(scores)):
            scores[day] = np.float32(scale) * scores[day] + np.float32(floor)
        day, past_years = argmax(scores), year - 1
        leap_day_count = past_years // 4 - past_years // 100 + past_years // 400
        best_day.ordinal, best_day.probability = (
            365 * past_years + leap_day_count + day + 1,
            scores[day],
        )
        for index in range(len(text_mastheads)):
            best_day.has_masthead |= text_mastheads[index].variant & HAS_WEEKDAY


@jit_no_alloc
def emit_day_events(
    mentions: RecordArray,
    mastheads: RecordArray,
    misreadings: FloatArray,
    year: int,
    events: RecordArray,
) -> int:
    """Write the events that `compute_day_probabilities` sums for one text, and return their number.

    An event's `text` is the first token of its mention or masthead.
    """
    return _emit_events(mentions, mastheads, misreadings, year, to_int64(_ALL_EVENTS), events)


@jit_inline
def _emit_events(
    mentions: RecordArray,
    mastheads: RecordArray,
    misreadings: FloatArray,
    year: int,
    selection: int,
    events: RecordArray,
) -> int:
    """Write the `selection` of one text's events in `year`, and return their number."""
    month_starts, count = MONTH_STARTS[to_int64(is_leap_year(year))], to_int64(0)
    first_weekday = compute_weekday(year, to_int64(1), to_int64(1))
    for index in range(len(mentions)):
        mention = mentions[index]
        month, day, weekday = mention.month, mention.day, mention.weekday
        if (selection == _MOVABLE) & ((weekday == 0) | (month == 0)):
            continue
        printed_year = mention.year
        if month > 12:
            republican_year = get_republican_year(year, month, day)
            if not 0 < republican_year <= REPUBLICAN_YEAR_COUNT:
                continue
            _, month, day = convert_republican_date(republican_year, month, day)
        # The curves are periodic, so the days around the new year also count for the other year.
        nearest_year = printed_year + ((month == 12) & (day > 20)) - ((month == 1) & (0 < day < 10))
        is_current = (selection & _DATED > 0) & ((printed_year == year) | (nearest_year == year))
        if (printed_year > 0) & (not is_current):
            continue
        anchor = month_starts[month] + (day - 1 if day else 14)
        form = second_form = -1
        second_anchor = weekday - 1
        if month == 0:
            form, anchor = DAY_OF_MONTH if day else -1, day - 1
            second_form = (WEEKDAY_WITH_DAY if day else WEEKDAY) if weekday else -1
        elif day == 0:
            form = MONTH_WITH_YEAR if printed_year else MONTH
        else:
            form = DATE_WITH_YEAR if printed_year else FIRST_OF_MONTH if day == 1 else DATE
            exists = (month != 2) | (day < 29) | is_leap_year(year)
            if exists & ((first_weekday + anchor) % 7 + 1 == weekday):
                second_form, second_anchor = WEEKDAY_MATCH, anchor
        for event_form, event_anchor in ((form, anchor), (second_form, second_anchor)):
            if event_form >= 0 and selection & (
                _MOVABLE if event_form == WEEKDAY_MATCH else _FIXED
            ):
                kind = event_form * CONTEXT_COUNT + mention.context
                count = append_event(
                    events, count, mention.start, kind, event_anchor, mention.weight
                )

    for index in range(len(mastheads) if selection & _MOVABLE else 0):
        masthead, scale = mastheads[index], _MASTHEAD_ODDS
        if not selection & _DATED:
            # A weekday that is correct in its own year votes for no other.
            if masthead.is_verified or not masthead.variant & HAS_WEEKDAY:
                continue
        elif masthead.variant >= WITH_YEAR:
            deficit = masthead.max_year_score - score_year(masthead, year, misreadings)
            scale *= np.exp(min(_YEAR_SCORE_MARGIN - deficit, 0.0))
        odds, form = masthead.odds, MASTHEAD if masthead.is_of_issue else HEADING
        kind = form * CONTEXT_COUNT + masthead.variant
        max_count = count + MAX_MASTHEAD_EVENTS
        for month in range(1, 13):
            month_odds = scale * odds[FIRST_MONTH + month - 1]
            day_count = MONTH_LENGTHS[month] - ((month == 2) & (not is_leap_year(year)))
            for day in range(day_count if month_odds > 0.1 * scale else 0):
                anchor = month_starts[month] + day
                day_odds = month_odds * odds[FIRST_DAY + day] * odds[(first_weekday + anchor) % 7]
                anchor -= masthead.day_shift
                if (day_odds > _MIN_MASTHEAD_ODDS) & (anchor >= 0) & (count < max_count):
                    weight = np.log(1 + day_odds)
                    count = append_event(events, count, masthead.start, kind, anchor, weight)
    return count


@jit_inline
def _add_curves(
    events: RecordArray, curves: FloatArray, scores: FloatArray, periodic_scores: FloatArray
) -> None:
    """Add `events` to `scores` by day, or to `periodic_scores`: 31 days, then 7 weekdays."""
    for index in range(len(events)):
        event = events[index]
        form, curve = event.kind // CONTEXT_COUNT, curves[event.kind]
        if HEADING <= form <= MASTHEAD:
            scores[event.year] += event.weight * curve[MAX_DAY_COUNT]
            continue
        target = scores
        if form > MASTHEAD:
            target = periodic_scores[:31] if form == DAY_OF_MONTH else periodic_scores[31:38]
        window, weight = curve[MAX_DAY_COUNT - event.year :], event.weight
        for day in range(len(target)):
            target[day] += weight * window[day]


@jit_inline
def _score_days(
    events: RecordArray,
    curves: FloatArray,
    year: int,
    scores: FloatArray,
    weekday_scores: FloatArray,
) -> None:
    """Write the `scores` of the days of `year`, and apart from them those of 54 weeks."""
    periodic_scores = stack_array(np.float32, 38)
    for index in range(len(periodic_scores)):
        periodic_scores[index] = 0
    for day in range(len(scores)):
        scores[day] = 0
    _add_curves(events, curves, scores, periodic_scores)
    for month in range(1, 13):
        month_scores = scores[MONTH_STARTS[to_int64(is_leap_year(year)), month] :]
        for day in range(MONTH_LENGTHS[month] - ((month == 2) & (not is_leap_year(year)))):
            month_scores[day] += periodic_scores[day]
    for week in range(0, len(weekday_scores), 7):
        for weekday in range(7):
            weekday_scores[week + weekday] = periodic_scores[31 + weekday]


@jit_inline
def _mark_old_datelines(mentions: RecordArray) -> None:
    """Change the context of all but the latest datelines: only those tell the day of printing."""
    is_old = stack_array(np.uint8, MAX_DAY_COUNT)
    for day in range(MAX_DAY_COUNT):
        is_old[day] = 0
    for is_marking in range(2):
        for index in range(len(mentions)):
            mention = mentions[index]
            if (mention.context != DATELINE) | (mention.day == 0) | (not 0 < mention.month <= 12):
                continue
            day = MONTH_STARTS[1, mention.month] + mention.day - 1
            if not is_marking:
                for earlier_day in range(day - _DATELINE_WINDOW, day):
                    is_old[earlier_day] = 1  # A negative index is a day of December.
            elif is_old[day]:
                mention.context = OLD_DATELINE


@jit_inline
def _weigh_mentions(mentions: RecordArray) -> tuple[bool, bool]:
    """Discount repeated or numerous `mentions`. Return whether any has a weekday, and a year."""
    repeat_counts = stack_array(np.uint16, _REPEAT_TABLE_SIZE)
    for index in range(_REPEAT_TABLE_SIZE):
        repeat_counts[index] = 0
    scale = (1 + len(mentions) / _SATURATION_COUNT) ** _SATURATION_EXPONENT
    has_weekday = has_year = False
    for index in range(len(mentions)):
        mention = mentions[index]
        key = ((mention.year * 25 + mention.month) * 32 + mention.day) * 8 + mention.weekday
        slot = (key * CONTEXT_COUNT + mention.context) % _REPEAT_TABLE_SIZE
        repeat_counts[slot] = min(repeat_counts[slot] + 1, 0xFFFF)
        mention.weight, mention.support, mention.season = scale / repeat_counts[slot], 0.0, 0.0
        has_weekday |= mention.weekday > 0
        has_year |= mention.year > 0
    return has_weekday, has_year


@jit_inline
def _annotate_years(mentions: RecordArray, odds: FloatArray) -> None:
    """Set the `support` and the `season` of `mentions`, from the `odds` of a leap year's days."""
    total = vector_sum(odds)
    season = (vector_sum(odds[-_QUARTER_LENGTH:]) - vector_sum(odds[:_QUARTER_LENGTH])) / total
    for index in range(len(mentions)):
        mention = mentions[index]
        mention.season = season
        if (mention.year > 0) & (mention.day > 0):
            day = MONTH_STARTS[1, mention.month] + mention.day - 1
            day_odds = max(odds[day], odds[(day + 1) % MAX_DAY_COUNT])
            mention.support = np.log(np.float32(MAX_DAY_COUNT) * day_odds / total)
