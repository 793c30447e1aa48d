"""The embedded model on real text. The floors guard against a broken model, not a worse one."""

import pytest

from diachro_fast import Dater
from diachro_fast.evaluation import Metrics
from diachro_fast.readers.corpus import read_corpus


@pytest.mark.parametrize("years", [(1801, 1944), None])
@pytest.mark.parametrize(
    ("name", "min_score", "min_coverage"),
    [
        ("press-300", 0.55, 0.87),
        ("press-500", 0.64, 0.87),
        ("gallica-500", 0.47, 0.83),
        ("books-500", 0.2, 0.82),
        ("press-pages", 0.84, 0.87),
        ("gallica-pages", 0.72, 0.83),
    ],
)
def test_score_and_coverage_exceed_floors(shared, name, min_score, min_coverage, years):
    texts = list(read_corpus([shared / "eval" / f"{name}.parquet"]))
    estimates = Dater.load(years=years).date_many(text.text for text in texts)
    metrics = Metrics.from_estimates(estimates, [text.year for text in texts])
    assert metrics.deft_score >= min_score
    # A range of one or two whole years often holds well over 90%.
    max_coverage = {"press-300": 0.95, "press-500": 0.96, "press-pages": 0.98}.get(name, 1)
    assert min_coverage <= metrics.coverage <= max_coverage
    assert metrics.dated > 0.99 * metrics.documents


@pytest.mark.parametrize(("name", "min_score"), [("early-500", 0.4), ("recent-500", 0.46)])
def test_thin_eras_exceed_floors(shared, dater, name, min_score):
    texts = list(read_corpus([shared / "eval" / f"{name}.parquet"]))
    estimates = dater.date_many(text.text for text in texts)
    metrics = Metrics.from_estimates(estimates, [text.year for text in texts])
    assert metrics.deft_score >= min_score and metrics.coverage >= 0.84


def test_short_texts_rarely_get_an_out_of_span_message(shared):
    rows = read_corpus([shared / "eval" / "press-300.parquet"])
    estimates = Dater.load().date_many(" ".join(row.text.split()[:40]) for row in rows)
    assert sum("span" in (estimate.message or "") for estimate in estimates) < 0.04 * len(estimates)
