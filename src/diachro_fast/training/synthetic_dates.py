"""Synthetic mastheads, title pages and stray dates, which are added to training texts.

A corpus has few whole issues and few title pages, and no label says which of its dates are stamps.
Templates supply all three. They hold only formulas that are common to French printing.
"""

import random
import re
from datetime import date, timedelta
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.kernels.mastheads import MONTH_NAMES, WEEKDAY_NAMES
from diachro_fast.kernels.mentions import MAX_ROMAN_YEAR, REPUBLICAN_EPOCH, convert_republican_date
from diachro_fast.kernels.normalize import ALPHABET
from diachro_fast.model.mentions import REPUBLICAN_MONTH_NAMES
from diachro_fast.readers.document import PAGE_BREAK

# In a template, "[a|b]" is a choice, and "{name}" is a field of `_format_field`.
_MASTHEAD = (
    "[{words}|||le journal {words}] [{number}e année. n° {number}|numéro {number}||] "
    "[5 centimes|{words}||][|. |. ][{weekday} {date}|{weekday} {date}|{weekday} {date}|{date}]"
    "[ |. ][{number}e année|n° {number}|||] [abonnements|journal quotidien|{words}|] "
    "[|||||fondé en {past}]"
)
_RUNNING_HEAD = (
    "[{number}|] {words} [du|-||] [{weekday} {date}|{date}|{date}|{numeric}] [{number}|]"
)
_DATELINE = (
    "[{words}|{words} {words}|][. | ][{words}, {date}|{words}, le {date}"
    "|{words} du {weekday} {date}|{words} du {date}]."
)
_REVIEW_HEAD = "[{number}|] [la revue|le journal|{words}][. | |, ]{month} {year}[. | ][{number}|]"
_RELATIVE_DAY = "[ |, ]{weekday}[||| {day} {month}][,||.]"
_RELATIVE_DAYS = (("avant-hier", -2), *[("hier", -1), ("aujourd'hui", 0), ("demain", 1)] * 3)
_COVER = (
    "[{words}|revue {words}|{words} {words}|] [{number}e année|tome {number}||] [n° {number}|] "
    "[{month} {year}|{month} {year}|{date}|{month} n° {number} {year}|{year}"
    "|({year}) numéro {number}][ |. ]"
    "[sommaire|prix {number} fr.|revue mensuelle|{words}|]"
)
_TITLE_PAGE = (
    "[||||{number} {number}|cote {number}] [|||||du même auteur {words} 1 vol. in-8, {past}. "
    "{words}, {past}, 3 fr. 50] {words} [{words}|{words} {words}||] [|||||en {past}|de {past} à "
    "{past}|({past}-{past})|le {past_date}] [par {words}|] [|||nouvelle édition|tome second] "
    "[a paris,|paris|à lyon,|{words}.] [chez {words}, libraire|librairie {words}|{words}, éditeur"
    "|de l'imprimerie de {words}|chez {words}|{words} et cie|{words}|] "
    "[rue {words}, {number}|{number}, rue {words}|{words} {words}|][. | |, ]{imprint_year}[. | ]"
    "[avec privilège du roi|avec permission|tous droits réservés||||]"
)
_COLOPHON = (
    "[achevé d'imprimer [le {date}|en {month} {year}|pour la première fois le {date}] "
    "[sur les presses de {words}|par {words}|]|dépôt légal [{number}e trimestre|{month}|] {year}"
    "|{words}. imprimerie {words}, {number}, rue {words}. [{number}-|]{year}"
    "|copyright {words} {year}]"
)
_STAMP = (
    "[|||bibliothèque [de|municipale|] {words}|archives {words}|{words}][ |. ]"
    "[don|don de {words}|legs {words}|acquis|achat|reçu|entré|inventaire {number}"
    "|offert par {words}|cote {number}|ex-libris {words}|à rendre|enregistré|{words}|] "
    "[du {date}|le {date}|{date}|{date}|en {year}|{year}|{month} {year}|{numeric}"
    "|le {weekday} {date}][. | |\n][|||n° {number}]"
)
_PLAN = (
    "[{words}|les obligations] [remboursables|payables|échéance|expire|valable jusqu'|à partir"
    "|amortissables|sera {words}|prendra fin|{words}|{words}] "
    "[le {date}|le 1er janvier {year}|au 31 décembre {year}|du {date}|en {year}][.|,|]"
)
_MEMORY = (
    "[{words}|{words}|c'était|il fut {words}|.] [en {year}|en {year}|de {year}|{year}|{year}"
    "|({year})|dès {year}|l'année {year}|le {date}|le {date}|en {month} {year}"
    "|[le {weekday} {date}|{year}]][,|.||]"
)
_ROMAN_DIGITS = (
    ("", "c", "cc", "ccc", "cd", "d", "dc", "dcc", "dccc", "cm"),
    ("", "x", "xx", "xxx", "xl", "l", "lx", "lxx", "lxxx", "xc"),
    ("", "i", "ii", "iii", "iv", "v", "vi", "vii", "viii", "ix"),
)
_CHOICE = re.compile(r"\[([^][]*)]")
_WORD = re.compile(r"[^\W\d]+")
_WORD_SAMPLE_LENGTH = 1_500
_MAX_HEAD_OFFSET = 2_500
_MIN_PAGE_LENGTH, _MAX_ARTICLE_LENGTH = 2_000, 12_000


