"""The evidence, highlights and sections of an explanation."""

import json
import unicodedata

import numpy as np
import pytest

from diachro_fast import DiachroError, Explanation
from diachro_fast.explain.evidence import describe_word
from diachro_fast.explain.explainer import (
    MAX_CHARACTERS,
    MAX_SECTIONS,
    find_top_evidence,
    split_sections,
)
from diachro_fast.model.batch import Batch
from diachro_fast.model.phrases import normalize_phrases

PIECES = [*"aeZé19ſœﬃß½ж中 \n\f'.-¬\xad\u200b\u0301\u0327\ufeff\0😀𝐀\ud800", "mot", "-\n"]
REMOVE_ACCENTS = str.maketrans("àâçéèêëîïôùûü", "aaceeeeiiouuu")


def test_tokens_align_with_any_text():
    rng = np.random.default_rng(0)
    for _ in range(500):
        text = "".join(PIECES[index] for index in rng.integers(0, len(PIECES), rng.integers(60)))
        starts, stops = Batch.from_texts([text]).align_tokens(text)
        substrings = [text[start:stop] for start, stop in zip(starts, stops, strict=True)]
        actual = [token.translate(REMOVE_ACCENTS) for token in normalize_phrases(substrings)]
        assert actual == normalize_phrases([text])[0].translate(REMOVE_ACCENTS).split()
        assert (starts[1:] >= stops[:-1]).all()


def test_each_kind_of_evidence_is_described(dater, evening_paper):
    text = (
        "Paris, jeudi 22 novembre. M. Jules Verne a fait lire sa comédie au théâtre du Gymnase, où "
        "les enfans des écoles avaient été conduits. L'Exposition universelle de 1855 a fermé ses "
        "portes, et l'Empereur a reçu les officiers revenus de Sébastopol."
    )
    phrases = list(map(str, dater.explain(text).evidence))
    assert "enfans: a spelling dropped by 1891" in phrases[:6]
    assert "Léon Blum, born 1872, died 1950" in map(str, dater.explain(evening_paper).evidence)
    assert "jeudi 22 novembre fits 1849, 1855, 1860, among other years" in phrases
    assert ("1855: a printed year" in phrases[:4]) == (dater.date(text).year == 1855)
    assert all(len(phrase.split(":")[0]) > 2 for phrase in phrases if phrase[0].islower())


@pytest.mark.parametrize("word", ["dans", "plans", "citoyens", "droit", "bourgeois", "françois"])
def test_modern_word_is_not_described_as_old_spelling(dater, word):
    decreasing = np.linspace(1, 0, len(dater.years), dtype=np.float32)
    assert describe_word(dater.model, word, decreasing, 1800, -1)[0] == "word"
    assert describe_word(dater.model, "habitans", decreasing, 1800, -1)[0] == "spelling"


@pytest.mark.parametrize(
    "transform",
    [
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text.encode().decode("latin-1"),
        lambda text: "😀 " + text.replace("enfans", "en-\nfans"),
        lambda text: text.replace(".\n", ".\nDigitized by Google\n"),
    ],
)
def test_evidence_and_highlight_offsets_index_explanation_text(dater, gazette, transform):
    explanation = dater.explain(transform(gazette))
    text, highlights = explanation.text, explanation.highlights
    highlighted = normalize_phrases([text[span.start : span.stop] for span in highlights])
    assert {"enfans", "étoient", "bâtimens"} <= set(highlighted)
    for evidence in explanation.evidence:
        quote, substring = normalize_phrases([evidence.quote, text[evidence.start : evidence.stop]])
        assert quote == substring
        assert evidence.start in {highlight.start for highlight in highlights}


def test_stamps_are_not_evidence(dater, gazette):
    stamped = f"Digitized by Google\n{gazette}\nDigitized by Google\n"
    explanation, expected = dater.explain(stamped), dater.explain(gazette)
    assert explanation.text.strip() == gazette.strip()
    assert list(map(str, explanation.evidence)) == list(map(str, expected.evidence))
    assert find_top_evidence(dater.predictor, stamped, 1).items == explanation.evidence[:1]


