"""Phrase matching, and the gazetteer of people."""

import random
from dataclasses import replace

import ahocorasick
import pytest

from diachro_fast.errors import CorpusError
from diachro_fast.model.batch import Batch
from diachro_fast.model.phrases import PhraseMatcher, normalize_phrases
from diachro_fast.training.resources import read_gazetteer

PEOPLE = "name\tbirth\tdeath\nJules Verne\t1828\t1905\nColette\t1873\t\nÉmile de Girardin\t1806\t\n"


def find_matches(phrases, texts):
    """Return the text, the phrase id and the token index within the text of each match."""
    batch = Batch.from_texts(texts)
    matches = PhraseMatcher.from_phrases(normalize_phrases(phrases)).find_matches(batch)
    token_indices = matches.token_indices - batch.tokens.offsets[matches.text_indices]
    return sorted(zip(matches.text_indices, matches.phrase_ids, token_indices, strict=True))


def test_matcher_agrees_with_naive_search():
    rng, vocabulary = random.Random(0), ["a", "b", "ab", "ba", "été", "anticonstitutionnel"]

    def sample_words(min_count, max_count):
        return rng.choices(vocabulary, k=rng.randint(min_count, max_count))

    for _ in range(40):
        phrases = sorted({tuple(sample_words(1, 4)) for _ in range(8)})
        texts = [sample_words(0, 25) for _ in range(6)]
        expected = [
            (text_index, phrase_id, start)
            for text_index, words in enumerate(texts)
            for phrase_id, phrase in enumerate(phrases)
            for start in range(len(words))
            if tuple(words[start : start + len(phrase)]) == phrase
        ]
        actual = find_matches(list(map(" ".join, phrases)), list(map(" ".join, texts)))
        assert actual == expected


def test_names_match_on_token_boundaries_ignoring_case():
    texts = [
        "JULES VERNE",
        "par jules\nVer-\nne.",
        "",
        "a",
        "Жюль Верн",
        "Jules Vernet",
        "Jules. Verne",
    ]
    assert find_matches(["Jules Verne"], texts) == [(0, 0, 0), (1, 0, 1)]


@pytest.mark.parametrize(
    "content",
    [
        PEOPLE.encode(),
        PEOPLE.replace("\n", "\r\n\r\n").encode("cp1252"),
        PEOPLE.replace("\t", ";").upper().encode("utf-16"),
        f"People of note\n\n{PEOPLE}Émile de Girardin\t1809\t\n".encode("utf-8-sig"),
    ],
)
def test_gazetteer_is_read_in_any_encoding_and_layout(content, tmp_path):
    (tmp_path / "people.tsv").write_bytes(content)
    gazetteer = read_gazetteer(tmp_path / "people.tsv")
    assert gazetteer.names.list_phrases() == ["jules verne", "émile de girardin"]
    assert (gazetteer.births.tolist(), gazetteer.deaths.tolist()) == ([1828, 1806], [1905, 0])


def test_invalid_birth_year_is_named_in_error(tmp_path):
    (tmp_path / "people.tsv").write_text(PEOPLE + "Jean Valjean\tsoon\t\n")
    with pytest.raises(CorpusError, match='"soon" in the column "birth"'):
        read_gazetteer(tmp_path / "people.tsv")


def test_embedded_model_penalizes_years_before_a_birth(dater):
    model = dater.model
    scorer = model.scorers["people"]
    assert len(scorer.gazetteer.names) >= 96_000
    scores = scorer.score(Batch.from_texts(["un roman de Jules Verne", "un roman"]))
    assert scores[0, model.years.index(1820)] < scores[0, model.years.index(1875)] - 0.5
    assert not scores[1].any()


def test_dating_builds_no_automaton(dater, monkeypatch):
    monkeypatch.setattr(ahocorasick, "Automaton", None)
    scorer = dater.model.scorers["people"]
    assert scorer.score(Batch.from_texts(["un roman de Jules Verne"])).any()


def test_stored_automaton_is_loaded_without_being_built(monkeypatch):
    matcher = PhraseMatcher.from_phrases(["a b c", "b"])
    monkeypatch.setattr(ahocorasick, "Automaton", None)
    matches = replace(matcher).find_matches(Batch.from_texts(["a b c"]))
    assert matches.phrase_ids.tolist() == [1, 0]


@pytest.mark.parametrize("name", ["failure", "phrase_id"])
def test_state_with_an_invalid_index_is_rejected(name):
    matcher = PhraseMatcher.from_phrases(["a b"])
    matcher.states[name] = 2
    with pytest.raises(ValueError, match=name):
        replace(matcher)
