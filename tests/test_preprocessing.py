"""Mojibake repair and stamp removal. The notices are abridged, and their details are synthetic."""

import random
import re
import unicodedata

import pytest
from synthetic_files import GALLICA_HEADER, TEXT

from diachro_fast._keywords import build_index, find_keywords
from diachro_fast.encoding import MojibakeError, decode_bytes, fix_mojibake
from diachro_fast.preprocessing import prepare_text, remove_stamps

BEFORE, AFTER = "Le conseil a voté hier.", "Les travaux sont du domaine public."
FRENCH_NOTICE_START = (
    "A propos de ce livre\nCeci est une copie numérique d’un ouvrage conservé depuis des "
    "générations, et numérisé par Google.\nIls sont difficilement accessibles au public."
)
STAMPS = [
    *(
        f"Digitized by {logo}"
        for logo in ("Google", "VjOOQIC", "VjOOQ IC", "LjOOQlC", "Googk", "Go^k", "Microsoft ®")
    ),
    "Digitized by\n\nGoogle",
    "Digitized  by  Google",
    "DigitizedbyLjOOQlC",
    "Diqitized bv GoOgle",
    "Digiiized by Google",
    "Digitized by",
    "D,g,t7cdb/GOOgIC",
    "Hosted by Google",
    "by Google",
    "VjOOQIC",
    "Numérisé par Google",
    "Digitized by Google\nOriginal from\nUNIVERSITY OF EXAMPLE",
    "This is a reproduction of a library book that was digitized\nby Google as part of an effort "
    "to make it universally accessible.\nGoogle books\nhttps://books.google.com",
    f"{FRENCH_NOTICE_START}\nConsignes d’utilisation\nVous pouvez chercher dans le texte "
    "intégral de cet ouvrage à l’adresse http : //books . google . com",
    FRENCH_NOTICE_START,
    "Google\n\nThis is a digital copy of a book that was preserved for generations, and scanned by "
    "Google.\nSearch the full text of this book on the web\n\nat |http: //books .google .com/I",
    "Digitized by the Internet Archive\nin 2010 with funding from\nExample Trust\n\n"
    "http://www.archive.org/details/essai00exem",
    "Digitized by tlie Internet Arcliive\n\nin 2010 witii funding from\n\nUniversity of Example",
    "Digitized by the Internet Archive\nin 2014\n\nhttps://archive.org/details/essai",
    "Generated at University of Example on 2020-01-02 03:04 GMT / "
    "https://hdl.handle.net/2027/exa.123\nPublic Domain, Google-digitized / "
    "http://www.hathitrust.org/access_use#pd-google",
    "Generated through HathiTrust on 2025-01-02 03:04 GMT\n"
    "https://hdl.handle.net/2027/exa.123 / Public Domain",
    "Title: Essai\nPublisher: Paris, 1999\n\nFind this book online: https://hdl.handle.net/2027/e.1"
    "\n\nThis file was downloaded from HathiTrust Digital Library.\n\nText may have errors, such as"
    " odd spacing and\nline breaks.",
    "## p. 12 (#20) " + "#" * 50,
    "[OCR skipped on page(s) 2-5]",
    "[skipped page]",
    "\n\n".join(GALLICA_HEADER),
    "Le taux de reconnaissance estimé pour ce document est de 81%.----------",
    "Source gallica.bnf.fr / Bibliothèque municipale d'Exemple",
    "1/ Les contenus accessibles sur le site Gallica sont libres.\nContacter\n"
    "utilisation.commerciale@bnf.fr.",
    "The Project Gutenberg eBook of Essai\nRelease date: 2004\n"
    "*** START OF THE PROJECT GUTENBERG EBOOK ESSAI ***",
    "*** END OF THE PROJECT GUTENBERG EBOOK ESSAI ***\nSubscribe to hear about new eBooks.",
]
PROSE = [
    "Ce fonds a été numérisé par Google en 2008.",
    "Chaque page porte la mention « Digitized by Google ».",
    "La couverture porte « Source gallica.bnf.fr » en marge.",
    "These books were digitized by Google and\nwere digitized by the Internet Archive in 2010.",
    "Les acteurs\nGoogle\nLa firme est née en 1998.",
    "Voir https://archive.org/details/essai et\nhttps://books.google.com",
    "Les libertés de cette Église toute gallicane.\nOriginal from\nLe conseil",
    "Monsieur,\nRappel de votre demande : elle est accordée.",
    "Ille levat digitis arcum.\nLe projet Gutenberg et HathiTrust sont deux bibliothèques.",
]
SPELLINGS = {
    "original": str,
    "lower": str.lower,
    "upper": str.upper,
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "nfd": lambda text: unicodedata.normalize("NFD", text),
    "astral": lambda text: text + " 😀",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_stamps_are_removed_and_adjacent_words_are_kept(spelling):
    respell = SPELLINGS[spelling]
    for stamp in STAMPS:
        text = respell(f"{BEFORE}\n{stamp}\n{AFTER}")
        assert prepare_text(text).split() == respell(f"{BEFORE} {AFTER}").split(), stamp


@pytest.mark.parametrize(
    "stamp", ["Digitized by Google", "Digitized by VjOOQ IC", "Source gallica.bnf.fr / BnF"]
)
def test_stamp_is_removed_from_text_without_line_breaks(stamp):
    assert remove_stamps(f"{BEFORE} {stamp} {AFTER}").split() == f"{BEFORE} {AFTER}".split()


@pytest.mark.parametrize("prose", PROSE)
def test_prose_about_digitizers_is_unchanged(prose):
    text = f"{BEFORE}\n{prose}\n{AFTER}"
    assert prepare_text(text) == text


def test_lone_logo_is_removed_when_repeated_or_corroborated():
    assert remove_stamps("un\nGoogle\n" * 3).split() == ["un"] * 3
    assert remove_stamps("un\nGoogle\ndeux\nDigitized by Google").split() == ["un", "deux"]


def test_text_between_two_notices_is_kept():
    notice = f"{FRENCH_NOTICE_START} Voir le texte de cet ouvrage à l'adresse books.google.com"
    assert remove_stamps(f"{notice}\n{BEFORE}\n{notice}").split() == BEFORE.split()


def test_page_breaks_within_a_stamp_are_kept():
    assert remove_stamps("un\nDigitized by\fGoogle\ndeux") == "un\n\f\ndeux"


def test_stamps_at_random_lines_are_all_removed():
    rng = random.Random(0)
    for _ in range(100):
        lines = TEXT.splitlines()
        for index in sorted(rng.sample(range(len(lines)), 2), reverse=True):
            lines.insert(index, rng.choice(STAMPS[:18]))
        assert remove_stamps("\n".join(lines)).split() == TEXT.split()


def test_keyword_search_agrees_with_a_regular_expression():
    rng, keywords = random.Random(0), ["abcabc", "abé ab", "cccccc"]
    index = build_index(keywords)
    for _ in range(2000):
        pieces = ["abc", "ABC", "ab", "é ", "É ", "ccc", rng.choice("x’😀")]
        text = "".join(rng.choices(pieces, k=rng.randrange(30)))
        expected = sorted(
            (match.start(), keyword_index)
            for keyword_index, keyword in enumerate(keywords)
            for match in re.finditer(f"(?={keyword})", text, re.IGNORECASE)
        )
        assert find_keywords(index, text) == expected, text


@pytest.mark.parametrize("keywords", [["short"], [6], ["google"] * 65])
def test_invalid_keywords_are_rejected(keywords):
    with pytest.raises(ValueError, match="keywords must"):
        build_index(keywords)


@pytest.mark.parametrize("encoding", ["windows-1252", "latin-1", "mac-roman"])
def test_mojibake_is_repaired(encoding):
    assert fix_mojibake(TEXT.encode().decode(encoding, "ignore")) == TEXT


@pytest.mark.parametrize(
    ("mojibake", "expected"),
    [
        ("ÃƒÂ©tÃƒÂ©", "été"),
        ("Ã Paris, dÃ©jÃ", "à Paris, déjà"),
        ("voilÃ  l'Ã©tÃ©\nÂ« cÅ“ur Â»", "voilà l'été\n« cœur »"),
    ],
)
def test_repeated_and_trimmed_mojibake_is_repaired(mojibake, expected):
    assert fix_mojibake(mojibake) == expected


@pytest.mark.parametrize("clean", ["à\xa0«\xa0oui\xa0»", "à\xa0«oui»", "FIANCÉ»", "été\xa0»"])
@pytest.mark.parametrize("separator", " \n")
def test_clean_text_beside_mojibake_is_unchanged(clean, separator):
    assert fix_mojibake(f"{clean}{separator}prÃ©sident") == f"{clean}{separator}président"


def test_isolated_mojibake_does_not_reject_a_text():
    assert fix_mojibake(f"√© {TEXT}").split()[1:] == TEXT.split()


@pytest.mark.parametrize(
    "text",
    [TEXT.encode("ascii", "replace").decode(), TEXT.encode("cp1252").decode(errors="replace")],
    ids=["question marks", "replacement characters"],
)
def test_lost_accents_are_rejected(text):
    with pytest.raises(MojibakeError, match="encoding"):
        prepare_text(text)


def test_byte_order_mark_alone_decodes_without_a_warning(caplog):
    assert (decode_bytes(b"\xef\xbb\xbf"), caplog.records) == ("", [])
