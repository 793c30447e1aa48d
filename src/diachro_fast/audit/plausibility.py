"""How plausible a catalogue date is for an estimate, and which slip could explain a wrong one."""

import datetime
from collections.abc import Iterator
from enum import StrEnum
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from diachro_fast.estimate import Estimate
from diachro_fast.readers.periods import Period
from diachro_fast.readers.precision import DayRange, StatedDate

IMPLAUSIBLE_THRESHOLD = 0.01
"""A date whose plausibility is below this is implausible."""
DOUBTFUL_THRESHOLD = 0.1
"""A date whose plausibility is below this is a *suspect*: doubtful at best."""

# How far "vers 1850" or "1850?" extends on each side.
_APPROXIMATE_RADIUS_YEARS = 5
# The probability of a slip falls as this power of its size, in years or in days.
_YEAR_SLIP_EXPONENT, _DAY_SLIP_EXPONENT = 1.5, 1.0
# A wrong year is seldom centuries off, so a random one is drawn from at most this many.
_MAX_RANDOM_YEAR_COUNT = 175
_MIN_SLIP_PROBABILITY = 1e-12
_LEAP_DAY_INDEX = 59
# A corrected date must have this fraction of the probability of the likeliest date,
_MIN_CORRECTION_RATIO = 0.3
# and this fraction of the probability of all the corrections.
_MIN_CORRECTION_FRACTION = 0.7


class Slip(StrEnum):
    """The values of the `slip` column."""

    DAY_AND_MONTH_SWAPPED = "day and month swapped"
    WRONG_DIGIT = "one wrong digit"
    DIGITS_TRANSPOSED = "two digits transposed"
    DATES_EXCHANGED = "dates exchanged"


class Correction(NamedTuple):
    """An ISO `date` that fits the text, and the `slip` that turns it into the stated one."""

    slip: Slip
    date: str


class _Odds(NamedTuple):
    """The odds that a year or a day is right, against a random one and against a slip."""

    random_date: float
    slip: float

    def select_odds(self) -> float:
        """Return the lower odds if a slip makes the date suspect, and otherwise `random_date`.

        A right date is often next to the estimate. If it is not suspect, it must not rank before a
        date that is far from the estimate of a vague text.
        """
        is_suspect = self.slip < DOUBTFUL_THRESHOLD / (1 - DOUBTFUL_THRESHOLD)
        return min(self) if is_suspect else self.random_date


def compute_plausibility(stated: StatedDate, estimate: Estimate) -> float:
    """Return the probability, from even odds, that `stated` is right, to 3 significant digits.

    The odds are a likelihood ratio, which is the most powerful test against a given kind of error.
    The kinds are a random year, a slip of some years and, if both `stated` and `estimate` are more
    precise than a year, a random day and a slip of some days. The lowest odds decide. A range
    counts as its likeliest part, and an ambiguous date as its better reading.
    """
    if stated.is_impossible:
        return 0.0
    if stated.readings:
        odds = max(_compute_range_odds(days, estimate) for days in stated.readings)
    else:
        odds = _compute_year_odds(stated.period, estimate).select_odds()
    return float(f"{odds / (1 + odds):.3g}")


def find_correction(stated: StatedDate, estimate: Estimate) -> Correction | None:
    """Return the one likely date that a single slip turns into `stated`, if there is one."""
    date = str(stated)
    if not (date.replace("-", "").isdigit() and estimate.year):
        return None
    is_day_uncertain = (estimate.day_probability or 0) < _MIN_CORRECTION_RATIO
    if estimate.day is None or (is_day_uncertain and int(date[:4]) != estimate.year):
        # The text does not settle the day, so only the year can be corrected.
        variants = [(slip, year + date[4:]) for slip, year in _iter_variants(date[:4])]
        variants = [(slip, variant) for slip, variant in variants if _is_valid(variant)]
        probabilities = [_compute_probability(variant[:4], estimate) for _, variant in variants]
        best_probability = float(estimate.distribution.max())
    else:
        variants = [(slip, variant) for slip, variant in _iter_variants(date) if _is_valid(variant)]
        probabilities = [_compute_probability(variant, estimate) for _, variant in variants]
        best_probability = _compute_probability(estimate.day[: len(date)], estimate)
    probability = max(probabilities, default=0)
    is_likely = probability >= _MIN_CORRECTION_RATIO * best_probability
    if is_likely and probability > _MIN_CORRECTION_FRACTION * sum(probabilities):
        return Correction(*variants[probabilities.index(probability)])
    return None


