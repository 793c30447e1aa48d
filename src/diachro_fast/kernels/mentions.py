"""Parsing printed dates, whole or partial, with the context that tells what each one is for.

The grammar is `[weekday] [day] [month] [year]`, in the Gregorian or the Republican calendar. The
parser decides nothing: a mention's `context` and `flag_bits` are inputs of learned models.
"""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.dates import (
    MAX_YEAR,
    MIN_YEAR,
    compute_weekday,
    get_token_type,
    parse_number,
)
from diachro_fast.kernels.intrinsics import SIMD_BYTES, stack_array
from diachro_fast.kernels.jit import RecordArray, jit_inline, jit_no_alloc, to_int64
from diachro_fast.kernels.normalize import (
    ALPHABET,
    APOSTROPHE,
    COMMA,
    DASH,
    FIRST_DIGIT,
    FIRST_LETTER,
    SPACE,
)
from diachro_fast.kernels.tokenize import FLAG_ROMAN_LIKE, FLAG_YEAR_LIKE, find_next_at_least

MENTION_DTYPE = np.dtype(
    [
        *((name, np.int64) for name in ("text", "start", "stop", "month_token", "page_offset")),
        *((name, np.int64) for name in ("year", "month", "day", "weekday", "context", "flag_bits")),
        *((name, np.float64) for name in ("weight", "support", "season")),
    ],
    align=True,
)
"""A date in the batch's tokens `start:stop`, which begin `page_offset` tokens into their page.

`month_token` is where the month is or would be. An absent part is 0, and Monday is 1. `month` is
13 to 24 for a Republican date with no year. `score_calendars` sets the last three fields, from the
text's dates that have no year: `support` is the log-odds that they give to this day and month, and
`season` runs from -1, if they put the text in the first quarter, to 1 for the last.
"""

# A token's type is a category plus a value below CATEGORY_SIZE. Cues are the values of category 0.
# `model.mentions` lists the words of each type.
CATEGORY_SIZE = 64
WEEKDAY, DAY, MONTH, AMBIGUOUS_MONTH, REPUBLICAN_MONTH, ROMAN_YEAR, AN = range(64, 512, 64)
APOSTROPHIC_THOUSAND = ROMAN_YEAR + 1
"""The "CIƆ" of "CIƆ IƆ C LVIII", which is 1658."""
THE, OF, IN, SINCE, UNTIL, YEAR_NOUN, AND, SUFFIX, UNIT, TIME, REPORT = range(1, 12)
TWO_DAYS_AGO, YESTERDAY, TODAY, TOMORROW, LAST, NEXT, CURRENT = range(12, 19)
PUBLISHER, COLOPHON, PRIVILEGE, STAMP, PLAN, MEMORY, ISSUE, ADVERTISEMENT = range(19, 27)
_TOPIC_COUNT = 8

# The order of the contexts and of the flags is part of the model format.
CONTEXTS = (
    *("date", "after 'le'", "after 'du'", "deadline", "dateline", "head of a page", "report"),
    *("with a time", "memory", "two days ago", "yesterday", "today", "tomorrow", "last", "next"),
    *("this month", "superseded dateline"),
)
_DEADLINE, DATELINE, _PAGE_HEAD, _REPORT, _WITH_TIME, _MEMORY, _FIRST_RELATIVE = range(3, 10)
OLD_DATELINE = len(CONTEXTS) - 1
# The bit numbers of `flag_bits`. Only a mention with a year has those after `_YEAR_START`.
HAS_MONTH, HAS_DAY, VERIFIED, CONTRADICTED, MISREAD, ROMAN, REPUBLICAN, NUMERIC = range(8)
_YEAR_END, _YEAR_START, _IN_RANGE, _AFTER_NUMBER, _BEFORE_NUMBER = range(8, 13)
_AFTER_STOP, _AFTER_COMMA, _BEFORE_STOP, _NEAR_END, _IN_RUNNING_HEAD = range(13, 18)
_FIRST_POSITION_FLAG, _FIRST_PREPOSITION_FLAG = 18, 22
TOPIC_BEFORE, TOPIC_FAR_BEFORE, TOPIC_AFTER = 28, 36, 44
"""The first of the flags for `PUBLISHER` and each later cue, by its distance from the date."""
FLAG_COUNT = TOPIC_AFTER + _TOPIC_COUNT

