"""Atomic writes, and the checks that keep an output from replacing an input."""

# The predicates of os.path return False for an invalid path, where those of Path can raise.
# ruff: noqa: PTH110, PTH112, PTH113

import glob
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from diachro_fast.errors import OutputError

STANDARD_STREAM = "-"
"""The path that stands for standard input or standard output."""


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and rename it to `path` if the block succeeds.

    Whatever interrupts the block, `path` is either unchanged or complete. A symbolic link is
    followed, and an existing file keeps its permissions.

    Raises:
        OSError: If the temporary file cannot be flushed to disk or renamed.
    """
    path = Path(os.path.realpath(path))
    temporary_path = get_hidden_path(path, f"{os.urandom(4).hex()}.tmp")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        with suppress(OSError):
            shutil.copymode(path, temporary_path)
        temporary_path.replace(path)
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def remove_stale_temporary_files(path: Path) -> None:
    """Delete what `replace_atomically(path)` left in a process that was killed.

    The caller must hold a lock that excludes other writers of `path`.
    """
    path = Path(os.path.realpath(path))
    for stale_path in path.parent.glob(f".{glob.escape(path.name)}.{'[0-9a-f]' * 8}.tmp"):
        stale_path.unlink(missing_ok=True)


@contextmanager
def replace_directory_atomically(directory: Path) -> Iterator[Path]:
    """Yield an empty staging directory, and rename it to `directory` if the block succeeds.

    Missing parents are created. An existing `directory` is restored if the rename fails.

    Raises:
        OSError: If a directory cannot be created or renamed.
    """
    directory = directory.resolve()
    directory.parent.mkdir(parents=True, exist_ok=True)
    staging_root = Path(tempfile.mkdtemp(prefix=f".{directory.name}-", dir=directory.parent))
    staging_directory, backup_directory = staging_root / "new", staging_root / "old"
    try:
        staging_directory.mkdir()
        yield staging_directory
        if directory.exists():
            directory.rename(backup_directory)
        staging_directory.rename(directory)
    finally:
        if backup_directory.exists() and not directory.exists():
            backup_directory.rename(directory)
        shutil.rmtree(staging_root)


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the file at `path` with `data`. A pipe or a device is written to directly.

    Raises:
        OutputError: If `path` cannot be written.
    """
    with translate_write_errors(path):
        if is_regular_file_path(path):
            with replace_atomically(path) as temporary_path:
                temporary_path.write_bytes(data)
        else:
            with path.open("ab") as stream:
                stream.write(data)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    """Raise an `OutputError` that names `path` for any `OSError` in the block."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from error


def get_hidden_path(path: Path, suffix: str) -> Path:
    """Return the path `.NAME.suffix` in the directory of `path`."""
    return path.with_name(f".{path.name}.{suffix}")


def is_regular_file_path(path: str | Path) -> bool:
    """Return whether `path` is a regular file or does not exist, rather than a pipe or a device."""
    # These are links to an open descriptor, even when it is redirected to a regular file.
    if Path(path).absolute().parts[1:3] in (("dev", "stdout"), ("dev", "stderr"), ("dev", "fd")):
        return False
    return os.path.isfile(path) or not os.path.exists(path)


def check_output_path(
    path: Path,
    input_paths: Sequence[str | Path] = (),
    *,
    overwrite: bool,
    option: str = "--output",
    is_replaceable: Callable[[Path], bool] | None = None,
) -> None:
    """Reject, before any slow work, an output that cannot be written or would destroy data.

    Args:
        path: The file to write.
        input_paths: The files and directories that the command reads, or "-" for standard input.
        overwrite: Whether an existing file that is not an input may be replaced.
        option: The command-line option that named `path`, for the error message.
        is_replaceable: Tells whether an existing file below an input directory is not an input,
            such as the output of an earlier run. By default every such file is an input.

    Raises:
        OutputError: If `path` is a directory, has no parent directory, is an input, or exists
            while `overwrite` is false.
    """
    if os.path.isdir(path):
        raise OutputError(f"{path} is a folder: give {option} the name of a file")
    if not os.path.isdir(path.parent):
        raise OutputError(f"cannot write {path}: there is no folder {path.parent}")
    if not os.path.isfile(path):
        return
    is_file = is_regular_file_path(path)
    is_input = any(_is_same_file(path, input_path) for input_path in input_paths)
    if is_file and not is_input and find_enclosing_directory(path, input_paths):
        is_input = not (is_replaceable and is_replaceable(path))
    if is_input:
        raise OutputError(f"{path} is one of the files to read: choose another {option}")
    if is_file and not overwrite:
        raise OutputError(f"{path} exists: add --overwrite to replace it")


def check_distinct_outputs(path_by_option: Mapping[str, Path | None]) -> None:
    """Raise `OutputError` if two options name the same file. None is an option that is not set."""
    option_by_path: dict[str, str] = {}
    for option, path in path_by_option.items():
        if path is None:
            continue
        first_option = option_by_path.setdefault(os.path.normcase(os.path.realpath(path)), option)
        if first_option != option:
            raise OutputError(f"{first_option} and {option} each need a file of their own")


def find_enclosing_directory(path: Path, candidates: Sequence[str | Path]) -> str | Path | None:
    """Return the first of `candidates` that is a directory above `path` or above its target."""
    parents = (Path(os.path.realpath(path.parent)), Path(os.path.realpath(path)).parent)
    for directory in filter(os.path.isdir, candidates):
        if any(parent.is_relative_to(os.path.realpath(directory)) for parent in parents):
            return directory
    return None


def _is_same_file(path: Path, input_path: str | Path) -> bool:
    try:
        input_status = os.fstat(0) if input_path == STANDARD_STREAM else Path(input_path).stat()
        return os.path.samestat(path.stat(), input_status)
    except OSError, ValueError:
        return False
