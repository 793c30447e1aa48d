"""Reading the date at the head of a page, which is the text that OCR reads worst.

Each part of the date gets a likelihood for every value that it could have, from a learned table of
misreadings. One legible part is enough to locate the others: "hardi lt novembre 190 t".
"""

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels import mentions as parsing
from diachro_fast.kernels.dates import get_token_type
from diachro_fast.kernels.intrinsics import stack_array
from diachro_fast.kernels.jit import RecordArray, jit_inline, jit_no_alloc, to_int64
from diachro_fast.kernels.linalg import FloatArray
from diachro_fast.kernels.mentions import has_flag
from diachro_fast.kernels.normalize import ALPHABET, COMMA, FIRST_DIGIT

WEEKDAY_NAMES = ("lundi", "mardi", "mercredi", "jeudi", "vendredi", "samedi", "dimanche")
MONTH_NAMES = (
    *("janvier", "février", "mars", "avril", "mai", "juin", "juillet", "août", "septembre"),
    *("octobre", "novembre", "décembre"),
)
PART_NAMES = (*WEEKDAY_NAMES, "1er", *map(str, range(2, 32)), *MONTH_NAMES)
"""The spelling of each value in a masthead's `odds`."""
FIRST_WEEKDAY, FIRST_DAY, FIRST_MONTH = 0, 7, 38

MASTHEAD_DTYPE = np.dtype(
    [
        *((name, np.int64) for name in ("text", "start", "month_token", "stop", "variant")),
        ("day_shift", np.int64),
        ("is_verified", np.int64),
        ("is_of_issue", np.int64),
        ("date_score", np.float64),
        ("max_year_score", np.float64),
        ("odds", np.float32, len(PART_NAMES)),
        ("year_symbols", np.uint8, 4),
    ],
    align=True,
)
"""A possible date of issue, in the batch's tokens `start:stop`.

- `variant`: a sum of the constants below.
- `day_shift`: 1 for the second day of a double issue.
- `is_verified`: the weekday is correct in the printed year.
- `is_of_issue`: the text is as long as a page, or a word such as "numéro" is near.
- `date_score`: the log-odds of a date against other text.
- `max_year_score`: the same for the best reading of `year_symbols`.
- `odds`: a likelihood for each of `PART_NAMES`, with a mean of 1 within each part.
"""
HAS_WEEKDAY, _IN_SENTENCE = 1, 2
WITH_YEAR, IN_BODY = 4, 12
"""A variant with a year adds 4 at the top of its page, 8 lower in its head, and 12 in its body."""

# In tokens. OCR may put a masthead anywhere, but one in a page's body must have a year.
_TOP_LENGTH, _HEAD_LENGTH = 50, 160
_MIN_PAGE_LENGTH, _CUE_DISTANCE = 2_500, 10
_LETTER_N, _DEGREE_SIGN = map(ALPHABET.index, "n*")
_MAX_WORD_LENGTH = 12
_ROW_LENGTH = _MAX_WORD_LENGTH + 1
# Scores are log-odds against ordinary text.
_GAP_SCORE, _SEPARATOR_SCORE, _IMPOSSIBLE_SCORE = -3.0, -1.0, -30.0
_MIN_WORD_SCORE, _MIN_DAY_SCORE, MIN_YEAR_SCORE, _EXACT_SCORE = 2.5, -1.5, 1.0, 12.0
_MIN_DATE_SCORE = 8.0

_SPELLINGS = np.zeros((len(PART_NAMES), _MAX_WORD_LENGTH), np.uint8)
for _spelling, _name in zip(_SPELLINGS, PART_NAMES, strict=True):
    _spelling[: len(_name)] = list(map(ALPHABET.index, _name))
_LENGTHS = np.array(list(map(len, PART_NAMES)))


