"""Learning the day of printing: how OCR misreads a masthead, and the curves of the day's events."""

from calendar import isleap
from collections.abc import Sequence
from datetime import date

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels import days
from diachro_fast.kernels.days import CONTEXT_COUNT, FORM_COUNT, MAX_DAY_COUNT
from diachro_fast.kernels.events import accumulate_curve_gradients, add_lag_curves
from diachro_fast.kernels.mastheads import FIRST_DAY, FIRST_MONTH, PART_NAMES
from diachro_fast.kernels.normalize import ALPHABET, FIRST_DIGIT, FIRST_LETTER, decode_symbols
from diachro_fast.kernels.tokenize import expand_to_token_boundaries
from diachro_fast.model.batch import Batch
from diachro_fast.model.calibration import softmax
from diachro_fast.model.events import NO_EVENTS, YearEvents
from diachro_fast.model.mentions import PrintedDates
from diachro_fast.training.calibration import minimize_loss
from diachro_fast.training.corpus import Corpus, FloatArray, IndexArray

# The prior of the misreadings: symbols within a group look alike in worn type.
_LOOKALIKES = (
    *("0oôuû", "1ilîïtjf4", "2z", "5s", "8sb", "6b", "9gq", "0689", "358", "17", "23", "eéèêëco"),
    *("aàâ", "uùûün", "iîïl", "cç", "nmh", "bh", "rtf", "vy", "aes", "dbo"),
)
_CORRECT_PRIOR, _LOOKALIKE_PRIOR, _DIGIT_PRIOR = 0.8, 0.12, 0.02
_PRIOR_COUNT = 100
_MIN_DIGIT_FREQUENCY, _MIN_LETTER_FREQUENCY = 0.02, 0.01
_HEAD_SYMBOL_COUNT = 1_200
_FREQUENCY_SAMPLE_SIZE = 2_000

# The lags, in days, between which a curve is linear. It is 0 half a year away.
_DATE_KNOTS = (
    -90,
    -45,
    -25,
    -15,
    -10,
    -7,
    -5,
    -4,
    -3,
    -2,
    -1,
    *range(7),
    8,
    11,
    15,
    22,
    32,
    50,
    90,
)
_MONTH_KNOTS = (-100, -70, -45, -30, -18, -14, -7, 0, 8, 15, 19, 30, 45, 75, 120)
_MAX_KNOT_COUNT = 31
# Each form has a curve, from which that of each context deviates.
_FORM_L2_PENALTY, _CONTEXT_L2_PENALTY = 0.3, 1.0


def fit_confusions(corpus: Corpus) -> FloatArray:
    """Return the probability that a masthead's symbol is read as each symbol, by row.

    Each part of a masthead is compared with the true day, if its other parts agree with that day.
    """
    prior = build_confusion_prior()
    counts, misreadings = _PRIOR_COUNT * prior, compute_misreadings(prior, corpus)
    for chunk in _crop_heads(
        corpus.select_texts((corpus.days > 0) & (corpus.lengths > _HEAD_SYMBOL_COUNT))
    ).iter_chunks():
        dates = PrintedDates.from_batch(chunk.batch, misreadings)
        for masthead in dates.mastheads:
            day = date.fromordinal(chunk.days[masthead["text"]] + masthead["day_shift"])
            for printed, read in _pair_parts(chunk.batch, masthead, day):
                if len(printed) == len(read):
                    cells = [list(map(ALPHABET.index, word)) for word in (printed, read)]
                    np.add.at(counts, tuple(cells), 1)
    return (counts / counts.sum(axis=1, keepdims=True)).astype(np.float32)


