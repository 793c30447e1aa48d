"""Parsing the dates that catalogues write into ranges of years.

A date is parsed only if every word of it is recognized: "réimpr. de 1855" is not 1855.
"""

import datetime
import re
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from diachro_fast.errors import DiachroError

MIN_PERIOD_YEAR, MAX_PERIOD_YEAR = 1000, 2099
_MAX_DATE_LENGTH = 200
_REPUBLICAN_YEAR_OFFSET = 1791
_MAX_REPUBLICAN_YEAR = 14
# Depending on the year, these days of nivôse were in December or in January.
_AMBIGUOUS_NIVOSE_DAYS = range(10, 12)
_EDTF_SEASON_CODES = range(21, 42)
_SECONDS_PER_DAY = 86_400
_TIMESTAMP_TICKS_PER_SECOND = (1, 10**3, 10**6, 10**9)


class DateParseError(DiachroError):
    """A date is not recognized, or is ambiguous. The message gives the reason."""


class Period(NamedTuple):
    """An inclusive range of years. `str` formats it in EDTF.

    Attributes:
        first: The first year, or MIN_PERIOD_YEAR if the start is open.
        last: The last year, or MAX_PERIOD_YEAR if the end is open.
        is_approximate: Whether the date was qualified as approximate or uncertain.
    """

    first: int
    last: int
    is_approximate: bool = False

    def __str__(self) -> str:
        qualifier = "~" if self.is_approximate else ""
        if self.first == self.last:
            return f"{self.first}{qualifier}"
        start = ".." if self.first == MIN_PERIOD_YEAR else f"{self.first}{qualifier}"
        end = ".." if self.last == MAX_PERIOD_YEAR else f"{self.last}{qualifier}"
        return f"{start}/{end}"


class _Keyword(Enum):
    """The function of a token that states no year."""

    AFTER = auto()
    BEFORE = auto()
    APPROXIMATE = auto()
    RANGE = auto()
    IGNORED = auto()


type _Token = Period | _Keyword

