"""The dated forms and the word counts, and the screening of the tables against a corpus."""

import gzip
import json
import random

import numpy as np
import pytest

from diachro_fast import Dater
from diachro_fast.errors import CorpusError
from diachro_fast.model.batch import Batch
from diachro_fast.model.persistence import save_model
from diachro_fast.model.resources import CORPUS_EVIDENCE, EVIDENCE_KINDS, Lexicon, LexiconEntry
from diachro_fast.readers.corpus import DatedText
from diachro_fast.training import train_model
from diachro_fast.training.config import TrainingConfig
from diachro_fast.training.corpus import Corpus
from diachro_fast.training.resources import load_tables, read_dated_forms, read_word_counts
from diachro_fast.training.screening import (
    complete_lexicon,
    prepare_tables,
    select_independent_lexicon,
)

TLFI, FIRST_USE = EVIDENCE_KINDS.index("tlfi"), EVIDENCE_KINDS.index("first_use")
PEOPLE = "name\tbirth\nJules Verne\t1828\nLe Grand\t1841\nH. D.\t1786\nLouis Blanc\t1811\n"
DATED_FORMS = (
    "form\tkind\tyear\tevidence\tattested\n"
    "Dynamite\tneologism\t1866\ttlfi\t1\n"
    "dynamitassent\tneologism\t1866\ttlfi\t0\n"
    "liége\tneologism\t1878\tfirst_use\t1\n"
    "enfans\tarchaism\t1835\tmy notes\t\n"
)
WORD_COUNTS = (
    "form\tauthor_count\tcounts\n"
    "__TOTAL__\t9\t1800:1000 1850:2000\n"
    "œuvre\t5\t1850:3\n"
    "oeuvre\t6\t1800:1 1850:4\n"
    "aaa\t1\t1800:7\n"
    "chemin de fer\t8\t1850:2\n"
)


@pytest.fixture(scope="module")
def records():
    """One text a year. One misdated text names Louis Blanc too early, and "wagon" is new."""

    def make_text(year):
        text = "le grand jour de liége, signé H. D. " + "la maison " * 40
        text += "Jules Verne et la dynamite. " * (year >= 1870) + "wagon " * 15 * (year >= 1850)
        return text + "Louis Blanc" * (year in (1801, 1848))

    return [DatedText(make_text(year), year) for year in range(1800, 1900)]


@pytest.fixture(scope="module")
def corpus(records):
    return Corpus.from_records(records)


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "people.tsv").write_text(PEOPLE, "utf-8")
    (tmp_path / "dated_forms.tsv.gz").write_bytes(gzip.compress(DATED_FORMS.encode()))
    (tmp_path / "word_counts.tsv").write_text(WORD_COUNTS, "utf-8")
    return tmp_path


def test_dated_forms_keep_their_evidence(directory):
    assert load_tables(directory)["dated_forms"].list_entries() == [
        LexiconEntry("dynamitassent", 1866, 0, TLFI, is_attested=False),
        LexiconEntry("dynamite", 1866, 0, TLFI),
        LexiconEntry("enfans", 0, 1835),
        LexiconEntry("liége", 1878, 0, FIRST_USE),
    ]


def test_word_counts_are_summed_by_normalized_word(directory):
    table = load_tables(directory)["word_counts"]
    assert table.keys.tolist() == Batch.from_texts(["oeuvre"]).tokens.keys.tolist()
    assert (table.years.tolist(), table.totals.tolist()) == ([1800, 1850], [1000, 2000])
    assert table.counts.tolist() == [[1, 7]]


@pytest.mark.parametrize(
    ("read_table", "content", "expected_message"),
    [
        (read_dated_forms, DATED_FORMS + "a\tnoun\t1850\t\t\n", 'row 6: "noun" in the column'),
        (read_dated_forms, "form\tkind\tyear\nmot\tneologism\t\n", "no row has"),
        (read_word_counts, WORD_COUNTS + "mot\t7\t1850=3\n", '"1850=3" in the column "counts"'),
        (read_word_counts, WORD_COUNTS + "mot\t7\t1855:3\n", "a period that __TOTAL__ lacks"),
        (read_word_counts, WORD_COUNTS.replace("__TOTAL__", "total"), "no row has the form"),
    ],
    ids=range(5),
)
def test_malformed_table_is_reported(tmp_path, read_table, content, expected_message):
    (tmp_path / "table.tsv").write_text(content, "utf-8")
    with pytest.raises(CorpusError, match=expected_message):
        read_table(tmp_path / "table.tsv")


