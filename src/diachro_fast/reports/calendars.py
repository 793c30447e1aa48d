"""Calendars of the likely days of an estimate, for a page or a terminal."""

import calendar
import datetime
from collections.abc import Mapping
from typing import NamedTuple

from diachro_fast.estimate import Estimate

MIN_LABELED_PROBABILITY = 0.01
"""A calendar prints the probability of a day only from this value."""
WEEKDAY_NAMES = tuple(day.name.title() for day in calendar.Day)
"""In English, whatever the locale, from Monday."""

_MAX_LIKELY_MONTHS = 3
_CANDIDATE_DAY_COUNT = 20
_TERMINAL_CELL_WIDTH = 9


class CalendarDay(NamedTuple):
    """A `date`, its `probability`, and a `label` if a record states it, such as "catalogue"."""

    date: datetime.date
    probability: float
    label: str | None


class CalendarMonth(NamedTuple):
    """A month's `title`, its `probability`, and its `weeks` of seven days, padded with None."""

    title: str
    probability: float
    weeks: list[list[CalendarDay | None]]


def build_calendar(estimate: Estimate, labels: Mapping[datetime.date, str]) -> list[CalendarMonth]:
    """Return the month of `estimate.day`, those of the other likely days, and those of `labels`.

    The list is empty if `estimate` has no day.
    """
    if estimate.day is None:
        return []
    likely_days = [datetime.date.fromisoformat(estimate.day)]
    likely_days += (
        day
        for day, probability in estimate.list_likely_days(_CANDIDATE_DAY_COUNT)
        if probability >= MIN_LABELED_PROBABILITY
    )
    likely_months = list(dict.fromkeys((day.year, day.month) for day in likely_days))
    months = likely_months[:_MAX_LIKELY_MONTHS] + [(day.year, day.month) for day in labels]
    return [_build_month(estimate, year, month, labels) for year, month in dict.fromkeys(months)]


def format_day(day: datetime.date) -> str:
    """Return `day` in words, such as "Tuesday 12 November 1901"."""
    return f"{WEEKDAY_NAMES[day.weekday()]} {day.day} {_format_month(day.year, day.month)}"


def render_terminal_month(month: CalendarMonth) -> list[str]:
    """Return the lines of `month`. A labeled day is in brackets."""

    def format_cell(day: CalendarDay | None) -> str:
        if day is None:
            return ""
        number = f"[{day.date.day}]" if day.label else f"{day.date.day} "
        is_likely = day.probability >= MIN_LABELED_PROBABILITY
        return f"{number:>4}" + f"{day.probability:.0%}" * is_likely

    rows = [[name[:3] for name in WEEKDAY_NAMES], *(map(format_cell, week) for week in month.weeks)]
    return ["".join(f"{cell:<{_TERMINAL_CELL_WIDTH}}" for cell in row).rstrip() for row in rows]


def _build_month(
    estimate: Estimate, year: int, month: int, labels: Mapping[datetime.date, str]
) -> CalendarMonth:
    weeks = [
        [
            CalendarDay(day, estimate.compute_probability(day, day), labels.get(day))
            if day.month == month
            else None
            for day in week
        ]
        for week in calendar.Calendar().monthdatescalendar(year, month)
    ]
    probability = sum(day.probability for week in weeks for day in week if day)
    return CalendarMonth(_format_month(year, month), probability, weeks)


def _format_month(year: int, month: int) -> str:
    return f"{calendar.Month(month).name.title()} {year}"
