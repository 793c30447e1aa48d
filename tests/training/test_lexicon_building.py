"""Dating words from their yearly counts, and `resources lexicon`."""

import gzip
import signal
import subprocess
import sys
import zipfile

import numpy as np
import pytest

from diachro_fast.errors import CorpusError
from diachro_fast.model.resources import CORPUS_EVIDENCE, Lexicon, LexiconEntry
from diachro_fast.readers.corpus import DatedText
from diachro_fast.training.corpus import Corpus
from diachro_fast.training.lexicon import date_words, derive_lexicon, is_derived_from
from diachro_fast.training.ngram_counts import read_counts
from diachro_fast.training.resources import read_lexicon

YEARS = np.arange(1800, 1900)
# Synthetic counts. "dynamite" totals 1,000, so its 0.8% quantile is 8. Smoothing moves 6.7 into
# 1849, so 8 is exceeded in 1850. "enfans" totals 820, and its 70% quantile, 574, is exceeded in
# 1828, after 29 years of 20.
SERIES = {
    "dynamite": np.where(YEARS >= 1850, 20, 0),
    "enfans": np.where(YEARS <= 1840, 20, 0),
    "été": np.where(YEARS >= 1870, 12, 0),
    "maison": np.full(100, 200),
    "rare": np.where(YEARS >= 1850, 10, 0),
    "désuet": np.where(YEARS <= 1840, 5, 0),
    "1870": np.where(YEARS >= 1870, 12, 0),
}
EXPECTED_ENTRIES = [
    LexiconEntry("dynamite", 1850, 0),
    LexiconEntry("enfans", 0, 1828),
    LexiconEntry("été", 1869, 0),
]
ROWS = [
    (word, year, count)
    for word, series in SERIES.items()
    for year, count in zip(YEARS.tolist(), series.tolist(), strict=True)
    if count
]


def date_series(series):
    appears, disappears = date_words(np.array([series], float), np.full(100, 1e6), 1800)
    return int(appears[0]), int(disappears[0])


def test_words_are_dated_at_their_quantiles():
    assert date_series(SERIES["dynamite"]) == (1850, 0)
    assert date_series(SERIES["enfans"]) == (0, 1828)


def test_early_outlier_does_not_change_appearance():
    assert date_series(5 * SERIES["dynamite"] + 3 * (YEARS == 1810)) == (1850, 0)


def test_smoothing_extends_to_previous_year():
    assert date_series(np.where(YEARS >= 1890, 30, 0)) == (1889, 0)


@pytest.mark.parametrize("word", ["maison", "rare", "désuet"])
def test_constant_or_infrequent_word_is_not_dated(word):
    assert date_series(SERIES[word]) == (0, 0)


def test_word_with_constant_relative_frequency_is_not_dated():
    totals = np.where(YEARS < 1850, 1e3, 1e7)
    assert not np.any(date_words(totals[None] / 100, totals, 1800))


def format_table(line_template="{}\t{}\t{}\n", header="word\tyear\tcount\n"):
    return header + "".join(line_template.format(*row) for row in ROWS)


def format_google_file(version):
    """Split each count between two distant letter cases, and add a tagged duplicate to ignore."""
    variants = [
        [(word.upper(), year, 1) for word, year, _ in ROWS],
        [(f"{word}_NOUN", year, 9) for word, year, _ in ROWS],
        [(word, year, count - 1) for word, year, count in ROWS],
    ]
    lines = ['"\t1850\t9\t1\t1']
    for rows in variants:
        if version == 3:
            fields_by_word = {}
            for word, year, count in rows:
                fields_by_word.setdefault(word, []).append(f"{year},{count},1")
            lines += ["\t".join([word, *fields]) for word, fields in fields_by_word.items()]
        else:
            lines += ["\t".join(map(str, row)) + "\t1" * (3 - version) for row in rows]
    return "\n".join([*lines, ""]).encode()


