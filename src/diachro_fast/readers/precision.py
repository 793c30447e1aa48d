"""Catalogue dates at their own precision: a day, a month, a run of either, or only years.

`periods` decides whether a date is understood, and which years it covers. This module narrows those
years to the days and months that the date states. A form that it does not know keeps its years.
"""

import calendar
import datetime
import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from typing import NamedTuple, Self

from diachro_fast.readers.periods import (
    MONTH_NAMES,
    REPUBLICAN_DATE,
    REPUBLICAN_MONTHS,
    SEASON_NAME,
    Period,
    find_pattern_index,
    interpret_date,
    parse_number,
)

_REPUBLICAN_EPOCH = datetime.date(1792, 9, 22)
_REPUBLICAN_MONTH_LENGTH = 30
# A catalogue's order of day and month is known if this many times more dates prove it than not.
_MIN_ORDER_RATIO = 10

_TIME = re.compile(r"[t ]\d\d?:\d\d\S*")
_YEAR = re.compile(r"\d{4}")
_NUMERIC_DATE = re.compile(
    r"(?<!\d)(?:(?P<year>\d{4})(?P<separator>[-/. ]?)(?P<month>\d\d?)(?P=separator)(?P<day>\d\d?)"
    r"|(?P<lead>\d\d?) ?(?P<inner>[-/. ]) ?(?P<middle>\d\d?|[ivx]+) ?[-/. ] ?(?P<final>\d{4})"
    r"|(?P<year_of_month>\d{4})[-/.](?P<month_after>\d\d?)(?!x)"
    r"|(?P<month_before>\d\d?) ?[-/. ] ?(?P<year_after>\d{4}))(?!\d)"
)
_MONTH_NAME = re.compile(rf"(?<![a-z])(?:{'|'.join(MONTH_NAMES)})(?![a-z])")
_DAY_NUMBER = re.compile(r"(?<!\d)\d\d?(?!\d|bre)")
_SEASON_NAME = re.compile(rf"\b{SEASON_NAME}\b")
_REPUBLICAN_DATE = re.compile(REPUBLICAN_DATE)


class DayRange(NamedTuple):
    """An inclusive range of days. `str` formats it in EDTF, by months if it is whole months."""

    first: datetime.date
    last: datetime.date

    @classmethod
    def from_years(cls, first_year: int, last_year: int) -> Self:
        """Return all the days from `first_year` to `last_year`."""
        return cls(datetime.date(first_year, 1, 1), datetime.date(last_year, 12, 31))

    @classmethod
    def from_iso(cls, date: str) -> Self:
        """Return the days of YYYY, YYYY-MM or YYYY-MM-DD."""
        year, *parts = map(int, date.split("-"))
        if not parts:
            return cls.from_years(year, year)
        month, *day = parts
        first, last = day * 2 or (1, calendar.monthrange(year, month)[1])
        return cls(datetime.date(year, month, first), datetime.date(year, month, last))

    def __str__(self) -> str:
        length = len("YYYY-MM") if self.is_whole_months else None
        return "/".join(dict.fromkeys(day.isoformat()[:length] for day in self))

    @property
    def is_whole_months(self) -> bool:
        """Whether it starts on the first day of a month and ends on the last day of one."""
        return self.first.day == 1 == (self.last + datetime.timedelta(1)).day

    def has_overlap(self, other: DayRange) -> bool:
        """Return whether it shares a day with `other`."""
        return self.first <= other.last and other.first <= self.last


class StatedDate(NamedTuple):
    """A catalogue date. `str` formats it in EDTF, with two readings as a set: `[A,B]`.

    Attributes:
        period: The years that it covers.
        readings: The days that it covers: none if it states only years or is approximate, and two
            if the order of its day and month is unknown, as in 01/02/1901.
        is_impossible: Whether it states a day that does not exist, such as 31 February.
    """

    period: Period
    readings: tuple[DayRange, ...] = ()
    is_impossible: bool = False

    def __str__(self) -> str:
        if len(self.readings) > 1:
            return f"[{','.join(sorted(str(days).replace('/', '..') for days in self.readings))}]"
        return str(self.readings[0] if self.readings else self.period)

    @property
    def day(self) -> datetime.date | None:
        """The day, if it states exactly one."""
        match self.readings:
            case [(first, last)] if first == last:
                return first
        return None

    @property
    def days(self) -> DayRange:
        """The days of its first reading, or else of its years."""
        return self.readings[0] if self.readings else DayRange.from_years(*self.period[:2])

    def has_overlap(self, other: StatedDate) -> bool:
        """Return whether it can be the same day as `other`."""
        pairs = product(self.readings or [self.days], other.readings or [other.days])
        return any(days.has_overlap(other_days) for days, other_days in pairs)


class _Point(NamedTuple):
    """One end of a date, as written. A `day` of 0 stands for the whole month."""

    year: int
    month: int
    day: int = 0


