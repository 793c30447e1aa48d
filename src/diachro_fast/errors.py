"""Exceptions, read statuses and exit codes."""

from enum import IntEnum, StrEnum


class ReadStatus(StrEnum):
    """The `status` of a row whose input could not be read."""

    BINARY = "binary"
    CRASHED = "crashed"
    DAMAGED = "damaged"
    EMPTY = "empty"
    ERROR_PAGE = "error_page"
    HEADER_ONLY = "header_only"
    IMAGE_ONLY = "image_only"
    INTERNAL_ERROR = "internal_error"
    MISSING = "missing"
    TOO_LARGE = "too_large"
    TRUNCATED = "truncated"
    UNREADABLE = "unreadable"
    UNSUPPORTED = "unsupported"


class ReadError(Exception):
    """Aborts the reading of one file, whose row gets `error_status` and `message`."""

    def __init__(self, error_status: ReadStatus, message: str) -> None:
        super().__init__(message)
        self.error_status = error_status


class DiachroError(Exception):
    """An error that the user can correct, which the command line prints without a traceback.

    The message names the cause and, where there is one, the remedy.
    """


class ModelError(DiachroError):
    """A model is missing, damaged, or newer than this release."""


class CorpusError(DiachroError):
    """A corpus or a resource table cannot be used for training or evaluation."""


class YearsError(DiachroError, ValueError):
    """A span of years is malformed, or does not overlap the span of the model."""


class OutputError(DiachroError):
    """An output cannot be written, or a run cannot be resumed."""


class ClusterError(DiachroError):
    """A shard is invalid, or a worker or a cluster cannot execute the run."""


class ExitCode(IntEnum):
    """The exit codes of the program. The last two are those of SIGINT and SIGPIPE in a shell."""

    SUCCESS = 0
    FAILURE = 1
    USAGE = 2
    INTERRUPTED = 130
    BROKEN_PIPE = 141
