"""A long span: the warped axis, the experts of its thin eras, and the masking of printed years."""

import numpy as np
import pytest

from diachro_fast import Dater
from diachro_fast.evaluation import Metrics
from diachro_fast.kernels.normalize import decode_symbols
from diachro_fast.kernels.train import mask_printed_years
from diachro_fast.model.batch import Batch
from diachro_fast.model.persistence import save_model
from diachro_fast.readers.corpus import DatedText
from diachro_fast.training import train_model
from diachro_fast.training.config import TrainingConfig
from diachro_fast.training.corpus import Corpus
from diachro_fast.training.eras import MAX_BIN_COUNT, YearAxis, find_thin_eras
from diachro_fast.training.resources import load_tables

WORDS = list(map("".join, np.random.default_rng(0).choice([*"aeioulmnrst"], (1_000, 6))))
THIN_YEARS, DENSE_YEARS = range(1550, 1800), range(1800, 1950)


def generate_records(years, count, seed, padding_word_count=40):
    """Return texts in which some of the words depend on the year."""
    rng, records = np.random.default_rng(seed), []
    for year in np.linspace(years[0], years[-1], count).astype(int).tolist():
        year_ids = rng.normal(150 + 2 * (year - 1550), 15, 16).astype(int)
        word_ids = rng.permutation([*year_ids, *rng.integers(80, size=padding_word_count)])
        records.append(DatedText(" ".join(WORDS[word_id] for word_id in word_ids), year))
    return records


@pytest.fixture(scope="module")
def corpus():
    thin_records = generate_records(THIN_YEARS, 200, seed=0, padding_word_count=10)
    return Corpus.from_records(thin_records + generate_records(DENSE_YEARS, 600, 1, 100))


@pytest.fixture(scope="module")
def dater(corpus, tmp_path_factory):
    directory = tmp_path_factory.mktemp("eras") / "model"
    save_model(train_model("fused", TrainingConfig(corpus, load_tables(None))), directory)
    return Dater.load(directory)


def test_short_span_has_one_bin_per_year_and_no_era(corpus):
    corpus = corpus.select_years(range(1750, 1750 + MAX_BIN_COUNT))
    assert (YearAxis.from_corpus(corpus).bin_corpus(corpus).years == corpus.labels).all()
    assert find_thin_eras(corpus, min_group_count=1) == []


def test_axis_compresses_thin_years(corpus):
    axis = YearAxis.from_corpus(corpus)
    assert axis.bin_count == MAX_BIN_COUNT and (np.diff(axis.positions) > 0).all()
    assert (axis.bin_years >= DENSE_YEARS.start).mean() > 0.7
    years = axis.interpolate_bins(axis.bin_years[:, None])[:, 0]
    assert years == pytest.approx(corpus.span, abs=1)


def test_thin_era_needs_enough_groups(corpus):
    (era,) = find_thin_eras(corpus, min_group_count=100)
    assert era.span.start == 1550 and 1790 < era.span.stop < 1820
    assert era.weights[0] == 1 and era.weights[-1] == 0
    assert find_thin_eras(corpus, min_group_count=300) == []


@pytest.mark.parametrize(("years", "padding_word_count"), [(THIN_YEARS, 10), (DENSE_YEARS, 100)])
def test_each_era_is_accurate_and_calibrated(dater, years, padding_word_count):
    records = generate_records(years, 300, 2, padding_word_count)
    estimates = dater.date_many(record.text for record in records)
    metrics = Metrics.from_estimates(estimates, [record.year for record in records])
    assert len(dater.model.experts) == 1
    assert metrics.mean_error < 4 and metrics.coverage >= 0.8


def test_expert_reads_only_texts_of_its_era(dater):
    model, records = dater.model, generate_records(range(1600, 1901), 2, seed=3)
    batch = Batch.from_texts([record.text for record in records])
    _, main = model.compute_main_posterior(batch, model.calibration.compute_covariates(batch))
    _, refined = model.compute_posterior(batch)
    assert refined.sum(axis=1) == pytest.approx(1) and (refined > 0).all()
    assert refined[0].max() > 1.5 * main[0].max() and (refined[1] == main[1]).all()


def test_estimate_is_independent_of_batch(dater):
    texts = [record.text for record in generate_records(range(1550, 1950), 30, seed=4)]
    for text, estimate in zip(texts, dater.date_many(texts), strict=True):
        assert np.array_equal(dater.date(text).distribution, estimate.distribution)


def test_explanation_adds_up_with_expert(dater):
    explanation = dater.explain(generate_records(range(1650, 1651), 1, seed=5)[0].text)
    contributions = [evidence.contribution for evidence in explanation.evidence]
    assert "era" in explanation.terms
    total = sum(contributions) + sum(explanation.terms.values())
    assert total == pytest.approx(explanation.score, abs=1e-2)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("en 1920, 1550 et 2025", "en þþþþ,þþþþ et þþþþ"),
        ("mai 4855 ou 192o le1901", "mai þþþþ ou þþþþ leþþþþ"),
        ("920 fr 1000 et 2500 le 19", "920 fr 1000 et 2500 le 19"),
    ],
)
def test_only_printed_years_are_masked(text, expected):
    batch = Batch.from_texts([text])
    assert decode_symbols(mask_printed_years(batch.codes)[: batch.size]).strip() == expected