EXCEL_HEADER = "Mes mots\r\n;;\r\nMot;Année;Count;\r\n"
QUOTED_HEADER = '\ufeff"COUNT","Lemma","Year"\n'
COUNT_FILES = {
    "v1": format_google_file(1),
    "v2": gzip.compress(format_google_file(2)),
    "v3": gzip.compress(format_google_file(3)),
    "tsv": format_table().encode(),
    "utf-16": format_table().encode("utf-16"),
    "excel": format_table("{};{},0;{};\r\n", EXCEL_HEADER).encode("cp1252"),
    "quoted": format_table('{2},"{0}",01/02/{1}\n\n', QUOTED_HEADER).encode(),
    "twice-encoded": format_table().encode().decode("latin-1").encode(),
}


@pytest.mark.parametrize("name", COUNT_FILES)
def test_every_format_gives_same_lexicon(run_command, tmp_path, name):
    if name == "v1":
        with zipfile.ZipFile(tmp_path / "counts", "w", zipfile.ZIP_DEFLATED) as archive:
            archive.writestr("1gram.csv", COUNT_FILES[name])
    else:
        (tmp_path / "counts").write_bytes(COUNT_FILES[name])
    assert run_command("resources lexicon counts --output out").returncode == 0
    assert read_lexicon(tmp_path / "out/lexicon.tsv").list_entries() == EXPECTED_ENTRIES
    assert [path.name for path in (tmp_path / "out").iterdir()] == ["lexicon.tsv"]


def test_corpus_gives_same_lexicon_with_sketch(run_command, tmp_path, make_records):
    records = [DatedText(f"{word} " * count, year) for word, year, count in ROWS]
    lines = "".join(f"{record.text},{record.year}\n" for record in records)
    (tmp_path / "corpus.csv").write_text(f"text,year\n{lines}", "utf-8")
    assert run_command("resources lexicon corpus.csv --corpus --output .").returncode == 0
    lexicon = read_lexicon(tmp_path / "lexicon.tsv")
    expected = [entry._replace(evidence=CORPUS_EVIDENCE) for entry in EXPECTED_ENTRIES]
    assert lexicon.list_entries() == expected
    assert is_derived_from(lexicon, Corpus.from_records(records))
    assert not is_derived_from(lexicon, Corpus.from_records(make_records(600, seed=1)))


def test_sketch_matches_excerpts_of_its_corpus(make_records):
    records = make_records(1500, seed=1)
    lexicon = derive_lexicon(Corpus.from_records(records))
    excerpts = Corpus.from_records(DatedText(row.text[90:], row.year) for row in records[500:])
    assert is_derived_from(lexicon, excerpts)
    assert not is_derived_from(lexicon, Corpus.from_records(make_records(1000, seed=2)))
    assert not is_derived_from(Lexicon.from_entries(EXPECTED_ENTRIES), excerpts)


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (b"", "is empty"),
        (b"word,year,count\n", "no word appears"),
        (b"Il \xc3\xa9tait une fois.\n", "neither a Google Books"),
        (b"word,year,count\nroi,vers 1800,4\n", 'line 2: "vers 1800" is not a year'),
        (b"word,year,count\nroi,1800,0.25\n", 'line 2: "0.25" is not a count'),
        (b"word;year;count\nroi;1800;1,000\n", 'line 2: "1,000" is not a count'),
        (b"word,year,count\nroi,1800,1,234\n", "line 2: it has 4 cells"),
        (b"roi\t1800\t4\t1\nloi\t18", "line 2"),
        (b"roi\t1800\t4\t1\n" * 5000 + b"loi\t18", "line 5001"),
        (COUNT_FILES["v2"][:-200], "cut short"),
    ],
    ids=range(10),
)
def test_malformed_counts_are_reported_and_preserve_output(
    run_command, tmp_path, content, expected_message
):
    (tmp_path / "counts").write_bytes(content)
    (tmp_path / "lexicon.tsv").write_bytes(b"earlier")
    assert "--overwrite" in run_command("resources lexicon counts --output .").stderr
    result = run_command("resources lexicon counts --output . --overwrite")
    assert result.returncode == 2 and expected_message in result.stderr
    assert (tmp_path / "lexicon.tsv").read_bytes() == b"earlier"


