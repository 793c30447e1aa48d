"""Measure how many wrong dates `audit` flags, by kind of error, and how many right ones.

python benchmarks/auditing.py
"""

import calendar
import datetime
from collections.abc import Callable
from functools import partial
from statistics import mean

from common import create_parser, load_dev_set, print_table_header, print_table_row

from diachro_fast import Dater, Estimate
from diachro_fast.audit.verdicts import AuditResult, Verdict, compare_dates
from diachro_fast.readers.corpus import DatedText

DAY_SET_NAMES = ("issues", "front-pages", "press-pages", "gallica-pages", "debates", "dailies")
YEAR_SET_NAMES = ("issues", "front-pages", "reviews", "title-pages", "gallica-500", "books-500")
RANKING_SET_NAMES = ("press-pages", "gallica-pages", "books-500")
RANKING_SHIFT_YEARS = 20
RANKING_INTERVAL = 10

type Error = Callable[[datetime.date], list[datetime.date]]
"""Returns the wrong dates of one kind that a right date gives."""
type DatedSet = list[tuple[DatedText, Estimate]]


def shift_months(day: datetime.date, month_count: int) -> datetime.date:
    """Return the same day `month_count` months later, or the last day of a shorter month."""
    year, month_index = divmod(12 * day.year + day.month - 1 + month_count, 12)
    last_day = calendar.monthrange(year, month_index + 1)[1]
    return datetime.date(year, month_index + 1, min(day.day, last_day))


def move_by_months(month_counts: list[int], day: datetime.date) -> list[datetime.date]:
    """Return `day` moved by each of `month_counts`, in both directions."""
    return [shift_months(day, sign * count) for count in month_counts for sign in (-1, 1)]


def move_by_days(day_count: int, day: datetime.date) -> list[datetime.date]:
    """Return `day` moved by `day_count`, in both directions."""
    return [day + datetime.timedelta(sign * day_count) for sign in (-1, 1)]


def swap_day_and_month(day: datetime.date) -> list[datetime.date]:
    """Return `day` with its day and month swapped, if that is another date."""
    is_swappable = day.month != day.day <= 12
    return [day.replace(month=day.day, day=day.month)] if is_swappable else []


ERRORS: dict[str, Error] = {
    "right": lambda day: [day],
    "a century": partial(move_by_months, [1200]),
    "a year": partial(move_by_months, [12]),
    "2 to 5 months": partial(move_by_months, [2, 3, 4, 5]),
    "nine days": partial(move_by_days, 9),
    "one day": partial(move_by_days, 1),
    "day and month swapped": swap_day_and_month,
}
YEAR_SHIFTS = {"right": 0, "a century": 100, "20 years": 20, "5 years": 5, "a year": 1}


def is_flagged(result: AuditResult) -> bool:
    """Return whether `result` calls its date doubtful or implausible."""
    return result.verdict in (Verdict.DOUBTFUL, Verdict.IMPLAUSIBLE)


def print_day_table(dated_sets: dict[str, DatedSet]) -> None:
    """Print the fraction of dates that are flagged, in a catalogue of days."""
    print_table_header("days, moved by", "texts", *ERRORS, "swap named")
    for name in DAY_SET_NAMES:
        pairs = [(record.day, estimate) for record, estimate in dated_sets[name] if record.day]
        results = {
            error: [
                compare_dates(wrong_day.isoformat(), estimate).result
                for day, estimate in pairs
                for wrong_day in list_wrong_days(day)
            ]
            for error, list_wrong_days in ERRORS.items()
        }
        fractions = [mean(map(is_flagged, results[error])) for error in ERRORS]
        swap = "day and month swapped"
        fractions.append(mean(result.slip == swap for result in results[swap]))
        print_table_row(name, len(pairs), *(f"{fraction:.1%}" for fraction in fractions))


def print_year_table(dated_sets: dict[str, DatedSet]) -> None:
    """Print the fraction of dates that are flagged, in a catalogue of years."""
    print_table_header("years, moved by", "texts", *YEAR_SHIFTS)
    for name in YEAR_SET_NAMES:
        fractions = [
            mean(
                is_flagged(compare_dates(str(record.year + sign * shift), estimate).result)
                for record, estimate in dated_sets[name]
                for sign in (-1, 1)
            )
            for shift in YEAR_SHIFTS.values()
        ]
        print_table_row(name, len(dated_sets[name]), *(f"{value:.1%}" for value in fractions))


def print_ranking_table(dated_sets: dict[str, DatedSet]) -> None:
    """Move every tenth year, and print the fraction of them that rank in the first tenth."""
    print_table_header(f"a tenth moved by {RANKING_SHIFT_YEARS} years", "later", "earlier")
    for name in RANKING_SET_NAMES:
        cells = []
        for shift in (RANKING_SHIFT_YEARS, -RANKING_SHIFT_YEARS):
            precisions = [
                _measure_ranking(dated_sets[name], offset, shift)
                for offset in range(RANKING_INTERVAL)
            ]
            cells.append(f"{mean(precisions):.0%} ({min(precisions):.0%} to {max(precisions):.0%})")
        print_table_row(name, *cells)


def _measure_ranking(dated_set: DatedSet, offset: int, shift: int) -> float:
    shifted = range(offset, len(dated_set), RANKING_INTERVAL)
    plausibilities = {}
    for index, (record, estimate) in enumerate(dated_set):
        result = compare_dates(str(record.year + shift * (index in shifted)), estimate).result
        if result.plausibility is not None:
            plausibilities[index] = result.plausibility
    ranking = sorted(plausibilities, key=plausibilities.__getitem__)
    return mean(index in shifted for index in ranking[: len(shifted)])


def main() -> None:
    options = create_parser(__doc__).parse_args()
    dater, dated_sets = Dater.load(options.model), {}
    for name in {*DAY_SET_NAMES, *YEAR_SET_NAMES, *RANKING_SET_NAMES}:
        records = load_dev_set(options.shared, name)
        estimates = dater.date_many(record.text for record in records)
        dated_sets[name] = list(zip(records, estimates, strict=True))
    print_day_table(dated_sets)
    print_year_table(dated_sets)
    print_ranking_table(dated_sets)


if __name__ == "__main__":
    main()
