"""The commands that inspect a document or a model: `explain`, `evaluate` and `info`."""

import io
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from diachro_fast.cli.dating import list_input_paths
from diachro_fast.cli.options import (
    CatalogueDateOption,
    CatalogueKeyOption,
    CatalogueOption,
    IdColumnOption,
    ModelOption,
    OverwriteOption,
    TextColumnOption,
    ThreadsOption,
    UnitOption,
    YearsOption,
    open_catalogue,
    parse_years,
)
from diachro_fast.cli.training import CorpusArgument
from diachro_fast.errors import DiachroError, ExitCode
from diachro_fast.files import check_output_path, write_atomically
from diachro_fast.pipeline.writers import encode_json_lines, escape_unprintable
from diachro_fast.readers.dispatch import read_paths
from diachro_fast.readers.document import Document, ReadOptions, Unit, abbreviate_list
from diachro_fast.reports.html import is_generated_page
from diachro_fast.runtime import VERSION, count_available_cpus, freeze_gc_after

HtmlOption = Annotated[
    Path | None, typer.Option("--html", metavar="FILE", help="Write a self-contained web page.")
]
# The number of document names that an error message suggests.
_MAX_SUGGESTED_NAMES = 3


def explain(
    path: Annotated[
        str, typer.Argument(metavar="PATH", help="A document, or - for standard input.")
    ],
    html: HtmlOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print all the data as JSON.")] = False,
    document_id: Annotated[
        str | None,
        typer.Option(
            "--id", metavar="ID", help="Which document, if PATH holds several: its id or its path."
        ),
    ] = None,
    model: ModelOption = None,
    years: YearsOption = None,
    unit: UnitOption = Unit.DOCUMENT,
    text_column: TextColumnOption = None,
    id_column: IdColumnOption = None,
    overwrite: OverwriteOption = False,
    catalogue: CatalogueOption = None,
    key_column: CatalogueKeyOption = None,
    date_column: CatalogueDateOption = None,
) -> None:
    """Show why a document gets its date, and whether its catalogue date fits."""
    span = parse_years(years)
    if html:
        check_page_path(html, list_input_paths([path], model, catalogue), overwrite)
    document = _select_document(path, document_id, ReadOptions(unit, text_column, id_column))
    if document.error_status:
        message = f"diachro-fast: {document.name}: {document.message}"
        print(escape_unprintable(message), file=sys.stderr)
        raise typer.Exit(ExitCode.FAILURE)
    _replace_unencodable_output()
    with open_catalogue(catalogue, key_column, date_column) as index, freeze_gc_after():
        from diachro_fast.dater import Dater
        from diachro_fast.reports.explanation import (
            ExplanationReport,
            encode_explanation_json,
            format_headline,
            print_explanation,
        )

        report = ExplanationReport.from_document(document, Dater.load(model, span), index)
        if html:
            from diachro_fast.reports.explanation_page import render_explanation_page

            write_atomically(html, render_explanation_page(report))
        if as_json:
            sys.stdout.buffer.write(encode_explanation_json(report))
        elif html:
            print(*format_headline(report), sep="\n")
        else:
            print_explanation(report)
    raise typer.Exit(ExitCode.FAILURE if document.has_unread_pages else ExitCode.SUCCESS)


def evaluate(
    corpus: CorpusArgument,
    model: ModelOption = None,
    years: YearsOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the figures as JSON.")] = False,
    threads: ThreadsOption = None,
    html: HtmlOption = None,
    overwrite: OverwriteOption = False,
    catalogue: CatalogueOption = None,
    key_column: CatalogueKeyOption = None,
    date_column: CatalogueDateOption = None,
) -> None:
    """Measure a model on texts of known year, or of known day."""
    from diachro_fast.evaluation import evaluate_corpus
    from diachro_fast.model.predict import Predictor
    from diachro_fast.readers.corpus import read_corpus
    from diachro_fast.reports.evaluation import print_evaluation, render_evaluation_page

    paths = list(map(str, corpus))
    if html:
        check_page_path(html, list_input_paths(paths, model, catalogue), overwrite)
    predictor = Predictor.load(model, parse_years(years))
    with open_catalogue(catalogue, key_column, date_column) as index:
        records = read_corpus(corpus, index.join_documents if index else None)
        evaluation = evaluate_corpus(predictor, records, threads or count_available_cpus())
    # If either output cannot be written, the other still is.
    try:
        if html:
            write_atomically(html, render_evaluation_page(evaluation, predictor, paths))
    finally:
        if as_json:
            print(json.dumps(evaluation.as_dict(), indent=2))
        else:
            print_evaluation(evaluation)


def info(
    model: ModelOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print it as JSON.")] = False,
) -> None:
    """Show a model's method, span, sources, terms of use and format version."""
    from diachro_fast.reports.model_info import describe_model, print_model_info

    model_info = describe_model(model)
    if as_json:
        sys.stdout.buffer.write(encode_json_lines([model_info]))
    else:
        _replace_unencodable_output()
        print_model_info(model_info)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"diachro-fast {VERSION}")
        raise typer.Exit


def parse_global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the release."),
    ] = False,
) -> None:
    """Declare the options that precede a command. Each is handled by its own callback."""


def check_page_path(path: Path, input_paths: Sequence[str], overwrite: bool) -> None:
    """Raise `OutputError` unless `path`, the value of `--html`, may be written.

    It may not be one of `input_paths`, nor a file below one of them other than an earlier page.
    """
    check_output_path(
        path, input_paths, overwrite=overwrite, option="--html", is_replaceable=is_generated_page
    )


def _replace_unencodable_output() -> None:
    """Print "?" for a character that the encoding of standard output lacks, instead of failing."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")


def _select_document(path: str, document_id: str | None, options: ReadOptions) -> Document:
    """Return the only document in `path`, or the only one with the id or location `document_id`."""
    matches: list[Document] = []
    first_names: list[str] = []
    for document in read_paths([path], options):
        if not isinstance(document, Document):
            continue
        if len(first_names) < _MAX_SUGGESTED_NAMES:
            first_names.append(document.name)
        is_file_error = document.error_status and document.name == path
        if is_file_error or document_id in (None, document.name, _get_location(document)):
            matches.append(document)
        if len(matches) == _MAX_SUGGESTED_NAMES:
            break
    if len(matches) == 1:
        return matches[0]
    names = abbreviate_list(first_names)
    if not first_names:
        reason = "holds no document"
    elif document_id is None:
        reason = f"holds several documents: choose one with --id, such as {names}"
    elif matches:
        locations = abbreviate_list(list(map(_get_location, matches)))
        reason = (
            f'has several documents called "{document_id}": '
            f"give --id a location, such as {locations}"
        )
    else:
        reason = f'has no document called "{document_id}": its ids are like {names}'
    raise DiachroError(escape_unprintable(f"{path} {reason}"))


def _get_location(document: Document) -> str:
    return document.path if document.row is None else f"{document.path}#{document.row}"