def _compute_year_odds(period: Period, estimate: Estimate) -> _Odds:
    """A year beyond the span counts as its nearest end, where the model dates a text from there."""
    radius = _APPROXIMATE_RADIUS_YEARS if period.is_approximate else 0
    start, year_count = estimate.years.start, len(estimate.years)
    first_index = min(max(period.first - radius - start, 0), year_count - 1)
    last_index = max(period.last + radius - start, 0)
    index = first_index + int(estimate.distribution[first_index : last_index + 1].argmax())
    random_odds, slip = _compute_odds(estimate.distribution, index, _YEAR_SLIP_EXPONENT)
    return _Odds(random_odds * min(_MAX_RANDOM_YEAR_COUNT / year_count, 1), slip)


def _compute_range_odds(days: DayRange, estimate: Estimate) -> float:
    first_year, last_year = days.first.year, days.last.year
    odds = [_compute_day_odds(days, year, estimate) for year in {first_year, last_year}]
    if last_year - first_year > 1:
        odds.append(
            _compute_year_odds(Period(first_year + 1, last_year - 1), estimate).select_odds()
        )
    return max(odds)


def _compute_day_odds(days: DayRange, year: int, estimate: Estimate) -> float:
    """Return the lowest odds of the likeliest of `days` in `year`."""
    random_odds, slip_odds = _compute_year_odds(Period(year, year), estimate)
    if not (estimate.year and estimate.day_distribution and year in estimate.years):
        return _Odds(random_odds, slip_odds).select_odds()
    probabilities = estimate.day_distribution.compute_probabilities(year)
    first_index, last_index = ((day - datetime.date(year, 1, 1)).days for day in days)
    index = max(first_index, 0) + int(probabilities[max(first_index, 0) : last_index + 1].argmax())
    if year != estimate.year:
        # A slip of the year keeps the day and the month, whose weekday may fit only one year.
        other_probabilities = estimate.day_distribution.compute_probabilities(estimate.year)
        leap_shift = (len(other_probabilities) - len(probabilities)) * (index >= _LEAP_DAY_INDEX)
        slip_odds *= float(probabilities[index] / other_probabilities[index + leap_shift])
    day_odds = _compute_odds(probabilities, index, _DAY_SLIP_EXPONENT)
    return min(_Odds(random_odds, slip_odds).select_odds(), day_odds.select_odds())


def _compute_odds(probabilities: NDArray[np.float32], index: int, slip_exponent: float) -> _Odds:
    count, probability = len(probabilities), float(probabilities[index])
    slips = _get_slip_probabilities(count, slip_exponent)[count - index : 2 * count - index]
    slip_probability = max(float(probabilities @ slips), _MIN_SLIP_PROBABILITY)
    return _Odds(probability * count, probability / slip_probability)


@cache
def _get_slip_probabilities(max_size: int, exponent: float) -> NDArray[np.float64]:
    """Return the probability of a slip of each size from `-max_size` to `max_size`."""
    weights = np.arange(1, max_size + 1) ** -exponent
    return np.concatenate([weights[::-1], [0], weights]) / (2 * weights.sum())


def _iter_variants(date: str) -> Iterator[tuple[Slip, str]]:
    """Yield each string that one slip turns into the ISO `date`. Some are not valid dates."""
    year, *month_and_day = date.split("-")
    if len(set(month_and_day)) == 2:
        yield Slip.DAY_AND_MONTH_SWAPPED, "-".join([year, *reversed(month_and_day)])
    for index, digit in enumerate(date):
        if digit.isdigit():
            for other in "0123456789".replace(digit, ""):
                yield Slip.WRONG_DIGIT, date[:index] + other + date[index + 1 :]
            if (following := date[index + 1 : index + 2]).isdigit() and following != digit:
                yield Slip.DIGITS_TRANSPOSED, date[:index] + following + digit + date[index + 2 :]


def _is_valid(date: str) -> bool:
    """Return whether the ISO year, month or day `date` exists."""
    try:
        datetime.date.fromisoformat(f"{date}-01-01"[: len("YYYY-MM-DD")])
    except ValueError:
        return False
    return True


def _compute_probability(date: str, estimate: Estimate) -> float:
    """Return the probability of an ISO year, month or day."""
    if (year := int(date[:4])) not in estimate.years:
        return 0.0
    if len(date) == len("YYYY"):
        return float(estimate.distribution[year - estimate.years.start])
    return estimate.compute_probability(*DayRange.from_iso(date))