# Distances, in tokens.
_POSITION_LIMITS = (12, 60, 250, 1200)
_NEAR_DISTANCE, _FAR_DISTANCE, _HEAD_LENGTH, _TAIL_LENGTH = 6, 24, 40, 60
_BLOCK_SIZE = 2048
_PADDED_BLOCK_SIZE = _BLOCK_SIZE + SIMD_BYTES

MONTH_LENGTHS = np.array([0, 31, 29, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31])
REPUBLICAN_EPOCH, REPUBLICAN_YEAR_COUNT = 1792, 14
_ROMAN_VALUES = np.zeros(len(ALPHABET), np.int64)
_ROMAN_VALUES[list(map(ALPHABET.index, "ijvuxlcdm"))] = 1, 1, 5, 5, 10, 50, 100, 500, 1000
_MAX_ROMAN_LENGTH = 20
MIN_ROMAN_YEAR, MAX_ROMAN_YEAR = 1501, 1999


def _tabulate_republican_dates() -> NDArray[np.int16]:
    """Return the Gregorian year, month and day, with shape (15 years, 360 days, 3)."""
    years = np.arange(REPUBLICAN_YEAR_COUNT + 1)[:, None]
    days = np.datetime64("1792-09-22") + (365 * (years - 1) + years // 4 + np.arange(360))
    months = days.astype("M8[M]")
    month_counts = months.astype(np.int64)
    parts = 1970 + month_counts // 12, 1 + month_counts % 12, 1 + (days - months).astype(np.int64)
    return np.stack(parts, axis=-1).astype(np.int16)


_REPUBLICAN_DATES = _tabulate_republican_dates()


@jit_inline
def convert_republican_date(year: int, month: int, day: int) -> tuple[int, int, int]:
    """Return the Gregorian date of a Republican one, whose `month` is 13 for Vendémiaire.

    A `day` of 0 stays 0, and stands for the middle of the month.
    """
    date = _REPUBLICAN_DATES[year, 30 * (month - 13) + (day - 1 if day else 14)]
    return to_int64(date[0]), to_int64(date[1]), to_int64(date[2]) * (day > 0)


@jit_inline
def get_republican_year(year: int, month: int, day: int) -> int:
    """Return the Republican year whose `month` and `day` fall in the Gregorian `year`."""
    is_before_january = 30 * (month - 13) + (day if day else 15) <= 100
    return year - REPUBLICAN_EPOCH + is_before_january


@jit_inline
def is_leap_year(year: int) -> bool:
    """Return whether the Gregorian `year` has 366 days."""
    return (year % 4 == 0) & ((year % 100 != 0) | (year % 400 == 0))


@jit_inline
def has_flag(flags: int, flag: int) -> bool:
    """Return whether bit number `flag` of `flags` is set."""
    return (flags >> flag) & 1 == 1


@jit_no_alloc
def find_mentions(
    codes: NDArray[np.uint8],
    positions: NDArray[np.int64],
    offsets: NDArray[np.int64],
    token_flags: NDArray[np.uint8],
    token_types: NDArray[np.uint32],
    page_tokens: NDArray[np.int64],
    mentions: RecordArray,
) -> int:
    """Find the printed dates, in token order.

    Args:
        codes: Normalized symbols.
        positions: Shape (tokens,). Each token's start in `codes`.
        offsets: Shape (texts + 1,). Each text's offset into the token arrays.
        token_flags: Shape (tokens,). From `tokenize_texts`.
        token_types: Shape (tokens,).
        page_tokens: Shape (page breaks,), ascending. The token that follows each page break.
        mentions: Output of `MENTION_DTYPE`, shape (capacity + 1,).

    Returns:
        The number of mentions, which may exceed the capacity. The excess is then not written.
    """
    is_candidate = stack_array(np.uint8, _PADDED_BLOCK_SIZE)
    text = count = page = page_start = next_token = to_int64(0)
    for block_start in range(0, len(token_types), _BLOCK_SIZE):
        block_size = min(len(token_types) - block_start, _BLOCK_SIZE)
        block_types, block_flags = token_types[block_start:], token_flags[block_start:]
        for index in range(block_size):
            is_year_like = block_flags[index] & (FLAG_YEAR_LIKE | FLAG_ROMAN_LIKE) != 0
            is_candidate[index] = (block_types[index] >= WEEKDAY) | is_year_like
        # A pass of its own has no unpredictable branch, so that its cache misses overlap.
        index = find_next_at_least(is_candidate, to_int64(0), block_size, 1)
        while index < block_size:
            token = block_start + index
            is_candidate[index] = _may_start_date(codes, positions, token_flags, token_types, token)
            index = find_next_at_least(is_candidate, index + 1, block_size, 1)
        while True:
            index = find_next_at_least(
                is_candidate, max(next_token - block_start, 0), block_size, 1
            )
            if index >= block_size:
                break
            token = block_start + index
            while offsets[text + 1] <= token:
                text += 1
            first, mention = offsets[text], mentions[min(count, len(mentions) - 1)]
            types, starts = token_types[first : offsets[text + 1]], positions[first:]
            is_date = _parse_date(codes, starts, types, token - first, mention)
            next_token = max(first + mention.stop, token + 1)
            if is_date:
                while page < len(page_tokens) and page_tokens[page] <= token:
                    page_start, page = page_tokens[page], page + 1
                mention.page_offset = token - max(page_start, first)
                _describe_context(codes, starts, types, mention)
                mention.text, mention.start, mention.stop = text, token, next_token
                mention.month_token += first
                count += 1
    return count


@partial(jit_inline, forceinline=True)
def _may_start_date(
    codes: NDArray[np.uint8],
    positions: NDArray[np.int64],
    token_flags: NDArray[np.uint8],
    token_types: NDArray[np.uint32],
    token: int,
) -> bool:
    """Reject most prices and "M." without parsing them. It ignores the texts' boundaries."""
    if (token == 0) | (token + 2 >= len(token_types)):
        return True
    index, token_type = np.uint64(token), token_types[token]
    second, third = token_types[token + 1], token_types[token + 2]
    start, next_symbol = positions[index], codes[np.uint64(positions[token + 1])]
    is_day = (token_types[token - 1] == THE) | (second == SUFFIX) | (second == CURRENT)
    is_day |= (second > MONTH) | (third > MONTH) | (token_flags[token + 2] == FLAG_YEAR_LIKE)
    is_day |= (codes[np.uint64(start - 1)] == COMMA) & (next_symbol >= FIRST_LETTER)
    is_title = (token_type == ROMAN_YEAR) & (codes[np.uint64(start + 1)] < FIRST_DIGIT)
    is_title &= _ROMAN_VALUES[next_symbol] < 100
    return bool((is_day | (token_type < DAY) | (token_type > MONTH)) & (not is_title))


# Below, `starts` and `types` describe one text's tokens. A token index may be out of their bounds.


@jit_inline
def _get_value(types: NDArray[np.uint32], token: int, category: int) -> int:
    """Return the value of `token` if it is of `category`, or else 0."""
    value = get_token_type(types, token) - category
    return value if 0 < value < CATEGORY_SIZE else 0


@jit_inline
def _get_separator(
    codes: NDArray[np.uint8], starts: NDArray[np.int64], types: NDArray[np.uint32], token: int
) -> int:
    """Return the separator that precedes `token`, which is a space beyond the last token."""
    return to_int64(codes[starts[token] - 1]) if token < len(types) else SPACE


@jit_inline
def _parse_date(
    codes: NDArray[np.uint8],
    starts: NDArray[np.int64],
    types: NDArray[np.uint32],
    start: int,
    mention: np.record,
) -> bool:
    """Parse the tokens from `start` into `mention`, and return whether they are a possible date."""
    weekday = _get_value(types, start, to_int64(WEEKDAY))
    token = start + (weekday > 0)
    precedes_day = _get_value(types, token + 1, to_int64(DAY)) > 0
    token += (get_token_type(types, token) == THE) & precedes_day
    day = _get_value(types, token, to_int64(DAY))
    token += day > 0
    if 0 < day <= 3 and MONTH < get_token_type(types, token + 1) < ROMAN_YEAR:
        units, length, _ = parse_number(codes, starts[token])
        if (length == 1) & (units >= 0) & (codes[starts[token] - 1] == SPACE):  # "1 7 mars"
            day, token = 10 * day + units, token + 1
    token += (day > 0) & (get_token_type(types, token) == SUFFIX)
    mention.month_token = token + ((weekday > 0) & (day == 0))
    month_type, month, flags = get_token_type(types, token), to_int64(0), to_int64(0)
    if MONTH < month_type < ROMAN_YEAR:
        month = month_type % CATEGORY_SIZE + 12 * (month_type > REPUBLICAN_MONTH)
    elif day > 0 and DAY < month_type <= DAY + 12 and token + 1 < len(types):
        separator = codes[starts[token] - 1]
        is_numeric = (separator == codes[starts[token + 1] - 1]) & (separator != SPACE)
        if is_numeric and parse_number(codes, starts[token + 1])[0] >= MIN_YEAR:
            month, flags = month_type - DAY, 1 << NUMERIC
    year, stop = to_int64(0), token
    if month > 0 or token == start:
        mention.month_token = token - (month == 0)
        year, year_flags, stop = _parse_year(codes, starts, types, token + (month > 0), month)
        flags |= year_flags
    mention.start, mention.stop, mention.weekday = start, stop, weekday
    if not _store_date(mention, year, month, day, flags):
        return False
    if weekday > 0 or year > 0:
        return True
    if month > 0:
        return (day > 0) | (not AMBIGUOUS_MONTH < month_type < REPUBLICAN_MONTH)
    if day == 0 or start == 0 or codes[starts[start]] >= FIRST_LETTER:
        return False
    # A bare number is a day only in "le 12", "12 courant" or "Londres, 12."
    if stop == len(types) or codes[starts[stop]] < FIRST_LETTER:
        return False
    follows_word = (codes[starts[start] - 1] == COMMA) & (codes[starts[start - 1]] >= FIRST_LETTER)
    ends_clause = (codes[starts[stop] - 1] >= DASH) & (codes[starts[stop] - 1] != COMMA)
    return bool((types[stop] == CURRENT) | (types[start - 1] == THE) | follows_word & ends_clause)


@jit_inline
def _store_date(mention: np.record, year: int, month: int, day: int, flags: int) -> bool:
    """Store a date in `mention`, as a Gregorian one if it has a year. Return whether it exists."""
    if month > 12:
        if day > 30:
            return False
        number = get_republican_year(year, month, day)
        if has_flag(flags, to_int64(REPUBLICAN)):
            number = year - REPUBLICAN_EPOCH
        if 0 < number <= REPUBLICAN_YEAR_COUNT:
            year, month, day = convert_republican_date(number, month, day)
        elif year > 0:
            month = day = 0
        flags |= 1 << REPUBLICAN
    if 0 < month <= 12:
        is_common_year = (year > 0) & (not is_leap_year(year))
        if day > MONTH_LENGTHS[month] - ((month == 2) & is_common_year):
            return False
        if mention.weekday > 0 and day > 0 and year > 0:
            is_correct = compute_weekday(year, month, day) + 1 == mention.weekday
            flags |= 1 << (VERIFIED if is_correct else CONTRADICTED)
        flags |= (month > 10) << _YEAR_END | (month < 3) << _YEAR_START
    mention.year, mention.month, mention.day = year, month, day
    mention.flag_bits = flags | (month > 0) << HAS_MONTH | (day > 0) << HAS_DAY
    return True


@jit_inline
def _parse_year(
    codes: NDArray[np.uint8],
    starts: NDArray[np.int64],
    types: NDArray[np.uint32],
    start: int,
    month: int,
) -> tuple[int, int, int]:
    """Return the year at `start`, its flags and its end. If there is none: 0, 0 and `start`."""
    token = start + 2 * ((month > 12) & (get_token_type(types, start + 2) == AN))  # "de l'an XII"
    if token >= len(types):
        return 0, 0, start
    token_type = types[token]
    if (token_type >= ROMAN_YEAR) | (_ROMAN_VALUES[codes[starts[token]]] == 1000):
        is_republican = token_type == AN
        is_apostrophic = token_type == APOSTROPHIC_THOUSAND
        token += is_republican + 2 * is_apostrophic
        limit = min(token + 1, len(types)) if is_republican else len(types)
        year, stop = _parse_roman_numeral(codes, starts, token, limit)
        if not is_republican:
            year += 1500 * is_apostrophic
            # "M. D." is Monsieur D., and "MM." is Messieurs.
            is_year = MIN_ROMAN_YEAR <= year <= MAX_ROMAN_YEAR
            return (year, 1 << ROMAN, stop) if is_year else (0, 0, start)
        if year == 0 and month > 12 and token < len(types):
            year = parse_number(codes, starts[token])[0]
        # "un an. Il" and "l'an i" are no dates.
        is_valid = (month > 12) | (year > 1) & (_get_separator(codes, starts, types, token) < DASH)
        if is_valid and 0 < year <= REPUBLICAN_YEAR_COUNT and not 0 < month <= 12:
            return REPUBLICAN_EPOCH + year, 1 << REPUBLICAN, token + 1
        return 0, 0, start
    year, length, letter_count = parse_number(codes, starts[token])
    if 4700 <= year < 5000:  # OCR reads the 1 of many typefaces as a 4
        year, letter_count = year - 3000, 1
    if length == 4 and MIN_YEAR <= year <= MAX_YEAR and get_token_type(types, token + 1) != UNIT:
        return year, (letter_count > 0) << MISREAD, token + 1
    return 0, 0, start


@jit_inline
def _parse_roman_numeral(
    codes: NDArray[np.uint8], starts: NDArray[np.int64], token: int, limit: int
) -> tuple[int, int]:
    """Return the value and the end of the longest numeral in tokens `token:limit`: "M. DC. LVI"."""
    total, previous, length = 0, 1000, 0
    while token < limit:
        index, value, last = starts[token], total, previous
        while codes[index] >= FIRST_DIGIT:
            digit = _ROMAN_VALUES[codes[index]]
            is_subtractive = (digit > last) & ((digit == 5 * last) | (digit == 10 * last))
            is_misplaced = (digit > last) & (not is_subtractive)
            if (digit == 0) | is_misplaced | (length == _MAX_ROMAN_LENGTH):
                return total, token
            value += digit - 2 * last * is_subtractive
            index, last, length = index + 1, digit, length + 1
        if codes[index] == APOSTROPHE:
            break
        total, previous, token = value, last, token + 1
    return total, token


@jit_inline
def _describe_context(
    codes: NDArray[np.uint8],
    starts: NDArray[np.int64],
    types: NDArray[np.uint32],
    mention: np.record,
) -> None:
    """Set the `context` of `mention` and, if it has a year, its `flag_bits`."""
    start, stop = mention.start, mention.stop
    previous, following = get_token_type(types, start - 1), get_token_type(types, stop)
    phrase_start = start - (previous == THE)
    before, after = codes[starts[phrase_start] - 1], _get_separator(codes, starts, types, stop)
    governor = get_token_type(types, start - 1 - ((previous == THE) | (previous == OF)))
    is_in_list = (WEEKDAY < previous < DAY) | (WEEKDAY < following < DAY)
    if TWO_DAYS_AGO <= governor <= TOMORROW:
        mention.context = _FIRST_RELATIVE + governor - TWO_DAYS_AGO
    elif LAST <= following <= CURRENT:
        mention.context = _FIRST_RELATIVE + following - TWO_DAYS_AGO
    elif governor == REPORT:
        mention.context = _REPORT
    elif (governor == UNTIL) | (governor == PLAN):
        mention.context = _DEADLINE
    elif (governor == SINCE) | (governor == MEMORY) | (governor == STAMP) | is_in_list:
        mention.context = _MEMORY
    elif (before >= COMMA) & (after >= DASH) & (after != COMMA):
        mention.context = DATELINE
    elif (following == TIME) | (get_token_type(types, stop + 1) == TIME):
        mention.context = _WITH_TIME
    elif previous <= OF and previous > 0:
        mention.context = previous
    else:
        mention.context = _PAGE_HEAD if mention.page_offset < _HEAD_LENGTH else 0
    if mention.year == 0:
        return

    flags = mention.flag_bits | (len(types) - stop < _TAIL_LENGTH) << _NEAR_END
    is_running_head = (mention.page_offset < _HEAD_LENGTH) & (mention.page_offset < start)
    flags |= is_running_head << _IN_RUNNING_HEAD
    for index in range(len(_POSITION_LIMITS)):
        flags |= (start < _POSITION_LIMITS[index]) << (_FIRST_POSITION_FLAG + index)
    if THE <= previous <= YEAR_NOUN:
        flags |= 1 << (_FIRST_PREPOSITION_FLAG + previous - THE)
    follows_number = start > 0 and codes[starts[start - 1]] < FIRST_LETTER
    precedes_number = stop < len(types) and codes[starts[stop]] < FIRST_LETTER
    flags |= follows_number << _AFTER_NUMBER | precedes_number << _BEFORE_NUMBER
    flags |= (follows_number & (before == DASH) | precedes_number & (after == DASH)) << _IN_RANGE
    flags |= (before > COMMA) << _AFTER_STOP | (before == COMMA) << _AFTER_COMMA
    flags |= (after > COMMA) << _BEFORE_STOP
    for token in range(max(start - _FAR_DISTANCE, 0), min(stop + _NEAR_DISTANCE, len(types))):
        topic = to_int64(types[token]) - PUBLISHER
        if 0 <= topic < _TOPIC_COUNT:
            first_flag = TOPIC_BEFORE if token >= start - _NEAR_DISTANCE else TOPIC_FAR_BEFORE
            flags |= 1 << ((TOPIC_AFTER if token >= stop else first_flag) + topic)
    mention.flag_bits = flags
