"""Finding printed dates in tokenized text, with tolerance for common OCR errors."""

import numpy as np
from numpy.typing import NDArray

from diachro_fast.kernels.intrinsics import SIMD_BYTES, stack_array
from diachro_fast.kernels.jit import RecordArray, jit_inline, jit_no_alloc, to_int64
from diachro_fast.kernels.normalize import ALPHABET, COMMA, DASH, FIRST_DIGIT, FIRST_LETTER, PERIOD
from diachro_fast.kernels.tokenize import FLAG_YEAR_LIKE, find_next_at_least

YEAR_MENTION_DTYPE = np.dtype(
    [("text", np.int64), ("token", np.int64), ("kind", np.int16), ("year", np.int16)], align=True
)
"""A printed year. `text` and `token` are indices in the batch, and `kind` in `MENTION_KINDS`."""
WEEKDAY_MENTION_DTYPE = np.dtype(
    [
        ("text", np.int64),
        ("token", np.int64),
        ("weekday", np.int16),
        ("month", np.int16),
        ("day", np.int16),
    ],
    align=True,
)
"""A date such as "jeudi 22 novembre", which starts at `token`. Weekday 0 is Monday."""

# Token types. Any other token has type 0.
IN, SINCE, OF, YEAR_NOUN, UNIT, AN, REPUBLICAN_MONTH, FIRST_DAY = range(1, 9)
# The first of 12 months, of 7 weekdays, and of 14 Republican years in Roman numerals.
JANUARY, MONDAY, REPUBLICAN_YEAR_ONE = 10, 30, 40

# The order is part of the model format: a kind is the index of a stored lag curve.
MENTION_KINDS = (
    "year",
    "year among figures",
    "year after 'en'",
    "year after 'depuis'",
    "year after 'de'",
    "year after 'exercice'",
    "month and year",
    "full date",
    "full date in November or December",
    "full date with its weekday",
    "date at the head",
    "misread year",
    "misread year in a date",
    "Republican year",
    "Republican date",
)
ISOLATED_YEAR, AMONG_NUMBERS, AFTER_IN, AFTER_SINCE, AFTER_OF, AFTER_YEAR_NOUN = range(6)
MONTH_AND_YEAR, FULL_DATE, YEAR_END_DATE, VERIFIED_DATE, HEADER_DATE = range(6, 11)
MISREAD_YEAR, MISREAD_DATE, REPUBLICAN_YEAR, REPUBLICAN_DATE = range(11, 15)

MIN_YEAR, MAX_YEAR = 1450, 2099
_REPUBLICAN_EPOCH, _MAX_REPUBLICAN_YEAR = 1792, 14
_HEADER_TOKEN_COUNT = 40
_BLOCK_SIZE = 2048
_PADDED_BLOCK_SIZE = _BLOCK_SIZE + SIMD_BYTES

# The digit that each symbol is, or that OCR commonly misreads as that symbol, or else -1.
_DIGIT_BY_SYMBOL = np.full(len(ALPHABET), -1, np.int64)
for _digit, _symbols in enumerate(["0o", "1ilîïtj", "2z", "3", "4", "5", "6", "7", "8s", "9"]):
    _DIGIT_BY_SYMBOL[[ALPHABET.index(symbol) for symbol in _symbols]] = _digit


