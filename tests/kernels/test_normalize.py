"""Text normalization, against a reference written with regular expressions."""

import random
import re
import unicodedata

import pytest

from diachro_fast.model.batch import Batch

SEPARATORS = " *\"'-(,:;.!?"


def normalize_text(text):
    return Batch.from_texts([text]).decode_text(0)


def normalize_with_regex(text):
    """Join hyphenated words, and reduce each run of separators to that of highest precedence."""
    text = re.sub(r"(?<=[^\W\d])-\s*(?=[^\W\d])", "", text.lower())
    return re.sub(r"\W+", lambda match: max(match[0], key=SEPARATORS.index), f" {text} ")


def test_random_french_text_matches_reference():
    rng = random.Random(0)
    texts = ["".join(rng.choices("abÉéçZ019  ,.-'!;", k=rng.randrange(250))) for _ in range(2000)]
    batch = Batch.from_texts(texts)
    actual = [batch.decode_text(index) for index in range(len(texts))]
    assert actual == list(map(normalize_with_regex, texts))


@pytest.mark.parametrize(
    ("variant", "canonical"),
    [
        ("L'ÉTÉ À PARIS", "l'été à paris"),
        (unicodedata.normalize("NFD", "l'été à Besançon, Noël"), "l'été à besançon, noël"),
        ("l’eau lʼair l`or l´an", "l'eau l'air l'or l'an"),
        ("un\u00a0deux\u202ftrois\tquatre\r\ncinq\u2009six", "un deux trois quatre cinq six"),
        ("ﬁn ﬂeur oﬃce cœur Œuvre ex æquo", "fin fleur office coeur oeuvre ex aequo"),
        ("hiſtoire", "histoire"),
        (
            "gouver-\nnement mi¬\r\nnistre dé\u00adputé sé‐\n  nat",
            "gouvernement ministre député sénat",
        ),
        ("\ufeffle ro\u200bi", "le roi"),
        ("« oui »", '"oui"'),
    ],
)
def test_typographic_variants_normalize_to_same_symbols(variant, canonical):
    assert normalize_text(variant) == normalize_text(canonical)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", " "),
        ("A", " a "),
        ("?", "?"),
        ("мир 中", " þþþ þ "),
        ("a😀b", " a*b "),
        ("\ud800", "*"),
    ],
)
def test_empty_short_and_non_latin_text_is_normalized(text, expected):
    assert normalize_text(text) == expected


def test_any_string_normalizes_to_tokens_between_single_separators():
    rng = random.Random(1)
    characters = [chr(rng.randrange(0x11000)) for _ in range(3000)]
    characters += list("ab1 -\n\u00ad\u0301ﬃ") * 300
    texts = ["".join(rng.choices(characters, k=rng.randrange(130))) for _ in range(3000)]
    batch = Batch.from_texts(texts)
    for index, text in enumerate(texts):
        assert re.fullmatch(r"\W(\w+\W)*", batch.decode_text(index))
        assert batch.decode_text(index) == normalize_text(text)


def test_page_starts_follow_form_feeds_and_change_no_symbol():
    rng = random.Random(0)
    texts = ["".join(rng.choices("ab1 .-\u00ad\f\f", k=rng.randrange(90))) for _ in range(300)]
    batch = Batch.from_texts(texts)
    unpaged = Batch.from_texts([text.replace("\f", " ") for text in texts])
    assert batch.codes.tolist() == unpaged.codes.tolist()
    page_starts = iter(batch.take(slice(1)).page_starts.tolist())
    for index, text in enumerate(texts):
        for offset in (offset for offset, character in enumerate(text) if character == "\f"):
            rest = batch.decode_text(index)[next(page_starts) - batch.starts[index] :]
            assert rest[:1].isalnum() or not rest
            assert sum(map(str.isalnum, rest)) == sum(map(str.isalnum, text[offset:]))
    assert next(page_starts, None) is None
