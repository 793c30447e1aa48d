"""Parsing dates and mastheads."""

import datetime
import random

import numpy as np
import pytest

from diachro_fast.kernels import mentions as parsing
from diachro_fast.kernels.mastheads import FIRST_DAY, FIRST_MONTH, IN_BODY
from diachro_fast.model.batch import Batch
from diachro_fast.model.mentions import (
    PrintedDates,
    get_token_type_slots,
    get_token_types,
)
from diachro_fast.model.tables import find_row_ids
from diachro_fast.training.days import build_confusion_prior
from diachro_fast.training.synthetic_dates import format_republican_date, format_roman_year

BODY = "mot " * 200
MISREADINGS = np.log(build_confusion_prior() / np.float32(0.02))


def find_dates(*texts):
    return PrintedDates.from_batch(Batch.from_texts(texts), MISREADINGS)


def parse_dates(text):
    return find_dates(text).mentions[["year", "month", "day", "weekday"]].tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Jeudi 22 novembre 1855", (1855, 11, 22, 4)),
        ("jeudi, le 22 novcmbre 4855", (1855, 11, 22, 4)),
        ("le 1 er AOUT", (0, 8, 1, 0)),
        ("du 1 7 mars", (0, 3, 17, 0)),
        ("le 3i juillet", (0, 7, 31, 0)),
        ("le 12 déc. 1855", (1855, 12, 12, 0)),
        ("le 4 iuin 1651", (1651, 6, 4, 0)),
        ("reçu 12/3/1952", (1952, 3, 12, 0)),
        ("en mars 1901", (1901, 3, 0, 0)),
        ("hier mardi", (0, 0, 0, 2)),
        ("le 12 courant", (0, 0, 12, 0)),
        ("Londres, 4. — On dit", (0, 0, 4, 0)),
        ("le 29 février 1904", (1904, 2, 29, 0)),
        ("le 18 brumaire an VIII", (1799, 11, 9, 0)),
        ("le 9 thermidor de l'an 2", (1794, 7, 27, 0)),
        ("le 12 floréal 1801", (1801, 5, 2, 0)),
        ("le 16 floréal 1871", (1871, 0, 0, 0)),
        ("le 12 floréal", (0, 20, 12, 0)),
        ("Paris, an VII", (1799, 0, 0, 0)),
        ("M. DC. LVI. Avec privilège", (1656, 0, 0, 0)),
        ("M.D.LXXX. Il est", (1580, 0, 0, 0)),
        ("M. DC. L. L'auteur", (1650, 0, 0, 0)),
        ("MDCCCLXXXIV", (1884, 0, 0, 0)),
        ("CIƆ IƆ C LVIII", (1658, 0, 0, 0)),
    ],
)
def test_date_is_parsed(text, expected):
    assert parse_dates(text) == [expected]


@pytest.mark.parametrize(
    "text",
    [
        *("", "1", "an", "M. D. est venu", "MM. Durand", "1850 francs", "sept ans", "12 kilos"),
        *("par an. II est", "un homme hardi", "lundi 31 février", "29 février 1900", "31 avril"),
    ],
)
def test_text_without_possible_date_has_no_mention(text):
    assert parse_dates(text) == []


@pytest.mark.parametrize(
    ("text", "context"),
    [
        ("Vienne, 12 mars. On dit", "dateline"),
        ("hier, mardi 12 mars, on", "yesterday"),
        ("aujourd'hui mardi on", "today"),
        ("le 12 mars prochain", "next"),
        ("séance du 12 mars on", "report"),
        ("jusqu'au 12 mars on", "deadline"),
        ("\f12 mars on", "head of a page"),
    ],
)
def test_context_is_recognized(text, context):
    (mention,) = find_dates(BODY + text).mentions
    assert parsing.CONTEXTS[mention["context"]] == context


@pytest.mark.parametrize("separator", ["", ". "])
def test_every_roman_year_is_parsed(separator):
    years = range(1510, 2000)
    dates = find_dates(*(separator.join(format_roman_year(year)) for year in years))
    assert dates.mentions["year"].tolist() == list(years)


def test_republican_dates_round_trip():
    assert format_republican_date(datetime.date(1804, 12, 2)) == "11 frimaire an xiii"
    days = [datetime.date(1792, 9, 22) + datetime.timedelta(count) for count in range(0, 4848, 7)]
    days = list(filter(format_republican_date, days))
    parsed = find_dates(*map(format_republican_date, days)).mentions[["year", "month", "day"]]
    assert [datetime.date(*parts) for parts in parsed.tolist()] == days


def test_no_date_word_loses_its_slot():
    types = get_token_types()
    keys = Batch.from_texts([" ".join(types)]).tokens.keys
    assert find_row_ids(get_token_type_slots(), keys).tolist() == list(types.values())


@pytest.mark.parametrize(
    ("text", "weekday", "month"),
    [
        ("N° 827 hardi lt novembre 190 t", 1, 11),
        ("mercredi iw decembre m5", 2, 12),
        ("dimanche 12 beptettibre 1897", 6, 9),
    ],
)
def test_misread_masthead_is_read(text, weekday, month):
    (masthead,) = find_dates(f"{text} {BODY}").mastheads
    assert masthead["odds"][:FIRST_DAY].argmax() == weekday
    assert masthead["odds"][FIRST_MONTH:].argmax() == month - 1


def test_page_break_starts_a_head():
    masthead = "jeudi 22 novembre 1855 "
    variants = find_dates(f"{BODY}{masthead}{BODY}\f{masthead}").mastheads["variant"]
    assert variants[0] >= IN_BODY > variants[1]


def test_double_issue_has_its_first_day():
    mastheads = find_dates("samedi 29 et dimanche 30 mai 1943", "7-8 novembre 1921").mastheads
    assert mastheads["day_shift"][mastheads["odds"][:, FIRST_MONTH:].max(axis=1) > 6].all()


def test_mentions_are_independent_of_the_batch():
    rng = random.Random(0)
    pieces = [
        *rng.sample(sorted(get_token_types()), 200),
        *["le", "12", ",", ".", "mars", "m", "dc", "1855"] * 30,
    ]
    texts = [" ".join(rng.choices(pieces, k=rng.randrange(8))) for _ in range(500)]
    fields = ["page_offset", "year", "month", "day", "weekday", "context", "flag_bits"]
    dates = find_dates(*texts)
    assert len(dates.mentions) > 200
    for index, text in enumerate(texts):
        actual, expected = dates.select_text(index), find_dates(text)
        assert actual.mentions[fields].tolist() == expected.mentions[fields].tolist()
        assert actual.mastheads["variant"].tolist() == expected.mastheads["variant"].tolist()