@jit_inline
def compute_weekday(year: int, month: int, day: int) -> int:
    """Return the weekday of a Gregorian date, 0 for Monday, by Zeller's congruence.

    A `day` past the end of `month` continues into the next month.
    """
    if month < 3:
        year, month = year - 1, month + 12
    return (day + 13 * (month + 1) // 5 + year + year // 4 - year // 100 + year // 400 + 5) % 7


@jit_no_alloc
def find_date_mentions(
    codes: NDArray[np.uint8],
    positions: NDArray[np.int64],
    offsets: NDArray[np.int64],
    flags: NDArray[np.uint8],
    token_types: NDArray[np.uint32],
    year_mentions: RecordArray,
    weekday_mentions: RecordArray,
) -> tuple[int, int]:
    """Find the printed years and the dates with a weekday, in token order.

    Args:
        codes: Normalized symbols.
        positions: Shape (tokens,). Each token's start in `codes`.
        offsets: Shape (texts + 1,). Each text's offset into the token arrays.
        flags: Shape (tokens,). From `tokenize_texts`.
        token_types: Shape (tokens,).
        year_mentions: Output of `YEAR_MENTION_DTYPE`, shape (capacity + 1,).
        weekday_mentions: Output of `WEEKDAY_MENTION_DTYPE`, shape (capacity + 1,).

    Returns:
        The numbers of year mentions and of weekday mentions, which may exceed the capacity. The
        excess is then not written.
    """
    is_candidate = stack_array(np.uint8, _PADDED_BLOCK_SIZE)
    text = year_count = weekday_count = 0
    for block_start in range(0, len(token_types), _BLOCK_SIZE):
        block_size = min(len(token_types) - block_start, _BLOCK_SIZE)
        block_types, block_flags = token_types[block_start:], flags[block_start:]
        for index in range(block_size):
            is_weekday = (block_types[index] >= MONDAY) & (block_types[index] < MONDAY + 7)
            is_year = (block_types[index] == AN) | (block_flags[index] == FLAG_YEAR_LIKE)
            is_candidate[index] = is_weekday | is_year
        index = find_next_at_least(is_candidate, 0, block_size, 1)
        while index < block_size:
            batch_token = block_start + index
            index = find_next_at_least(is_candidate, index + 1, block_size, 1)
            while offsets[text + 1] <= batch_token:
                text += 1
            types = token_types[offsets[text] : offsets[text + 1]]
            starts = positions[offsets[text] :]
            token, token_type = batch_token - offsets[text], to_int64(token_types[batch_token])
            if MONDAY <= token_type < MONDAY + 7:
                month, day = _parse_month_and_day(codes, starts, types, token + 2)
                date = weekday_mentions[min(weekday_count, len(weekday_mentions) - 1)]
                date.text, date.token = text, batch_token
                date.weekday, date.month, date.day = token_type - MONDAY, month, day
                weekday_count += day > 0
                continue
            if token_type == AN:
                kind, year = _parse_republican_year(codes, starts, types, token)
            else:
                kind, year = _parse_gregorian_year(codes, starts, types, token)
            mention = year_mentions[min(year_count, len(year_mentions) - 1)]
            mention.text, mention.token, mention.kind, mention.year = text, batch_token, kind, year
            year_count += year > 0
    return year_count, weekday_count


# In the parsers below, `starts` and `types` describe one text's tokens, and `token` indexes them.


@jit_inline
def get_token_type(types: NDArray[np.uint32], token: int) -> int:
    """Return the type of `token`, or 0 if it is out of bounds."""
    return to_int64(types[np.uint64(token)]) if 0 <= token < len(types) else 0


@jit_inline
def parse_number(codes: NDArray[np.uint8], start: int) -> tuple[int, int, int]:
    """Return a token's value (-1 if it is no number), length, and count of misread digits."""
    value = length = letter_count = 0
    while codes[start + length] >= FIRST_DIGIT:
        digit = _DIGIT_BY_SYMBOL[codes[start + length]]
        if digit < 0 or length == 4:
            return -1, 0, 0
        letter_count += codes[start + length] >= FIRST_LETTER
        value, length = 10 * value + digit, length + 1
    return (value if letter_count < length else -1), length, letter_count


@jit_inline
def _parse_month_and_day(
    codes: NDArray[np.uint8], starts: NDArray[np.int64], types: NDArray[np.uint32], token: int
) -> tuple[int, int]:
    """Return the month that `token` names and the day before it, each 0 if absent."""
    month = get_token_type(types, token) - JANUARY + 1
    if not 1 <= month <= 12:
        return 0, 0
    if token == 0 or get_token_type(types, token - 1) == FIRST_DAY:
        return month, min(token, 1)
    day, length, _ = parse_number(codes, starts[token - 1])
    if 40 <= day < 50:  # OCR reads the 1 of many typefaces as a 4
        day -= 30
    return month, day if 0 < day <= 31 and length <= 2 else 0


@jit_inline
def _parse_gregorian_year(
    codes: NDArray[np.uint8], starts: NDArray[np.int64], types: NDArray[np.uint32], token: int
) -> tuple[int, int]:
    """Return the mention kind and the year of `token`, or (0, 0) if it is no year."""
    year, length, letter_count = parse_number(codes, starts[token])
    is_misread = letter_count > 0
    if 4700 <= year < 5000:
        year, is_misread = year - 3000, True
    is_quantity = get_token_type(types, token + 1) == UNIT
    if length != 4 or not MIN_YEAR <= year <= MAX_YEAR or is_quantity:
        return 0, 0
    month, day = _parse_month_and_day(codes, starts, types, token - 1)
    previous_type, is_in_header = get_token_type(types, token - 1), token < _HEADER_TOKEN_COUNT
    if day and get_token_type(types, token - 3) == MONDAY + compute_weekday(year, month, day):
        return (HEADER_DATE if is_in_header else VERIFIED_DATE), year
    if is_misread:
        return (MISREAD_DATE if month else MISREAD_YEAR), year
    if day:
        return (HEADER_DATE if is_in_header else YEAR_END_DATE if month > 10 else FULL_DATE), year
    if month:
        return MONTH_AND_YEAR, year
    if IN <= previous_type <= YEAR_NOUN:
        return AFTER_IN + previous_type - IN, year
    is_next_to_number = token + 1 < len(types) and codes[starts[token] + 5] < FIRST_LETTER
    is_next_to_number |= token > 0 and codes[starts[token] - 2] < FIRST_LETTER
    return (AMONG_NUMBERS if is_next_to_number else ISOLATED_YEAR), year


@jit_inline
def _parse_republican_year(
    codes: NDArray[np.uint8], starts: NDArray[np.int64], types: NDArray[np.uint32], token: int
) -> tuple[int, int]:
    """Return the kind and the main Gregorian year of the year after "an", or (0, 0) if none."""
    separator = codes[starts[token] + 2]
    ends_clause = (separator == COMMA) | (separator == PERIOD) | (separator == DASH)
    if (token + 1 == len(types)) | ends_clause:
        return 0, 0
    year = get_token_type(types, token + 1) - REPUBLICAN_YEAR_ONE + 1
    # "de l'an XII" puts two tokens between the month and "an".
    has_month = get_token_type(types, token - 1) == REPUBLICAN_MONTH
    has_month |= get_token_type(types, token - 3) == REPUBLICAN_MONTH
    if year < 1 and has_month:  # Arabic numerals need a month: "un an 12 francs" is no date
        year = parse_number(codes, starts[token + 1])[0]
    if not 1 <= year <= _MAX_REPUBLICAN_YEAR:
        return 0, 0
    return (REPUBLICAN_DATE if has_month else REPUBLICAN_YEAR), _REPUBLICAN_EPOCH + year
