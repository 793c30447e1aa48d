"""The text layer of a PDF, without the cover pages that the digitizer added.

PDFium can hang, crash or exhaust memory on a hostile file, so it runs in a subprocess, which is
this module run as a script. A subprocess is reused until a PDF fails in it.
"""

import atexit
import io
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import threading
import traceback
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NoReturn, cast

from diachro_fast.errors import ReadError, ReadStatus
from diachro_fast.preprocessing import remove_stamps
from diachro_fast.readers.document import PAGE_BREAK, Document
from diachro_fast.readers.limits import MB, Limits, make_size_error
from diachro_fast.readers.metadata import find_ark
from diachro_fast.readers.streams import OpenStream

_MAX_COVER_PAGE_COUNT = 3
_MAX_COVER_LENGTH = 600
_LEGAL_NOTICE = re.compile(
    r"(?:1/\s*)?Les\s+contenus\s+accessibles\s+sur\s+le\s+site\s+Gallica|"
    r"copie\s+numérique\s+d.un\s+ouvrage\s+conservé|digital\s+copy\s+of\s+a\s+book\s+that\s+was|"
    r"Find\s+this\s+[Bb]ook\s+[Oo]nline:\s+https?://hdl"
)
_TRAILING_DATE = re.compile(r"\b(1\d{3}(?:[-/]\d{2,4}){0,2})\W*$")
_LINE_END_HYPHEN = re.compile("[\ufffe\x02]")  # PDFium's marks
_MAX_TRAILER_BYTES = 4096
_INTERPRETER_MEMORY_BYTES = 64 * MB

type _Response = list[str] | tuple[ReadStatus, str] | Exception
"""The text of each page, the arguments of a ReadError, or another exception."""


def read_pdf(stream: OpenStream) -> Document:
    """Read the text layer of a PDF. One that has none gives an error document.

    Raises:
        ReadError: If the PDF is damaged, truncated or encrypted, or exceeds a limit.
    """
    source = stream.get_seekable_source()
    # The path is made absolute, since the working directory may change after a subprocess starts.
    pdf = Path(source).absolute() if isinstance(source, str) else source.getvalue()
    extractor = _acquire_extractor()
    try:
        pages = extractor.extract_pages(pdf, stream.limits)
    except BaseException:
        extractor.close()
        raise
    _idle_extractors[os.getpid()].append(extractor)
    return _join_pages(stream.entry.path, pages)


def _join_pages(path: str, pages: list[str]) -> Document:
    document, cover_count = Document(path), 0
    if pages and len(pages[0]) < _MAX_COVER_LENGTH and "Source gallica" in pages[0]:
        cover_count = 1
    for page_number, page in enumerate(pages[:_MAX_COVER_PAGE_COUNT], 1):
        if notice := _LEGAL_NOTICE.search(page):
            cover_count = page_number
            if date := _TRAILING_DATE.search(page[: notice.start()][-_MAX_COVER_LENGTH:]):
                document.catalogue_date = date[1]
    document.id = find_ark(" ".join(pages[:cover_count]))
    # Stamps are removed here, as a scan without OCR may still have them in its text layer.
    texts = (remove_stamps(page).strip() for page in pages[cover_count:])
    document.text = f"\n{PAGE_BREAK}".join(texts)
    if not document.text.strip():
        document.error_status = ReadStatus.IMAGE_ONLY
        document.message = "the PDF has only images, and no text layer: run OCR on it first"
    return document


class _Extractor:
    """A PDFium subprocess. Unlike a `multiprocessing` child, a daemonic worker may start one."""

    def __init__(self) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
        )
        self._requests = cast("IO[bytes]", self.process.stdin)
        self._responses = cast("IO[bytes]", self.process.stdout)
        if not self._responses.read(1):
            self.close()
            raise RuntimeError(f"the PDF subprocess exited with code {self.process.returncode}")

    def extract_pages(self, pdf: Path | bytes, limits: Limits) -> list[str]:
        timer = threading.Timer(limits.max_pdf_seconds, self.process.kill)
        timer.start()
        try:
            _send_message(self._requests, (pdf, limits))
            response: _Response = pickle.load(self._responses)
        except EOFError, OSError, pickle.UnpicklingError:  # the subprocess crashed or was killed
            message = (
                "the PDF is damaged, or needs more than the limit of "
                f"{limits.max_pdf_memory_bytes // MB} MB or {limits.max_pdf_seconds} seconds"
            )
            raise ReadError(ReadStatus.TOO_LARGE, message) from None
        finally:
            timer.cancel()
            timer.join()
        if isinstance(response, tuple):
            raise ReadError(*response)
        if isinstance(response, Exception):
            raise response
        return response

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        self._responses.close()
        with suppress(OSError):  # part of a request may still be buffered
            self._requests.close()


