"""`date` and `extract`, and the run and the summary that they share with `audit`."""

import os
import sys
import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from diachro_fast.cli.options import (
    FormatOption,
    IdColumnOption,
    ModelOption,
    OutputOption,
    OverwriteOption,
    PathsArgument,
    SchedulerOption,
    SkippedOption,
    TextColumnOption,
    ThreadsOption,
    UnitOption,
    YearsOption,
    parse_shard,
    parse_years,
)
from diachro_fast.errors import ExitCode, OutputError
from diachro_fast.files import (
    STANDARD_STREAM,
    check_distinct_outputs,
    find_enclosing_directory,
)
from diachro_fast.pipeline.plan import Shard
from diachro_fast.pipeline.records import DEFAULT_CONFIG, format_summary
from diachro_fast.pipeline.resume import JournaledFileSink
from diachro_fast.pipeline.run import RunSummary, open_backend, run_pipeline
from diachro_fast.pipeline.sinks import OutputTarget, Sink, SkipRow, StreamSink
from diachro_fast.pipeline.worker import (
    ModelSpec,
    WorkerSpec,
    create_date_handler,
    create_extract_handler,
)
from diachro_fast.pipeline.writers import OutputFormat, escape_unprintable
from diachro_fast.readers.document import ReadOptions, Unit
from diachro_fast.readers.limits import DEFAULT_LIMITS
from diachro_fast.readers.mets import is_manifest
from diachro_fast.readers.streams import Entry
from diachro_fast.runtime import freeze_gc_after

_MAX_PATH_LIST_LENGTH = 200


class TextFormat(StrEnum):
    """The values of `extract --format`."""

    TEXT = "text"
    JSONL = "jsonl"


