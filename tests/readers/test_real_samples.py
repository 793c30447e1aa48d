"""Real files of every format. These tests are skipped where the samples are absent."""

import pytest
from synthetic_files import get_words, read_documents

from diachro_fast import Dater

# (sample, row count, catalogue date of the first row, a phrase that needs a correct reading)
VALID_SAMPLES = [
    ("abbyy/FAL_1762_12_07_0001_page_1.xml.bz2", 1, "1762-12-07", "Deux Râteliers & un grand bois"),
    ("alto/alto_namespaced.xml", 1, None, "consolidación del"),
    ("alto/bnf-alto-prod-bpt6k5406037v-f40.xml", 1, None, "son père, haut enjambé, l'avenir. »"),
    ("alto/bnl_lunion_1865-04-15.xml", 1, "1865-04-15", "lésion des droits des détenteurs"),
    ("alto/bpt6k2206225_p0015.alto.xml", 1, None, "l'uniformité, et les difficultés"),
    ("alto/bpt6k6478860m_p0009.alto.xml", 1, None, "malgré quelques influences étrangères"),
    ("alto/excelsior_X0000003.xml.gz", 1, None, "demain peut-être, il sera trop tard"),
    ("alto/lafayette1678_v4.xml", 1, None, "ſe reſoudre à ſe declarer"),
    ("alto/rero_LLE_00010.xml", 1, None, "imperméabilisation et le DEUIL"),
    ("alto/tapus_28_59627_v4.xml", 1, None, "je te fais fiche au bloc. J'étais"),
    ("gallica_txt/Bergasse_54.txt", 1, "1817", "assemblée coupable"),
    ("gallica_txt/Clavière_153.txt", 1, None, "tout fyftême nouveau"),
    ("gallica_txt/Danton_223.txt", 1, "1893", "salut de la République"),
    ("gallica_txt/Eprémesnil_277.txt", 1, None, "pacifiques vers le Trône"),
    ("gallica_txt/Talleyrand_740.txt", 1, "1838", "je vous rende compte en détail"),
    ("gallica_txt/textebrut_6953.csv", 1, "1904-10", "DE LA SCIENCE ÉCONOMIQUE"),
    ("hocr/newspaper-limit-bug.hocr", 1, None, "eines dieser armen Würmchen"),
    ("hocr/perou_1840.excerpt.html", 1, "1840", "l'engagea à les accompagner"),
    ("impresso/GDL-1799.excerpt.jsonl.bz2", 40, "1799-11-21", "autorités du Canton du Léman"),
    ("impresso/oeuvre-1915-12-01-a-pages.jsonl.bz2", 1, "1915-12-01", "soulevé à ce sujet"),
    ("mets_bnf", 1, "1915-12-01", "soulevé à ce sujet"),
    ("mets_europeana_ocr", 1, "1904-04-18", "socialiste"),
    ("mets_europeana_olr", 1, "01.08.1821", "A Arras, chez Bouquet"),
    ("page/lafayette1678_corrected.xml", 1, None, "ſe reſoudre à ſe declarer"),
    ("page/lafayette1678_raw.xml", 1, None, "ſe reſoudre à ſe declarer"),
    ("pdf/gallica_vie_spirituelle.pdf", 1, "1930-07", "religieuse ou scientifique"),
    ("refnum/0220169", 1, "1880-1968", "l'appétit n'est pas un phénomène"),
    ("refnum/6216870", 1, "[s.d.]", "un armistice a été conclu"),
    ("tei/FRA00101_Adam.xml", 1, "1868", "parce qu'à force de"),
    ("zip/schwar_000059110_DSV01_1908.zip", 8, None, "zwei der größten Industrien"),
]
REJECTED_SAMPLES = {
    "gallica_txt/Bancal des Issarts_4.txt": "header_only",
    "impresso/oeuvre-1915-issues.jsonl.bz2": "header_only",
    "pdf/image_only.pdf": "image_only",
}
METADATA_STRINGS = (
    "Rappel de votre",
    "taux de reconnaissance",
    "gallica.bnf",
    "Wikisource",
    "ark:/",
    ".tif",
)
NEWSPAPER_YEARS = {
    "mets_europeana_olr": 1821,
    "alto/bnl_lunion_1865-04-15.xml": 1865,
    "refnum/0220169": 1903,
    "mets_europeana_ocr": 1904,
    "gallica_txt/textebrut_6953.csv": 1904,
    "alto/excelsior_X0000003.xml.gz": 1910,
    "mets_bnf": 1915,
    "impresso/oeuvre-1915-12-01-a-pages.jsonl.bz2": 1915,
}


@pytest.mark.parametrize(
    ("name", "row_count", "date", "phrase"), VALID_SAMPLES, ids=[row[0] for row in VALID_SAMPLES]
)
def test_sample_gives_its_text_and_no_metadata(shared, name, row_count, date, phrase):
    results = read_documents(shared / "formats" / name)
    text = " ".join(word for document in results for word in get_words(document))
    assert (len(results), results[0].catalogue_date) == (row_count, date)
    assert phrase in text
    assert not [header for header in METADATA_STRINGS if header in text]


@pytest.mark.parametrize("name", REJECTED_SAMPLES)
def test_sample_without_text_is_rejected(shared, name):
    assert [document.error_status for document in read_documents(shared / "formats" / name)] == [
        REJECTED_SAMPLES[name]
    ]


def test_every_sample_is_covered(shared):
    tested = (*(row[0] for row in VALID_SAMPLES), *REJECTED_SAMPLES)
    files = [path for path in (shared / "formats").glob("*/**/*") if path.is_file()]
    names = [path.relative_to(shared / "formats").as_posix() for path in files]
    assert [name for name in names if not name.startswith(tested)] == []


def test_issue_has_the_same_words_in_alto_and_in_impresso(shared):
    [alto] = read_documents(shared / "formats/mets_bnf")
    [impresso] = read_documents(shared / "formats/impresso/oeuvre-1915-12-01-a-pages.jsonl.bz2")
    assert [word.rstrip("-") for word in get_words(alto)] == [
        word.rstrip("-") for word in get_words(impresso)
    ]
    assert alto.id == "ark:/12148/bpt6k4616238h"


@pytest.mark.parametrize("name", NEWSPAPER_YEARS)
def test_newspaper_is_dated_within_ten_years(shared, name):
    [issue] = read_documents(shared / "formats" / name)
    assert abs(Dater.load().date(issue.text).year - NEWSPAPER_YEARS[name]) <= 10