# Keyed by process id, because a forked worker must not use those of its parent.
_idle_extractors = defaultdict[int, list[_Extractor]](list)


def _acquire_extractor() -> _Extractor:
    with suppress(IndexError):
        while (extractor := _idle_extractors[os.getpid()].pop()).process.poll() is not None:
            extractor.close()
        return extractor
    return _Extractor()


@atexit.register
def _close_idle_extractors() -> None:
    for extractor in _idle_extractors.pop(os.getpid(), []):
        extractor.close()


def _send_message(pipe: IO[bytes], message: object) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


# The subprocess.


def _serve_requests() -> NoReturn:
    """Answer each (pdf, limits) on stdin with a `_Response` on stdout."""
    import pypdfium2  # noqa: F401  (so that a broken installation fails before the ready byte)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    requests = queue.SimpleQueue[tuple[Path | bytes, Limits]]()
    threading.Thread(target=_receive_requests, args=[requests], daemon=True).start()
    os.write(sys.stdout.fileno(), b"\0")
    while True:
        _send_message(sys.stdout.buffer, _handle_request(*requests.get()))


def _receive_requests(requests: queue.SimpleQueue[Any]) -> None:
    """Exit at the end of stdin, which is how the death of the parent stops a hung PDFium."""
    try:
        while True:
            requests.put(pickle.load(sys.stdin.buffer))
    finally:
        os._exit(0)


def _handle_request(pdf: Path | bytes, limits: Limits) -> _Response:
    import pypdfium2

    base_size = _INTERPRETER_MEMORY_BYTES + (len(pdf) if isinstance(pdf, bytes) else 0)
    try:
        with (
            io.BytesIO(pdf) if isinstance(pdf, bytes) else pdf.open("rb") as file,
            _limit_memory(base_size + limits.max_pdf_memory_bytes),
        ):
            return _extract_pages(file, limits)
    except pypdfium2.PdfiumError as error:
        if "password" in str(error):
            return ReadStatus.UNREADABLE, "the PDF needs a password"
        return ReadStatus.DAMAGED, f"the file is damaged: {error}"
    except ReadError as error:
        return error.error_status, str(error)
    except (OSError, MemoryError) as error:
        return error
    except Exception:
        # An internal error. Pickling the exception itself would lose its traceback.
        return RuntimeError(f"in the PDF subprocess: {traceback.format_exc()}")


@contextmanager
def _limit_memory(max_bytes: int) -> Iterator[None]:
    """Limit the heap within the block and disable core dumps, on systems that have `resource`."""
    try:
        import resource
    except ImportError:
        yield
        return
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_DATA)
    with suppress(OSError, ValueError):  # the hard limit is lower, or the system rejects the limit
        resource.setrlimit(resource.RLIMIT_DATA, (max_bytes, hard_limit))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft_limit, hard_limit))


def _extract_pages(file: IO[bytes], limits: Limits) -> list[str]:
    import pypdfium2

    file.seek(max(file.seek(0, os.SEEK_END) - _MAX_TRAILER_BYTES, 0))
    # PDFium would repair a truncated file, without reporting the lost pages.
    if b"%%EOF" not in file.read():
        raise ReadError(ReadStatus.TRUNCATED, "the file is cut short: the PDF has no end")
    pages, size = [], 0
    with pypdfium2.PdfDocument(file) as pdf:
        for page in pdf:
            text = page.get_textpage().get_text_range()
            page.close()
            pages.append(_LINE_END_HYPHEN.sub("-\n", text.replace("\r\n", "\n")))
            if (size := size + len(text)) > limits.max_text_bytes:
                raise make_size_error("the text", limits.max_text_bytes)
    return pages


if __name__ == "__main__":
    _serve_requests()