def test_old_words_lean_earlier_and_new_words_later(dater, gazette, evening_paper):
    for text, word, side in (
        (gazette, "avoient", "earlier"),
        (evening_paper, "radiodiffusé", "later"),
    ):
        explanation = dater.explain(text)
        marks = explanation.highlights
        assert {mark.side for mark in marks if text[mark.start : mark.stop] == word} == {side}
        assert isinstance(explanation, Explanation) and not explanation.sections


def test_top_evidence_favors_estimate_over_contrast_year(dater, gazette):
    explanation = dater.explain(gazette)
    assert find_top_evidence(dater.predictor, gazette, 1).items == explanation.evidence[:1]
    estimate_index = dater.years.index(explanation.estimate.year)
    for contrast_year in (1790, 1900):
        dates, evidence = find_top_evidence(dater.predictor, gazette, 4, contrast_year)
        curves = np.array([item.contribution for item in evidence])
        assert len(dates) + len(evidence) == 4
        assert (curves[:, estimate_index] > curves[:, dater.years.index(contrast_year)]).all()
    assert find_top_evidence(dater.predictor, "trop court") == ([], [])


def test_top_evidence_has_no_place_name_debris_or_other_year(dater, gazette):
    noise = "On écrit de Rennes, de Bruxelles et de Lausanne: tion qne poui 4417, comme en 1812. "
    explanation = dater.explain(f"{gazette}\n{noise * 3}")
    assert explanation.estimate.year != 1812
    quotes = [item.quote for item in explanation.evidence if item.weight > 0]
    assert not {"Rennes", "Bruxelles", "Lausanne", "1812"} & set(quotes[:6])
    assert not {"tion", "qne", "poui", "4417"} & set(quotes)


def test_evidence_favors_the_year_over_its_rivals(dater, gazette, evening_paper):
    for text in (gazette, evening_paper):
        explanation = dater.explain(text)
        index = dater.years.index(explanation.estimate.year)
        rivals = np.delete(explanation.estimate.distribution, index)
        neighbors = np.exp(-np.abs(np.delete(np.arange(len(dater.years)), index) - index) / 30)
        weights = rivals / rivals.sum() + neighbors / neighbors.sum()
        for item in explanation.evidence:
            contrast = np.average(np.delete(item.contribution, index), weights=weights)
            assert item.weight < 0 or item.contribution[index] > contrast


def test_long_document_is_dated_by_section(dater, bound_volume):
    sections = dater.explain(bound_volume).sections
    page_ranges = [(section.first_page, section.last_page) for section in sections]
    assert page_ranges == [(page, page + 1) for page in range(1, 12, 2)]
    assert [section.estimate.year > 1900 for section in sections] == [False] * 3 + [True] * 3
    assert sections[0].estimate == dater.date(bound_volume[: sections[0].stop])


def test_sections_partition_any_text():
    rng = np.random.default_rng(0)
    for separators in ([" "], [" "] * 9 + ["\n"], [" "] * 50 + ["\f", "\f\f"], ["\f"]):
        for word_count in (0, 1, 700, 2_500, 40_000):
            text = "".join(f"mot{separator}" for separator in rng.choice(separators, word_count))
            token_starts, _ = Batch.from_texts([text]).align_tokens(text)
            spans = split_sections(text, token_starts)
            assert len(spans) != 1 and len(spans) <= MAX_SECTIONS + 1
            if word_count > 2_000:
                assert "".join(text[span.start : span.stop] for span in spans) == text


@pytest.mark.parametrize(
    "text", ["", "trop court", "pr\ufffdsident d\ufffdput\ufffds r\ufffduni " * 9]
)
def test_rejected_text_has_message_and_no_evidence(dater, text):
    data = json.loads(json.dumps(dater.explain(text).as_dict()))
    assert data["status"] == dater.date(text).status != "ok" and data["message"]
    assert data["evidence"] == data["score"] == data["highlights"] == []


def test_text_over_length_limit_raises(dater):
    with pytest.raises(DiachroError, match="too long to explain"):
        dater.explain("a" * (MAX_CHARACTERS + 1))


def test_misread_date_note_gives_parsed_value(dater, gazette):
    phrases = map(str, dater.explain(f"{gazette} Jeudi 49 août 4819.").evidence)
    assert "4819: read as 1819, the year of a printed date" in phrases
    phrases = map(str, dater.explain(f"{gazette} Jeudi 49 août.").evidence)
    assert any(phrase.startswith("Jeudi 49 août (read as day 19) fits 18") for phrase in phrases)
