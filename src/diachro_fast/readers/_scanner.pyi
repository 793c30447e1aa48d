def scan(xml: bytes, /) -> tuple[str, bytes, int]:
    """Scan ALTO, ABBYY or DjVu `xml`, and return (status, text, offset at which the scan stopped).

    The status is "ok", "truncated", "malformed", "too_deep" or "entities". The text has the
    encoding of `xml`, and its character references are not expanded.
    """