def compute_misreadings(confusions: FloatArray, corpus: Corpus) -> FloatArray:
    """Return the log-odds of `confusions` against the frequency of each symbol in `corpus`."""
    sample = corpus.take(slice(None, None, 1 + len(corpus) // _FREQUENCY_SAMPLE_SIZE))
    batch, counts = _crop_heads(sample).batch, np.ones(len(ALPHABET))
    for start, stop in zip(batch.starts, batch.stops, strict=True):
        counts += np.bincount(batch.codes[start:stop], minlength=len(ALPHABET))
    is_letter = np.arange(len(ALPHABET)) >= FIRST_LETTER
    floors = np.where(is_letter, _MIN_LETTER_FREQUENCY, _MIN_DIGIT_FREQUENCY)
    return np.log(confusions / np.maximum(counts / counts.sum(), floors)).astype(np.float32)


def build_confusion_prior() -> FloatArray:
    """Return the mean of the Dirichlet prior of `fit_confusions`."""
    is_alike = np.zeros((len(ALPHABET), len(ALPHABET)))
    for group in _LOOKALIKES:
        indices = list(map(ALPHABET.index, group))
        is_alike[np.ix_(indices, indices)] = 1
    np.fill_diagonal(is_alike, 0)
    prior = _CORRECT_PRIOR * np.eye(len(ALPHABET))
    prior += _LOOKALIKE_PRIOR * is_alike / np.maximum(is_alike.sum(axis=1, keepdims=True), 1)
    prior[FIRST_DIGIT:FIRST_LETTER, FIRST_DIGIT:FIRST_LETTER] += _DIGIT_PRIOR / 10
    prior += (1 - prior.sum(axis=1, keepdims=True)) / len(ALPHABET)
    return prior.astype(np.float32)


def _crop_heads(corpus: Corpus) -> Corpus:
    heads, batch = corpus.take(slice(None)), corpus.batch
    stops = np.minimum(batch.starts + _HEAD_SYMBOL_COUNT, batch.stops)
    expand_to_token_boundaries(batch.codes, batch.starts.copy(), stops)
    heads.batch = Batch(batch.codes, batch.starts, stops)
    return heads


def _pair_parts(batch: Batch, masthead: np.void, day: date) -> list[tuple[str, str]]:
    """Return the (printed, read) spellings of the parts of `masthead` that the others vouch for."""
    token, positions = masthead["month_token"], batch.tokens.positions
    if masthead["start"] != token - 2 or token + 1 >= len(positions):
        return []
    values = [day.weekday(), FIRST_DAY + day.day - 1, FIRST_MONTH + day.month - 1]
    pairs = [
        (
            PART_NAMES[value],
            decode_symbols(batch.codes[positions[index] : positions[index + 1] - 1]),
        )
        for index, value in enumerate(values, token - 2)
    ]
    pairs.append((str(day.year), decode_symbols(masthead["year_symbols"] % len(ALPHABET))))
    matches = [*(masthead["odds"][values] > 2).tolist(), pairs[3][0] == pairs[3][1]]
    # Only the weekday tells a misread day from the day before or after.
    return [
        pair
        for index, pair in enumerate(pairs)
        if sum(matches) - matches[index] >= 2 and (index != 1 or matches[0])
    ]


def list_day_events(dates: PrintedDates, ordinals: IndexArray) -> list[YearEvents]:
    """Return each text's events in the year of its day, or none if its ordinal is 0.

    `score_calendars` must have weighed the mentions.
    """
    return [
        dates.select_text(text).emit_day_events(date.fromordinal(ordinal).year)
        if ordinal
        else NO_EVENTS
        for text, ordinal in enumerate(ordinals.tolist())
    ]


def fit_day_curves(
    event_blocks: Sequence[YearEvents], ordinals: IndexArray, prior: FloatArray
) -> FloatArray:
    """Return the curves that maximize the posterior probability of the days, given their years.

    Args:
        event_blocks: Each text's events, from `list_day_events`.
        ordinals: Shape (texts,). Each text's day.
        prior: Shape (kinds, 2 * MAX_DAY_COUNT). The mean of the Gaussian prior on the curves.
    """
    event_counts = np.array(list(map(len, event_blocks)))
    texts = np.flatnonzero(event_counts)
    if not len(texts):
        return prior
    events = np.concatenate(event_blocks)
    events["text"] = np.arange(len(texts)).repeat(event_counts[texts])
    true_days = list(map(date.fromordinal, ordinals[texts].tolist()))
    labels = np.array([day.timetuple().tm_yday - 1 for day in true_days])
    is_leap = np.array([[isleap(day.year)] for day in true_days])
    first_weekdays = (ordinals[texts] - labels - 1) % 7
    forms = events["kind"] // CONTEXT_COUNT
    dated, monthly = events[forms <= days.MASTHEAD], events[forms == days.DAY_OF_MONTH]
    weekly = events[forms > days.DAY_OF_MONTH]
    weekly["year"] = (weekly["year"] - first_weekdays[weekly["text"]]) % 7
    # These map 7 weekdays, and 31 days in a common and then in a leap year, to the days of a year.
    indices = np.arange(MAX_DAY_COUNT)
    month_days = [
        indices - starts[starts.searchsorted(indices, "right") - 1] for starts in days.MONTH_STARTS
    ]
    expansion = np.vstack(
        [
            np.arange(7)[:, None] == indices % 7,
            *(np.arange(31)[:, None] == row for row in month_days),
        ]
    ).astype(np.float32)
    basis = _build_day_basis()
    penalties = np.array([_CONTEXT_L2_PENALTY] * CONTEXT_COUNT + [_FORM_L2_PENALTY])[:, None]
    # Frequent kinds have large gradients. Diagonal preconditioning saves many iterations.
    curvatures = np.bincount(events["kind"], np.square(events["weight"]), len(prior))
    curvatures = _append_form_totals(curvatures.reshape(FORM_COUNT, CONTEXT_COUNT, 1))
    scales = (1 / np.sqrt(0.02 * curvatures + penalties)).astype(np.float32)

    def build_curves(deviations: FloatArray) -> FloatArray:
        return prior + ((deviations[:, :-1] + deviations[:, -1:]) @ basis).reshape(prior.shape)

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        deviations = parameters * scales
        curves = build_curves(deviations)
        weekday_scores, day_scores = (np.zeros((len(texts), size), np.float32) for size in (7, 31))
        add_lag_curves(weekly, MAX_DAY_COUNT, curves, weekday_scores)
        add_lag_curves(monthly, MAX_DAY_COUNT, curves, day_scores)
        scores = (
            np.hstack([weekday_scores, day_scores * ~is_leap, day_scores * is_leap]) @ expansion
        )
        add_lag_curves(dated, MAX_DAY_COUNT, curves, scores)
        scores[~is_leap[:, 0], -1] = -np.inf
        residuals, label_cells = softmax(scores), (np.arange(len(texts)), labels)
        # A catalogue's day is sometimes wrong. The floor bounds the loss of such a text.
        likelihoods = residuals[label_cells] + np.float32(days.UNIFORM_WEIGHT / MAX_DAY_COUNT)
        responsibilities = residuals[label_cells] / likelihoods
        residuals[label_cells] -= 1
        residuals *= responsibilities[:, None]
        weekday_gradients, common, leap = np.split(residuals @ expansion.T, [7, 38], axis=1)
        gradients = np.zeros_like(curves)
        accumulate_curve_gradients(dated, MAX_DAY_COUNT, residuals, gradients)
        accumulate_curve_gradients(weekly, MAX_DAY_COUNT, weekday_gradients.copy(), gradients)
        day_gradients = np.where(is_leap, leap, common)
        accumulate_curve_gradients(monthly, MAX_DAY_COUNT, day_gradients, gradients)
        gradients = gradients.reshape(FORM_COUNT, CONTEXT_COUNT, -1) @ basis.transpose(0, 2, 1)
        loss = (penalties * np.square(deviations)).sum() - np.log(likelihoods).sum(dtype=float)
        return float(loss), (_append_form_totals(gradients) + 2 * penalties * deviations) * scales

    initial = np.zeros((FORM_COUNT, CONTEXT_COUNT + 1, _MAX_KNOT_COUNT), np.float32)
    return build_curves(minimize_loss(compute_loss, initial) * scales)


def _append_form_totals[T: np.floating](values: NDArray[T]) -> NDArray[T]:
    return np.concatenate([values, values.sum(axis=1, keepdims=True)], axis=1)


def _build_day_basis() -> FloatArray:
    """Return each form's periodic basis functions, with shape (forms, knots, lags)."""
    lags = np.arange(-MAX_DAY_COUNT, MAX_DAY_COUNT)
    basis = np.zeros((FORM_COUNT, _MAX_KNOT_COUNT, len(lags)), np.float32)
    for form in range(days.HEADING):
        knots = _DATE_KNOTS if form < days.MONTH else _MONTH_KNOTS
        for index, values in enumerate(np.eye(len(knots), len(knots) + 1)):
            basis[form, index] = np.interp(lags, [*knots, 182], values, period=365)
    basis[days.HEADING : days.MASTHEAD + 1, 0] = lags == 0
    basis[days.DAY_OF_MONTH] = np.arange(31)[:, None] == lags % 31
    basis[days.WEEKDAY :, :7] = np.arange(7)[:, None] == lags % 7
    return basis
