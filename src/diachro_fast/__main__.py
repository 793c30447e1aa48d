"""The `diachro-fast` program: process set-up, and the exit code of each kind of failure."""

import atexit
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn, TextIO

from diachro_fast.errors import DiachroError, ExitCode
from diachro_fast.runtime import freeze_gc_after


def main() -> NoReturn:
    """Run the command in `sys.argv`, and exit with its exit code."""
    # Otherwise NumPy starts a thread on each core, which spins while it waits for work.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    _guard_standard_streams()
    # An exception unwinds the stack, which stops the workers and removes the temporary files.
    for name in ("SIGTERM", "SIGHUP"):
        if (number := getattr(signal, name, None)) and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, lambda number, _frame: sys.exit(128 + number))
    exit_code: int | None = None
    # Registered first, so it runs after every other exit handler. It skips only the destruction of
    # modules, which is a tenth of a short run.
    atexit.register(lambda: None if exit_code is None else os._exit(exit_code))
    exit_code = run_program(sys.argv[1:])
    try:
        sys.stdout.flush()
    except OSError:
        # The failure was reported. Discard the buffer, which Python would flush again at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    sys.stderr.flush()
    sys.exit(exit_code)


def run_program(arguments: Sequence[str], config: object = None) -> int:
    """Run one command, report any failure on standard error, and return the exit code.

    Args:
        arguments: The command line, without the name of the program.
        config: The `PipelineConfig` of `date`, `extract` and `audit`, or None for the default.
    """
    try:
        # Imported here, so that Ctrl-C prints no traceback while the libraries load.
        with freeze_gc_after():
            from diachro_fast.cli import app

        exit_code = 0
        try:
            app(list(arguments), prog_name="diachro-fast", obj=config)
        except SystemExit as exit_request:
            exit_code = int(exit_request.code or 0)
        # A command that failed has reported why, and may have left its output in the buffer.
        if exit_code == 0:
            sys.stdout.flush()
        return exit_code
    except KeyboardInterrupt:
        return ExitCode.INTERRUPTED
    except BrokenPipeError:
        return ExitCode.BROKEN_PIPE
    except DiachroError as error:
        print(f"diachro-fast: {error}", file=sys.stderr)
        return ExitCode.USAGE
    except OSError as error:
        location = f"{error.filename}: " if error.filename else ""
        print(f"diachro-fast: {location}{error.strerror or error}", file=sys.stderr)
    except MemoryError:
        print("diachro-fast: out of memory", file=sys.stderr)
    except Exception:
        traceback.print_exc()
        print("diachro-fast: internal error: please report the traceback above", file=sys.stderr)
    return ExitCode.FAILURE


class _BestEffortStream:
    """A text stream that ignores write errors, so that a lost message does not stop a run."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with suppress(OSError):
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _guard_standard_streams() -> None:
    """Open the null device on each closed descriptor, which an output file would otherwise get."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # Read-only for stdout, so that writing a result fails instead of discarding it.
            descriptor = os.open(os.devnull, os.O_RDONLY if name == "stdout" else os.O_RDWR)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="backslashreplace"))
    sys.stderr = _BestEffortStream(sys.stderr)


if __name__ == "__main__":
    main()
