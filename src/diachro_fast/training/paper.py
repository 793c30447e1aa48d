"""Training the systems of Garcia-Fernandez et al. (DEFT 2011), and their combiners (section 6).

The combiner and the calibration are fitted on one validation fold. The scorers are then refitted
on the whole corpus. docs/explanation/paper.md maps the sections of the paper to the code.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize_scalar

from diachro_fast.estimate import deft_score
from diachro_fast.model.base import Combiner, Model, Scorer
from diachro_fast.model.batch import Scores
from diachro_fast.model.calibration import Calibration, softmax
from diachro_fast.model.paper import (
    BirthScorer,
    MarkerKind,
    Markers,
    ProductCombiner,
    ReformScorer,
    RegressionCombiner,
    SvmScorer,
    SvmVectorizer,
    UsageScorer,
    WeightedCombiner,
)
from diachro_fast.model.terms import CosineScorer
from diachro_fast.training.calibration import fit_calibration, make_default_calibration
from diachro_fast.training.config import TrainingConfig
from diachro_fast.training.corpus import Corpus, IndexArray
from diachro_fast.training.lexicon import is_derived_from
from diachro_fast.training.ngram_counts import count_terms_by_year
from diachro_fast.training.paper_scorers import (
    build_markers,
    fit_cosine,
    fit_year_svms,
    load_lemma_index,
    read_reference_counts,
    sample_portions,
)
from diachro_fast.training.screening import complete_lexicon, select_independent_lexicon

CHRONOLOGICAL_SCORER_NAMES = ("births", "neologisms", "archaisms", "reforms")
PAPER_BETA = 0.015
FOLD_COUNT = 5
MIN_VALIDATION_GROUP_COUNT = 10
MAX_VALIDATION_TEXT_COUNT = 2_000
# A tie goes to the first candidate.
_BETA_CANDIDATES = (PAPER_BETA, 0.0, 0.005, 0.05, 0.1, 0.2, 0.4, 0.6, 0.8)
_MIN_CROP_LENGTH, _MAX_CROP_LENGTH = 100, 40_000
_MIN_USEFUL_LEXICON_SIZE = 100
# The combiners of the paper ignore the covariates of a text.
_NO_COVARIATES = np.zeros(0, np.float32)


def fit_inverse_temperature(margins: Scores, labels: IndexArray) -> float:
    """Return the factor on the SVM `margins` that maximizes the softmax likelihood of `labels`."""

    def compute_loss(inverse_temperature: float) -> float:
        probabilities = softmax(margins * np.float32(inverse_temperature))
        return -float(np.log(probabilities[np.arange(len(labels)), labels]).mean())

    return float(minimize_scalar(compute_loss, bounds=(1, 30), options={"xatol": 0.01}).x)


def fit_regression(scores: dict[str, Scores], labels: IndexArray) -> RegressionCombiner:
    """Regress `1 - |year - true year| / (year_count - 1)` on the chronological scores.

    Args:
        scores: By scorer name, with the shape (text_count, year_count). Each cell is one sample.
        labels: Shape (text_count,). The index of the true year of each text.
    """
    names = CHRONOLOGICAL_SCORER_NAMES
    year_count = scores[names[0]].shape[1]
    targets = (1 - np.abs(np.arange(year_count) - labels[:, None]) / (year_count - 1)).ravel()
    features = np.stack([scores[name].ravel() for name in names], axis=1).astype(np.float64)
    # After centering, a constant score gets no weight instead of a part of the intercept.
    means = features.mean(axis=0)
    coefficients = np.linalg.lstsq(features - means, targets - targets.mean(), rcond=1e-9)[0]
    # The last bits depend on the number of BLAS threads.
    coefficients = coefficients.round(6)
    intercept = round(float(targets.mean() - means @ coefficients), 6)
    return RegressionCombiner(dict(zip(names, coefficients.tolist(), strict=True)), intercept)


def fit_weighting(scores: dict[str, Scores], labels: IndexArray) -> WeightedCombiner:
    """Call `fit_regression(scores, labels)`, then select the beta with the best DEFT score."""
    regression = fit_regression(scores, labels)

    def score_combiner(combiner: WeightedCombiner) -> float:
        predictions = combiner.combine_scores(scores, _NO_COVARIATES).argmax(axis=1)
        return float(deft_score(predictions - labels).mean())

    candidates = (WeightedCombiner(regression, beta) for beta in _BETA_CANDIDATES)
    return max(candidates, key=score_combiner)


def make_default_regression() -> RegressionCombiner:
    """Return the regression that averages the chronological scores."""
    names = CHRONOLOGICAL_SCORER_NAMES
    return RegressionCombiner(dict.fromkeys(names, 1 / len(names)), 0.0)


class System(NamedTuple):
    """One system of the paper. With both a cosine and SVMs, it has the chronological scorers too.

    Attributes:
        has_cosine: Whether it has the cosine scorer of section 5.1.
        has_svm: Whether it has the SVM scorer of section 5.2.
        default_combiner: Used if `fit_combiner` is None, or if there is no validation set.
        fit_combiner: Fits the combiner to validation scores and labels.
    """

    has_cosine: bool
    has_svm: bool
    default_combiner: Combiner
    fit_combiner: Callable[[dict[str, Scores], IndexArray], Combiner] | None = None


SYSTEMS = {
    "cosine": System(True, False, ProductCombiner()),
    "svm": System(False, True, ProductCombiner()),
    "paper": System(True, True, ProductCombiner()),
    "paper-regression": System(True, True, make_default_regression(), fit_regression),
    "paper-weighted": System(
        True, True, WeightedCombiner(make_default_regression(), PAPER_BETA), fit_weighting
    ),
}


def train_system(name: str, config: TrainingConfig) -> Model:
    """Return the system `SYSTEMS[name]`, trained on `config.corpus`.

    If the corpus is too small for a validation set, the combiner and the calibration keep their
    default parameters, and `config.on_warning` is called.

    Raises:
        CorpusError: If the files of yearly counts or the DELA dictionary cannot be used.
    """
    corpus, system = config.corpus, SYSTEMS[name]
    trainer = SystemTrainer(system, config)
    train, validation = next(iter(corpus.split_folds(FOLD_COUNT)), (corpus, corpus.take(slice(0))))
    if validation.group_count >= MIN_VALIDATION_GROUP_COUNT:
        combiner, calibration = trainer.fit_out_of_fold(train, validation)
    else:
        config.on_warning(
            f"the corpus has fewer than {FOLD_COUNT * MIN_VALIDATION_GROUP_COUNT} groups, too "
            "little text to hold some out: the ranges and the weights are guesses"
        )
        combiner, calibration = system.default_combiner, make_default_calibration()
    scorers = trainer.fit_scorers(corpus, is_fold=False)
    first_year, last_year = corpus.span[0], corpus.span[-1]
    return Model(name, first_year, last_year, scorers, combiner, calibration, predicts_argmax=True)


def build_chronological_scorers(markers: Markers, span: range) -> dict[str, Scorer]:
    """Return the four scorers of section 4 by name, for `markers` and the years of `span`."""
    first_year, last_year = span[0], span[-1]
    scorers: list[Scorer] = [
        BirthScorer(markers, first_year, last_year),
        UsageScorer(markers, first_year, last_year, uses_archaisms=False),
        UsageScorer(markers, first_year, last_year, uses_archaisms=True),
        ReformScorer(markers, first_year, last_year),
    ]
    return dict(zip(CHRONOLOGICAL_SCORER_NAMES, scorers, strict=True))


class SystemTrainer:
    """Fits `system` with `config`, sharing state between the fits on a fold and on the corpus."""

    def __init__(self, system: System, config: TrainingConfig) -> None:
        self._system, self._config = system, config
        self._rng = np.random.default_rng(config.seed)
        self._term_kind = config.term_kind or ("words" if config.count_paths else "grams")
        self._lemmas = load_lemma_index() if self._term_kind.startswith("lemma") else None
        self._inverse_temperature = SvmScorer.inverse_temperature
        self._reference_cosine: CosineScorer | None = None
        if config.count_paths:
            config.on_progress("Reading the yearly counts", 0.05)
            counts = read_reference_counts(
                config.count_paths, self._term_kind, self._lemmas, config.corpus.span
            )
            self._reference_cosine = fit_cosine(counts, self._term_kind, self._lemmas)
        if system.has_svm and (size := len(config.tables["lexicon"])) < _MIN_USEFUL_LEXICON_SIZE:
            config.on_warning(
                f"the lexicon has only {size} words: `resources lexicon` builds another"
            )

    def fit_out_of_fold(self, train: Corpus, validation: Corpus) -> tuple[Combiner, Calibration]:
        """Fit scorers on `train`, then a combiner and a calibration on `validation`."""
        scorers = self.fit_scorers(train, is_fold=True)
        texts, crops = self._sample_validation_texts(validation)
        if isinstance(svm := scorers.get("svm"), SvmScorer):
            margins = [svm.compute_margins(chunk.batch) for chunk in texts.iter_chunks()]
            svm.inverse_temperature = fit_inverse_temperature(np.concatenate(margins), texts.labels)
            self._inverse_temperature = svm.inverse_temperature
        chunks = [*texts.iter_chunks(), *crops.iter_chunks()]
        scores = {
            name: np.concatenate([scorer.score(chunk.batch) for chunk in chunks])
            for name, scorer in scorers.items()
        }
        combiner = self._system.default_combiner
        if self._system.fit_combiner:
            text_scores = {name: values[: len(texts)] for name, values in scores.items()}
            combiner = self._system.fit_combiner(text_scores, texts.labels)
        word_counts = np.concatenate([chunk.batch.tokens.word_counts for chunk in chunks])
        logits = combiner.combine_scores(scores, _NO_COVARIATES)
        return combiner, fit_calibration(logits, word_counts, np.append(texts.labels, crops.labels))

    def fit_scorers(self, corpus: Corpus, is_fold: bool) -> dict[str, Scorer]:
        """Return the scorers of the system by name, fitted on a fold or on the whole `corpus`."""
        config = self._config
        progress, suffix = (0.1, " on the training fold") if is_fold else (0.55, "")
        scorers: dict[str, Scorer] = {}
        if self._system.has_cosine:
            config.on_progress(f"Computing the tf-idf vector of each year{suffix}", progress)
            scorers["cosine"] = self._reference_cosine or fit_cosine(
                count_terms_by_year(corpus, self._term_kind, self._lemmas),
                self._term_kind,
                self._lemmas,
            )
        if self._system.has_svm:
            config.on_progress(f"Fitting one SVM per year{suffix}", progress + 0.1)
            lexicon = config.tables["lexicon"]
            # A lexicon derived from the whole corpus would leak the validation labels.
            if is_fold and is_derived_from(lexicon, config.corpus):
                independent_lexicon = select_independent_lexicon(config.tables, config.corpus)
                lexicon = complete_lexicon(independent_lexicon, corpus)
            markers = build_markers(config.tables["people"], lexicon)
            vectorizer = SvmVectorizer(load_lemma_index(), markers, list(map(int, MarkerKind)))
            svm = fit_year_svms(sample_portions(corpus, self._rng), vectorizer)
            scorers["svm"] = replace(svm, inverse_temperature=self._inverse_temperature)
            if self._system.has_cosine:
                scorers |= build_chronological_scorers(markers, corpus.span)
        return scorers

    def _sample_validation_texts(self, corpus: Corpus) -> tuple[Corpus, Corpus]:
        """Return texts and one log-uniform crop of each, so that short texts are calibrated too."""
        rng, indices = self._rng, np.arange(len(corpus))
        if len(corpus) > MAX_VALIDATION_TEXT_COUNT:
            probabilities = corpus.compute_sampling_probabilities(np.ones(len(corpus)), balance=1)
            indices = rng.choice(indices, MAX_VALIDATION_TEXT_COUNT, replace=False, p=probabilities)
        texts = corpus.crop_texts(indices, np.full(len(indices), _MAX_CROP_LENGTH), rng)
        fractions = np.minimum(_MIN_CROP_LENGTH / texts.lengths, 1) ** rng.random(len(texts))
        lengths = np.ceil(texts.lengths * fractions).astype(np.int64)
        return texts, texts.crop_texts(np.arange(len(texts)), lengths, rng)
