"""Training the printed dates' stage, on top of out-of-fold style probabilities."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import batched
from typing import NamedTuple

import numpy as np

from diachro_fast.kernels import days, imprints
from diachro_fast.model.batch import Batch
from diachro_fast.model.calibration import softmax
from diachro_fast.model.dates import (
    DateModel,
    YearFeatures,
    extract_features,
    sum_year_curves,
)
from diachro_fast.model.events import get_calendars
from diachro_fast.model.mentions import PrintedDates
from diachro_fast.model.persistence import load_model
from diachro_fast.training.corpus import Corpus, FloatArray, IndexArray
from diachro_fast.training.days import (
    compute_misreadings,
    fit_confusions,
    fit_day_curves,
    list_day_events,
)
from diachro_fast.training.synthetic_dates import DateSynthesizer, Example

MIN_DATED_GROUP_COUNT = 5_000
"""With fewer groups of known day, only the day's curves are fitted, from the embedded model's."""
MAX_EXAMPLE_COUNT = 30_000
"""The number of real texts that are sampled. As many again get synthetic dates."""

_MINIBATCH_SIZE = 200
_EPOCH_COUNT = 10
_LEARNING_RATE, _WEIGHT_DECAY = 0.01, 0.15
# The style is less accurate on a new title than out of fold. So it is shifted, by a Gaussian number
# of years whose standard deviation is drawn from these.
_STYLE_SHIFTS = (0, 0, 0, 0, 0, 2, 2, 4, 4, 10)


class _Minibatch(NamedTuple):
    dates: PrintedDates
    word_counts: IndexArray
    style: FloatArray
    labels: IndexArray
    ordinals: IndexArray


def fit_date_model(
    texts: Corpus, style: FloatArray, seed: int, min_group_count: int = MIN_DATED_GROUP_COUNT
) -> DateModel:
    """Fit the misreadings, then the day given the year, then the year.

    Args:
        texts: Whole texts and crops. If none has a day, the embedded model's weights are returned.
        style: Shape (texts, years). The probabilities of the other evidence, out of fold.
        seed: The seed of the random generators.
        min_group_count: See `MIN_DATED_GROUP_COUNT`.
    """
    rng, has_day = np.random.default_rng([seed, 5]), texts.days > 0
    has_few_days = len(np.unique(texts.groups[has_day])) < min_group_count
    if has_few_days and (embedded := load_model()[0].date_model):
        indices = np.flatnonzero(has_day)
        minibatches = list(_read_examples(texts, style, indices, embedded.misreadings, None, rng))
        return replace(embedded, day_curves=_fit_curves(minibatches, embedded.day_curves))

    confusions = fit_confusions(texts)
    misreadings = compute_misreadings(confusions, texts)
    synthesizer = DateSynthesizer(texts.span, confusions, seed)
    indices = np.append(_sample_texts(texts, rng), _sample_texts(texts, rng))
    minibatches = list(_read_examples(texts, style, indices, misreadings, synthesizer, rng))
    shape = days.FORM_COUNT * days.CONTEXT_COUNT, 2 * days.MAX_DAY_COUNT
    day_curves = _fit_curves(minibatches, np.zeros(shape, np.float32))
    return DateModel(
        misreadings, day_curves, *_fit_network(minibatches, day_curves, texts.span, rng)
    )


def _sample_texts(texts: Corpus, rng: np.random.Generator) -> IndexArray:
    """Prefer long texts, which print more dates, and small titles: each has its own habits."""
    weights = texts.lengths**0.7
    weights /= np.bincount(texts.titles, weights)[texts.titles] ** 0.2
    count = min(len(texts), MAX_EXAMPLE_COUNT)
    return rng.choice(len(texts), count, replace=False, p=weights / weights.sum())


def _read_examples(
    texts: Corpus,
    style: FloatArray,
    indices: IndexArray,
    misreadings: FloatArray,
    synthesizer: DateSynthesizer | None,
    rng: np.random.Generator,
) -> Iterator[_Minibatch]:
    """Yield the texts at `indices`, shuffled. The second half of them go through `synthesizer`."""
    for positions in batched(rng.permutation(len(indices)).tolist(), _MINIBATCH_SIZE, strict=False):
        examples, rows = [], indices[list(positions)]
        for position, row in zip(positions, rows.tolist(), strict=True):
            example = Example(
                texts.batch.decode_text(row), int(texts.years[row]), int(texts.days[row])
            )
            if synthesizer and 2 * position >= len(indices):
                example = synthesizer.augment_example(example, texts.is_book[row])
            examples.append(example)
        strings, years, ordinals, style_shifts = zip(*examples, strict=True)
        batch = Batch.from_texts(strings)
        shifts = np.rint(rng.normal(0, rng.choice(_STYLE_SHIFTS, (len(rows), 1)))).astype(np.int64)
        shifts += np.array(style_shifts)[:, None]
        columns = np.clip(np.arange(len(texts.span)) + shifts, 0, len(texts.span) - 1)
        shifted_style = style[rows[:, None], columns]
        yield _Minibatch(
            PrintedDates.from_batch(batch, misreadings),
            batch.tokens.word_counts,
            shifted_style / shifted_style.sum(axis=1, keepdims=True),
            np.array(years) - texts.span.start,
            np.array(ordinals),
        )


def _fit_curves(minibatches: list[_Minibatch], prior: FloatArray) -> FloatArray:
    event_blocks, ordinals = [], []
    for minibatch in minibatches:
        minibatch.dates.score_calendars(prior)
        event_blocks += list_day_events(minibatch.dates, minibatch.ordinals)
        ordinals += minibatch.ordinals.tolist()
    return fit_day_curves(event_blocks, np.array(ordinals, np.int64), prior)


def _fit_network(
    minibatches: list[_Minibatch], day_curves: FloatArray, span: range, rng: np.random.Generator
) -> list[FloatArray]:
    """Return the hidden, output and calendar weights that AdamW finds for the years' likelihood."""
    inputs = [
        extract_features(minibatch.dates, day_curves, minibatch.word_counts, span, minibatch.style)
        for minibatch in minibatches
    ]
    parameters = [
        rng.normal(0, 0.15, (imprints.FEATURE_COUNT, imprints.HIDDEN_UNIT_COUNT)).astype(
            np.float32
        ),
        np.zeros((len(imprints.LAG_KNOTS), imprints.HIDDEN_UNIT_COUNT), np.float32),
        np.full(days.CALENDAR_FEATURE_COUNT, 0.3, np.float32),
    ]
    means, variances = ([np.zeros_like(values) for values in parameters] for _ in range(2))
    schedule = [index for _ in range(_EPOCH_COUNT) for index in rng.permutation(len(inputs))]
    for step, index in enumerate(schedule, 1):
        _, _, style, labels, _ = minibatches[index]
        gradients = compute_network_gradients(parameters, inputs[index], span, style, labels)
        rate = _LEARNING_RATE * (1 - (step - 1) / len(schedule))
        for values, mean, variance, gradient in zip(
            parameters, means, variances, gradients, strict=True
        ):
            mean += 0.1 * (gradient - mean)
            variance += 0.01 * (np.square(gradient) - variance)
            deviation = np.sqrt(variance / (1 - 0.99**step)) + 1e-3
            values -= rate * (mean / (1 - 0.9**step) / deviation + _WEIGHT_DECAY * values)
    return parameters


