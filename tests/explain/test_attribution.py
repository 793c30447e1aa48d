"""For every method, the attribution sums to the model's own score."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from diachro_fast import Dater
from diachro_fast.explain.attribution import decompose_score
from diachro_fast.kernels.tokenize import SUBSAMPLE_MIN_LENGTH
from diachro_fast.model.batch import Batch
from diachro_fast.model.paper import RegressionCombiner, WeightedCombiner
from diachro_fast.model.resources import Lexicon, LexiconEntry
from diachro_fast.readers.corpus import DatedText
from diachro_fast.training import METHODS, train_model
from diachro_fast.training.config import TrainingConfig
from diachro_fast.training.corpus import Corpus
from diachro_fast.training.resources import load_tables

ENTITIES = (
    "Jules Verne et Henrik Ibsen virent Victor Hugo le jeudi 22 novembre, puis Jules Verne seul "
    "le lundi 15 janvier 1855 et le vendredi 23 novembre. En 1849, l'an XII et 18S9 étoient loin, "
    "et 1999 plus encore. Les enfans aiment le cinéma et la diligence. "
)
# The coefficients are unequal and one is negative, as fitted ones can be.
REGRESSION = RegressionCombiner(
    {"births": 0.3, "neologisms": 0.9, "archaisms": -0.2, "reforms": 0.1}, 0.2
)
MODEL_NAMES = ["embedded", *METHODS, "cosine words", "cosine lemma-pairs"]


@pytest.fixture(scope="module")
def get_model(dater, gazette, evening_paper, tmp_path_factory):
    directory = tmp_path_factory.mktemp("resources")
    (directory / "people.tsv").write_text("name\tbirth\nJules Verne\t1828\nHenrik Ibsen\t1828\n")
    entries = [LexiconEntry("cinéma", 1906, 0), LexiconEntry("diligence", 0, 1850)]
    tables = load_tables(directory) | {"lexicon": Lexicon.from_entries(entries)}
    rng, words = np.random.default_rng(0), f"{gazette} {ENTITIES} {evening_paper}".split()
    starts = np.linspace(0, len(words) - 120, 28).astype(int)
    corpus = Corpus.from_records(
        DatedText(" ".join(words[start : start + rng.integers(80, 120)]), 1805 + 5 * index)
        for index, start in enumerate(starts)
    )

    @cache
    def get_model(name):
        if name == "embedded":
            return dater.model
        method, _, terms = name.partition(" ")
        model = train_model(method, TrainingConfig(corpus, tables, term_kind=terms or None))
        if isinstance(model.combiner, RegressionCombiner):
            model.combiner = REGRESSION
        elif isinstance(model.combiner, WeightedCombiner):
            model.combiner = WeightedCombiner(REGRESSION, 0.015)
        return model

    return get_model


@pytest.fixture(scope="module")
def texts(gazette, evening_paper):
    rng, words = np.random.default_rng(1), f"{gazette} {evening_paper}".split()
    long = ENTITIES + " ".join(rng.choice(words, 2_000))
    assert len(long) > SUBSAMPLE_MIN_LENGTH
    crops = [" ".join(words[start : start + 60]) for start in rng.integers(0, 450, 3)]
    return [
        ENTITIES + gazette,
        evening_paper + ENTITIES,
        long,
        long + "x",
        evening_paper * 3,
        *crops,
    ]


def decompose_text(model, text):
    batch, year = (
        Batch.from_texts([text]),
        Dater(replace(model, quality_filter=None)).date(text).year,
    )
    return batch, year, decompose_score(model, batch, year)


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_each_scorers_contributions_sum_to_its_score(get_model, texts, name):
    model, active_scorers = get_model(name), set()
    for text in texts:
        batch, _, decomposition = decompose_text(model, text)
        for scorer, attribution in decomposition.attributions.items():
            expected = model.get_explained_scorers()[scorer].score(batch)[0]
            tolerance = 2e-5 * float(np.abs(expected).max()) + 1e-8
            assert attribution.compute_score() == pytest.approx(expected, abs=tolerance), scorer
            if attribution.contributions.any():
                active_scorers.add(scorer)
    assert active_scorers == set(model.get_explained_scorers())


@pytest.mark.parametrize("name", MODEL_NAMES)
def test_evidence_and_terms_sum_to_combined_score(get_model, texts, name):
    model = replace(get_model(name), quality_filter=None)
    for text in texts:
        scores, _ = model.compute_posterior(batch := Batch.from_texts([text]))
        if model.date_model:
            scores += model.get_explained_scorers()["dates"].score(batch)
        for years in (None, (1808, 1938)):
            dater = Dater(model, years)
            explanation = dater.explain(text)
            expected = scores[0, np.array(dater.years) - model.first_year]
            total = sum(evidence.contribution for evidence in explanation.evidence)
            assert total + sum(explanation.terms.values()) == pytest.approx(expected, abs=2e-3)
            assert explanation.score == pytest.approx(expected)
            assert explanation.estimate == dater.date(text) and explanation.evidence


def test_default_method_is_linear_without_smoothing(get_model, texts):
    """So the "blur" term cannot hide an error in the gains."""
    model = get_model("embedded")
    mixture_logits = np.full_like(model.combiner.calibration.mixture_logits, -100)
    mixture_logits[:, 0] = 0
    calibration = replace(model.combiner.calibration, mixture_logits=mixture_logits)
    combiner = replace(model.combiner, calibration=calibration)
    model = replace(model, combiner=combiner, experts={}, date_model=None)
    for text in texts:
        batch, _, decomposition = decompose_text(model, text)
        total = decomposition.contributions.sum(axis=0) + decomposition.terms["bias"]
        residuals = (total - model.compute_posterior(batch)[0][0])[total > total.max() - 8]
        assert np.ptp(residuals) < 2e-3


@pytest.mark.parametrize("name", [method for method in METHODS if method != "fused"])
def test_paper_gains_match_finite_differences(get_model, evening_paper, name):
    """So the combiner's nonlinear term cannot hide an error in the gains."""
    model, epsilon = get_model(name), 1e-3
    batch, year, decomposition = decompose_text(model, evening_paper)
    columns = [year - model.first_year] * 2
    scores = {name: scorer.score(batch)[:, columns] for name, scorer in model.scorers.items()}
    for scorer, attribution in decomposition.attributions.items():
        perturbed = scores[scorer].astype(np.float64)
        perturbed[0, 1] -= epsilon * perturbed[0, 1]
        logits = model.combiner.combine_scores(scores | {scorer: perturbed}, None)[0]
        combined = np.expm1(logits, dtype=float)
        delta = epsilon if attribution.inverse_link else epsilon * perturbed[0, 0]
        expected = decomposition.gains[scorer] * delta
        assert np.log(combined[0] / combined[1]) == pytest.approx(expected, rel=0.02, abs=2e-6)


@pytest.mark.parametrize(
    ("name", "word", "year"), [("embedded", "enfans", 1891), ("paper", "étoient", 1828)]
)
def test_old_spelling_is_attributed_to_its_word(get_model, gazette, name, word, year):
    model = get_model(name)
    evidence = {item.quote: item for item in Dater(model).explain(gazette).evidence}[word]
    index = year - model.first_year
    assert evidence.note == f"a spelling dropped by {year}" and evidence.side == "earlier"
    assert evidence.contribution[1815 - model.first_year] > evidence.contribution[index + 20]