# The patterns match text from `_normalize_date`: lower case, no accents, and single spaces.
_DECADE = r"(?:1\d|20)\d"
_YEAR = rf"{_DECADE}\d"
_UNKNOWN_DIGIT = "[-.?xu_*]"
_DAY, _MONTH = r"(?:[0-2]?\d|3[01])", r"(?:0?\d|1[0-2])"
_ORDINAL_DAY = rf"{_DAY}(?:er|e|st|nd|rd|th)?"
_DAYS = rf"(?:{_ORDINAL_DAY}(?: ?[-/,] ?| au | et )){{0,3}}{_ORDINAL_DAY}"
MONTH_NAMES = (
    *("jan(?:v|vier|uary)?", "fev(?:r|rier)?|feb(?:r|ruary)?", "mar(?:s|ch)?"),
    *("avr(?:il)?|apr(?:il)?", "ma[iy]", "juin|june?", "juil(?:l|let)?|july?"),
    *("aout?|aug(?:ust)?", "sep(?:t|tembre|tember)?|7bre", "oct(?:obre|ober)?|8bre"),
    *("nov(?:embre|ember)?|9bre", "dec(?:embre|ember)?|xbre"),
)
SEASON_NAME = "(?:printemps|ete|automne|hiver|spring|summer|autumn|fall|winter)"
_MONTH_NAME = f"(?:{'|'.join(MONTH_NAMES)}|{SEASON_NAME})(?![a-z])"
_TIME = r"(?:[t ]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|[-+]\d\d(?::?\d\d)?))?)?"
_UNSPECIFIED_MONTH_AND_DAY = r"-[01x][\dx](?:-[0-3x][\dx])?(?![\dx])"
_SMALL_NUMBER = r"(?:x{0,2}(?:ix|iv|v?i{1,3}|v)|x{1,2}|[12]?\d)"
_ORDINAL_SUFFIX = r"(?: ?(?:eme|ieme|me|(?<=[1i])er|e|th|st)|°)"
# Full or abbreviated names. The complementary days end the year, like a thirteenth month.
REPUBLICAN_MONTHS = (
    *("vend(?:em|emiaire)?", "brum(?:aire)?", "frim(?:aire)?", "niv(?:ose)?", "pluv(?:iose)?"),
    *("vent(?:ose)?", "germ(?:inal)?", "flor(?:eal)?", "prair(?:ial)?", "mess(?:idor)?"),
    *("therm(?:idor)?", "fruct(?:idor)?", "(?:(?:jours? )?complementaires?|sans-?culottides?)"),
)
_NIVOSE_INDEX = 3
_NUMBER_WORDS = (
    *("premier|un", "second|deux(?:ieme)?", "trois(?:ieme)?", "quatre|quatrieme", "cinq(?:uieme)?"),
    *("six(?:ieme)?", "sept(?:ieme)?", "huit(?:ieme)?", "neuf|neuvieme", "dix(?:ieme)?"),
    *("onze|onzieme", "douze|douzieme", "treize|treizieme", "quatorze|quatorzieme"),
)
_REPUBLICAN_MONTH = f"(?:{'|'.join(REPUBLICAN_MONTHS)})"
_REPUBLICAN_YEAR = f"(?:{_SMALL_NUMBER}|{'|'.join(_NUMBER_WORDS)})"
REPUBLICAN_DATE = (
    rf"(?:(?:(?:{_ORDINAL_DAY} )?(?P<first_month>{_REPUBLICAN_MONTH})\.?(?: ?[-/] ?| au? ))?"
    rf"(?:(?:(?P<day>{_DAY}){_ORDINAL_SUFFIX}?|{'|'.join(_NUMBER_WORDS[:6])}) )?"
    rf"(?P<month>{_REPUBLICAN_MONTH})[.,]* (?:de )?)?(?:l')?ans?(?:\. ?| )"
    rf"(?P<year>{_REPUBLICAN_YEAR}){_ORDINAL_SUFFIX}?\b"
    rf"(?:(?: ?[-/] ?| et | ou )(?P<last_year>{_SMALL_NUMBER})\b"
    rf"(?!{_ORDINAL_SUFFIX}? (?:{_REPUBLICAN_MONTH}|{_MONTH_NAME})))?"
    r"(?:\.? de la rep(?:ublique)?\.?(?: fr(?:anc[ao]ise)?\b)?(?:,? une et indivisible)?)?"
)
_CENTURY_WORD = r"(?:siecles?|century|centuries|s|c)\b"
# The first and last year of each part of a century.
_CENTURY_PARTS = {
    "debut|early": (1, 33),
    "milieu|mid": (34, 66),
    "fin|late": (67, 100),
    "(?:premiere|1e?re) moitie|first half": (1, 50),
    "(?:seconde|deuxieme|2e|2nde) moitie|second half": (51, 100),
}
_ROMAN_DIGITS = {"i": 1, "j": 1, "v": 5, "x": 10, "l": 50, "c": 100, "d": 500, "m": 1000}
_ROMAN_YEAR = re.compile(r"m(?:m|cm|cd|d?c{0,4})(?:xc|xl|l?x{0,4})(?:ix|iv|v?i{0,4}j?)")
_NO_DATE_PHRASE = re.compile(
    r"\b(?:s[./]? ?l[./]? ?(?:ni )?)?(?:[sn][./]? ?[da]|o\. ?j)\b[./]?"
    r"|\b(?:sans lieu ni|sans|no) date\b|\bsine (?:anno|dato|die)\b|\bnon datee?\b|\bundated\b"
    r"|\b(?:date )?(?:inconnue?|indeterminee?|unknown)\b"
    r"|\bdate (?:de publication |of publication )?(?:non identifiee|not identified)"
)
_MISSING_VALUE = re.compile(r"(?!00:00)[\W_0xu]*|nan|nat|null|none")
_SUPERSEDED_PREFIX = re.compile(r".*(?:\b(?:i\. ?e\.|ie\b|c'est-a-dire|that is|sic pour)|=)")
_ISO_DATE_WITH_QUALIFIERS = re.compile(rf"{_YEAR}(?:[?~%]?-[?~%]?[0-3]\d(?!\d)){{1,2}}[?~%]?")
_TIMESTAMP = re.compile(r"(-?[0-9]{8,20})(?:\.0+)?")
_IMPRINT_PREFIX = re.compile(r"\D+,")
_NUMERIC_YEAR = re.compile(r"([0-9]{1,4})(?:[.,]0*)?|([0-9]{4})-[0-9]{2}-[0-9]{2}(?:T\S*)?")


