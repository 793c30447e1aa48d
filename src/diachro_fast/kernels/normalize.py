"""Text normalization: from Unicode to an alphabet of 62 symbols, one byte each.

Case, ligatures, typographic variants and hyphenation are removed, so that every way of encoding a
text gives the same symbols. A normalized text is one separator, then tokens that are each followed
by exactly one separator.

It takes two passes. The classifier maps each code point to a character class through a table, and
`normalize_texts` resolves the classes that depend on their neighbors.
"""

import unicodedata
from collections.abc import Callable
from functools import cache
from itertools import chain

import numpy as np
from numba import types
from numpy.typing import NDArray

from diachro_fast.kernels.intrinsics import (
    SIMD_BYTES,
    copy_simd_block,
    count_trailing_zeros,
    mask_less_than,
    view_code_points,
)
from diachro_fast.kernels.jit import compile_entry_point, jit_inline, jit_no_alloc, to_int64

LookupTable = NDArray[np.uint8]

# In ascending precedence: a run of separators is reduced to the one of highest precedence.
SEPARATORS = " *\"'-(,:;.!?"
DIGITS = "0123456789"
FOREIGN_LETTER = "þ"
ALPHABET = SEPARATORS + DIGITS + "abcdefghijklmnopqrstuvwxyzàâçéèêëîïôùûü" + FOREIGN_LETTER
"""A symbol's code is its index here. Stored models depend on the order."""

SPACE = ALPHABET.index(" ")
APOSTROPHE = ALPHABET.index("'")
DASH = ALPHABET.index("-")
COMMA = ALPHABET.index(",")
PERIOD = ALPHABET.index(".")
FIRST_DIGIT = len(SEPARATORS)
FIRST_LETTER = FIRST_DIGIT + len(DIGITS)

_ACCENTS = "\u0300\u0301\u0302\u0308\u0327"
# A character class below IGNORED is a symbol code. `normalize_texts` resolves the others.
IGNORED = 64
HYPHEN = 65
SOFT_HYPHEN = 66
FORM_FEED = 67
FIRST_ACCENT = 68
FIRST_LIGATURE = FIRST_ACCENT + len(_ACCENTS)
MAX_LIGATURE_LENGTH = 3

SYMBOL_PADDING = SIMD_BYTES
"""The bytes required after an array's last text, since kernels read and write whole SIMD blocks."""

_VARIANTS = {
    "'": "’‘‚‛`´ʼʹʻ′",
    '"': "«»“”„‟‹›″",
    "-": "‒–—―−",
    "(": ")[]{}",
    ".": "…",
    "*": "°ºª™",
    "i": "ı",
}
_HYPHENS = "-‐‑⸗"
_SOFT_HYPHENS = "\u00ad¬"
_ZERO_WIDTH = "\u200b\u200c\u200d\u200e\u200f\u2060\ufeff"
# Latin, Greek, Cyrillic, punctuation and presentation forms. Any other code point is classified
# only as a letter, whitespace or neither.
_DECOMPOSED_RANGES = (
    range(0x500),
    range(0x1E00, 0x2070),
    range(0xFB00, 0xFB07),
    range(0xFF01, 0xFF5F),
)
_CODE_TO_LATIN_1 = ALPHABET.encode("latin-1").ljust(256)

# With unsigned indices, Numba emits no check for negative ones.
_ONE = np.uint64(1)
_SIMD_BYTES = np.uint64(SIMD_BYTES)


def decode_symbols(codes: NDArray[np.uint8]) -> str:
    """Return the symbol `codes` as a string, with one character for each code."""
    return codes.tobytes().translate(_CODE_TO_LATIN_1).decode("latin-1")