@pytest.mark.parametrize("name", ["lexicon.tsv", "lexicon-sketch.tsv"])
def test_lexicon_never_replaces_input(run_command, tmp_path, name):
    (tmp_path / name).write_bytes(COUNT_FILES["tsv"])
    result = run_command(f"resources lexicon {name} --output . --overwrite")
    assert result.returncode == 2 and "one of the files to read" in result.stderr
    assert (tmp_path / name).read_bytes() == COUNT_FILES["tsv"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no SIGTERM or /dev/stdin")
def test_sigterm_leaves_no_temporary_file(tmp_path):
    command = [sys.executable, "-m", "diachro_fast", "resources", "lexicon", "/dev/stdin"]
    with subprocess.Popen([*command, "--output", tmp_path], stdin=subprocess.PIPE) as process:
        # More than a pipe holds, so the write returns only once the command is reading.
        process.stdin.write(COUNT_FILES["v1"] * 50)
        process.stdin.flush()
        assert list(tmp_path.iterdir())
        process.terminate()
        process.stdin.close()
        assert process.wait(timeout=60) == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_number_formats_of_count_are_equivalent(tmp_path):
    cells = ["1\u202f234", "1,234", "1234.0", "1.234e+03"]
    path = tmp_path / "counts.csv"
    path.write_text("word;year;count" + "".join(f"\nroi;1800;{cell}" for cell in cells), "utf-8")
    assert next(read_counts([path], range(2000))).counts.tolist() == [1234] * 4


@pytest.mark.parametrize(
    ("order", "expected"), [(1, ("Iesse", 1981, 16)), (2, ("Like dear", 1990, 1))]
)
def test_real_google_lines_are_parsed(shared, order, expected):
    path = shared / "resources" / "ngram_samples" / f"v1_eng-us_{order}gram.tsv"
    block = next(read_counts([path], range(1981, 1992)))
    assert (block.ngrams[0], block.years[0], block.counts[0]) == expected


@pytest.mark.parametrize("name", COUNT_FILES)
def test_fuzzed_counts_are_parsed_or_rejected(tmp_path, name):
    rng, path = np.random.default_rng(0), tmp_path / "counts"
    original = gzip.decompress(COUNT_FILES[name]) if name in ("v2", "v3") else COUNT_FILES[name]
    for _ in range(150):
        data = bytearray(original[: rng.integers(1, 600)])
        for offset in rng.integers(0, len(data), rng.integers(0, 5)):
            data[offset] = rng.choice(list(b'\t\r\n,;"-9 \x00\x85\xc3\xff'))
        path.write_bytes(data)
        try:
            blocks = list(read_counts([path], range(1800, 1900)))
        except CorpusError as error:
            assert str(path) in str(error) and "internal error" not in str(error)
            assert not isinstance(error.__cause__, LookupError | TypeError | OverflowError)
            continue
        for ngrams, ngram_indices, years, counts in blocks:
            assert ((ngram_indices < len(ngrams)) & (years // 100 == 18) & (counts >= 0)).all()


def test_lexicon_table_is_normalized_and_deduplicated(tmp_path):
    path = tmp_path / "lexicon.tsv"
    rows = ["Chemin de fer\t1830\t", "ŒUVRE\t1810\t1850", "oeuvre\t1820\t1860", "rien\t\t"]
    path.write_text("\n".join(["word\tappears\tdisappears", *rows, ""]), "utf-8")
    expected = [LexiconEntry("chemin de fer", 1830, 0), LexiconEntry("oeuvre", 1810, 1860)]
    assert read_lexicon(path).list_entries() == expected