@jit_no_alloc
def read_mastheads(
    codes: NDArray[np.uint8],
    positions: NDArray[np.int64],
    offsets: NDArray[np.int64],
    token_types: NDArray[np.uint32],
    mentions: RecordArray,
    misreadings: FloatArray,
    mastheads: RecordArray,
    date_offsets: NDArray[np.int64],
) -> int:
    """Read the tokens around each mention as a date of issue, and return the number of readings.

    Args:
        codes: Normalized symbols.
        positions: Shape (tokens,). Each token's start in `codes`.
        offsets: Shape (texts + 1,). Each text's offset into the token arrays.
        token_types: Shape (tokens,).
        mentions: `MENTION_DTYPE`, shape (mentions,).
        misreadings: Shape (symbols, symbols). The log-odds that the first is read as the second.
        mastheads: Output of `MASTHEAD_DTYPE`, shape (mentions,).
        date_offsets: Zeros, updated in place. Shape (texts + 1, 2): each text's offsets into
            `mentions` and `mastheads`.
    """
    count, previous_token = 0, -1
    for index in range(len(mentions)):
        mention, masthead = mentions[index], mastheads[count]
        date_offsets[mention.text + 1, 0] += 1
        first, last = offsets[mention.text], offsets[mention.text + 1] - 1
        token, is_in_head = mention.month_token, mention.page_offset < _HEAD_LENGTH
        is_converted = mention.flag_bits & (1 << parsing.REPUBLICAN | 1 << parsing.NUMERIC) != 0
        if is_in_head:
            is_candidate = mention.weekday + mention.month + mention.year > 0
        else:
            # The parser has read a date that has a year and no weekday as well as it can be read.
            is_candidate = (mention.month > 0) & ((mention.weekday > 0) | (mention.year == 0))
        is_candidate &= (mention.month <= 12) & ((mention.day > 0) | (not is_converted))
        if (token == previous_token) | (token < first) | (token > last) | (not is_candidate):
            continue
        if (mention.month == 0) & (token_types[token] > 0):  # another known word, as in "en 1848"
            continue
        year_score = _read_year(codes, positions, token + 1, last, misreadings, masthead)
        if is_converted | has_flag(mention.flag_bits, to_int64(parsing.ROMAN)):
            year_score, year = _EXACT_SCORE, mention.year
            for digit in range(4):
                masthead.year_symbols[3 - digit], year = FIRST_DIGIT + year % 10, year // 10
        has_year = year_score >= MIN_YEAR_SCORE
        if not (has_year | is_in_head):
            continue
        masthead.max_year_score, masthead.date_score = year_score, max(year_score - 2, 0.0)
        has_weekday = _read_parts(
            codes, positions, token_types, first, mention, is_converted, misreadings, masthead
        )
        if masthead.date_score < _MIN_DATE_SCORE:
            continue

        start = masthead.start
        previous = to_int64(token_types[start - 1]) if start > first else 0
        # A double issue has its first day: "samedi 29 et dimanche 30 mai", or "7-8 novembre".
        is_double, day_before = (
            (previous == parsing.AND) & has_weekday,
            parsing.DAY + mention.day - 1,
        )
        if (token - 2 >= first) & (not has_weekday):
            is_double |= token_types[token - 2] == day_before
        if (token - 4 >= first) and token_types[token - 3] == parsing.AND:
            is_double |= token_types[token - 4] == day_before
        is_dateline = (codes[positions[start] - 1] == COMMA) & (not has_weekday)
        masthead.is_of_issue = last - first >= _MIN_PAGE_LENGTH
        for neighbor in range(max(start - _CUE_DISTANCE, first), min(token + _CUE_DISTANCE, last)):
            symbols = codes[positions[neighbor] :]
            is_number_sign = (symbols[0] == _LETTER_N) & (symbols[1] == _DEGREE_SIGN)
            masthead.is_of_issue |= is_number_sign | (token_types[neighbor] == parsing.ISSUE)
        location = WITH_YEAR + WITH_YEAR * (mention.page_offset >= _TOP_LENGTH)
        masthead.variant = (
            HAS_WEEKDAY * has_weekday
            + _IN_SENTENCE * (is_dateline | (parsing.THE <= previous <= parsing.UNTIL))
            + has_year * (location if is_in_head else IN_BODY)
        )
        masthead.text, masthead.month_token, masthead.day_shift = mention.text, token, is_double
        masthead.stop = max(token + 1 + has_year, mention.stop)
        masthead.is_verified = has_flag(mention.flag_bits, to_int64(parsing.VERIFIED))
        count, previous_token = count + 1, token
        date_offsets[mention.text + 1, 1] += 1
    for text in range(1, len(date_offsets)):
        for column in range(2):
            date_offsets[text, column] += date_offsets[text - 1, column]
    return count


