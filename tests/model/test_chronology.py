"""The chronological scorers of section 4 of the paper."""

import numpy as np
import pytest

from diachro_fast.model.batch import Batch
from diachro_fast.model.paper import ANS_REFORM, OI_REFORM, Markers
from diachro_fast.model.resources import Lexicon, LexiconEntry
from diachro_fast.training.paper import build_chronological_scorers
from diachro_fast.training.paper_scorers import build_markers, load_old_spellings
from diachro_fast.training.resources import read_gazetteer

SPAN = range(1801, 1945)


@pytest.fixture(scope="module")
def markers(tmp_path_factory):
    path = tmp_path_factory.mktemp("people") / "people.tsv"
    rows = ["Jules Verne\t1828", "Antoni Gaudí\t1852", "Albert Kahn\t1860", "Albert Kahn\t1869"]
    path.write_text("\n".join(["name\tbirth", *rows, "Colette\t1873", ""]), "utf-8")
    entries = [
        LexiconEntry("dynamite", 1867, 0),
        LexiconEntry("enfans", 0, 1850),
        LexiconEntry("verne", 1870, 1900),
    ]
    return build_markers(read_gazetteer(path), Lexicon.from_entries(entries))


@pytest.fixture(scope="module")
def score(markers):
    def score_years(name, text, *years):
        scores = build_chronological_scorers(markers, SPAN)[name].score(
            Batch.from_texts(["rien", text, ""])
        )
        assert (scores[[0, 2]] == 1).all()
        return pytest.approx([scores[1, year - SPAN.start] for year in years], abs=1e-6)

    return score_years


def test_birth_score_rises_over_twenty_years(score):
    assert score("births", "Jules Verne", 1801, 1828, 1838, 1848, 1944) == [0.3, 0.3, 0.65, 1, 1]


def test_birth_scores_multiply_as_in_figure_3(score):
    text = "M. JULES VERNE écrit à Antoni Gaudì ; Jules Verne attend."
    years = 1801, 1828, 1838, 1848, 1852, 1862, 1872, 1944
    assert score("births", text, *years) == [0.09, 0.09, 0.195, 0.3, 0.3, 0.65, 1, 1]


@pytest.mark.parametrize("text", ["Albert Kahn", "Colette", "Jules Vernet", "Jules. Verne"])
def test_ambiguous_or_partial_names_are_ignored(score, text):
    assert score("births", text, 1801) == [1]


def test_neologism_score_follows_formula(score):
    years = range(1801, 1945)
    expected = [
        1 if year >= 1867 else 0.2 if 1867 - year > 20 else 0.2 + 0.04 * (year - 1847)
        for year in years
    ]
    assert score("neologisms", "Dynamite", *years) == expected


def test_evidence_weight_scales_the_penalty():
    entries = [LexiconEntry("dynamite", 1867, 0, 2), LexiconEntry("wagon", 1867, 0, 3)]
    lexicon = Lexicon.from_entries(entries, evidence_weights=np.array([0, 0, 1, 0.5], np.float32))
    scorer = build_chronological_scorers(Markers.from_years({}, lexicon, {}), SPAN)["neologisms"]
    assert scorer.score(Batch.from_texts(["dynamite", "wagon"]))[:, 0] == pytest.approx([0.2, 0.6])


def test_archaism_score_mirrors_neologism_score(score):
    assert score("archaisms", "enfans", 1801, 1850, 1860, 1870, 1944) == [1, 1, 0.6, 0.2, 0.2]


def test_unlisted_words_score_one_in_mean(score):
    assert score("neologisms", "la dynamite, encore de la dynamite", 1801) == [(4 + 0.4) / 6]


def test_token_can_match_several_marker_kinds(score):
    assert score("neologisms", "Jules Verne", 1801) == [0.6]
    assert score("archaisms", "Jules Verne", 1944) == [0.6]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("il avoit des enfans", [1, 0.15, 0.15, 0]),
        ("il avoit faim", [1, 0.15, 0.15, 0.15]),
        ("il avoit, ils étoient", [1, 0, 0, 0]),
        ("il avoit ce qu'il avoit", [1, 0, 0, 0]),
        ("les parens", [1, 1, 1, 0]),
        ("François voit trois enfants dans les bois, en tous sens", [1, 1, 1, 1]),
    ],
)
def test_reform_scores_match_section_4_3_1(score, text, expected):
    assert score("reforms", text, 1828, 1829, 1891, 1892) == expected


def test_reform_before_span_applies_to_every_year(markers):
    scores = build_chronological_scorers(markers, range(1900, 1910))["reforms"].score(
        Batch.from_texts(["avoit"])
    )
    assert np.allclose(scores, 0.15)


def test_old_spellings_are_unknown_words_with_a_known_modern_form():
    last_years = load_old_spellings()
    assert [last_years[word] for word in ("avois", "étoient", "enfans", "momens")] == [
        1828,
        1828,
        1891,
        1891,
    ]
    assert not {"avait", "enfants", "sens", "dans", "gens", "doit", "zzzoit"} & last_years.keys()


@pytest.mark.parametrize(
    ("reform", "old", "modern"),
    [
        (OI_REFORM, "avoit", "avait"),
        (OI_REFORM, "connoissoient", "connoissaient"),
        (ANS_REFORM, "momens", "moments"),
        (ANS_REFORM, "maison", "maison"),
    ],
)
def test_reform_converts_spelling_in_both_directions(reform, old, modern):
    assert (reform.to_modern_spelling(old), reform.to_old_spelling(modern)) == (modern, old)