def parse_period(date: str) -> Period | None:
    """Return the years that the catalogue `date` covers, or None if it says that there is no date.

    Raises:
        DateParseError: If `date` is ambiguous, or any word of it is not recognized.
    """
    return interpret_date(date)[0]


@lru_cache(maxsize=100_000)
def interpret_date(date: str) -> tuple[Period | None, str]:
    """Return `parse_period(date)`, and the normalized part of `date` that states it."""
    if len(date) > _MAX_DATE_LENGTH:
        raise DateParseError(f"it has over {_MAX_DATE_LENGTH} characters")
    text = _NO_DATE_PHRASE.sub(" ", _normalize_date(date)).strip()
    if _MISSING_VALUE.fullmatch(text):
        return None, ""
    if (number := _TIMESTAMP.fullmatch(text)) and (day := _parse_timestamp(int(number[1]))):
        return Period(day.year, day.year), day.isoformat()
    text = _SUPERSEDED_PREFIX.sub("", text, count=1)
    try:
        return _combine_tokens(list(_iter_tokens(text))), text
    except DateParseError:
        if imprint := _IMPRINT_PREFIX.match(text):
            with suppress(DateParseError):
                text = text[imprint.end() :]
                return _combine_tokens(list(_iter_tokens(text))), text
        raise


def parse_year(
    date: str, min_year: int = MIN_PERIOD_YEAR, allow_approximate: bool = True
) -> int | None:
    """Return the year of `date`, or None unless it lies within one year.

    Args:
        date: Any date that `parse_period` accepts.
        min_year: The earliest year accepted as a plain number or an ISO date. Lower it for birth
            years. By default, a number such as 55 is rejected as an abbreviation.
        allow_approximate: Whether "vers 1800" gives 1800 rather than None.
    """
    if match := _NUMERIC_YEAR.fullmatch(date):
        year = int(match[1] or match[2])
        return year if min_year <= year <= MAX_PERIOD_YEAR else None
    with suppress(DateParseError):
        if (period := parse_period(date)) and period.first == period.last:
            return period.first if allow_approximate or not period.is_approximate else None
    return None


def _normalize_date(date: str) -> str:
    text = unicodedata.normalize("NFKD", date.replace("’", "'")).casefold()
    text = re.sub("[\u0300-\u036f\u200b-\u200f\ufeff]", "", re.sub("[‐-―−]", "-", text))
    text = _ISO_DATE_WITH_QUALIFIERS.sub(_move_qualifiers, text)
    # Brackets within a year mark the digits that the cataloguer supplied: 18[55].
    return " ".join(re.sub(r"(?<!\d)(1\d{0,2})\[([\d.?-]{1,3})\]", r"\1\2", text).split())


def _move_qualifiers(match: re.Match[str]) -> str:
    """EDTF may qualify any component of a date. Qualify the whole: 1855?-06 becomes ~1855-06."""
    date = re.sub("[?~%]", "", match[0])
    return date if date == match[0] else f"~{date}"