@cache
def get_normalization_tables() -> tuple[LookupTable, LookupTable, LookupTable]:
    """Return the lookup tables of the classifier and of `normalize_texts`.

    Returns:
        class_table: Shape (65536,). The character class of each code point.
        accent_table: Shape (accents, symbols). Each symbol composed with each combining accent.
        ligature_table: Shape (ligatures, MAX_LIGATURE_LENGTH). Symbols, padded with IGNORED.
    """
    characters = np.arange(0x10000, dtype=np.uint32).view("U1")
    is_letter = np.strings.isalpha(characters)
    class_table = np.where(is_letter, ALPHABET.index(FOREIGN_LETTER), ALPHABET.index("*"))
    class_table[np.strings.isspace(characters)] = SPACE

    normal_forms = {
        character: _normalize_character(character)
        for character in map(chr, chain(*_DECOMPOSED_RANGES))
    }
    normal_forms |= {variant: symbol for symbol, group in _VARIANTS.items() for variant in group}
    ligatures = sorted({form for form in normal_forms.values() if len(form) > 1})
    classes = {"": IGNORED} | {symbol: code for code, symbol in enumerate(ALPHABET)}
    classes |= {ligature: FIRST_LIGATURE + index for index, ligature in enumerate(ligatures)}
    class_table[list(map(ord, normal_forms))] = [classes[form] for form in normal_forms.values()]
    class_table[list(map(ord, _HYPHENS))] = HYPHEN
    class_table[list(map(ord, _SOFT_HYPHENS))] = SOFT_HYPHEN
    class_table[ord("\f")] = FORM_FEED
    class_table[list(map(ord, _ZERO_WIDTH))] = IGNORED
    class_table[list(map(ord, _ACCENTS))] = FIRST_ACCENT + np.arange(len(_ACCENTS))

    accent_table = [
        [classes[_compose_accent(symbol, accent)] for symbol in ALPHABET] for accent in _ACCENTS
    ]
    ligature_table = np.full((len(ligatures), MAX_LIGATURE_LENGTH), IGNORED, np.uint8)
    for row, ligature in zip(ligature_table, ligatures, strict=True):
        row[: len(ligature)] = [classes[symbol] for symbol in ligature]
    return class_table.astype(np.uint8), np.array(accent_table, np.uint8), ligature_table


def _compose_accent(symbol: str, accent: str) -> str:
    composed = unicodedata.normalize("NFC", symbol + accent)
    return composed if composed in ALPHABET else symbol


def _normalize_character(character: str) -> str:
    if character.isspace() or character < " ":
        return " "
    if unicodedata.combining(character):
        return ""
    symbols = ""
    for component in unicodedata.normalize("NFKD", character).casefold():
        if unicodedata.combining(component):
            symbols = symbols and symbols[:-1] + _compose_accent(symbols[-1], component)
        elif component in ALPHABET:
            symbols += component
        elif component in "æœ":
            symbols += "ae" if component == "æ" else "oe"
        else:
            symbols += FOREIGN_LETTER if component.isalpha() else "*"
    return symbols if len(symbols) == 1 or symbols.isalpha() else "*"


@cache
def get_character_classifier() -> Callable[[str, LookupTable, NDArray[np.uint8], int], int]:
    """Return the kernel `classify(text, class_table, classes, start) -> stop`.

    It writes the class of each character of `text` to `classes[start:stop]`. It bypasses Numba's
    dispatcher, which takes longer to infer the type of a string than the kernel takes on a page,
    and it keeps the GIL, because a call is too short to repay a thread switch.
    """
    byte_array = types.uint8[::1]
    argument_types = (types.unicode_type, byte_array, byte_array, types.int64)
    return compile_entry_point(_classify_characters, argument_types, nogil=False)


def _classify_characters(
    text: str, class_table: LookupTable, classes: NDArray[np.uint8], start: int
) -> int:
    # At most one of the three views is not empty.
    ucs1, ucs2 = view_code_points(text, np.uint8), view_code_points(text, np.uint16)
    ucs4, output = view_code_points(text, np.uint32), classes[start:]
    for index in range(len(ucs1)):
        output[index] = class_table[ucs1[index]]
    for index in range(len(ucs2)):
        output[index] = class_table[ucs2[index]]
    for index in range(len(ucs4)):
        output[index] = class_table[ucs4[index] if ucs4[index] < 0xFFFF else np.uint32(0xFFFF)]
    return start + len(ucs1) + len(ucs2) + len(ucs4)