class Example(NamedTuple):
    """A training text and its `year`.

    `day` is an ordinal, or 0 if unknown. `style_shift` is an error, in years, to add to its style.
    """

    text: str
    year: int
    day: int
    style_shift: int = 0


class DateSynthesizer:
    """Adds dates to texts.

    Args:
        span: The years that an example may have.
        confusions: Shape (symbols, symbols). The probability that the first is read as the second.
        seed: The seed of the random generator.
    """

    def __init__(self, span: range, confusions: FloatArray, seed: int) -> None:
        self._span, self._rng = span, random.Random(seed)
        errors = confusions * (1 - np.eye(len(ALPHABET)))
        self._error_weights = {
            symbol: list(accumulate(row))
            for symbol, row in zip(ALPHABET, errors.tolist(), strict=True)
        }
        self._words = ["mot"]

    def augment_example(self, example: Example, is_book: bool) -> Example:
        """Return `example` with its own date, with a stray one, or with both."""
        self._words = _WORD.findall(example.text[-_WORD_SAMPLE_LENGTH:]) or self._words
        if example.day and self._rng.random() < 0.07:
            example = example._replace(text=self._add_relative_day(example))
        has_true_date = self._rng.random() < (0.6 if is_book else 0.4)
        if has_true_date:
            example = self._add_imprint(example) if is_book else self._add_issue_date(example)
        if not has_true_date or self._rng.random() < 0.25:
            example = example._replace(text=self._add_stray_date(example))
        return example

    def _add_issue_date(self, example: Example) -> Example:
        rng, (text, year, ordinal, _) = self._rng, example
        day = date.fromordinal(ordinal) if ordinal else self._draw_day(year)
        if len(text) < _MAX_ARTICLE_LENGTH and rng.random() < 0.2:
            earlier_day = day - timedelta(rng.choice([0, 1, 1, 1, 2, 2, 3, 5]))
            return example._replace(text=f"{self._render_template(_DATELINE, earlier_day)} {text}")
        if rng.random() < 0.15:  # A legible masthead outweighs the dates of the articles.
            day = self._draw_day(year)
            ordinal = ordinal and day.toordinal()
        is_review = rng.random() < 0.4
        page_count = rng.choice([1, 1, 2, 4, 8]) if len(text) > _MIN_PAGE_LENGTH else 1
        length = len(text) // page_count + 1
        pages = [text[start : start + length] for start in range(0, len(text), length)] or [""]
        has_running_head = rng.random() < 0.6
        if has_running_head:
            template = _resolve_choices(_REVIEW_HEAD if is_review else _RUNNING_HEAD, rng)
            pages[1:] = [f"{self._render_template(template, day)} {page}" for page in pages[1:]]
        if not (has_running_head and len(pages) > 2 and rng.random() < 0.3):
            pages[0] = self._insert_head(_COVER if is_review else _MASTHEAD, day, pages[0])
        # A new title can be far from any style that was learned, and many files mark no pages.
        style_shift = round(rng.gauss(0, 20)) if rng.random() < 0.15 else 0
        text = rng.choice([PAGE_BREAK, " "]).join(pages)
        return Example(text, year, 0 if is_review else ordinal, style_shift)

    def _insert_head(self, template: str, day: date, text: str) -> str:
        """Put `template` at the start of `text` or, as after advertisements, a little further."""
        offset = self._rng.randrange(_MAX_HEAD_OFFSET) if self._rng.random() < 0.3 else 0
        return _insert_phrase(text, offset, self._render_template(template, day))

    def _add_relative_day(self, example: Example) -> str:
        """Use "hier" and the like literally, as an evening paper that is dated ahead does not."""
        word, lag = self._rng.choice(_RELATIVE_DAYS)
        day = date.fromordinal(example.day + lag)
        phrase = self._render_template(f"{word}{_RELATIVE_DAY}", day, 0)
        return _insert_phrase(example.text, self._rng.randint(0, len(example.text)), phrase)

    def _add_imprint(self, example: Example) -> Example:
        rng, (text, year, _, _) = self._rng, example
        if rng.random() < 0.2:  # a later edition
            year = rng.randint(year, min(year + rng.choice([30, 100, 300]), self._span[-1]))
        day, layout = self._draw_day(year), rng.random()
        if layout < 0.85:
            text = self._insert_head(_TITLE_PAGE, day, text)
        if layout > 0.75:
            text = f"{text} {self._render_template(_COLOPHON, day)}"
        elif layout > 0.7:
            text = f"{self._render_template(_COLOPHON, day)} {text}"
        return Example(text, year, 0)

    def _add_stray_date(self, example: Example) -> str:
        rng, (text, year, _, _) = self._rng, example
        template = rng.choice([_STAMP, _PLAN, _MEMORY])
        if template == _STAMP:
            stamp_day = self._draw_day(year + rng.randint(1, rng.choice([40, 150])))
            return f"{self._render_template(_STAMP, stamp_day, 0)} {text}"
        lag = rng.randint(3, rng.choice([20, 60, 60, 150]))
        day = self._draw_day(year + lag if template == _PLAN else year - lag)
        count = rng.choice([1, 1, 1, 2, 3] if template == _PLAN else [1, 2, 4, 7, 10, 15])
        is_verbatim, phrase = rng.random() < 0.5, self._render_template(template, day, 0)
        location = rng.choice([0, len(text), None, None, None])
        for _ in range(count):
            offset = rng.randint(0, len(text)) if location is None else location
            phrase = phrase if is_verbatim else self._render_template(template, day, 0)
            text = _insert_phrase(text, offset, phrase)
        return text

    def _draw_day(self, year: int) -> date:
        return date(min(max(year, 100), 9_000), 1, 1) + timedelta(self._rng.randrange(365))

    def _render_template(self, template: str, day: date, max_error_rate: float = 0.3) -> str:
        """Return an instance of `template` for `day`, as OCR might read it."""
        rng = self._rng
        template = _resolve_choices(template, rng)
        text = re.sub(r"{(\w+)}", lambda match: self._format_field(match[1], day), template)
        error_rate = max_error_rate * rng.random() ** 3
        return "".join(self._corrupt_symbol(c) if rng.random() < error_rate else c for c in text)

    def _corrupt_symbol(self, symbol: str) -> str:
        if symbol not in self._error_weights or self._rng.random() < 0.2:
            return self._rng.choice(["", f"{symbol} "])
        return self._rng.choices(ALPHABET, cum_weights=self._error_weights[symbol])[0]

    def _format_field(self, name: str, day: date) -> str:
        rng = self._rng
        match name:
            case "words":
                return " ".join(rng.choices(self._words, k=rng.randint(1, 4)))
            case "number":
                return str(int(10 ** rng.uniform(0, 3.4)))
            case "weekday":
                return WEEKDAY_NAMES[day.weekday()]
            case "day":
                return str(day.day)
            case "month":
                return MONTH_NAMES[day.month - 1]
            case "date":
                return (rng.random() < 0.7 and format_republican_date(day)) or _format_date(day)
            case "numeric":
                return rng.choice("-/.").join(map(str, (day.day, day.month, day.year)))
            case "past":
                return str(day.year - rng.randint(1, rng.choice([5, 30, 200])))
            case "past_date":
                return _format_date(self._draw_day(day.year - rng.randint(0, 30)))
            case "imprint_year" if 0 < day.year - REPUBLICAN_EPOCH < 15 and rng.random() < 0.5:
                return f"an {format_roman_year(1000 + day.year - REPUBLICAN_EPOCH)[2]}"
            case "imprint_year" if 1000 < day.year <= MAX_ROMAN_YEAR and rng.random() < 0.35:
                return rng.choice(["", ". ", " "]).join(format_roman_year(day.year))
        return str(day.year)


