"""Training `fused`, the default method: cross-validation, then stacking on out-of-fold scores."""

from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from threading import Event
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from diachro_fast.kernels.embedding import compute_damping_factor
from diachro_fast.kernels.train import mask_printed_years
from diachro_fast.model.base import Model, Scorer
from diachro_fast.model.batch import Batch, Scores
from diachro_fast.model.calibration import Calibration, compute_text_covariates
from diachro_fast.model.experts import MAIN_SCORER, EraExpert, select_era_texts
from diachro_fast.model.fused import EmbeddingScorer, FeatureType, LinearEnsemble, PersonScorer
from diachro_fast.model.quality import QualityFilter
from diachro_fast.model.resources import Gazetteer
from diachro_fast.training.calibration import (
    CurvePrior,
    fit_weights,
    make_default_calibration,
    select_knots,
)
from diachro_fast.training.config import TrainingConfig
from diachro_fast.training.corpus import Corpus, FloatArray, IndexArray
from diachro_fast.training.dates import fit_date_model
from diachro_fast.training.embeddings import Fold, TableSize, fit_embedding_scorer
from diachro_fast.training.eras import Era, YearAxis, compute_era_weights, find_thin_eras
from diachro_fast.training.phrases import add_phrase_scorer
from diachro_fast.training.quality import fit_quality_filter
from diachro_fast.training.stacking import fit_ensemble, temper_calibration

MIN_GROUP_COUNT = 30
"""With fewer groups there is no validation set, and the ensemble keeps its default parameters.

An era with fewer groups gets no expert.
"""

MAIN_TABLE_SIZE = TableSize(3_000_000, 110_000)
EXPERT_TABLE_SIZE = TableSize(600_000, 20_000)
MAX_CROP_COUNT = 36_000
MIN_CROP_LENGTH, MAX_CROP_LENGTH = 120, 60_000
# The corpus length times the number of folds, which determines the training time.
_TOTAL_FOLD_LENGTH = 90_000_000
_MIN_FOLD_COUNT, _MAX_FOLD_COUNT = 4, 12
_DEFAULT_MAX_WORD_COUNT = 500
# The coverage that the hardest source must reach. A thin era's few sources understate its variety.
_MAIN_COVERAGE, _EXPERT_COVERAGE = 0.88, 0.9

_BIRTH_LOGITS = [-1.5, -1.2, -0.3, 0.3, 0.3, 0]
_DEATH_LOGITS = [0, 0, 0, 0, 0, 0]
PERSON_CURVE_PRIOR = CurvePrior(
    knots=[-20, 5, 22, 35, 60, 100],
    values=[_BIRTH_LOGITS, _BIRTH_LOGITS, _DEATH_LOGITS, _DEATH_LOGITS],
    l2_penalty=8,
)


class Queries(NamedTuple):
    """The texts that are scored out of fold. Each array has one row per text.

    Attributes:
        texts: For each fold in turn, crops of its validation texts, then those texts whole.
        fold_indices: The fold that holds out the text.
        is_crop: Whether the text is a crop. Calibration is fitted on these.
        covariates: See `compute_text_covariates`.
        damping_factors: See `compute_damping_factor`.
        knots: The lengths of the spline basis of `covariates`.
        genre_filter: Supplies the genre to `covariates`, if the texts are both books and press.
    """

    texts: Corpus
    fold_indices: IndexArray
    is_crop: NDArray[np.bool_]
    covariates: FloatArray
    damping_factors: FloatArray
    knots: FloatArray
    genre_filter: QualityFilter | None