def date(
    context: typer.Context,
    paths: PathsArgument,
    threads: ThreadsOption = None,
    model: ModelOption = None,
    years: YearsOption = None,
    output: OutputOption = None,
    output_format: FormatOption = None,
    unit: UnitOption = Unit.DOCUMENT,
    text_column: TextColumnOption = None,
    id_column: IdColumnOption = None,
    skipped: SkippedOption = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run that was writing FILE.")
    ] = False,
    overwrite: OverwriteOption = False,
    shard: Annotated[
        str | None,
        typer.Option(metavar="I/N", help="Date only the Ith of N shares. I counts from 1."),
    ] = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Tell when each document was printed: a year, a 90% range and a confidence."""
    options = ReadOptions(unit, text_column, id_column)
    input_paths = list_input_paths(paths, model) if output or skipped else paths
    target = OutputTarget(output, output_format, input_paths, overwrite=overwrite, resume=resume)
    skip_target = create_skip_target(skipped, input_paths, overwrite, resume)
    check_distinct_outputs({"--output": output or Path(STANDARD_STREAM), "--skipped": skipped})
    if selected_shard := parse_shard(shard):
        _check_outside_inputs(target, paths, "--output")
        _check_outside_inputs(skip_target, paths, "--skipped")
    model_spec = ModelSpec.from_directory(model, span := parse_years(years))
    settings = {
        "model": model_spec.fingerprint,
        "--years": span and f"{span[0]}:{span[1]}",
        "--unit": unit,
        "--text-column": text_column,
        "--id-column": id_column,
        "--shard": selected_shard and str(selected_shard),
        "list of paths": _abbreviate_paths(paths),
    }
    summary = run_bulk_command(
        context,
        paths,
        WorkerSpec(partial(create_date_handler, model_spec, target.writer.encode), options),
        partial(JournaledFileSink, target, settings) if target.is_file else target.open,
        verb="dated",
        threads=threads,
        scheduler=scheduler,
        skip_target=skip_target,
        shard=selected_shard,
    )
    raise typer.Exit(ExitCode.SUCCESS if summary.is_complete else ExitCode.FAILURE)


def extract(
    context: typer.Context,
    paths: PathsArgument,
    threads: ThreadsOption = None,
    text_format: Annotated[
        TextFormat,
        typer.Option("--format", case_sensitive=False, help="jsonl adds each id, path and status."),
    ] = TextFormat.TEXT,
    unit: UnitOption = Unit.DOCUMENT,
    text_column: TextColumnOption = None,
    id_column: IdColumnOption = None,
    skipped: SkippedOption = None,
    overwrite: OverwriteOption = False,
    scheduler: SchedulerOption = None,
) -> None:
    """Print the text that the model would see."""
    options = ReadOptions(unit, text_column, id_column)
    check_distinct_outputs({"the text": Path(STANDARD_STREAM), "--skipped": skipped})
    input_paths = list_input_paths(paths, None) if skipped else paths
    create_handler = partial(create_extract_handler, as_jsonl=text_format is TextFormat.JSONL)
    summary = run_bulk_command(
        context,
        paths,
        WorkerSpec(create_handler, options),
        StreamSink,
        verb="read",
        threads=threads,
        scheduler=scheduler,
        skip_target=create_skip_target(skipped, input_paths, overwrite),
    )
    raise typer.Exit(ExitCode.SUCCESS if summary.is_complete else ExitCode.FAILURE)


def list_input_paths(
    paths: Sequence[str], model: Path | None, catalogue: Path | None = None
) -> list[str]:
    """Return all that a command reads, which no output may replace.

    That is `paths`, the directory of each manifest among them, the files of the `model`, and the
    `catalogue`.
    """
    with freeze_gc_after():
        from diachro_fast.model.persistence import EMBEDDED_MODEL_DIRECTORY

    manifest_directories = {
        str(path.parent)
        for path in map(Path, paths)
        if path.suffix.lower() != ".txt"
        and path.is_file()
        and is_manifest(Entry(str(path), path.stat().st_size), DEFAULT_LIMITS)
    }
    model_files = filter(Path.is_file, (model or EMBEDDED_MODEL_DIRECTORY).glob("*"))
    other_files = [*model_files, *([catalogue] if catalogue else [])]
    return [*paths, *manifest_directories, *map(str, other_files)]


def create_skip_target(
    path: Path | None, input_paths: Sequence[str], overwrite: bool, resume: bool = False
) -> OutputTarget | None:
    """Return the checked target of `--skipped`, or None if `path` is None.

    With `resume`, it may replace the list of an earlier run, but no other file.
    """
    if path is None:
        return None
    target = OutputTarget(
        path,
        OutputFormat.CSV,
        input_paths,
        SkipRow,
        overwrite=overwrite or resume,
        option="--skipped",
    )
    if resume and target.is_file and path.exists() and not target.is_earlier_output(path):
        raise OutputError(f"{path} exists, and is not a list of skips: choose another --skipped")
    return target


def run_bulk_command(
    context: typer.Context,
    paths: Sequence[str],
    spec: WorkerSpec,
    open_sink: Callable[[], Sink],
    *,
    verb: str,
    threads: int | None,
    scheduler: str | None,
    skip_target: OutputTarget | None,
    shard: Shard | None = None,
) -> RunSummary:
    """Run `spec` on `paths`, then print the summary on standard error and return it.

    Args:
        context: Its `obj` is the `PipelineConfig`, or None for the default.
        paths: The inputs.
        spec: What the workers do.
        open_sink: Called once the workers are ready, so that a rejected run writes nothing.
        verb: What the summary calls a success, such as "dated".
        threads: The value of `--threads`.
        scheduler: The value of `--scheduler`.
        skip_target: Where the skips are listed, if anywhere.
        shard: The value of `--shard`.

    Raises:
        typer.Exit: If the run is interrupted or fails, after printing the cause.
    """
    hint = ""
    try:
        with ExitStack() as stack:
            config = context.obj or DEFAULT_CONFIG
            backend = stack.enter_context(open_backend(spec, paths, threads, scheduler, config))
            skip_sink = stack.enter_context(skip_target.open()) if skip_target else None
            sink = stack.enter_context(open_sink())
            hint = "; run it again with --resume to go on" if sink.is_resumable else ""
            summary = run_pipeline(
                paths,
                backend,
                sink,
                shard=shard,
                skip_sink=skip_sink,
                show_progress=sys.stderr.isatty(),
            )
    except BrokenPipeError:
        raise typer.Exit(ExitCode.BROKEN_PIPE) from None
    except KeyboardInterrupt:
        print(f"diachro-fast: interrupted{hint}", file=sys.stderr)
        raise typer.Exit(ExitCode.INTERRUPTED) from None
    except OSError as error:
        print(f"diachro-fast: the run stopped: {error.strerror or error}{hint}", file=sys.stderr)
        raise typer.Exit(ExitCode.FAILURE) from None
    print(format_summary(summary.counts, verb, summary.seconds), file=sys.stderr)
    for path in summary.empty_inputs:
        print(escape_unprintable(f"diachro-fast: {path} holds no document"), file=sys.stderr)
    return summary


def _check_outside_inputs(target: OutputTarget | None, paths: Sequence[str], option: str) -> None:
    """A shard omits its own outputs from the walk, but does not know those of the others."""
    path = target.path if target and target.is_file else None
    if path and (directory := find_enclosing_directory(path, paths)):
        raise OutputError(
            f"{path} is within {directory}, where the other shards would read it: "
            f"choose another {option}"
        )


def _abbreviate_paths(paths: Sequence[str]) -> str:
    """Return text that is short enough for a message, and differs for different `paths`."""
    text = " ".join(path.rstrip("/") for path in paths)
    if len(text) <= _MAX_PATH_LIST_LENGTH:
        return text
    return f"{text[:_MAX_PATH_LIST_LENGTH]}... {zlib.crc32(os.fsencode(text)):08x}"