@lru_cache(maxsize=100_000)
def parse_stated_date(date: str, is_day_first: bool | None = None) -> StatedDate | None:
    """Return the catalogue `date` at its own precision, or None if it says that there is no date.

    Args:
        date: Any date that `parse_period` accepts.
        is_day_first: Whether 01/02/1901 is in February, or None to return both readings. With
            dots or a Roman month, the day always comes first.

    Raises:
        DateParseError: If `parse_period` rejects `date`.
    """
    period, text = interpret_date(date)
    if period is None:
        return None
    if period.is_approximate:
        return StatedDate(period)
    text = _TIME.sub("", text)
    if days := _read_republican_days(text):
        is_within = period.first <= days.first.year and days.last.year <= period.last
        return StatedDate(period, (days,) if is_within else ())
    candidates = [
        (first, last)
        for first, last in _list_end_points(text, is_day_first)
        if (first.year, last.year) == (period.first, period.last) and first.month and last.month
    ]
    ranges = [days for first, last in candidates if (days := _make_range(first, last))]
    readings = tuple(dict.fromkeys(days for days in ranges if days.first <= days.last))
    states_day = any(first.day for first, _ in candidates)
    return StatedDate(period, readings, is_impossible=states_day and not ranges)


def infer_day_order(dates: Iterable[str]) -> bool | None:
    """Return whether `dates` put the day before the month, or None if they do not show it.

    Only a date such as 25/03/1901 or 03/25/1901 shows it.
    """
    day_first_count = month_first_count = 0
    for date in dates:
        if (match := _NUMERIC_DATE.match(date)) and _has_either_order(match):
            day_first_count += int(match["lead"]) > 12 >= int(match["middle"])
            month_first_count += int(match["middle"]) > 12 >= int(match["lead"])
    if day_first_count > _MIN_ORDER_RATIO * month_first_count:
        return True
    return False if month_first_count > _MIN_ORDER_RATIO * day_first_count else None


def _list_end_points(text: str, is_day_first: bool | None) -> list[tuple[_Point, _Point]]:
    """Return the first and last point of each reading of the Gregorian date `text`."""
    years = list(map(int, _YEAR.findall(text)))
    if names := _MONTH_NAME.findall(text):
        if not years or _SEASON_NAME.search(text):
            return []
        months = [find_pattern_index(MONTH_NAMES, name) + 1 for name in names]
        days = list(map(int, _DAY_NUMBER.findall(text)))
        if len(months) < len(set(years)):
            return []
        days = days if len(days) >= len(months) else [0]
        return [(_Point(years[0], months[0], days[0]), _Point(years[-1], months[-1], days[-1]))]
    matches = list(_NUMERIC_DATE.finditer(text))
    if not matches or re.search(r"\d{4}", _NUMERIC_DATE.sub("", text)):
        return []
    return [
        (_read_numeric_date(matches[0], order), _read_numeric_date(matches[-1], order))
        for order in ((True, False) if is_day_first is None else (is_day_first,))
    ]


def _has_either_order(match: re.Match[str]) -> bool:
    return match["lead"] is not None and match["middle"].isdigit() and match["inner"] != "."


def _read_numeric_date(match: re.Match[str], is_day_first: bool) -> _Point:
    if match["year"]:
        return _Point(int(match["year"]), int(match["month"]), int(match["day"]))
    if match["year_of_month"]:
        return _Point(int(match["year_of_month"]), int(match["month_after"]))
    if match["year_after"]:
        return _Point(int(match["year_after"]), int(match["month_before"]))
    day, month = int(match["lead"]), parse_number(match["middle"])
    if month > 12 or (_has_either_order(match) and not is_day_first and day <= 12):
        day, month = month, day
    return _Point(int(match["final"]), month, day)


def _make_range(first: _Point, last: _Point) -> DayRange | None:
    """Return the days from `first` to `last`, or None if either does not exist."""
    try:
        last_day = last.day or calendar.monthrange(last.year, last.month)[1]
        return DayRange(
            datetime.date(first.year, first.month, first.day or 1),
            datetime.date(last.year, last.month, last_day),
        )
    except ValueError:
        return None


def _read_republican_days(text: str) -> DayRange | None:
    """Return the days of `text` if it has a single Republican day, month or run of months."""
    matches = list(_REPUBLICAN_DATE.finditer(text))
    if len(matches) != 1 or not (match := matches[0])["month"] or match["last_year"]:
        return None
    if _DAY_NUMBER.search(text, 0, match.start()) or match["day"] == "0":
        return None
    year = parse_number(match["year"])
    # The years III, VII and XI had 366 days.
    start, stop = (365 * (number - 1) + number // 4 for number in (year, year + 1))
    first, last = (
        start + _REPUBLICAN_MONTH_LENGTH * find_pattern_index(REPUBLICAN_MONTHS, month)
        for month in (match["first_month"] or match["month"], match["month"])
    )
    if match["day"] and not match["first_month"]:
        first = last = last + int(match["day"]) - 1
    else:
        last = min(last + _REPUBLICAN_MONTH_LENGTH, stop) - 1
    days = DayRange(*(_REPUBLICAN_EPOCH + datetime.timedelta(offset) for offset in (first, last)))
    return days if first <= last else None