def train_fused(config: TrainingConfig) -> Model:
    """Return a `fused` model trained on `config.corpus`.

    If the corpus has fewer than `MIN_GROUP_COUNT` groups, the model is not calibrated, and
    `config.on_warning` is called.
    """
    corpus = config.corpus
    # BLAS threads slow down products of this size, and could change their rounding.
    with threadpool_limits(1):
        config.on_progress("Fitting the quality filter", 0.02)
        quality_filter, folds = fit_quality_filter(config), make_folds(config)
        eras = find_thin_eras(corpus, MIN_GROUP_COUNT)
        scorers, scores = _fit_ngram_scorers(config, folds, eras, MAIN_TABLE_SIZE, (0.05, 0.7))
        if len(folds) > 1:
            config.on_progress("Calibrating", 0.7)
            queries = _build_queries(folds, quality_filter)
            model, style = _fit_style_model(config, folds, eras, queries, scorers, scores)
            texts, crop_count = queries.texts, int(queries.is_crop.sum())
        else:
            config.on_warning(
                f"too little text to calibrate: the corpus has {corpus.group_count} groups, and "
                f"{MIN_GROUP_COUNT} are needed. The ranges and the confidence are rough guesses."
            )
            model = _make_default_model(scorers, corpus.span, config.tables["people"])
            style = np.full((len(corpus), len(corpus.span)), 1 / len(corpus.span), np.float32)
            texts, crop_count = corpus, 0
        config.on_progress("Fitting the printed dates", 0.92)
        model.date_model = fit_date_model(texts, style, config.seed)
    add_phrase_scorer(model, config.tables["lexicon"])
    model.quality_filter, model.segment_scorer = quality_filter, scorers["words"]
    model.metadata = {"folds": len(folds), "calibration_crops": crop_count}
    return model


def make_folds(config: TrainingConfig) -> list[Fold]:
    """Split `config.corpus` into folds. A small corpus gives one fold with no validation set.

    The embeddings are fitted with the printed years masked. The date model weighs those, and knows
    that one may be a stamp or a memory.
    """
    corpus, rng = config.corpus, np.random.default_rng([config.seed, 2])
    masked_codes = mask_printed_years(corpus.batch.codes)
    if corpus.group_count < MIN_GROUP_COUNT:
        no_texts = corpus.take(slice(0))
        return [Fold(corpus.replace_codes(masked_codes), no_texts, no_texts)]
    # For a small corpus, folds are cheap, and each one needs nearly all of the text.
    fold_count = _TOTAL_FOLD_LENGTH // corpus.lengths.sum()
    splits = corpus.split_folds(int(np.clip(fold_count, _MIN_FOLD_COUNT, _MAX_FOLD_COUNT)))
    crop_count = min(MAX_CROP_COUNT, 4 * len(corpus)) // len(splits)
    axis = YearAxis.from_corpus(corpus)
    return [
        Fold(
            train.replace_codes(masked_codes),
            validation.replace_codes(masked_codes),
            Corpus.concatenate([_sample_crops(validation, axis, crop_count, rng), validation]),
        )
        for train, validation in splits
    ]


def _sample_crops(
    corpus: Corpus, axis: YearAxis, crop_count: int, rng: np.random.Generator
) -> Corpus:
    """Oversample the small sources, since the texts to date may resemble any source."""
    weights = corpus.lengths**0.4 * np.where(corpus.is_book, 0.6, 1)
    _, source_indices = np.unique(corpus.sources, return_inverse=True)
    weights /= np.sqrt(np.bincount(source_indices, weights)[source_indices] / weights.sum() + 0.05)
    probabilities = axis.bin_corpus(corpus).compute_sampling_probabilities(weights, 0.8)
    indices = rng.choice(len(corpus), crop_count, p=probabilities)
    lengths = np.geomspace(MIN_CROP_LENGTH, MAX_CROP_LENGTH, crop_count).astype(np.int64)
    return corpus.crop_texts(indices, lengths, rng)


def _build_queries(folds: Sequence[Fold], quality_filter: QualityFilter) -> Queries:
    texts = Corpus.concatenate([fold.queries for fold in folds])
    fold_indices = np.arange(len(folds)).repeat([len(fold.queries) for fold in folds])
    is_crop = np.concatenate(
        [np.arange(len(fold.queries))[::-1] >= len(fold.validation) for fold in folds]
    )
    word_counts = _map_batches(texts, lambda batch: batch.tokens.word_counts)
    knots = select_knots(word_counts[is_crop])
    genre_filter = quality_filter if 0 < texts.is_book.mean() < 1 else None
    covariates = _map_batches(
        texts, partial(compute_text_covariates, knots=knots, quality_filter=genre_filter)
    )
    novelty_ratios = _map_batches(texts, lambda batch: batch.novelty_ratios)
    damping_factors = compute_damping_factor(novelty_ratios, word_counts, float(knots[-1]))
    damping_factors = damping_factors.astype(np.float32)[:, None]
    return Queries(texts, fold_indices, is_crop, covariates, damping_factors, knots, genre_filter)


