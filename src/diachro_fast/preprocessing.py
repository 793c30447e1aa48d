"""Preparing a text for dating or training: repairing mojibake, and removing digitizers' stamps.

A stamp is any text that a digitizer added: a notice, a download header, or a watermark that OCR
then read. Its modern words would move the estimate.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from typing import NamedTuple

from diachro_fast._keywords import build_index, find_keywords
from diachro_fast.encoding import fix_mojibake


class _StampRule(NamedTuple):
    """A kind of stamp, and the keywords that trigger the search for it.

    Attributes:
        keywords: Strings of 6 characters that are rare in French. The stamp contains at least one.
        pattern: Matches the stamp, ignoring case. A space stands for any white space, or none. A
            match is ignored if its group `prose` matched.
        radius: The greatest distance between a keyword and either end of the part of `pattern`
            that is not optional.
        is_ambiguous: A document could print this itself, so it needs corroboration.
    """

    keywords: tuple[str, ...]
    pattern: str
    radius: int = 80
    is_ambiguous: bool = False


_MIN_AMBIGUOUS_MATCH_COUNT = 3

# OCR output has irregular spacing, so `_compile_pattern` expands each space of a pattern.
_BLANK = r"[^\S\n\r\f]"
_LINE_START = r"(?<![^\n\r\f])[^\w\n\r\f]{0,12}+"
_LINE_END = r"[^\w\n\r\f]{0,12}+(?![^\n\r\f])"
_ACCENTED = r"\w[\u0300-\u036f]?"
_URL_SCHEME = r"(?:https? : / / )?(?:www \. )?"
_INSTITUTION = (
    r"(?=[^\n\r\f]{0,60}?(?:universit|librar|biblioth|coll[eè]ge|institut|foundation|microsoft"
    rf"|museum|archive|consortium))[^\n\r\f]{{1,90}}{_LINE_END}"
)

# OCR misreads Google's watermark as "Digiiized by VjOOQIC", "DigitizedbyGoogk" and the like.
_DIGITIZED_BY = rf"\b(?:d[il1!]{_BLANK}?[gq]{_BLANK}?[a-z1!]{{2,4}}[zs7][ec]d|hosted) b[yv/]:?"
_MISREAD_LOGO = rf"[\w^(]{{0,3}}?[o0]{{2}}q{_BLANK}?[il1]?{_BLANK}?[ce]\b"
_LOGO = rf"(?:[cg][o0]{{2}}[gq](?:[il1][ce]|k)\b|{_MISREAD_LOGO})"
_LOGO_KEYWORDS = ("google", "googlc", "googic", "jooqic", "jooqlc", "jooqle", "jooq i", "ooqle\n")
# A document may quote a stamp, or use its words in an English sentence.
_PROSE = r"(?P<prose>(?:[«\"“]|\b(?:was|were|been|being|is|are|books?|and))[^\S\n\r\f]{0,2})?"
_GOOGLE_NOTICE_OPENING = "ceci est une copie|this is a digital copy"
_GOOGLE_URL = rf"\|?{_URL_SCHEME}books \. google \. (?:com|fr)(?:{_BLANK}?/[|I]?)?"


def _skip_text(max_length: int, opening: str) -> str:
    """Return a lazy pattern for any text without `opening`, so that no text is scanned twice."""
    return rf"(?:(?!{opening}).){{0,{max_length}}}?"


_RULES = (
    # Google's watermark, and Microsoft's.
    _StampRule(
        ("digiti", "itized", "zed by", *_LOGO_KEYWORDS),
        rf"{_LINE_START}(?:"
        rf"(?:univ calif - )?{_DIGITIZED_BY}"
        rf"(?: {_LOGO}|{_BLANK}*microsoft|{_BLANK}*\S{{0,9}}(?:{_BLANK}\S{{1,2}})?)"
        rf"|(?:\S{{0,12}} b)?[yv/] {_LOGO}|num{_ACCENTED}ris{_ACCENTED} par {_LOGO}|{_MISREAD_LOGO}"
        rf"){_LINE_END}"
        rf"|{_PROSE}{_DIGITIZED_BY} (?:{_LOGO}|microsoft(?: ®)?)",
        radius=40,
    ),
    _StampRule(("google",), rf"{_LINE_START}google{_LINE_END}", radius=20, is_ambiguous=True),
    # Google's cover, and its notice in French and English. A notice whose last sentence is missing
    # or misread is removed up to the last paragraph that is recognized.
    _StampRule(
        ("y book", "y  boo"),
        r"this is a reproduction of a library book that was digitized by google"
        rf"(?:.{{0,200}}?universally accessible\.?(?: google\W{{0,3}}books)?(?: {_GOOGLE_URL})?)?",
        radius=100,
    ),
    _StampRule(
        ("ayonna", "ie num", "ital c", "ital  "),
        rf"(?:{_LINE_START}google )?(?:{_ACCENTED} propos de ce livre |about this book )?"
        rf"(?:ceci est une copie num{_ACCENTED}rique d. un ouvrage conserv{_ACCENTED}"
        r"|this is a digital copy of a book that was preserved)"
        rf"(?:{_skip_text(5000, _GOOGLE_NOTICE_OPENING)}"
        r"(?:de cet ouvrage \S{1,2} l. adresse|of this book on the web at)"
        rf"(?: {_GOOGLE_URL})?"
        rf"|(?:{_skip_text(1200, _GOOGLE_NOTICE_OPENING)}"
        r"(?:mondial en ligne|difficilement accessibles au public|entre vos mains"
        rf"|requ{_ACCENTED}tes automatis{_ACCENTED}es|quelconque but commercial"
        rf"|heureux de vous {_ACCENTED}tre utile|supprimez en aucun cas"
        rf"|auteur peut {_ACCENTED}tre s{_ACCENTED}v{_ACCENTED}re"
        r"|discoverable online|difficult to discover|finally to you|automated querying"
        r"|non-commercial purposes|may be able to help|do not remove it|can be quite severe"
        rf"|{_GOOGLE_URL})\.?){{1,12}})?",
        radius=200,
    ),
    # The Internet Archive's credit page.
    _StampRule(
        ("ternet",),
        rf"{_PROSE}{_DIGITIZED_BY} t\w{{2,3}} internet arc\w{{3,5}}"
        rf"(?: in \d{{4}}(?: wit\w{{1,2}} funding from"
        rf"(?:.{{0,120}}?(?=http|www)| {_INSTITUTION})?)?)?"
        rf"(?: {_URL_SCHEME}arc\w{{3,5}} \. org / details /{_BLANK}?\S*)?",
    ),
    # HathiTrust's download header, page separators, margin text and watermark.
    _StampRule(
        ("hathit",),
        rf"(?:(?<![^\n\r\f\ufeff])title:{_skip_text(2000, 'title:')})?"
        r"(?:find this book online|this file was downloaded from hathitrust)"
        r"(?:.{0,2500}?odd spacing and line breaks\.|: \S*handle\.net\S*)",
        radius=3000,
    ),
    _StampRule(("######",), r"## p\.[^#\n]{0,30}\(#\d+\) #{10,}"),
    _StampRule(
        ("hathit", "dle.ne", "-digit"),
        r"generated (?:(?:at|for|through)\b.{0,120}?)?on \d{4}-\d\d-\d\d \d\d:\d\d gmt"
        r"(?:[\s/]*https?://hdl\.handle\.net/2027/\S+)?"
        r"(?:[\s/]*(?:public domain(?: in the united states)?|creative commons \S+))?"
        r"(?:, google-digitized)?"
        r"|public domain(?: in the united states)?, google-digitized"
        r"|(?:public domain[\s/]*|(?<=digitized)[\s/]*|(?<=domain)[\s/]*)?"
        r"https?://www\.hathitrust\.org/access_use\S*",
        radius=200,
    ),
    _StampRule(("l from",), rf"{_LINE_START}original from:? {_INSTITUTION}", radius=120),
    # OCRmyPDF's placeholders for the pages that it did not read.
    _StampRule(("[ocr s", "[skipp"), r"\[(?:ocr skipped on page[(s)\d\s,-]*|skipped page)\]"),
    # Gallica's download header, the sentences that end it, its credit line and its legal notice.
    _StampRule(
        ("mande:", "ande :", "quest:", "uest :"),
        rf"{_LINE_START}(?:rappel de votre demande|reminder of your request) :"
        rf"(?:{_skip_text(20_000, 'rappel de votre|reminder of your')}"
        r"(?:(?:taux de reconnaissance|recognition rate)[^%]{0,120}%\.?|-{10})|(?P<prose>))",
        radius=40,
    ),
    _StampRule(
        ("imé po", "me\u0301 po", "imé  p", "n rate"),
        r"(?:le texte affich.{0,260}?\(ocr\)\. |the text displayed may.{0,260}?\(ocr\).{0,12}?)?"
        rf"(?:le taux de reconnaissance estim{_ACCENTED} pour ce document est de"
        r"|the estimated recognition rate for this document is) [\d.,]+ %\.?"
        r"(?: en savoir plus sur l.ocr)?(?: -{10})?",
        radius=400,
    ),
    _StampRule(
        ("ca.bnf",),
        rf"{_LINE_START}source gallica\.bnf\.fr[^\n\r\f]{{0,120}}(?![^\n\r\f])"
        rf"|{_PROSE}source gallica\.bnf\.fr"
        rf"(?: / (?:biblioth{_ACCENTED}que nationale de france|bnf"
        r"|biblioth[^\n\r\f.]{0,100}(?![^\n\r\f])))?",
    ),
    _StampRule(
        ("ica so",),
        r"(?:1/ )?les contenus accessibles sur le site gallica"
        rf"(?:{_skip_text(4000, 'les contenus accessibles sur le site')}"
        r"(?:utilisation\.commerciale|reutilisation)@bnf\.fr\.?)?",
    ),
    # Project Gutenberg's header and license.
    _StampRule(
        ("ct gut",),
        r"(?:(?:the )?project gutenberg.{0,3000}?)?\*\*\* start of th\w\w? project gutenberg"
        r"[^*]{0,300}\*\*\*"
        r"|(?:end of (?:the )?project gutenberg[^*]{0,300})?\*\*\* end of th\w\w? project gutenberg"
        r"[^*]{0,300}\*\*\*"
        rf"(?:{_skip_text(30_000, r'\*\*\* end of')}hear about new ebooks\.)?",
        radius=3000,
    ),
)
_KEYWORDS = [keyword for rule in _RULES for keyword in rule.keywords]
_RULE_BY_KEYWORD_INDEX = [rule for rule in _RULES for _ in rule.keywords]
_KEYWORD_INDEX = build_index(_KEYWORDS)


def prepare_text(text: str) -> str:
    """Return `text` as a model must see it: with mojibake repaired, and without stamps.

    Dating, explaining, extracting and training all call this, whatever format the text came in.

    Raises:
        MojibakeError: If the accents of `text` are lost.
    """
    return remove_stamps(fix_mojibake(text))


def remove_stamps(text: str) -> str:
    """Return `text` without its stamps. Page breaks within a stamp are kept.

    Matching the patterns against a whole text would take longer than dating it. So one fast pass
    finds their keywords, and each pattern is tried only around those.
    """
    keyword_matches = find_keywords(_KEYWORD_INDEX, text)
    if not keyword_matches:
        return text
    offsets_by_rule = defaultdict[_StampRule, list[int]](list)
    for offset, keyword_index in keyword_matches:
        offsets_by_rule[_RULE_BY_KEYWORD_INDEX[keyword_index]].append(offset)
    spans: list[tuple[int, int]] = []
    ambiguous_spans: list[tuple[int, int]] = []
    for rule, offsets in offsets_by_rule.items():
        (ambiguous_spans if rule.is_ambiguous else spans).extend(_find_stamps(text, rule, offsets))
    if spans or len(ambiguous_spans) >= _MIN_AMBIGUOUS_MATCH_COUNT:
        return remove_spans(text, spans + ambiguous_spans)
    return text


@cache
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern.replace(" ", r"\s{0,8}+"), re.IGNORECASE | re.DOTALL)


def _find_stamps(text: str, rule: _StampRule, offsets: list[int]) -> Iterator[tuple[int, int]]:
    """Yield the span of each match of `rule` that starts near one of the keyword `offsets`."""
    pattern, position = _compile_pattern(rule.pattern), 0
    for start, stop in _merge_windows(offsets, rule.radius):
        while candidate := pattern.search(text, max(start, position), stop):
            # Matched again without `stop`, which cuts a long stamp short and looks like a line end.
            match = pattern.match(text, candidate.start())
            if match and match.groupdict().get("prose") is None:
                yield match.span()
            position = match.end() if match else candidate.start() + 1


def _merge_windows(offsets: list[int], radius: int) -> Iterator[tuple[int, int]]:
    """Yield the disjoint ranges that cover `radius` characters on each side of sorted `offsets`."""
    start = previous = offsets[0]
    for offset in offsets:
        if offset - previous > 2 * radius:
            yield start - radius, previous + radius
            start = offset
        previous = offset
    yield start - radius, previous + radius


def remove_spans(text: str, spans: Iterable[Sequence[int]]) -> str:
    """Return `text` without the characters `start:stop` of each span, except its page breaks."""
    pieces, position = [], 0
    for start, stop in sorted(map(tuple, spans)):
        if stop > position:
            start = max(start, position)
            needs_space = not (text[start - 1 : start].isspace() or text[stop : stop + 1].isspace())
            separator = "\f" * text.count("\f", start, stop) or " " * needs_space
            pieces += [text[position:start], separator]
            position = stop
    return "".join([*pieces, text[position:]])