def _parse_timestamp(timestamp: int) -> datetime.date | None:
    """Return the day of a Unix time in s, ms, µs or ns, which is how pandas writes dates in JSON.

    A positive number must be a midnight, or any serial number would be taken for a date.
    """
    days: set[datetime.date] = set()
    for ticks_per_second in _TIMESTAMP_TICKS_PER_SECOND:
        day_count, time_of_day = divmod(timestamp, _SECONDS_PER_DAY * ticks_per_second)
        if not time_of_day or (timestamp < 0 and not days):
            with suppress(OverflowError):
                day = datetime.date(1970, 1, 1) + datetime.timedelta(day_count)
                days |= {day} if MIN_PERIOD_YEAR <= day.year <= MAX_PERIOD_YEAR else set()
    if len(days) > 1:
        raise DateParseError("the unit of this timestamp is ambiguous; write dates as YYYY-MM-DD")
    return next(iter(days), None)


def find_pattern_index(patterns: tuple[str, ...], text: str) -> int:
    """Return the index of the first of `patterns` that matches the whole of `text`."""
    return next(index for index, pattern in enumerate(patterns) if re.fullmatch(pattern, text))


def parse_number(text: str) -> int:
    """Parse an Arabic or Roman numeral, or one of `_NUMBER_WORDS`."""
    if text.isdigit():
        return int(text)
    if text == "dix" or not _ROMAN_DIGITS.keys() >= set(text):
        return find_pattern_index(_NUMBER_WORDS, text) + 1
    values = [_ROMAN_DIGITS[letter] for letter in text]
    pairs = zip(values, [*values[1:], 0], strict=True)
    return sum(-value if value < next_value else value for value, next_value in pairs)


def _parse_single_year(match: re.Match[str]) -> Period:
    year = int(re.sub(r"\D", "", match[1]))
    return Period(year, year)


def _parse_year_with_suffix(match: re.Match[str]) -> Period:
    """1904-10 is a month and 1855-21 a season, as in EDTF; 1855-56 and 1904/05 are two years."""
    year, separator, suffix = int(match[1]), match[2], match[3]
    is_next_year = str(year + 1).endswith(suffix)
    is_iso = separator == "-" and len(suffix) == 2 and suffix != "00"
    is_season = is_iso and int(suffix) in _EDTF_SEASON_CODES and int(suffix) < year % 100
    if is_season or (int(suffix) <= 12 and (is_iso or not is_next_year)):
        return Period(year, year)
    return Period(year, year + 1 if is_next_year else int(match[1][: -len(suffix)] + suffix))


def _parse_year_prefix(match: re.Match[str]) -> Period:
    prefix = match[match.lastindex or 0]
    return Period(int(prefix.ljust(4, "0")), int(prefix.ljust(4, "9")))


def _parse_roman_year(match: re.Match[str]) -> Period:
    letters = re.sub(r"\W", "", match[0])
    if not _ROMAN_YEAR.fullmatch(letters):
        raise DateParseError(f'"{match[0].upper()}" is not a Roman numeral')
    return Period(parse_number(letters), parse_number(letters))


def _parse_republican_date(match: re.Match[str]) -> Period:
    first_month = match["first_month"] or match["month"]
    first_day = None if match["first_month"] else match["day"]
    first = _convert_republican_date(match["year"], first_month, first_day).first
    if match["last_year"]:
        return Period(first, _convert_republican_date(match["last_year"], None, None).last)
    return Period(first, _convert_republican_date(match["year"], match["month"], match["day"]).last)


def _convert_republican_date(year: str, month: str | None, day: str | None) -> Period:
    """A Republican year starts in September, and the Gregorian year changes in nivôse."""
    if not 1 <= (number := parse_number(year)) <= _MAX_REPUBLICAN_YEAR:
        raise DateParseError("the Republican years run from I to XIV")
    start_year = _REPUBLICAN_YEAR_OFFSET + number
    month_index = find_pattern_index(REPUBLICAN_MONTHS, month) if month else _NIVOSE_INDEX
    if month_index != _NIVOSE_INDEX:
        gregorian_year = start_year + (month_index > _NIVOSE_INDEX)
    elif day and int(day) not in _AMBIGUOUS_NIVOSE_DAYS:
        gregorian_year = start_year + (int(day) >= _AMBIGUOUS_NIVOSE_DAYS.stop)
    else:
        return Period(start_year, start_year + 1)
    return Period(gregorian_year, gregorian_year)


