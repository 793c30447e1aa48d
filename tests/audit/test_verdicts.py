"""Verdicts, slips and agreements, for synthetic estimates."""

import calendar
import datetime
import random
import sqlite3
from contextlib import closing
from typing import NamedTuple

import numpy as np
import pytest

from diachro_fast import Estimate
from diachro_fast.audit.auditor import Auditor, DatedDocument
from diachro_fast.audit.plausibility import compute_plausibility
from diachro_fast.audit.store import AuditStore
from diachro_fast.audit.verdicts import compare_dates
from diachro_fast.pipeline.records import build_rows
from diachro_fast.readers.document import Document
from diachro_fast.readers.precision import parse_stated_date

YEARS = range(1780, 1956)


class PeakedDays(NamedTuple):
    """In any year, the month and day of `day` have `probability`."""

    day: datetime.date
    probability: float

    def compute_probabilities(self, year):
        day_count = 365 + calendar.isleap(year)
        probabilities = np.full(day_count, (1 - self.probability) / (day_count - 1))
        probabilities[self.day.replace(year=year).timetuple().tm_yday - 1] = self.probability
        return probabilities


def make_estimate(year, width=0.2):
    densities = np.exp(-0.5 * ((np.array(YEARS) - year) / width) ** 2)
    distribution = 0.9999 * densities / densities.sum() + 0.0001 / len(YEARS)
    low, high = year - int(1.7 * width), year + int(1.7 * width)
    return Estimate("ok", year, low, high, 0.9, 500, None, YEARS, distribution, distribution.max())


def make_day_estimate(day, probability=0.999):
    date = datetime.date.fromisoformat(day)
    estimate = make_estimate(date.year)
    estimate.day, estimate.day_probability = day, probability * estimate.year_probability
    estimate.day_distribution = PeakedDays(date, probability)
    return estimate


@pytest.mark.parametrize(
    "date",
    ["1901-11-03", "3 nov. 1901", "1901-11", "1901", "1-5 nov. 1901", "1901-10/1903-02", "ca 1903"],
)
def test_date_that_contains_the_day_is_plausible(date):
    result = compare_dates(date, make_day_estimate("1901-11-03")).result
    assert (result.verdict, result.proposal, result.reason) == ("plausible", None, None)


@pytest.mark.parametrize(
    ("date", "proposal", "reason"),
    [
        ("1901-11-12", "[1901-11-03]", "reads 9 days earlier"),
        ("1901-07-03", "[1901-11-03]", "reads 4 months later"),
        ("1899-11-03", "[1901-11-03]", "reads 2 years later"),
        ("1901-07", "[1901-11]", "reads 4 months later"),
        ("déc. 1901-janv. 1902", "[1901-11]", "reads 1 month earlier"),
        ("1899", "[1901?]", "reads 2 years later"),
        ("2014", "[1901?]", "reads 113 years earlier"),
        ("1650-1700", "[1901?]", "reads 201 years later"),
        ("30.02.1901", "[1901-11-03]", "there is no such day"),
    ],
)
def test_wrong_date_is_compared_at_its_precision(date, proposal, reason):
    result = compare_dates(date, make_day_estimate("1901-11-03")).result
    assert result.verdict in ("doubtful", "implausible")
    assert (result.proposal, result.reason, result.slip) == (proposal, reason, None)


@pytest.mark.parametrize(
    ("date", "slip", "correction"),
    [
        ("1901-03-11", "day and month swapped", "1901-11-03"),
        ("1901-11-08", "one wrong digit", "1901-11-03"),
        ("1801-11-03", "one wrong digit", "1901-11-03"),
        ("1901-01", "one wrong digit", "1901-11"),
        ("1904", "one wrong digit", "1901"),
        ("1901-11-30", "two digits transposed", "1901-11-03"),
        ("1910", "two digits transposed", "1901"),
    ],
)
def test_slip_is_named(date, slip, correction):
    result = compare_dates(date, make_day_estimate("1901-11-03")).result
    assert result.slip == slip and f"{slip}: {correction} fits" in result.reason


def test_text_without_a_day_is_compared_by_its_year():
    estimate = make_estimate(1853, width=4)
    by_year = compare_dates("1855", estimate).result.plausibility
    assert compare_dates("1855-02-17", estimate).result.plausibility == by_year
    result = compare_dates("1955-02-17", estimate).result
    assert result.verdict == "implausible" and result.proposal == "[entre 1847 et 1859]"
    assert result.reason == "reads 102 years earlier; one wrong digit: 1855-02-17 fits"


def test_vague_text_names_no_slip_among_several():
    result = compare_dates("1850", make_estimate(1858, width=2)).result
    assert result.proposal and result.slip is None


def test_ambiguous_order_is_reported_unless_it_is_known():
    estimate = make_day_estimate("1901-11-03")
    for date in ("03/11/1901", "11/03/1901"):
        result = compare_dates(date, estimate).result
        assert (result.verdict, result.catalogue_edtf) == ("plausible", "[1901-03-11,1901-11-03]")
        assert result.reason == "day and month may be in either order: taken as 1901-11-03"
    result = compare_dates("11/03/1901", estimate, is_day_first=True).result
    assert result.slip == "day and month swapped"


