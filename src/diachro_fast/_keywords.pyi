from types import CapsuleType

def build_index(keywords: list[str], /) -> CapsuleType:
    """Index at most 64 `keywords` of 6 characters each, or raise ValueError."""

def find_keywords(index: CapsuleType, text: str, /) -> list[tuple[int, int]]:
    """Return (offset, keyword index) for each keyword in `text`, in order of offset.

    Case is ignored, by setting bit 0x20, and only the low byte of each character is compared. So
    there are no false negatives among Latin-1 letters, but there are rare false positives.
    """
