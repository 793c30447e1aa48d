"""Dating a text without its repetitions and foreign passages, and within a range of years."""

import itertools
import random
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from diachro_fast import Dater
from diachro_fast.kernels.excerpts import decode_two_states
from diachro_fast.model.batch import Batch
from diachro_fast.model.excerpts import find_excess_tokens
from diachro_fast.model.quality import check_year_range

SAMPLES = {
    path.stem: path.read_text("utf-8") for path in Path(__file__).parents[1].glob("samples/*.txt")
}
PRESS = SAMPLES["press_1860"]
REPETITIONS = {
    "zeros": "0" * 500,
    "short run": "0" * 60,
    "short loop": "la guerre contre les boches " * 12,
    "letter": "l" * 500,
    "syllable": "ra" * 300,
    "spaced": "0 " * 500,
    "phrase": "voir la suite en page trois " * 50,
}


@pytest.fixture(scope="module")
def dater(dater):
    return Dater(replace(dater.model, format_version=2))


def test_viterbi_states_are_optimal():
    rng, penalty = np.random.default_rng(0), 2.0
    sequences = np.array(list(itertools.product([False, True], repeat=9)))
    for _ in range(200):
        log_odds, states = rng.normal(0, 2, 9).astype(np.float32), np.empty(9, np.bool_)
        decode_two_states(log_odds.copy(), penalty, states)
        scores = sequences @ log_odds - penalty * np.diff(sequences).sum(axis=1)
        assert states.tolist() == sequences[scores.argmax()].tolist()


def test_passage_repeated_on_one_page_is_kept_once():
    rng, words = random.Random(0), [f"{index:x}{index * 7919:x}" for index in range(400)]
    for _ in range(50):
        passage, count = rng.sample(words, rng.randint(1, 300)), rng.randint(8, 20)
        is_excess = find_excess_tokens(Batch.from_texts([" ".join(passage * count)]))
        assert np.flatnonzero(~is_excess).tolist() == list(range(len(passage)))


def test_every_loop_and_run_is_detected_in_a_long_text(dater):
    rng = random.Random(0)
    words = ["".join(rng.choices("bcdfglmnprstvaeiou", k=6)) for _ in range(3000)]
    for period in range(1, 64):
        loop = rng.choices(words, k=period) * max(6, 24 // period)
        start = rng.randrange(len(words))
        for insertion in (loop, [("abcd"[: period % 4 + 1] * 100)[:100]]):
            text = " ".join([*words[:start], *insertion, *words[start:]])
            assert len(dater.predictor.select_text(text).split()) <= len(words) + period
    assert dater.predictor.select_text(" ".join(words)) == " ".join(words)


def test_running_head_is_kept_on_every_page(gazette):
    words = gazette.split()
    pages = [" ".join(words[start::8]) for start in range(8)]
    text = "\f".join(f"Le Matin du jeudi 22 novembre 1860\n{page}" for page in pages)
    assert not find_excess_tokens(Batch.from_texts([text])).any()
    assert find_excess_tokens(Batch.from_texts([text.replace("\f", "\n")])).any()


def test_ordinary_text_is_dated_whole(dater, gazette, evening_paper):
    for text in (gazette, evening_paper, *SAMPLES.values(), ""):
        assert dater.predictor.select_text(text) == text


@pytest.mark.parametrize("name", REPETITIONS)
def test_repetition_does_not_move_the_estimate(dater, gazette, name):
    head, tail = gazette.split("\n", 1)
    text = f"{head}\n{REPETITIONS[name]}\n{tail}"
    actual, expected = dater.date_many([text, gazette])
    assert actual.message == expected.message and abs(actual.year - expected.year) <= 3
    assert actual.words == Batch.from_texts([text]).tokens.word_counts[0]


def test_text_of_one_repeated_phrase_is_not_too_short(dater):
    text = "le roi est arrivé hier dans la ville " * 60
    assert dater.predictor.select_text(text) == text and dater.date(text).status != "too_short"


@pytest.mark.parametrize("language", ["english", "italian"])
@pytest.mark.parametrize("template", ["{french}\n{foreign}", "{foreign}\f{french}"])
def test_bilingual_text_is_dated_from_its_french_part(dater, language, template):
    text = template.format(french=PRESS, foreign=SAMPLES[language])
    actual, expected = dater.date_many([text, PRESS])
    assert actual.status == "ok" and abs(actual.year - expected.year) <= 3
    percentage = int(re.search(r"French part, (\d+)%", actual.message)[1])
    assert percentage == pytest.approx(100 * expected.words / actual.words, abs=4)
    assert dater.predictor.select_text(text).count("\f") == text.count("\f")


def test_foreign_text_with_a_french_quotation_is_rejected(dater):
    text = f"{SAMPLES['english']} {' '.join(PRESS.split()[:12])} {SAMPLES['italian']}"
    assert dater.date(text).status == "not_french"


def test_explanation_describes_the_excerpt(dater):
    explanation = dater.explain(f"{PRESS}\n{'0' * 500}\n{SAMPLES['english']}")
    assert "bilingual" in explanation.estimate.message
    assert "00000" not in explanation.text and " the " not in explanation.text


def test_format_1_reads_every_text_whole(dater):
    text = f"{PRESS} {REPETITIONS['zeros']}"
    assert Dater(replace(dater.model, format_version=1)).predictor.select_text(text) == text


def test_fuzzed_estimates_do_not_depend_on_the_batch(dater):
    rng = random.Random(0)
    pieces = [*SAMPLES.values(), *REPETITIONS.values(), "\f", "-\n", "œ\u0301 " * 90, "😀", "Ã© ?"]
    texts = [
        "".join(piece[: rng.randrange(1500)] for piece in rng.choices(pieces, k=rng.randrange(5)))
        for _ in range(150)
    ]
    assert dater.date_many(texts) == list(map(dater.date, texts))


def test_year_range_rejects_or_warns_by_the_probability_within_it():
    span, distributions = range(1800, 2000), np.zeros((4, 200), np.float32)
    distributions[:3, 50], distributions[:3, 120] = [1, 0.97, 0.5], [0, 0.03, 0.5]
    distributions[3, 98] = 1
    rejections, warnings = check_year_range(distributions, span, range(1900, 1951))
    assert (list(rejections), list(warnings)) == ([0], [1])
    assert rejections[0].status == "out_of_span"
    assert "about 1850, outside the allowed years 1900:1950" in rejections[0].message


def test_years_that_exclude_the_text_give_out_of_span(dater, gazette):
    assert Dater(dater.model, (1920, 1940)).date(gazette).status == "out_of_span"
    assert Dater(dater.model, (1800, 1840)).date(gazette).status == "ok"