def test_date_beyond_the_span_is_not_judged_for_a_text_at_its_end():
    result = compare_dates("1970", make_estimate(1954, width=3)).result
    assert (result.verdict, result.proposal) == ("beyond_span", None)


@pytest.mark.parametrize(
    ("catalogue_date", "manifest_date", "expected"),
    [
        ("1901-11-03", "03.11.1901", "all"),
        ("1901-11-03", "1901", "all"),
        ("1901-11-03", "1901-11-05", "text and catalogue"),
        ("1901-11-05", "1901-11-03", "text and manifest"),
        ("1901-11-05", "1901-11-05", "catalogue and manifest"),
        ("1901-11-05", "1902", "none"),
        ("1901-11-03", "illisible", None),
        ("1901-11-03", None, None),
        ("", "1901", None),
    ],
)
def test_agreement_names_the_dates_that_agree(catalogue_date, manifest_date, expected):
    estimate = make_day_estimate("1901-11-03")
    result = compare_dates(catalogue_date, estimate, manifest_date=manifest_date).result
    assert (result.agreement, result.manifest_date) == (expected, manifest_date)
    assert result.verdict == compare_dates(catalogue_date, estimate).result.verdict


@pytest.mark.parametrize(
    ("manifest_date", "expected"), [("1851", "undecided"), ("1858", "text and catalogue")]
)
def test_vague_text_decides_only_between_distant_dates(manifest_date, expected):
    result = compare_dates("1850", make_estimate(1850, 4), manifest_date=manifest_date).result
    assert result.agreement == expected


def test_plausibility_bounds_the_false_positive_rate():
    rng, years = np.random.default_rng(4), range(1800, 1860)
    for _ in range(60):
        probabilities = rng.dirichlet(np.full(len(years), rng.choice([0.1, 1, 10])))
        estimate = Estimate("ok", 1800, 1800, 1800, 1, 100, None, years, probabilities)
        dates = ["1790-1820", *map(str, years)]
        of_range, *values = (compute_plausibility(parse_stated_date(d), estimate) for d in dates)
        assert 0.5 <= values[probabilities.argmax()] <= 1
        assert of_range == values[probabilities[:21].argmax()]
        for threshold in (0.01, 0.1):
            assert probabilities[np.array(values) < threshold].sum() <= 2 * threshold


def test_random_date_gets_a_consistent_result():
    rng = random.Random(3)
    for _ in range(400):
        day, other = (
            datetime.date(1899, 3, 1) + datetime.timedelta(rng.randrange(900)) for _ in range(2)
        )
        estimate = make_day_estimate(day.isoformat(), rng.choice([0.1, 0.6, 0.999]))
        date = other.strftime(rng.choice(["%Y", "%Y-%m", "%Y-%m-%d", "%d/%m/%Y", "avant %Y"]))
        result = compare_dates(date, estimate, manifest_date=str(day)).result
        assert (
            bool(result.proposal) == (result.plausibility < 0.1) == (result.verdict != "plausible")
        )
        if result.proposal:
            assert result.reason.startswith("reads") and result.agreement == "text and manifest"
            assert compare_dates(result.proposal, estimate).result.verdict == "plausible"


def audit_estimates(dates_and_estimates):
    """Return the results of documents with the ids "0", "1"..., in that order."""
    dates, estimates = zip(*dates_and_estimates, strict=True)
    documents = [Document(str(index), catalogue_date=date) for index, date in enumerate(dates)]
    rows, _ = build_rows(documents, estimates)
    batch = [
        DatedDocument(*fields, YEARS) for fields in zip(documents, rows, estimates, strict=True)
    ]
    with closing(sqlite3.connect(":memory:")) as database:
        store = AuditStore(database, None)
        store.add(Auditor(None).audit_batch(batch))
        store.finish_join()
        return [result for _, result in sorted(store.iter_rows(), key=lambda pair: int(pair[0].id))]


def test_exchanged_dates_name_each_other():
    results = audit_estimates(
        [
            ("1901-11-04", make_day_estimate("1901-11-03")),
            ("1901-11-03", make_day_estimate("1901-11-04")),
            ("1935", make_estimate(1820, width=3)),
            ("1822", make_estimate(1937, width=3)),
            ("1901-11-03", make_day_estimate("1901-11-03")),
            ("1901-11-03", make_day_estimate("1901-06-20")),
        ]
    )
    assert [result.slip for result in results] == ["dates exchanged"] * 4 + [None] * 2
    assert results[0].reason == "reads 1 day earlier; dates exchanged with 1"
    assert results[3].reason == "reads 115 years later; dates exchanged with 2"


@pytest.mark.parametrize("copy_count", [2, 30])
def test_exchange_is_not_named_among_several_partners(copy_count):
    later = [("1822", make_estimate(1937, width=3))] * copy_count
    results = audit_estimates([("1935", make_estimate(1820, width=3)), *later])
    assert {result.slip for result in results} <= {None, "one wrong digit"}
