"""Learning the weights of the printed dates. All the texts are synthetic."""

import random
from datetime import date, timedelta

import numpy as np
import pytest

from diachro_fast.kernels import imprints
from diachro_fast.kernels.mastheads import MONTH_NAMES, WEEKDAY_NAMES
from diachro_fast.kernels.normalize import ALPHABET
from diachro_fast.model.batch import Batch
from diachro_fast.model.dates import DateModel, extract_features
from diachro_fast.model.mentions import PrintedDates
from diachro_fast.readers.corpus import DatedText
from diachro_fast.training.corpus import Corpus
from diachro_fast.training.dates import compute_network_gradients, fit_date_model
from diachro_fast.training.days import build_confusion_prior, fit_confusions
from diachro_fast.training.synthetic_dates import DateSynthesizer, Example

BODY = " on parle de tout" * 80


def format_day(day):
    return f"{day.day} {MONTH_NAMES[day.month - 1]}"


def build_corpus(make_text, has_days=True):
    rng = random.Random(0)
    days = [date(1880, 1, 1) + timedelta(rng.randrange(15_000)) for _ in range(300)]
    return Corpus.from_records(
        DatedText(make_text(day), day.year, day=day if has_days else None) for day in days
    )


def make_uniform_style(count, span):
    return np.full((count, len(span)), 1 / len(span), np.float32)


def fit_model(corpus, **options):
    return fit_date_model(corpus, make_uniform_style(len(corpus), corpus.span), 0, **options)


def compute_posterior(model, text, span):
    return model.compute_posterior(Batch.from_texts([text]), span, make_uniform_style(1, span))


def make_dispatch(day):
    return f"{BODY}. Saïgon, {format_day(day - timedelta(4))}.{BODY}"


def test_corpus_without_days_gets_the_embedded_weights(dater):
    model = fit_model(build_corpus(make_dispatch, has_days=False))
    for name, weights in vars(dater.model.date_model).items():
        assert (getattr(model, name) == weights).all()


@pytest.mark.parametrize("options", [{}, {"min_group_count": 1}])
def test_lag_of_datelines_is_learned(options):
    corpus, day = build_corpus(make_dispatch), date(1900, 6, 15)
    model = fit_model(corpus, **options)
    dates = compute_posterior(model, make_dispatch(day), corpus.span).dates
    assert model.select_days(dates, np.array([1900]))["ordinal"] == day.toordinal()


def test_misreading_is_learned():
    def make_masthead(day):
        masthead = f"{WEEKDAY_NAMES[day.weekday()]} {format_day(day)} {day.year}"
        return masthead.replace("7", "x") + BODY

    cell = ALPHABET.index("7"), ALPHABET.index("x")
    assert build_confusion_prior()[cell] < 0.01
    assert fit_confusions(build_corpus(make_masthead))[cell] > 0.1


def test_network_gradients_match_finite_differences():
    rng, span = np.random.default_rng(0), range(1800, 1960)
    texts = ["en 1850 et le jeudi 3 mars, hier lundi", "Paris, 1790, 1901 et 1990", "rien"]
    batch, style = Batch.from_texts(texts), make_uniform_style(len(texts), span)
    labels, misreadings = np.array([52, 101, 7]), np.log(50 * build_confusion_prior())
    shapes = [
        (187, 732),
        (imprints.FEATURE_COUNT, imprints.HIDDEN_UNIT_COUNT),
        (len(imprints.LAG_KNOTS), imprints.HIDDEN_UNIT_COUNT),
        (5,),
    ]
    curves, *parameters = (rng.normal(0, 0.2, shape).astype(np.float32) for shape in shapes)
    dates = PrintedDates.from_batch(batch, misreadings)
    inputs = extract_features(dates, curves, batch.tokens.word_counts, span, style)
    gradients = compute_network_gradients(parameters, inputs, span, style, labels)

    def compute_loss(index, step):
        weights = [*parameters[:index], parameters[index] + step, *parameters[index + 1 :]]
        posterior = DateModel(misreadings, curves, *weights).compute_posterior(batch, span, style)
        return -np.log(posterior.distributions[np.arange(len(texts)), labels]).sum()

    for index, gradient in enumerate(gradients):
        step = 0.003 * gradient / np.linalg.norm(gradient)
        slope = (compute_loss(index, step) - compute_loss(index, -step)) / 0.006
        assert slope == pytest.approx(np.linalg.norm(gradient), rel=0.05)


@pytest.mark.parametrize("span", [range(1, 40), range(1550, 2026), range(8990, 9999)])
def test_synthetic_examples_are_consistent(span):
    rng, synthesizer = random.Random(0), DateSynthesizer(span, build_confusion_prior(), 0)
    for _ in range(300):
        year, text = rng.choice([span[0], span[-1], rng.choice(span)]), rng.choice(["", BODY * 3])
        ordinal = date(year, 6, 1).toordinal() * rng.randrange(2)
        example = synthesizer.augment_example(Example(text, year, ordinal), rng.random() < 0.5)
        assert year <= example.year <= span[-1]
        assert not example.day or date.fromordinal(example.day).year == example.year
        assert len(example.text) > len(text)


def test_model_rejects_a_wrong_shape(dater):
    weights = vars(dater.model.date_model) | {"calendar_weights": np.zeros(2, np.float32)}
    with pytest.raises(ValueError, match=r"calendar_weights must have shape \(5,\), got \(2,\)"):
        DateModel(**weights)
