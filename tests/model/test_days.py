"""The day and the imprint, as the embedded model dates them."""

import pickle
import random
from datetime import date

import numpy as np
import pytest

from diachro_fast.model.batch import Batch
from diachro_fast.model.mentions import get_token_types
from diachro_fast.model.predict import Predictor, select_years
from diachro_fast.readers.corpus import read_corpus

SPAN = range(1780, 1956)
BODY = " mot" * 400


@pytest.fixture(scope="module")
def date_model(dater):
    return dater.model.date_model


@pytest.fixture(scope="module")
def random_texts():
    rng = random.Random(0)
    frequent = "1855 4848 ibi4 2099 1450 31 29 1er février floréal nivôse an viii lundi le , . -"
    pieces = [*rng.sample(sorted(get_token_types()), 300), *[*frequent.split(), "\f"] * 40]
    return [" ".join(rng.choices(pieces, k=rng.randrange(40))) for _ in range(400)]


def compute_posterior(date_model, *texts):
    style = np.full((len(texts), len(SPAN)), 1 / len(SPAN), np.float32)
    return date_model.compute_posterior(Batch.from_texts(texts), SPAN, style)


def compute_year_probabilities(date_model, text):
    return dict(zip(SPAN, compute_posterior(date_model, text).distributions[0], strict=True))


@pytest.mark.parametrize(
    "masthead",
    ["Mardi 17 mars 1936", "hardi 17 mars 193 6", "MARDI l7 MAHS l936", "Mardi 17 mars 1986"],
)
def test_masthead_gives_the_day(dater, evening_paper, masthead):
    estimate = dater.date(f"LE SOIR. 50e année. N° 77. {masthead}. Abonnements\n{evening_paper}")
    assert estimate.day == "1936-03-17"
    assert 0.3 < estimate.day_probability <= estimate.year_probability


def test_running_heads_strengthen_the_day(date_model):
    texts = ["\f".join([f"17 mars 1936{BODY}"] * count + [BODY] * (4 - count)) for count in (1, 4)]
    dates = compute_posterior(date_model, *texts).dates
    single, repeated = date_model.compute_day_probabilities(dates, np.array([1936, 1936]))[:, 76]
    assert single < repeated and repeated > 0.9


def test_datelines_and_weekdays_select_calendars(date_model):
    text = f"{BODY}. Londres, 16 mars. Rome, 16 mars. Berlin, 16 mars. Hier lundi, demain mercredi."
    probabilities = compute_year_probabilities(date_model, text)
    year = max(probabilities, key=probabilities.get)
    assert date(year, 3, 16).weekday() in (0, 1)
    days = date_model.compute_day_probabilities(
        compute_posterior(date_model, text).dates, np.array([1936])
    )
    assert days.argmax() == date(1936, 3, 17).timetuple().tm_yday - 1


@pytest.mark.parametrize("template", ["{} " + BODY, BODY + " le {} on"])
def test_weekday_date_with_its_year_votes_for_no_other(date_model, template):
    posterior = compute_posterior(date_model, template.format("jeudi 22 novembre 1855"))
    assert not posterior.calendar_scores.any()
    probabilities = dict(zip(SPAN, posterior.distributions[0], strict=True))
    assert probabilities[1855] > 2 * max(probabilities[1849], probabilities[1860])


def test_weekday_date_without_year_votes_for_its_calendars(date_model):
    probabilities = compute_year_probabilities(date_model, f"{BODY} le jeudi 22 novembre on")
    assert probabilities[1855] == probabilities[1866] > 2 * probabilities[1856]


def test_impossible_date_votes_for_no_year(date_model):
    assert not compute_posterior(date_model, f"jeudi 31 février{BODY}").scores.any()


def test_republican_weekday_selects_years(date_model):
    probabilities = compute_year_probabilities(date_model, f"{BODY} le samedi 18 brumaire on")
    assert probabilities[1799] > 2 * probabilities[1800]


def test_republican_masthead_gives_the_day(date_model):
    posterior = compute_posterior(date_model, f"Journal, numéro 48. 18 brumaire an VIII.{BODY}")
    days = date_model.compute_day_probabilities(posterior.dates, np.array([1799]))
    assert SPAN[posterior.distributions.argmax()] == 1799
    assert days.argmax() == date(1799, 11, 9).timetuple().tm_yday - 1


@pytest.mark.parametrize(
    ("text", "year"),
    [
        ("Histoire de la guerre de 1812. A Paris, chez Didot, libraire. M. DCCC. XXIV.{}", 1824),
        ("Du même auteur : Poésies, 1 vol. in-8, 1879. Paris, Lemerre, éditeur, 1884{}", 1884),
        ("Essais. Paris, de l'imprimerie de Crapelet, an XII.{}", 1804),
        ("Récits de 1914{} Achevé d'imprimer le 3 mai 1927 sur les presses de Floch.", 1927),
    ],
)
def test_imprint_gives_the_year(date_model, text, year):
    assert SPAN[compute_posterior(date_model, text.format(BODY)).distributions.argmax()] == year