@pytest.mark.parametrize(
    ("read_table", "content"),
    [(read_dated_forms, DATED_FORMS), (read_word_counts, WORD_COUNTS)],
    ids=["dated_forms", "word_counts"],
)
def test_fuzzed_table_is_read_or_rejected(tmp_path, read_table, content):
    rng, path, outcomes = random.Random(0), tmp_path / "table.tsv", set()
    for _ in range(300):
        characters = list(content)
        for _ in range(rng.randrange(4)):
            characters[rng.randrange(len(content))] = rng.choice(["", "99999", *'\t\n :"-é²٣'])
        path.write_text("".join(characters), "utf-8")
        try:
            outcomes.add(type(read_table(path)))
        except CorpusError as error:
            outcomes.add(CorpusError)
            assert str(path) in str(error)
    assert len(outcomes) == 2


def test_initials_and_names_printed_before_their_birth_are_dropped(directory, corpus):
    people = prepare_tables(load_tables(directory), corpus)["people"]
    assert people.names.list_phrases() == ["jules verne", "louis blanc"]
    assert people.births.tolist() == [1828, 1811]


def test_prepared_tables_are_not_screened_again(directory, corpus):
    tables = prepare_tables(load_tables(directory), corpus)
    other_corpus = Corpus.from_records(DatedText("Jules Verne", year) for year in (1700, 1701))
    assert all(prepare_tables(tables, other_corpus)[name] is tables[name] for name in tables)


def test_corpus_removes_contradicted_entries_and_adds_derived_ones(directory, corpus):
    lexicon = prepare_tables(load_tables(directory), corpus)["lexicon"]
    assert lexicon.list_words() == ["dynamitassent", "dynamite", "enfans", "wagon"]
    assert lexicon.list_entries()[-1] == LexiconEntry("wagon", 1850, 0, CORPUS_EVIDENCE)
    assert lexicon.evidence_weights[FIRST_USE] < 0.8 < lexicon.evidence_weights[TLFI]


def test_lexicon_table_replaces_dated_forms(directory, corpus):
    (directory / "lexicon.tsv").write_text("word\tappears\tdisappears\nliége\t1878\t\n", "utf-8")
    assert prepare_tables(load_tables(directory), corpus)["lexicon"].list_words() == ["liége"]


def test_independent_lexicon_encodes_no_year_of_the_corpus(directory, corpus):
    tables = prepare_tables(load_tables(directory), corpus)
    words = select_independent_lexicon(tables, corpus).list_words()
    assert "liége" in words and "wagon" not in words
    stored_words = select_independent_lexicon({"lexicon": tables["lexicon"]}, corpus).list_words()
    assert stored_words == ["dynamitassent", "dynamite", "enfans"]


def test_period_outside_the_span_is_contradicted_only_by_occurrences(corpus):
    entries = [LexiconEntry("laser", 1960, 0), LexiconEntry("maison", 0, 1600)]
    entries += [LexiconEntry("jour", 1500, 0), LexiconEntry("la maison", 1990, 0)]
    lexicon = complete_lexicon(Lexicon.from_entries(entries), corpus)
    assert lexicon.list_words() == ["jour", "la maison", "laser", "wagon"]
    assert np.isfinite(lexicon.get_weights()).all()


def test_info_counts_the_people_and_the_entries(run_command, directory, records):
    rows = (json.dumps({"text": record.text, "year": record.year}) + "\n" for record in records)
    (directory / "corpus.jsonl").write_text("".join(rows), "utf-8")
    result = run_command("train corpus.jsonl --method cosine --resources . --output model")
    assert result.returncode == 0
    info = json.loads(run_command("info --model model --json").stdout)
    assert (info["person_count"], info["lexicon_entry_count"]) == (2, 4)
    assert [resource["name"] for resource in info["resources"]] == ["people", "lexicon"]
    assert "4 entries (inflections of a dated lemma: 1)" in run_command("info --model model").stdout


def test_fused_finds_lexicon_phrases_with_the_matcher_of_the_names(directory, make_records):
    rows = "word\tappears\tdisappears\nchemin de fer\t1850\t\ngarde nationale\t\t1825\n"
    (directory / "lexicon.tsv").write_text(rows, "utf-8")
    config = TrainingConfig(Corpus.from_records(make_records(29, seed=1)), load_tables(directory))
    save_model(train_model("fused", config), directory / "model")
    dater = Dater.load(directory / "model")
    people, phrases = dater.model.scorers["people"], dater.model.scorers["phrases"]
    assert phrases.matcher is people.gazetteer.names

    batch = Batch.from_texts(
        ["le Chemin de fer, le chemin de fer", "garde nationale", "Jules Verne"]
    )
    first_and_last_scores = np.exp(phrases.score(batch)[:, [0, -1]])
    np.testing.assert_allclose(first_and_last_scores, [[0.2, 0.92], [1, 0.2], [1, 1]], atol=1e-6)
    assert people.score(batch).any(axis=1).tolist() == [False, False, True]
    explanation = dater.explain(f"{make_records(1, seed=2)[0].text} chemin de fer")
    total = sum(item.contribution for item in explanation.evidence) + sum(
        explanation.terms.values()
    )
    np.testing.assert_allclose(total, explanation.score, atol=1e-2)
