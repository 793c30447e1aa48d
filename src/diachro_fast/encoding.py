"""Decoding bytes, and repairing mojibake: UTF-8 that was decoded with a single-byte encoding."""

import codecs
import re
from collections.abc import Callable
from functools import cache
from typing import Any

from diachro_fast.errors import DiachroError

_ENCODINGS = ["utf-8", "windows-1252", "iso-8859-1"]
_EMPTY_INPUTS = (b"", codecs.BOM_UTF8, codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)

# Common French characters in UTF-8, decoded as Windows-1252, Latin-1 or Mac Roman. Each pattern is
# keyed by its first character, because `in` finds a character many times faster than a pattern.
_MOJIBAKE_SIGNATURES = {
    "Ã": re.compile("Ã[©¨ª«\xa0¢§®¯´¹»¼‰€ˆ‡Šƒ‚\x80\x82\x83\x87-\x8a]"),
    "Ì": re.compile("Ì[\x80-\x82€‚]"),
    "€": re.compile("€(?<=â€)[™œ”“¦]"),
    "\x80": re.compile("\x80(?<=â\x80)[\x93-\x9d]"),
    "√": re.compile("√[©®†™â]"),
}
# Consecutive non-ASCII characters that start like mojibake, with the letter before them as context.
_SUSPECT_RUN = re.compile(r"[A-Za-z]?[ÂÃÅÌâï√≈¬‚][^\0-\x7f]+")
# Letters that the mojibake of French does not contain.
_INTACT_LETTER = re.compile("[àéèêùçôîûÀÉÈÊÇ]")
_LINE = re.compile(r"[^\n\r\f]+")
# The mojibake of "à" ends in a no-break space, which many tools replace with a space, or trim.
_TRIMMED_A_GRAVE = re.compile(r"Ã(?: (?=[\s,.)-])|(?= |$))")
# An "é" that was replaced, or saved in a DOS or Mac code page.
_LOST_ACCENT = re.compile(r"(?<=[A-Za-z])(?:[?\ufffdŽ‚]{1,2}|ï¿½|ã©)(?=[A-Za-z])")
_MIN_ERROR_COUNT = 3
_CHARACTERS_PER_TOLERATED_ERROR = 400


class MojibakeError(DiachroError):
    """A wrong encoding has destroyed the accents of a text."""


def decode_bytes(data: bytes) -> str:
    """Decode `data` as its byte order mark says, else as UTF-8, Windows-1252 or Latin-1.

    An XML or HTML declaration is ignored, because Gallica's are false. Latin-1 accepts any byte,
    so that UTF-8 with a stray byte becomes text that `fix_mojibake` can repair.
    """
    if data in _EMPTY_INPUTS:
        return ""
    return _import_decoder()(data, user_encodings=_ENCODINGS).unicode_markup or ""


def fix_mojibake(text: str) -> str:
    """Return `text` with its mojibake (`prÃ©sident`) repaired. Clean text is returned as it is.

    Raises:
        MojibakeError: If many accents are lost (`pr?sident`) or cannot be repaired. A few are
            tolerated, since OCR noise can look like either.
    """
    if _has_mojibake(text):
        import ftfy

        fix_encoding = cache(ftfy.fix_encoding)
        text = _LINE.sub(lambda line: _fix_line(line[0], fix_encoding), text)
        for signature in _MOJIBAKE_SIGNATURES.values():
            _check_error_count(signature, text)
    # The search for "é" ends within a few words of any clean French text.
    if "\ufffd" in text or "é" not in text:
        _check_error_count(_LOST_ACCENT, text)
    return text


@cache
def _import_decoder() -> Any:
    """Import bs4 on first use: the Python API takes `str`, and never needs it."""
    from bs4.dammit import UnicodeDammit

    return UnicodeDammit


def _has_mojibake(text: str) -> bool:
    for first_character, signature in _MOJIBAKE_SIGNATURES.items():
        if first_character in text and signature.search(text):
            return True
    return False


def _fix_line(line: str, fix_encoding: Callable[[str], str]) -> str:
    line = _TRIMMED_A_GRAVE.sub("Ã\xa0", line)
    # In a partly clean line, ftfy would also decode clean sequences such as "É»". It also gives up
    # on a line with a stray byte. Both kinds of line are repaired run by run.
    if _SUSPECT_RUN.search(line) and not _INTACT_LETTER.search(line):
        line = fix_encoding(line)
    return _SUSPECT_RUN.sub(lambda run: fix_encoding(run[0]), line)


def _check_error_count(error_pattern: re.Pattern[str], text: str) -> None:
    """Raise MojibakeError if `error_pattern` matches `text` more often than OCR noise would."""
    first_error = error_pattern.search(text)
    if first_error is None:
        return
    threshold = max(
        _MIN_ERROR_COUNT, len(text) // _CHARACTERS_PER_TOLERATED_ERROR, text.count("é") // 4
    )
    if len(error_pattern.findall(text)) >= threshold:
        sample = " ".join(text[max(first_error.start() - 10, 0) : first_error.end() + 10].split())
        raise MojibakeError(
            f'the accents were garbled by a wrong encoding and cannot be restored ("{sample}"): '
            "export the text again as UTF-8"
        )
