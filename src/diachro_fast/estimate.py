"""The result for one text, and the score that rates it against the true year."""

from calendar import isleap
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray


class DayDistribution(Protocol):
    """A text's distribution over the days of each year, which is computed on demand."""

    def compute_probabilities(self, year: int) -> "NDArray[np.float32]":
        """Return the probability of each day of `year`, given that year. They sum to 1."""


@dataclass(slots=True)
class Estimate:
    """The estimated date of printing of one text.

    Unless `status` is "ok", `year`, `low`, `high`, `confidence` and `year_probability` are None,
    `years` and `distribution` are empty, and `message` gives the reason.

    Attributes:
        status: "ok" for a dated text. `Dater` otherwise gives "empty", "too_short", "garbled",
            "not_french", "noise", "figures" or "out_of_span".
        year: The year with the highest expected DEFT score or, for the paper's methods, the year
            with the highest score.
        low: The first year of the 90% range, which contains `year`.
        high: The last year of the 90% range, inclusive.
        confidence: The probability that `year` is within 5 years of the true year.
        words: The number of words in the text. "l'état" counts as one.
        message: Why the text has no year, a warning about its estimate, or None.
        years: The years that the estimate could take.
        distribution: The probability of each of `years`: a float32 array that sums to 1.
        year_probability: The probability that `year` is exact.
        day: The likeliest day of `year`, as YYYY-MM-DD. None if the text has no calendar evidence,
            like most books, or if the model dates no days.
        day_probability: The probability that `day` is exact, year included. None without a `day`.
        day_distribution: What `compute_probability` and `list_likely_days` read. None if all the
            days of a year are equally likely.

    Examples:
        >>> estimate = dater.date(text)
        >>> estimate.status, estimate.low < 1821 < estimate.high, estimate.day
        ('ok', True, None)
        >>> estimate = dater.date("N° 326. Jeudi 22 novembre 1821. " + text)
        >>> estimate.year, estimate.edtf, estimate.day, round(estimate.day_probability, 1)
        (1821, '1821', '1821-11-22', 1.0)
        >>> probabilities = dict(zip(estimate.years, estimate.distribution.tolist()))
        >>> probabilities[1821] == estimate.year_probability
        True
    """

    status: str
    year: int | None
    low: int | None
    high: int | None
    confidence: float | None
    words: int
    message: str | None
    years: range = field(repr=False)
    distribution: "NDArray[np.float32]" = field(repr=False, compare=False)
    year_probability: float | None = None
    day: str | None = None
    day_probability: float | None = None
    day_distribution: DayDistribution | None = field(default=None, repr=False, compare=False)

    @property
    def edtf(self) -> str | None:
        """The 90% range in the Extended Date/Time Format, or None if there is no year.

        `[1849..1860]` means one of those years. The interval `1849/1860` would mean that the
        printing lasted twelve years.
        """
        if self.low is None:
            return None
        return f"{self.low:04}" if self.low == self.high else f"[{self.low:04}..{self.high:04}]"

    def compute_probability(self, first: date, last: date) -> float:
        """Return the probability that the text was printed from `first` to `last`, inclusive.

        It is 0 outside `years`, and if `last` precedes `first`.
        """
        probability = 0.0
        for year in range(max(first.year, self.years.start), min(last.year + 1, self.years.stop)):
            new_year, day_count = date(year, 1, 1), 365 + isleap(year)
            start = max((first - new_year).days, 0)
            stop = min((last - new_year).days + 1, day_count)
            fraction = max(stop - start, 0) / day_count
            if self.day_distribution and fraction < 1:
                days = self.day_distribution.compute_probabilities(year)
                fraction = float(days[start:stop].sum())
            probability += fraction * float(self.distribution[year - self.years.start])
        return min(probability, 1.0)

    def list_likely_days(self, count: int = 5) -> list[tuple[date, float]]:
        """Return the `count` likeliest days of any year, with their probabilities, best first.

        The list is empty if `day` is None.
        """
        if self.day is None or self.day_distribution is None or count < 1:
            return []
        days: list[tuple[date, float]] = []
        for index in (-self.distribution).argsort(kind="stable").tolist():
            year, year_probability = self.years[index], float(self.distribution[index])
            if len(days) == count and year_probability <= days[-1][1]:
                break
            probabilities = year_probability * self.day_distribution.compute_probabilities(year)
            days += [
                (date(year, 1, 1) + timedelta(offset), float(probabilities[offset]))
                for offset in (-probabilities).argsort(kind="stable")[:count].tolist()
            ]
            days = sorted(days, key=lambda day: -day[1])[:count]
        return days


def deft_score(error: "ArrayLike") -> "NDArray[np.float64]":
    """Return exp(-pi * error**2 / 100) for each `error` in years: formula 1 of the paper."""
    # Imported on demand: the commands that date nothing import this module, but not NumPy.
    import numpy as np

    return np.exp(-np.pi / 100 * np.square(np.asarray(error, np.float64)))