def _map_batches[T: np.generic](
    corpus: Corpus, function: Callable[[Batch], NDArray[T]]
) -> NDArray[T]:
    return np.concatenate([function(chunk.batch) for chunk in corpus.iter_chunks()])


def _fit_ngram_scorers(
    config: TrainingConfig,
    folds: Sequence[Fold],
    eras: Sequence[Era],
    table_size: TableSize,
    progress_bounds: tuple[float, float],
) -> tuple[dict[str, EmbeddingScorer], dict[str, Scores]]:
    """Fit one scorer per feature type, in threads. Also return their out-of-fold scores."""
    progress: dict[FeatureType, float] = {"grams": 0, "words": 0}
    axis, is_canceled = YearAxis.from_corpus(config.corpus, eras), Event()

    def report_progress(feature_type: FeatureType, stage: str, fraction: float) -> None:
        if is_canceled.is_set():  # A signal interrupts only the main thread.
            raise CancelledError
        progress[feature_type] = fraction
        total_fraction = np.interp(sum(progress.values()), (0, len(progress)), progress_bounds)
        years = f"{axis.span[0]}-{axis.span[-1]}"
        config.on_progress(f"{stage} ({feature_type}, {years})", float(total_fraction))

    def fit_scorer(feature_type: FeatureType) -> tuple[EmbeddingScorer, Scores]:
        on_progress = partial(report_progress, feature_type)
        return fit_embedding_scorer(config, folds, axis, feature_type, table_size, on_progress)

    with ThreadPoolExecutor(config.thread_count) as executor:
        try:
            scorers, scores = zip(*executor.map(fit_scorer, progress), strict=True)
        finally:
            is_canceled.set()
    return dict(zip(progress, scorers, strict=True)), dict(zip(progress, scores, strict=True))


def _fit_style_model(
    config: TrainingConfig,
    folds: Sequence[Fold],
    eras: Sequence[Era],
    queries: Queries,
    scorers: dict[str, EmbeddingScorer],
    scores: dict[str, Scores],
) -> tuple[Model, FloatArray]:
    """Return the model of all the evidence but printed dates, and its distributions of `queries`.

    Each stage is fitted on the out-of-fold output of the previous ones. `scorers` and their
    `scores` of `queries` are damped in place.
    """
    corpus, gazetteer, covariates = config.corpus, config.tables["people"], queries.covariates
    # The errors within a thin era are its expert's to calibrate.
    is_expert_year = compute_era_weights(eras, corpus.span) == 1
    rows = np.flatnonzero(queries.is_crop & ~is_expert_year[queries.texts.labels])
    crops = queries.texts.take(rows)

    _damp_scores(scorers, scores, queries, slice(None))
    crop_scores = {name: values[rows] for name, values in scores.items()}
    ensemble = fit_ensemble(
        crop_scores, covariates[rows], crops, queries.knots, queries.genre_filter
    )
    logits = ensemble.combine_ngram_scores(scores, covariates)
    people = _fit_person_scorer(gazetteer, crops, logits[rows])
    logits += _map_batches(queries.texts, people.score)
    parameters = fit_weights(logits[None, rows], covariates[rows], crops.labels, smooths=False)
    calibration = Calibration(queries.knots, *parameters, queries.genre_filter)
    temper_calibration(calibration, logits[rows], covariates[rows], crops, _MAIN_COVERAGE)
    distributions = calibration.compute_probabilities(logits, covariates)

    experts, bounds = {}, np.linspace(0.75, 0.92, len(eras) + 1).tolist()
    for index, era in enumerate(eras):
        experts[f"{era.span[0]}-{era.span[-1]}"] = _fit_expert(
            config, folds, queries, era, logits, distributions, (bounds[index], bounds[index + 1])
        )
    all_scorers: dict[str, Scorer] = {**scorers, "people": people}
    span = corpus.span
    model = Model("fused", span[0], span[-1], all_scorers, ensemble, calibration, experts=experts)
    return model, distributions