def compute_network_gradients(
    parameters: list[FloatArray],
    inputs: YearFeatures,
    span: range,
    style: FloatArray,
    labels: IndexArray,
) -> list[FloatArray]:
    """Return the gradients of the cross-entropy of `labels`, which are columns of `style`.

    `parameters` are the hidden, output and calendar weights of a `DateModel`.
    """
    hidden_weights, output_weights, calendar_weights = parameters
    years, features, calendar_features = inputs
    calendars = get_calendars(span)
    hidden = np.maximum(features @ hidden_weights, 0)
    scales = np.where(imprints.IS_SATURATED, years["scale"][:, None], 1).astype(np.float32)
    values = hidden @ output_weights.T * scales
    scores = sum_year_curves(years, values, len(style), span)
    scores += (calendar_weights @ calendar_features)[:, calendars]
    residuals = softmax(scores + np.log(style))
    residuals[np.arange(len(labels)), labels] -= 1
    value_gradients = np.empty_like(values)
    imprints.compute_value_gradients(
        years, imprints.LAG_BASIS, span.start, residuals, value_gradients
    )
    output_gradients = value_gradients * scales
    calendar_gradients = residuals @ np.eye(days.CALENDAR_COUNT, dtype=np.float32)[calendars]
    return [
        features.T @ (output_gradients @ output_weights * (hidden > 0)),
        output_gradients.T @ hidden,
        np.einsum("tc,tfc->f", calendar_gradients, calendar_features),
    ]