def _parse_century(match: re.Match[str]) -> Period:
    part = match[1] or ""
    ranges = (years for pattern, years in _CENTURY_PARTS.items() if re.fullmatch(pattern, part))
    (first, last), offset = next(ranges, (1, 100)), 100 * (parse_number(match[2]) - 1)
    return Period(offset + first, offset + last)


# The first pattern that matches gives the token.
_TOKEN_RULES: dict[str, Callable[[re.Match[str]], Period] | _Keyword] = {
    # 1855-03-01, 18550301, 1855-XX, 1855-03/1856-04, 1855.0, 01.03.1855
    rf"({_YEAR})([-/. ]){_MONTH}\2(?:{_DAY}|xx)(?!\d){_TIME}": _parse_single_year,
    rf"({_YEAR})(?:0\d|1[0-2])(?:[0-2]\d|3[01])(?!\d)": _parse_single_year,
    rf"({_YEAR})(?=-\d?x){_UNSPECIFIED_MONTH_AND_DAY}": _parse_single_year,
    rf"({_YEAR})-(?:0\d|1[0-2]|2[1-4])(?=/[~.]*(?:{_YEAR}|$)|\.\.)": _parse_single_year,
    rf"({_YEAR})(?:[.,]0+(?!\d)|\.(?:0\d|1[0-2])(?![\d.]))": _parse_single_year,
    rf"(?:{_DAY} ?[-/. ] ?(?:{_DAY}|[ivx]{{1,4}})|{_MONTH}) ?[-/. ] ?({_YEAR})(?!\d)"
    rf"{_TIME}": _parse_single_year,
    # 1855-03, 1855/56
    rf"({_YEAR})([-/])(\d\d?)(?![\dxu?]|[-/.][-.\d]| ?[a-z])": _parse_year_with_suffix,
    # années 1850, 1850s
    rf"annees ({_DECADE})0(?!\d)|({_DECADE})0'?s\b": _parse_year_prefix,
    # 1855, 1 855
    rf"({_YEAR})(?!\d)": _parse_single_year,
    r"^(1[ ,.']\d{3})(?:[.,]0+)?$": _parse_single_year,
    # 185X-03-01, 185., 18XX
    rf"(1\d\d?)x{{1,2}}(?<=[\dx]{{4}}){_UNSPECIFIED_MONTH_AND_DAY}": _parse_year_prefix,
    rf"(?:({_DECADE})|(1\d|20){_UNKNOWN_DIGIT}|(1){_UNKNOWN_DIGIT}{{2}}){_UNKNOWN_DIGIT}"
    r"(?!\d{1,2}\b)": _parse_year_prefix,
    # 18 brumaire an VIII, brumaire-floréal an 8, ans VII-VIII
    REPUBLICAN_DATE: _parse_republican_date,
    # fin du XIXe siècle
    rf"(?:({'|'.join(_CENTURY_PARTS)})[- ](?:du |of the )?)?({_SMALL_NUMBER})"
    rf"(?:{_ORDINAL_SUFFIX}? ?{_CENTURY_WORD}|(?<!\d){_ORDINAL_SUFFIX}$"
    rf"|{_ORDINAL_SUFFIX}?(?= ?[-/].* {_CENTURY_WORD}))": _parse_century,
    # 3-10 mars, March 3rd
    rf"[-/ ]*(?:{_DAYS}[-/. ]*)?{_MONTH_NAME}[-/. ]*"
    rf"(?:{_DAYS}(?=,? {_YEAR}|[])]|$))?": _Keyword.IGNORED,
    # M.DCCC.LV
    r"m[. ]*[dcm](?:[. ]*[dclxvij])*\b": _parse_roman_year,
    r"(?:pas avant|not before|apres|after|post|depuis|since|a partir de)\b": _Keyword.AFTER,
    r"(?:pas apres|not after|avant|before|ante|jusqu'(?:en|a))\b"
    r"|^(?:\[?\.\./?|/)(?=~?\d{4})": _Keyword.BEFORE,
    r"(?:circa|ca|c|vers|v|env|environ|about|around|approx|approximately|approximativement"
    r"|aux environs|autour|probablement|probably|possibly|perhaps|peut-etre|sans doute)(?![a-z])"
    r"|[?~%]": _Keyword.APPROXIMATE,
    r"(?:[-/]|(?<!\.)\.\.)[-/. ]*(?:(?:9999|[?xu]{4})(?!\w))?": _Keyword.RANGE,
    r"(?:impr|imprime|imprimerie|printed|cop|copyright|dl|d\.l|depot legal|publie|published|ed"
    r"|edition|sic|en|in|le|l'|an|annee|anno|de|du|from|entre|between|et|and|ou|or|a|au|to"
    r"|(?:lun|mar|mercre|jeu|vendre|same)di|dimanche|(?:mon|tues|wednes|thurs|fri|satur|sun)day"
    r"|(?:primi|duo|tri|quarti|quinti|sexti|septi|octi|noni|deca)di)"
    r"(?![a-z])|l'|[][ ().,;:<>{}©℗\"'|]": _Keyword.IGNORED,
}
_LEXER = [(re.compile(pattern), action) for pattern, action in _TOKEN_RULES.items()]


