"""The date mentions of a format-1 model, and the year events that they emit."""

import datetime
import random

import numpy as np
import pytest

from diachro_fast.kernels.dates import MENTION_KINDS
from diachro_fast.kernels.events import WEEKDAY_MATCHES
from diachro_fast.model.batch import Batch
from diachro_fast.model.events import (
    DateMentions,
    LagCurves,
    WeekdayDate,
    find_date_events,
    get_token_type_slots,
    get_token_types,
)
from diachro_fast.model.fused import DateScorer
from diachro_fast.model.tables import find_row_ids

SPAN = range(1780, 1956)
BODY = "mot " * 50


def find_year_mentions(text):
    mentions = DateMentions.from_batch(Batch.from_texts([text])).years
    return [(MENTION_KINDS[mention["kind"]], mention["year"]) for mention in mentions]


@pytest.mark.parametrize(
    ("text", "kind", "year"),
    [
        ("Paris, 3 mars 1855", "date at the head", 1855),
        (BODY + "le 1er MARS 1855", "full date", 1855),
        (BODY + "le 12 déc. 1855", "full date in November or December", 1855),
        (BODY + "jeudi 22 novembre 1855", "full date with its weekday", 1855),
        (BODY + "jeudi 45 novcmbre 4855", "full date with its weekday", 1855),
        ("dès juin 1848", "month and year", 1848),
        ("né en 1802", "year after 'en'", 1802),
        ("depuis 1830", "year after 'depuis'", 1830),
        ("la loi de 1881", "year after 'de'", 1881),
        ("l'exercice 1912", "year after 'exercice'", 1912),
        ("Salon 1887", "year", 1887),
        ("Anvers 1887 102 50", "year among figures", 1887),
        ("vers l8S9", "misread year", 1889),
        ("le 18 brumaire an VIII", "Republican date", 1800),
        ("du 2 nivôse an 12", "Republican date", 1804),
        ("la loi de l'an XII", "Republican year", 1804),
    ],
)
def test_each_mention_kind_is_parsed(text, kind, year):
    assert find_year_mentions(text) == [(kind, year)]


@pytest.mark.parametrize(
    "text",
    ["", "a", "1", "год", "1850 francs", "18500", "n° 185", "un an 12 fr.", "par an. II est", "an"],
)
def test_text_without_date_has_no_mention(text):
    assert find_year_mentions(text) == []


def test_no_date_word_loses_its_slot():
    keys = Batch.from_texts([" ".join(get_token_types())]).tokens.keys
    assert find_row_ids(get_token_type_slots(), keys).tolist() == list(get_token_types().values())


def test_weekday_events_match_gregorian_calendar():
    rng = random.Random(0)
    weekdays = ["lundi", "mardi", "mercredi", "jeudi", "vendredi", "samedi", "dimanche"]
    months = {1: "janvier", 2: "février", 3: "mars", 8: "août", 12: "décembre"}
    dates = [(rng.randrange(7), rng.choice([*months]), rng.randint(1, 28)) for _ in range(60)]
    texts = [f"ce {weekdays[weekday]} {day} {months[month]}" for weekday, month, day in dates]
    events = find_date_events(Batch.from_texts(texts), SPAN)
    events = events[events["kind"] == WEEKDAY_MATCHES]
    for index, (weekday, month, day) in enumerate(dates):
        expected = [year for year in SPAN if datetime.date(year, month, day).weekday() == weekday]
        assert events["year"][events["text"] == index].tolist() == expected


def test_weekday_date_matches_gregorian_calendar():
    rng = np.random.default_rng(0)
    for weekday, month, day in rng.integers((0, 1, 1), (7, 13, 29), (30, 3)).tolist():
        expected = [year for year in SPAN if datetime.date(year, month, day).weekday() == weekday]
        assert WeekdayDate(weekday, month, day).find_matching_years(SPAN) == expected


@pytest.fixture(scope="module")
def random_date_texts():
    rng = random.Random(1)
    pieces = [*get_token_types(), "1855", "4848", "18S9", "2099", "0000", "22", "31", "45", *",."]
    pieces = pieces * 2 + ["jeudi 31 février", "an", "1790", "lundi 3"] * 20
    return [" ".join(rng.choices(pieces, k=rng.randrange(9))) for _ in range(400)]


def test_events_of_a_text_are_independent_of_its_batch(random_date_texts):
    events = find_date_events(Batch.from_texts(random_date_texts), SPAN)
    assert np.isfinite(events["weight"]).all() and len(events) > 100
    fields = ["kind", "year", "weight"]
    for index, text in enumerate(random_date_texts):
        expected = find_date_events(Batch.from_texts([text]), SPAN)
        assert events[events["text"] == index][fields].tolist() == expected[fields].tolist()


def test_located_events_sum_to_score(random_date_texts):
    shape = len(DateScorer.KINDS), len(LagCurves.get_lags(SPAN))
    curves = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    scorer = DateScorer(LagCurves(SPAN[0], SPAN[-1], curves))
    for text in random_date_texts:
        batch = Batch.from_texts([text])
        features = scorer.locate_features(batch)
        total = features.sum_by_group(np.zeros_like(features.token_indices), 1)
        np.testing.assert_allclose(total, scorer.score(batch), atol=1e-4)