@jit_no_alloc
def normalize_texts(
    classes: NDArray[np.uint8],
    offsets: NDArray[np.int64],
    accent_table: LookupTable,
    ligature_table: LookupTable,
    codes: NDArray[np.uint8],
    page_starts: NDArray[np.int64],
) -> int:
    """Convert character classes to symbol codes, and return the number of codes written.

    Whole SIMD blocks are copied. Only the classes that depend on their neighbors take a branch.

    Args:
        classes: Shape (characters + SYMBOL_PADDING,). The classifier's output.
        offsets: Shape (texts + 1,). Offsets into `classes`, replaced by offsets into `codes`.
        accent_table: From `get_normalization_tables`.
        ligature_table: From `get_normalization_tables`.
        codes: Output, of shape (MAX_LIGATURE_LENGTH * characters + 2 * texts + SYMBOL_PADDING + 1,)
            or longer. `SYMBOL_PADDING` spaces follow the last text.
        page_starts: Output, shape (form feeds,). For each, the position in `codes` of the next
            token or, if a hyphen joins a word across it, of the rest of that word.
    """
    # `index` is that of the next class to read, and `last` that of the last code written.
    index = code_count = page_count = np.uint64(0)
    for text in range(1, len(offsets)):
        stop, last = np.uint64(offsets[text]), code_count
        codes[last] = SPACE
        while index < stop:
            block_start = index
            block_stop = block_start + _SIMD_BYTES if block_start + _SIMD_BYTES < stop else stop
            separator_mask = mask_less_than(classes, block_start, FIRST_DIGIT)
            # Special: a class that is no symbol, or a separator that may not follow a token.
            special_mask = ~mask_less_than(classes, block_start, IGNORED)
            special_mask |= separator_mask & ((separator_mask | special_mask) << _ONE | _ONE)
            while True:
                next_special = block_start + count_trailing_zeros(special_mask)
                next_special = next_special if next_special < block_stop else block_stop
                special_mask &= special_mask - _ONE
                if next_special >= index:
                    copy_simd_block(classes, index, codes, last + _ONE)
                    index, last = next_special, last + (next_special - index)
                if next_special == block_stop:
                    break
                if next_special < index:
                    continue
                char_class = classes[index]
                index += _ONE
                if char_class < FIRST_DIGIT:
                    last = _append_separator(codes, last, char_class)
                elif char_class >= FIRST_LIGATURE:
                    ligature = np.uint64(char_class - FIRST_LIGATURE)
                    for letter in range(ligature_table.shape[1]):
                        codes[last + _ONE] = ligature_table[ligature, letter]
                        last += np.uint64(codes[last + _ONE] != IGNORED)
                elif char_class >= FIRST_ACCENT:
                    codes[last] = accent_table[np.uint64(char_class - FIRST_ACCENT), codes[last]]
                elif char_class != IGNORED:
                    skipped_start = index - _ONE
                    if char_class == FORM_FEED:
                        last = _append_separator(codes, last, np.uint8(SPACE))
                    else:
                        index, last = _resolve_hyphen(classes, index, stop, codes, last)
                    for skipped in range(skipped_start, index):
                        if classes[skipped] == FORM_FEED:
                            page_starts[page_count], page_count = last + _ONE, page_count + _ONE
        code_count = _append_separator(codes, last, np.uint8(SPACE)) + _ONE
        offsets[text] = code_count
    for padding_index in range(code_count, code_count + np.uint64(SYMBOL_PADDING)):
        codes[padding_index] = SPACE
    return to_int64(code_count)


@jit_inline
def _resolve_hyphen(
    classes: NDArray[np.uint8],
    index: np.uint64,
    stop: np.uint64,
    codes: NDArray[np.uint8],
    last: np.uint64,
) -> tuple[np.uint64, np.uint64]:
    """Handle the hyphen at `classes[index - 1]`, and return the new `index` and `last`.

    A hyphen between letters always joins them: no format reliably distinguishes a line-end hyphen
    from the hyphen of a compound.
    """
    ahead, has_space, next_class = index, False, np.uint8(SPACE)
    while ahead < stop:
        char_class = np.uint8(SPACE) if classes[ahead] == FORM_FEED else classes[ahead]
        if (char_class != SPACE) & (char_class != IGNORED) & (char_class != SOFT_HYPHEN):
            next_class = char_class
            break
        has_space |= char_class == SPACE
        ahead += _ONE
    is_letter = (next_class >= FIRST_LETTER) & (next_class < IGNORED)
    if (is_letter | (next_class >= FIRST_LIGATURE)) & (codes[last] >= FIRST_LETTER):
        return ahead, last
    is_soft = classes[index - _ONE] != HYPHEN
    if has_space or not is_soft:
        last = _append_separator(codes, last, np.uint8(SPACE if is_soft else DASH))
    # Skipping to `ahead` keeps the time linear on a long run of soft hyphens.
    return (ahead if is_soft else index), last


@jit_inline
def _append_separator(codes: NDArray[np.uint8], last: np.uint64, separator: np.uint8) -> np.uint64:
    """Append `separator`, or merge it into a separator at `last`. Return the new `last`."""
    previous = codes[last]
    last += np.uint64(previous >= FIRST_DIGIT)
    codes[last] = previous if (previous < FIRST_DIGIT) & (previous > separator) else separator
    return last
