"""The embedded model, through the Python interface."""

import doctest
import inspect
import random
import subprocess
import sys
import unicodedata
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from diachro_fast import Dater, DiachroError, Estimate
from diachro_fast.model.persistence import EMBEDDED_MODEL_DIRECTORY, read_fingerprint

ROOT = Path(__file__).parents[2]
SAMPLES = {path.stem: path.read_text("utf-8") for path in ROOT.glob("tests/samples/*.txt")}
EXAMPLES = {path.stem: path.read_text("utf-8") for path in ROOT.glob("examples/*.txt")}
PRESS = SAMPLES["press_1860"]


def assert_estimates_equal(actual, expected):
    assert actual == expected
    np.testing.assert_array_equal(actual.distribution, expected.distribution)


def make_noise(symbols):
    rng = random.Random(0)
    return " ".join("".join(rng.choices(symbols, k=rng.randint(1, 7))) for _ in range(300))


def list_imported_modules(code):
    command = [sys.executable, "-c", f"import sys; {code}; print(*sys.modules)"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()


def test_estimate_is_consistent_with_its_distribution(dater):
    estimate = dater.date(PRESS)
    probabilities = dict(zip(estimate.years, estimate.distribution.tolist(), strict=True))
    assert (estimate.status, estimate.message, estimate.years) == ("ok", None, range(1550, 2026))
    assert estimate.low <= estimate.year <= estimate.high and abs(estimate.year - 1860) <= 5
    assert sum(probabilities.values()) == pytest.approx(1, abs=1e-5)
    assert sum(probabilities[year] for year in range(estimate.low, estimate.high + 1)) >= 0.9
    expected_confidence = sum(probabilities[estimate.year + error] for error in range(-5, 6))
    assert estimate.confidence == pytest.approx(expected_confidence, abs=1e-5)


def test_embedded_model_size_is_under_60_megabytes():
    assert sum(path.stat().st_size for path in EMBEDDED_MODEL_DIRECTORY.iterdir()) <= 60_000_000


@pytest.mark.parametrize(
    "transform",
    [
        str.upper,
        lambda text: unicodedata.normalize("NFD", text),
        lambda text: text.replace("'", "’").replace(" ", "\u00a0").replace("fi", "ﬁ"),
        lambda text: text.replace("ment", "-\r\nment").replace("st", "ſt"),
        lambda text: text.encode().decode("latin-1"),
    ],
)
def test_estimate_is_invariant_to_typography(dater, transform):
    assert_estimates_equal(dater.date(transform(PRESS)), dater.date(PRESS))


@pytest.mark.parametrize(
    "template",
    [
        "{}\nDigitized by Google\n",
        "Digitized by the Internet Archive\nin 2010 with funding from\nUniversity of Ottawa\n\n{}",
        "Source gallica.bnf.fr / Bibliothèque nationale de France\n{}",
    ],
)
def test_estimate_is_invariant_to_digitizer_stamps(dater, gazette, template):
    stamped, expected = template.format(gazette), dater.date(gazette)
    assert_estimates_equal(dater.date(stamped), expected)
    assert_estimates_equal(dater.date_many([PRESS, stamped])[1], expected)


def test_text_of_only_stamps_is_empty(dater):
    assert dater.date("Digitized by Google\n\f" * 30).status == "empty"


def test_estimates_are_invariant_to_batch_size_and_threads(dater):
    rng = random.Random(0)
    words = " ".join([*EXAMPLES.values(), PRESS, "jeudi 22 novembre 1855 Jules Verne"]).split()
    texts = [" ".join(words[rng.randrange(len(words)) :][: rng.randrange(900)]) for _ in range(60)]
    texts += [*SAMPLES.values(), "", "a", " ".join(words)]
    expected = [dater.date(text) for text in texts]
    for estimates in (
        dater.date_many(iter(texts)),
        dater.predictor.predict_many(iter(texts), threads=3, max_batch_texts=7),
        dater.predictor.predict_many(iter(texts), threads=2, max_batch_texts=2),
        dater.predictor.predict_many(iter(texts), max_batch_characters=5_000),
    ):
        for pair in zip(estimates, expected, strict=True):
            assert_estimates_equal(*pair)
    assert dater.date_many([]) == dater.predictor.predict_batch([]) == []


def test_years_restrict_estimates_and_are_clipped_to_span():
    estimate = Dater.load(years=(1862, 3000)).date(PRESS)
    assert estimate.years == range(1862, 2026)
    assert 1862 <= estimate.low <= estimate.year <= estimate.high
    assert Dater.load(years=(1858, 1858)).date(PRESS).year == 1858
    assert Dater.load(years=(1950, 3000)).date(PRESS).status == "out_of_span"
    for years, reason in (((1400, 1500), "do not meet"), ((1900, 1800), "backwards")):
        with pytest.raises(DiachroError, match=reason):
            Dater.load(years=years)


@pytest.mark.parametrize("texts", [PRESS, [PRESS.encode()], [None]], ids=["str", "bytes", "None"])
def test_date_many_rejects_anything_but_an_iterable_of_str(dater, texts):
    with pytest.raises(TypeError):
        dater.date_many(texts)


@pytest.mark.parametrize(
    ("text", "status", "reason"),
    [
        ("", "empty", "no words"),
        (" ... \n", "empty", "no words"),
        ("Vive le roi, en 1830 !", "too_short", "only 5 words"),
        (SAMPLES["english"], "not_french", "not in French"),
        (SAMPLES["italian"], "not_french", "not in French"),
        (make_noise("абвгдежзиклмноп"), "not_french", "not in French"),
        (make_noise("ilt1rnmuvxé;.,^*"), "noise", "OCR noise"),
        (make_noise("0123456789"), "figures", "table of figures"),
        ("".join(f"Paris {n} {n * 7},50 {n * 13}\n" for n in range(99)), "figures", "figures"),
    ],
    ids=lambda value: value[:12],
)
def test_undatable_text_is_rejected_with_reason(dater, text, status, reason):
    estimate = dater.date(text)
    assert (estimate.status, estimate.year, estimate.low, estimate.high) == (status, *[None] * 3)
    assert reason in estimate.message
    assert estimate.confidence is None and not len(estimate.distribution)


@pytest.mark.parametrize(
    ("name", "year"), [("book_1650", 1650), ("news_today", 2015), ("sport_today", 2015)]
)
def test_early_and_recent_texts_are_dated(dater, name, year):
    estimate = dater.date(SAMPLES[name])
    assert (estimate.status, estimate.message) == ("ok", None)
    assert estimate.low <= year <= estimate.high


def test_printed_date_sharpens_estimate_but_cannot_override_text(dater):
    undated, dated, misdated = dater.date_many(
        [PRESS, f"Jeudi 22 novembre 1860. {PRESS}", f"Jeudi 22 novembre 1930. {PRESS}"]
    )
    assert dated.year == 1860 and dated.distribution.max() > undated.distribution.max()
    assert abs(misdated.year - 1860) <= 5


def test_repeating_a_text_adds_no_confidence(dater):
    text = " ".join(PRESS.split()[-45:])
    single, repeated = dater.date_many([text, f"{text} " * 200])
    assert repeated.confidence < single.confidence + 0.15


def test_mixed_periods_warn_and_range_covers_both(dater):
    texts = sorted(EXAMPLES.values(), key=lambda text: dater.date(text).year)
    earliest, latest = dater.date_many([texts[0], texts[-1]])
    mixed = dater.date(f"{texts[0]}\n{texts[-1]}")
    assert mixed.status == "ok" and "parts disagree" in mixed.message
    assert mixed.low <= earliest.year and latest.year <= mixed.high and mixed.confidence < 0.7


def test_public_signatures_can_be_inspected():
    assert list(inspect.signature(Dater.explain).parameters) == ["self", "text"]
    assert "distribution" in inspect.signature(Estimate).parameters


@pytest.mark.parametrize("module_name", ["dater", "estimate", "explain.result"])
def test_docstring_examples_pass(dater, gazette, monkeypatch, module_name):
    monkeypatch.chdir(ROOT)
    module = import_module(f"diachro_fast.{module_name}")
    results = doctest.testmod(module, extraglobs={"dater": dater, "text": gazette})
    assert results.attempted and not results.failed


def test_fingerprint_is_read_without_importing_numba(dater):
    assert read_fingerprint() == dater.fingerprint
    code = "from diachro_fast.model.persistence import read_fingerprint; read_fingerprint()"
    assert "numba" not in list_imported_modules(code)


def test_default_model_does_not_import_paper_explain_or_training():
    modules = list_imported_modules("from diachro_fast import Dater; Dater.load()")
    assert "diachro_fast.model.fused" in modules
    for name in ("model.paper", "model.terms", "explain", "training"):
        assert f"diachro_fast.{name}" not in modules