def _iter_tokens(text: str) -> Iterator[_Token]:
    offset = 0
    while offset < len(text):
        for pattern, action in _LEXER:
            if match := pattern.match(text, offset):
                yield action if isinstance(action, _Keyword) else action(match)
                offset = match.end()
                break
        else:
            raise DateParseError(_diagnose_date(text, offset))


def _diagnose_date(text: str, offset: int) -> str:
    """Return the likeliest reason why no token matches `text` at `offset`."""
    if re.fullmatch(r"-?\d{4,5}(?:[.,]\d+)?", text):
        return "this number is no year; a spreadsheet may have saved a date as its serial number"
    if re.fullmatch(r"\d\d:\d\d[\d:.]*", text):
        return "it is a time of day; a date before 1900 may need to be saved as text"
    if re.search(r"(?<!\d)\d\d$", text) and not re.search(r"\d{3}", text):
        return "a year of two digits does not tell its century"
    return f'"{text[offset:].split()[0][:30]}" is not understood'


def _combine_tokens(tokens: list[_Token]) -> Period:
    is_approximate = _Keyword.APPROXIMATE in tokens
    tokens = [token for token in tokens if token not in (_Keyword.APPROXIMATE, _Keyword.IGNORED)]
    periods = [token for token in tokens if isinstance(token, Period)]
    if not periods:
        raise DateParseError("it states no year")
    if len(periods) == len(tokens):
        # An exact year after a vaguer date specifies it: an III (1795).
        first, last, _ = periods[-1]
        if first == last and all(period.first <= first <= period.last for period in periods):
            periods = periods[-1:]
    first, last = min(period.first for period in periods), max(period.last for period in periods)
    if any(period.first > period.last for period in periods) or (
        _Keyword.RANGE in tokens and periods[0].first > periods[-1].last
    ):
        raise DateParseError("its years run backwards")
    if first < MIN_PERIOD_YEAR or last > MAX_PERIOD_YEAR + 1:
        raise DateParseError(f"its years are not within {MIN_PERIOD_YEAR}-{MAX_PERIOD_YEAR}")
    if tokens[0] is _Keyword.RANGE:
        raise DateParseError('a leading dash may mean "until", or a negative number')
    has_open_end = _Keyword.AFTER in tokens or tokens[-1] is _Keyword.RANGE
    has_open_start = _Keyword.BEFORE in tokens
    if has_open_start and has_open_end and len(periods) == 1:
        raise DateParseError("it is both before and after one date")
    return Period(
        MIN_PERIOD_YEAR if has_open_start and not has_open_end else first,
        MAX_PERIOD_YEAR if has_open_end and not has_open_start else min(last, MAX_PERIOD_YEAR),
        is_approximate,
    )
