"""The eras that a trained quality filter rejects, by the span of its corpus."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from diachro_fast.model.batch import Batch
from diachro_fast.readers.corpus import DatedText
from diachro_fast.training.config import TrainingConfig
from diachro_fast.training.corpus import Corpus
from diachro_fast.training.quality import fit_quality_filter

SAMPLES = {
    path.stem: path.read_text("utf-8") for path in Path(__file__).parents[1].glob("samples/*.txt")
}
FORECASTS = " Ce sera fait en 2050, en 2060, en 2070, en 2080 et en 2090."


@pytest.fixture(scope="module")
def fit_filter(evening_paper):
    """Fit a filter on crops of modern spelling over `span`."""
    rng = np.random.default_rng(0)
    words = f"{evening_paper} {SAMPLES['press_1860']} {SAMPLES['news_today']}".split()
    starts = rng.integers(0, len(words) - 100, 3000)
    records = [DatedText(" ".join(words[start : start + 100]), 0) for start in starts]

    def fit(span):
        dated = (replace(row, year=span[index % len(span)]) for index, row in enumerate(records))
        return fit_quality_filter(TrainingConfig(Corpus.from_records(dated), {}))

    return fit


@pytest.mark.parametrize(
    ("text", "era"),
    [
        (SAMPLES["press_1860"] + SAMPLES["book_1650"], "before 1800"),
        (SAMPLES["news_today"] + FORECASTS, "after 1944"),
    ],
    ids=["early", "late"],
)
def test_era_is_rejected_only_by_a_span_that_lacks_it(fit_filter, text, era):
    def check_text(span, text):
        distributions = np.full((1, len(span)), 1 / len(span), np.float32)
        return fit_filter(span).check_texts(Batch.from_texts([text]), distributions)

    rejections, _ = check_text(range(1800, 1945), text)
    assert rejections[0].status == "out_of_span" and era in rejections[0].message
    assert check_text(range(1550, 2026), text) == ({}, {})


def test_anachronism_warns_with_lower_threshold_at_end_of_span(fit_filter):
    span, words = range(1800, 1945), (SAMPLES["press_1860"] * 40).split()
    batch = Batch.from_texts([" ".join(["en 2050", *words[:size]]) for size in range(50, 6000, 50)])
    quality_filter, one_hot = fit_filter(span), np.eye(len(span), dtype=np.float32)
    _, middle_warnings = quality_filter.check_texts(batch, one_hot[[70] * batch.count])
    _, end_warnings = quality_filter.check_texts(batch, one_hot[[-1] * batch.count])
    assert "after 1944" in middle_warnings[0] and batch.count - 1 not in end_warnings
    assert middle_warnings.keys() < end_warnings.keys()