@jit_inline
def _read_parts(
    codes: NDArray[np.uint8],
    positions: NDArray[np.int64],
    token_types: NDArray[np.uint32],
    first_token: int,
    mention: np.record,
    is_converted: bool,
    misreadings: FloatArray,
    masthead: np.record,
) -> bool:
    """Set the `odds` and the `start` of `masthead`, and add to its `date_score`.

    The day is whatever lies between the weekday and the month. Return whether there is a weekday.
    """
    token, has_weekday = mention.month_token, False
    has_year = masthead.max_year_score >= MIN_YEAR_SCORE
    needs_no_month = (mention.weekday > 0) & ((mention.day > 0) | has_year)
    masthead.start = token
    for part in range(3):
        if part == 0:
            first_value, value_count, value, begin, end = (
                FIRST_MONTH,
                12,
                mention.month,
                token,
                token,
            )
        elif part == 1:
            first_value, value_count, value = FIRST_WEEKDAY, 7, mention.weekday
            has_split_day = parsing.WEEKDAY < get_token_type(token_types, token - 3) < parsing.DAY
            begin = end = mention.start if value else token - 2 - has_split_day
        else:
            first_value, value_count = FIRST_DAY, 31
            value = mention.day * (is_converted | (mention.day == 1))
            begin, end = masthead.start + 1 if has_weekday else token - 1, token - 1
        word = codes[:0]
        if first_token <= begin <= end:
            stop = positions[end]
            while codes[stop] >= FIRST_DIGIT:
                stop += 1
            word = codes[positions[begin] : stop]
        odds = masthead.odds[first_value : first_value + value_count]
        score = _read_part(word, value, first_value, misreadings, odds)
        masthead.date_score += score
        if score > 0:
            masthead.start = min(masthead.start, max(begin, first_token))
            has_weekday |= part == 1
        elif (not needs_no_month) if part == 0 else (part == 1) & (not has_year):
            masthead.date_score = 0
            break
    return has_weekday


@jit_inline
def score_year(masthead: np.record, year: int, misreadings: FloatArray) -> float:
    """Return the log-odds of the `year_symbols` of `masthead`, if `year` was printed."""
    score = 0.0
    for index in range(4):
        score += misreadings[FIRST_DIGIT + year % 10, masthead.year_symbols[3 - index]]
        year //= 10
    return score


@jit_inline
def _read_year(
    codes: NDArray[np.uint8],
    positions: NDArray[np.int64],
    token: int,
    last_token: int,
    misreadings: FloatArray,
    masthead: np.record,
) -> float:
    """Set `year_symbols` to the 4 symbols from `token` on, and return their best year's score."""
    length = 0
    while (length < 4) & (token <= last_token):
        index = positions[token]
        while (length < 4) & (codes[index] >= FIRST_DIGIT):
            masthead.year_symbols[length] = codes[index]
            index, length = index + 1, length + 1
        token += 1
    if length < 4:
        return _IMPOSSIBLE_SCORE
    symbols, score = masthead.year_symbols, _IMPOSSIBLE_SCORE
    for century in range(15, 21):
        first, second = FIRST_DIGIT + century // 10, FIRST_DIGIT + century % 10
        score = max(score, misreadings[first, symbols[0]] + misreadings[second, symbols[1]])
    for index in range(2, 4):
        digit_score = _IMPOSSIBLE_SCORE
        for digit in range(FIRST_DIGIT, FIRST_DIGIT + 10):
            digit_score = max(digit_score, misreadings[digit, symbols[index]])
        score += digit_score
    return score


@jit_inline
def _read_part(
    word: NDArray[np.uint8], value: int, first_value: int, misreadings: FloatArray, odds: FloatArray
) -> float:
    """Write the `odds` of a part's values, and return the best one's margin over illegible text.

    A positive `value` was parsed already, and `word` is then ignored.
    """
    min_score = _MIN_DAY_SCORE if first_value == FIRST_DAY else _MIN_WORD_SCORE
    total = best_margin = 0.0
    for index in range(len(odds)):
        spelling = _SPELLINGS[first_value + index, : _LENGTHS[first_value + index]]
        score = _EXACT_SCORE if index + 1 == value else _IMPOSSIBLE_SCORE
        if (value == 0) & (abs(len(word) - len(spelling)) <= 2) & (0 < len(word) < _ROW_LENGTH):
            score = _align_words(spelling, word, misreadings)
        margin = min(score, _EXACT_SCORE) - min_score
        odds[index] = 1 + np.exp(np.float32(margin)) if margin > -4 else 1
        total, best_margin = total + odds[index], max(best_margin, margin)
    for index in range(len(odds)):
        odds[index] *= len(odds) / total
    return best_margin


@jit_inline
def _align_words(
    printed: NDArray[np.uint8], read: NDArray[np.uint8], misreadings: FloatArray
) -> float:
    """Return the score of the best global alignment, by the Needleman-Wunsch algorithm."""
    scores = stack_array(np.float64, _ROW_LENGTH)
    for row in range(len(printed) + 1):
        scores[row] = row * _GAP_SCORE
    for column in range(len(read)):
        symbol, diagonal = read[column], scores[0]
        insertion = _SEPARATOR_SCORE if symbol < FIRST_DIGIT else _GAP_SCORE
        score = scores[0] = diagonal + insertion
        for row in range(len(printed)):
            substitution, diagonal = diagonal + misreadings[printed[row], symbol], scores[row + 1]
            score = scores[row + 1] = max(
                max(substitution, diagonal + insertion), score + _GAP_SCORE
            )
    return float(scores[len(printed)])