def _resolve_choices(template: str, rng: random.Random) -> str:
    while "[" in template:
        template = _CHOICE.sub(lambda match: rng.choice(match[1].split("|")), template)
    return template


def _insert_phrase(text: str, offset: int, phrase: str) -> str:
    offset = text.rfind(" ", 0, offset) + 1
    return f"{text[:offset]}{phrase} {text[offset:]}"


def _format_date(day: date) -> str:
    return f"{day.day}{'er' * (day.day == 1)} {MONTH_NAMES[day.month - 1]} {day.year}"


def format_roman_year(year: int) -> tuple[str, str, str]:
    """Return a `year` from 1000 to 1999 in Roman numerals: "m", its hundreds, and the rest."""
    hundreds, tens, units = (
        numerals[int(digit)] for numerals, digit in zip(_ROMAN_DIGITS, str(year)[1:], strict=True)
    )
    return "m", hundreds, tens + units


def format_republican_date(day: date) -> str | None:
    """Return `day` as in "18 brumaire an viii", or None if no Republican month holds it."""
    for year in {day.year - REPUBLICAN_EPOCH, day.year - REPUBLICAN_EPOCH + 1} & {*range(1, 15)}:
        month, index = divmod((day - date(*convert_republican_date(year, 13, 1))).days, 30)
        if 0 <= month < 12:
            numeral = format_roman_year(1000 + year)[2]
            return f"{index + 1} {REPUBLICAN_MONTH_NAMES[month]} an {numeral}"
    return None
