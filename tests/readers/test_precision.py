"""The days and months of catalogue dates."""

import datetime
import random

import pytest
from edtf import parse_edtf
from test_periods import INVALID_DATES, VALID_DATES, flatten_cases

from diachro_fast.readers.periods import DateParseError
from diachro_fast.readers.precision import infer_day_order, parse_stated_date

PRECISE_DATES = {
    "1855-03-01": [
        *("1855-03-01", "1855/3/1", "18550301", "01.03.1855", "1.III.1855", "1er mars 1855"),
        *("1855-03-01T10:10:10+04", "1855-03-01 00:00:00", "jeudi 1 mars 1855", "1855 (1 mars)"),
        *("March 1st, 1855", "01-Mar-1855", "1855-Mar-01", "Paris, 1 mars 1855", "-3623961600"),
        "2 mars 1845 [i.e. 1 mars 1855]",
    ],
    "1855-08-31": ["31/08/1855", "8/31/1855", "31-08-1855", "31/08/1855 00:00", "31 AOÛT 1855"],
    "1855-09-10": ["10 7bre 1855", "mardi 10 sept. 1855"],
    "1855-05-05": ["05/05/1855"],
    "[1901-01-02,1901-02-01]": ["01/02/1901", "2-1-1901"],
    "1855-03": ["1855-03", "03/1855", "mars 1855", "1855-03-XX", "1855-03-00", "00.03.1855"],
    "1855-01/1855-06": ["janvier-juin 1855", "1855-01/1855-06"],
    "1855-12/1856-01": ["déc. 1855-janv. 1856", "déc. 1855-3 janv. 1856"],
    "1855-03-03/1855-03-10": ["3-10 mars 1855", "du 3 au 10 mars 1855", "1855-03-03/1855-03-10"],
    "1855-12-01/1856-01-03": ["1 déc. 1855-3 janv. 1856", "01.12.1855-03.01.1856"],
    "1799-11-09": ["18 brumaire an VIII", "18 brum. an 8"],
    "1794-07-27": ["9 thermidor an II"],
    "1793-12-31": ["11 nivôse an II"],
    "1803-09-24": ["1er vendémiaire an XII"],
    "1799-10-23/1799-11-21": ["brumaire an VIII"],
    "1855": [
        *("1855", "1855-00-00", "1855-XX-01", "1855-0X", "1855-21", "été 1855", "1855.0"),
        *("Paris : L.-H. May, 1855", "décembre-janvier 1855", "mars-été 1855", "1 855"),
    ],
    "1855~": ["vers mars 1855", "1855-06-11?"],
    "1855/1856": ["mars 1855-1856", "1855-03/1856", "1855-56"],
    "1904/1905": ["1904/05"],
    "1855/..": ["après le 3 mars 1855", "1855-03/.."],
    "1803/1804": ["an XII"],
}


@pytest.mark.parametrize(("date", "expected"), flatten_cases(PRECISE_DATES))
def test_date_keeps_its_precision(date, expected):
    stated = parse_stated_date(date)
    assert (str(stated), stated.is_impossible) == (expected, False)
    assert parse_edtf(expected)


@pytest.mark.parametrize("date", ["31/02/1901", "1901-02-29", "31 avril 1901", "25.25.1901"])
def test_nonexistent_day_is_marked(date):
    assert parse_stated_date(date) == ((1901, 1901, False), (), True)


def test_ambiguous_date_has_a_day_only_with_a_known_order():
    days = [parse_stated_date("01/02/1901", order).day for order in (None, True, False)]
    assert days == [None, datetime.date(1901, 2, 1), datetime.date(1901, 1, 2)]


@pytest.mark.parametrize(
    ("dates", "expected"),
    [
        (["01/02/1901", "1901-03-25", "25.03.1901", "?"], None),
        (["01/02/1901", "25/03/1901"], True),
        (["01/02/1901", "03/25/1901"], False),
        (["25/03/1901", "03/25/1901"], None),
        (["25/03/1901"] * 20 + ["03/25/1901"], True),
    ],
)
def test_day_order_is_inferred_from_unambiguous_dates(dates, expected):
    assert infer_day_order(dates) is expected


def test_random_day_in_any_format_is_recovered():
    rng = random.Random(1)
    forms = ["%d.%m.%Y", "%d/%m/%Y", "%Y-%m-%d", "%Y%m%d", "%d %B %Y", "%b %d, %Y", "%A %d %b %Y"]
    for _ in range(3000):
        day = datetime.date(1450, 1, 1) + datetime.timedelta(rng.randrange(200_000))
        date = day.strftime(rng.choice(forms))
        assert parse_stated_date(date, True).day == day, date


def test_fuzzed_date_has_readings_within_its_years():
    rng = random.Random(2)
    seeds = [date for date, _ in flatten_cases(PRECISE_DATES | VALID_DATES | INVALID_DATES)]
    seeds += [date for date, _ in flatten_cases(PRECISE_DATES)]
    for _ in range(20_000):
        letters = list(rng.choice(seeds) + rng.choice(["", "-", " "]) + rng.choice(["", *seeds]))
        start = rng.randrange(len(letters))
        del letters[start : start + rng.randrange(20)]
        for _ in range(rng.randrange(3)):
            letters.insert(rng.randint(0, len(letters)), rng.choice("0139-./[]xvi ²٣"))
        date = "".join(letters)
        infer_day_order([date])
        try:
            stated = parse_stated_date(date)
        except DateParseError:
            continue
        for first, last in stated.readings if stated else ():
            assert first <= last, date
            assert stated.period.first <= first.year and last.year <= stated.period.last, date