def _fit_expert(
    config: TrainingConfig,
    folds: Sequence[Fold],
    queries: Queries,
    era: Era,
    main_scores: Scores,
    distributions: FloatArray,
    progress_bounds: tuple[float, float],
) -> EraExpert:
    """Fit the expert of `era`, and apply it to the main model's `distributions` of `queries`."""
    texts, start = queries.texts, era.span.start - config.corpus.span.start
    rows = select_era_texts(distributions, start, era.weights)
    is_example = queries.is_crop & np.isin(texts.years, era.span)
    scored_rows = np.union1d(rows, np.flatnonzero(is_example))
    era_folds = [
        Fold(
            fold.train.select_years(era.span),
            fold.validation.select_years(era.span),
            texts.take(scored_rows[queries.fold_indices[scored_rows] == index]),
        )
        for index, fold in enumerate(folds)
    ]
    era_config = replace(config, corpus=config.corpus.select_years(era.span))
    scorers, scores = _fit_ngram_scorers(
        era_config, era_folds, (), EXPERT_TABLE_SIZE, progress_bounds
    )
    _damp_scores(scorers, scores, queries, scored_rows)
    scores[MAIN_SCORER] = main_scores[scored_rows, start : start + len(era.span)]

    def select_scores(mask: NDArray[np.bool_]) -> dict[str, Scores]:
        return {name: values[mask] for name, values in scores.items()}

    crop_scores, covariates = select_scores(is_example[scored_rows]), queries.covariates[is_example]
    crops = texts.select_texts(is_example).select_years(era.span)
    ensemble = fit_ensemble(crop_scores, covariates, crops, queries.knots, queries.genre_filter)
    logits = ensemble.weigh_ngram_scores(crop_scores, covariates)
    temper_calibration(ensemble.calibration, logits, covariates, crops, _EXPERT_COVERAGE)
    expert = EraExpert(start, era.weights, scorers, ensemble)
    era_scores = select_scores(np.isin(scored_rows, rows))
    expert.update_distributions(era_scores, queries.covariates[rows], rows, distributions)
    return expert


def _damp_scores(
    scorers: dict[str, EmbeddingScorer],
    scores: dict[str, Scores],
    queries: Queries,
    rows: IndexArray | slice,
) -> None:
    """Limit `scorers` to the calibrated length, and damp their `scores` of `rows` likewise."""
    for name, scorer in scorers.items():
        scorer.max_word_count = float(queries.knots[-1])
        scores[name] *= queries.damping_factors[rows]


def _fit_person_scorer(gazetteer: Gazetteer, crops: Corpus, logits: Scores) -> PersonScorer:
    """Fit the lag curves of the people as a correction of the `logits` of `crops`."""
    event_blocks, offset = [], 0
    for chunk in crops.iter_chunks():
        events = gazetteer.find_events(chunk.batch).copy()
        events["text"] += offset
        event_blocks.append(events)
        offset += len(chunk)
    curves = PERSON_CURVE_PRIOR.fit(np.concatenate(event_blocks), crops, logits)
    return PersonScorer(gazetteer, curves)


def _make_default_model(
    ngram_scorers: dict[str, EmbeddingScorer], span: range, gazetteer: Gazetteer
) -> Model:
    """Return a model over `span` with equal weights, the prior curves and a wide calibration."""
    for scorer in ngram_scorers.values():
        scorer.max_word_count = _DEFAULT_MAX_WORD_COUNT
    calibration = make_default_calibration()
    # A wide mixture on both the n-gram logits and the final logits would flatten the distribution.
    narrow_logits = np.log([[0.9, 0.04, 0.03, 0.02, 0.01]], dtype=np.float32)
    ensemble = LinearEnsemble(
        list(ngram_scorers),
        np.ones((1, len(ngram_scorers)), np.float32),
        np.zeros((1, len(span)), np.float32),
        replace(calibration, mixture_logits=narrow_logits),
    )
    people = PersonScorer(gazetteer, PERSON_CURVE_PRIOR.build_curves(span))
    scorers: dict[str, Scorer] = {**ngram_scorers, "people": people}
    return Model("fused", span[0], span[-1], scorers, ensemble, calibration)