def test_later_edition_covers_imprint_and_wording(dater, gazette):
    imprint = (
        "Nouvelle édition. Paris, librairie Hachette et Cie, 79, boulevard Saint-Germain, 1905"
    )
    estimate = dater.date(f"Mélanges. {imprint}. Tous droits réservés.\n{gazette}")
    assert estimate.year == estimate.high == 1905 and estimate.low <= dater.date(gazette).year
    assert "it prints 1905, but its wording is older" in estimate.message


@pytest.mark.parametrize(
    "line",
    ["Don du 12 mars 1952.", "Remboursables le 1er janvier 1870.", "En 1760, on le disait. " * 10],
)
def test_stray_date_does_not_move_the_range(dater, gazette, line):
    estimate = dater.date(f"{line} {gazette}")
    assert abs(estimate.year - dater.date(gazette).year) <= 10


def test_text_without_calendar_evidence_has_no_day(dater, gazette):
    words = [word for word in gazette.split() if word.strip(".,;").lower() not in get_token_types()]
    estimate = dater.date(" ".join(words))
    assert estimate.year and (estimate.day, estimate.day_probability) == (None, None)
    assert estimate.list_likely_days() == []
    days = date(estimate.year, 1, 1), date(estimate.year, 12, 31)
    assert estimate.compute_probability(*days) == pytest.approx(estimate.year_probability)


def test_day_probabilities_are_consistent(dater, evening_paper, gazette):
    _, estimate = dater.date_many([gazette, f"N° 77. Mardi 17 mars 1936.\n{evening_paper}"])
    day = date(1936, 3, 17)
    for copy in (estimate, pickle.loads(pickle.dumps(estimate))):
        assert copy.list_likely_days(3)[0] == (day, pytest.approx(estimate.day_probability))
        assert copy.compute_probability(day, day) == pytest.approx(estimate.day_probability)
    before = estimate.compute_probability(date.min, date(1936, 3, 16))
    assert before + estimate.compute_probability(day, date.max) == pytest.approx(1, abs=1e-4)


def test_evidence_locates_the_masthead(dater, evening_paper):
    text, predictor = f"N° 77. Mardi 17 mars 1936.\n{evening_paper}", Predictor(dater.model)
    evidence = predictor.find_date_evidence(Batch.from_texts([text]), predictor.predict(text))
    assert evidence[0][:3] == (2, 6, "masthead")


def test_sharp_mode_is_preferred_to_its_neighbor():
    distributions = np.zeros((2, 60), np.float32)
    distributions[0, [20, 26]] = 0.55, 0.45
    distributions[1, 20:35] = np.linspace(0.1, 1 / 30, 15)
    assert select_years(distributions)["year"].tolist() == [22, 25]
    assert select_years(distributions, prefers_mode=True)["year"].tolist() == [20, 25]


def test_posterior_is_independent_of_the_batch(date_model, random_texts):
    posterior = compute_posterior(date_model, *random_texts)
    years = np.array(SPAN)[posterior.distributions.argmax(axis=1)]
    days = date_model.compute_day_probabilities(posterior.dates, years)
    np.testing.assert_allclose(posterior.distributions.sum(axis=1), 1, atol=1e-5)
    np.testing.assert_allclose(days.sum(axis=1), 1, atol=1e-5)
    for index, text in enumerate(random_texts):
        single = compute_posterior(date_model, text)
        assert (single.distributions[0] == posterior.distributions[index]).all()
        single_days = date_model.compute_day_probabilities(single.dates, years[index : index + 1])
        assert (single_days[0] == days[index]).all()


def test_located_features_sum_to_the_score(dater, random_texts):
    scorer = dater.model.get_explained_scorers()["dates"]
    for text in random_texts[:150]:
        batch = Batch.from_texts([text])
        features = scorer.locate_features(batch)
        total = features.sum_by_group(np.zeros_like(features.token_indices), 1)
        np.testing.assert_allclose(total, scorer.score(batch), atol=1e-3)
        assert all(
            0 <= start < stop <= len(batch.tokens.keys) for _, start, stop in features.mentions
        )


@pytest.mark.parametrize(
    ("name", "min_exact_years", "min_exact_days"),
    [("issues", 0.88, 0.75), ("front-pages", 0.82, 0.7), ("title-pages", 0.8, 0)],
)
def test_exact_dates_exceed_floors(dater, shared, name, min_exact_years, min_exact_days):
    rows = list(read_corpus([shared / "eval" / f"{name}.parquet"]))
    pairs = list(zip(dater.date_many(row.text for row in rows), rows, strict=True))
    assert np.mean([estimate.year == row.year for estimate, row in pairs]) >= min_exact_years
    assert np.mean([estimate.day == str(row.day) for estimate, row in pairs]) >= min_exact_days
