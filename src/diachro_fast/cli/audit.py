"""The `audit` command."""

from contextlib import ExitStack
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from diachro_fast.cli.dating import create_skip_target, list_input_paths, run_bulk_command
from diachro_fast.cli.inspection import HtmlOption, check_page_path
from diachro_fast.cli.options import (
    CatalogueDateOption,
    CatalogueKeyOption,
    CatalogueOption,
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
    open_catalogue,
    parse_years,
)
from diachro_fast.errors import DiachroError, ExitCode
from diachro_fast.files import STANDARD_STREAM, check_distinct_outputs, write_atomically
from diachro_fast.pipeline.sinks import OutputTarget, infer_output_format
from diachro_fast.pipeline.worker import ModelSpec, WorkerSpec
from diachro_fast.pipeline.writers import OutputFormat
from diachro_fast.readers.document import ReadOptions, Unit

UnmatchedOption = Annotated[
    Path | None,
    typer.Option(
        "--unmatched",
        metavar="FILE",
        help="A CSV file for the catalogue's rows that match nothing.",
        show_default="beside --output; else standard error",
    ),
]


def audit(
    context: typer.Context,
    paths: PathsArgument,
    catalogue: CatalogueOption = None,
    key_column: CatalogueKeyOption = None,
    date_column: CatalogueDateOption = None,
    unmatched: UnmatchedOption = None,
    html: HtmlOption = None,
    threads: ThreadsOption = None,
    model: ModelOption = None,
    years: YearsOption = None,
    output: OutputOption = None,
    output_format: FormatOption = None,
    unit: UnitOption = Unit.DOCUMENT,
    text_column: TextColumnOption = None,
    id_column: IdColumnOption = None,
    skipped: SkippedOption = None,
    overwrite: OverwriteOption = False,
    scheduler: SchedulerOption = None,
) -> None:
    """Compare each document with its catalogue date, and list the least plausible first."""
    from diachro_fast.audit.auditor import Auditor, create_audit_handler
    from diachro_fast.audit.matching import open_database
    from diachro_fast.audit.sink import AuditSink, get_row_type
    from diachro_fast.audit.store import AuditStore, UnmatchedRow
    from diachro_fast.reports.audit import print_audit_summary, print_unmatched, render_audit_page

    if unmatched and not catalogue:
        raise DiachroError("--unmatched needs --catalogue")
    input_paths = list_input_paths(paths, model, catalogue)
    create_target = partial(OutputTarget, input_paths=input_paths, overwrite=overwrite)
    output_format = output_format or infer_output_format(output)
    target = create_target(output, output_format, row_type=get_row_type(output_format))
    if catalogue and not unmatched and target.path and target.is_file:
        unmatched = target.path.with_name(f"{target.path.stem}.unmatched.csv")
    unmatched_target = None
    if unmatched:
        unmatched_target = create_target(
            unmatched, OutputFormat.CSV, row_type=UnmatchedRow, option="--unmatched"
        )
    skip_target = create_skip_target(skipped, input_paths, overwrite)
    if html:
        check_page_path(html, input_paths, overwrite)
    other_outputs = {"--unmatched": unmatched, "--html": html, "--skipped": skipped}
    check_distinct_outputs({"--output": output or Path(STANDARD_STREAM), **other_outputs})
    model_spec = ModelSpec.from_directory(model, parse_years(years))

    # The stack closes the database before it removes the directory, as Windows requires.
    with ExitStack() as stack:
        work_directory = Path(stack.enter_context(TemporaryDirectory(prefix="diachro-audit-")))
        index = stack.enter_context(open_catalogue(catalogue, key_column, date_column))
        store = AuditStore(
            stack.enter_context(open_database(work_directory / "rows.sqlite")), index
        )

        def write_reports() -> None:
            if not unmatched_target:
                print_unmatched(store)
            if html:
                write_atomically(html, render_audit_page(store, model_spec.load(), paths))

        auditor = Auditor(index, keeps_texts=html is not None)
        # A Dask worker cannot read the index, so it only dates, and the sink does the join.
        joins_in_sink = scheduler is not None and index is not None
        process_batch = auditor.strip_texts if joins_in_sink else auditor.audit_batch
        open_sink = partial(
            AuditSink,
            store,
            target,
            unmatched_target,
            auditor=auditor if joins_in_sink else None,
            excluded_paths=[path for path in (catalogue, html) if path],
            write_reports=write_reports,
        )
        create_handler = partial(create_audit_handler, model_spec, process_batch)
        summary = run_bulk_command(
            context,
            paths,
            WorkerSpec(create_handler, ReadOptions(unit, text_column, id_column)),
            open_sink,
            verb="dated",
            threads=threads,
            scheduler=scheduler,
            skip_target=skip_target,
        )
        print_audit_summary(store, unmatched)
    is_complete = summary.is_complete and not (index and index.error_count)
    raise typer.Exit(ExitCode.SUCCESS if is_complete else ExitCode.FAILURE)
