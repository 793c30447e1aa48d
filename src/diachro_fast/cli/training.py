"""The `train` command, and the `resources` commands that build the tables it reads."""

import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Annotated, Literal

import typer

from diachro_fast.cli.options import (
    CatalogueDateOption,
    CatalogueKeyOption,
    CatalogueOption,
    ThreadsOption,
    open_catalogue,
    parse_years,
)
from diachro_fast.runtime import count_available_cpus

CorpusArgument = Annotated[
    list[Path],
    typer.Argument(
        metavar="CORPUS...",
        help="Tables, or folders of tables, with text, year and, optionally, group and date.",
    ),
]

# The spans used in the paper.
DEFAULT_COUNT_YEARS = "1700:2008"
DEFAULT_BIRTH_YEARS = "1781:1944"

resources = typer.Typer(help="Build the tables that train --resources reads.", no_args_is_help=True)

OutputOption = Annotated[Path, typer.Option(metavar="DIR", help="The folder of resources.")]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace an earlier table.")]


def train(
    corpus: CorpusArgument,
    output: Annotated[Path, typer.Option(metavar="DIR", help="The new model's folder.")],
    method: Annotated[str, typer.Option(metavar="NAME", help="What to train.")] = "fused",
    resources: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR",
            help="A folder of tables, such as people.tsv.",
            show_default="the embedded model's",
        ),
    ] = None,
    years: Annotated[
        str | None,
        typer.Option(metavar="A:B", help="The years to learn.", show_default="the corpus's span"),
    ] = None,
    terms: Annotated[
        Literal["grams", "words", "word-pairs", "lemmas", "lemma-pairs"] | None,
        typer.Option(help="What the cosine counts.", show_default="grams; words with --counts"),
    ] = None,
    counts: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE", help="Yearly n-gram counts for the cosine's profiles. Repeatable."
        ),
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The same seed gives the same model.")] = 0,
    threads: ThreadsOption = None,
    catalogue: CatalogueOption = None,
    key_column: CatalogueKeyOption = None,
    date_column: CatalogueDateOption = None,
) -> None:
    """Train a model on texts of known year."""
    from diachro_fast.model.persistence import check_model_destination, save_model
    from diachro_fast.readers.corpus import read_corpus
    from diachro_fast.training import TrainingOptionError, train_model, validate_options
    from diachro_fast.training.config import TrainingConfig
    from diachro_fast.training.corpus import Corpus
    from diachro_fast.training.resources import load_tables

    try:
        validate_options(method, terms, has_counts=bool(counts))
    except TrainingOptionError as error:
        raise typer.BadParameter(str(error), param_hint=f"--{error.option}") from error
    year_range = parse_years(years)
    check_model_destination(output)
    warnings: list[str] = []
    with _display_progress() as on_progress:
        on_progress("Reading the resources and the corpus", 0)
        tables = load_tables(resources)
        with open_catalogue(catalogue, key_column, date_column) as index:
            records = read_corpus(corpus, index.join_documents if index else None)
            in_span, out_of_span = Corpus.partition_records(records, year_range)
        config = TrainingConfig(
            in_span,
            tables,
            seed=seed,
            thread_count=threads or count_available_cpus(),
            on_progress=on_progress,
            on_warning=warnings.append,
            term_kind=terms,
            count_paths=counts or (),
            out_of_span_corpus=out_of_span,
        )
        model = train_model(method, config)
    save_model(model, output)
    for warning in warnings:
        print(f"Note: {warning}", file=sys.stderr)
    summary = f"{len(in_span):,} texts of {model.first_year}-{model.last_year}"
    print(f"Trained {method} on {summary}: {output}", file=sys.stderr)


@contextmanager
def _display_progress() -> Iterator[Callable[[str, float], None]]:
    """Yield a callback that updates a progress bar on a terminal, and otherwise prints a line."""
    from rich.console import Console
    from rich.progress import Progress, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (*Progress.get_default_columns()[:-1], TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True) as progress:
        task_id = progress.add_task("", total=1)

        def report_progress(stage: str, fraction: float) -> None:
            progress.update(task_id, description=stage, completed=fraction)
            if not console.is_terminal:
                print(f"{fraction:4.0%} {stage}", file=sys.stderr, flush=True)

        yield report_progress


@resources.command("lexicon")
def build_lexicon(
    sources: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE...", help="Google Books 1-gram files, or tables of word, year and count."
        ),
    ],
    output: OutputOption,
    corpus: Annotated[
        bool, typer.Option("--corpus", help="The files are dated texts, as train takes them.")
    ] = False,
    years: Annotated[
        str | None,
        typer.Option(
            metavar="A:B",
            help="The years to count.",
            show_default=f"{DEFAULT_COUNT_YEARS}; a corpus's own",
        ),
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Find neologisms and archaisms, and write lexicon.tsv."""
    from diachro_fast.readers.corpus import read_corpus
    from diachro_fast.training.corpus import Corpus
    from diachro_fast.training.lexicon import derive_lexicon, derive_lexicon_from_counts
    from diachro_fast.training.ngram_counts import read_counts
    from diachro_fast.training.resources import SKETCH_FILE, prepare_output, write_lexicon

    path, span = output / "lexicon.tsv", _parse_span(years or DEFAULT_COUNT_YEARS)
    prepare_output(path, sources, overwrite=overwrite)
    # The sketch belongs to the lexicon, and is always replaced or deleted with it.
    prepare_output(output / SKETCH_FILE, sources, overwrite=True)
    if corpus:
        lexicon = derive_lexicon(Corpus.from_records(read_corpus(sources), parse_years(years)))
    else:
        lexicon = derive_lexicon_from_counts(read_counts(sources, span), span, output)
    write_lexicon(lexicon, path)
    neologism_count, archaism_count = (lexicon.appears > 0).sum(), (lexicon.disappears > 0).sum()
    summary = f"{neologism_count:,} neologisms and {archaism_count:,} archaisms"
    print(f"Found {summary}: {path}", file=sys.stderr)


@resources.command("people")
def build_people(
    context: typer.Context,
    source: Annotated[
        str,
        typer.Argument(
            metavar="SOURCE",
            help="wikidata, wikipedia, or a table with the columns name and birth.",
        ),
    ],
    output: OutputOption,
    contact: Annotated[
        str | None,
        typer.Option(metavar="EMAIL", help="Your e-mail or URL, which Wikimedia requires."),
    ] = None,
    years: Annotated[
        str | None,
        typer.Option(
            metavar="A:B",
            help="The years of birth.",
            show_default=f"{DEFAULT_BIRTH_YEARS}; all of a table",
        ),
    ] = None,
    endpoint: Annotated[
        str | None, typer.Option(metavar="URL", help="Another address for the service.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """List people with their years of birth, and write people.tsv."""
    from diachro_fast.training import wikimedia
    from diachro_fast.training.resources import Person, prepare_output, read_persons, write_people

    path, service = output / "people.tsv", source.lower()
    is_service = service in wikimedia.ENDPOINTS
    span = _parse_span(years or (DEFAULT_BIRTH_YEARS if is_service else "1:9999"))
    if is_service and not (contact and contact.isascii() and contact.isprintable()):
        message = "Wikimedia requires an e-mail address or a URL, in ASCII, at which to reach you"
        raise typer.BadParameter(message, param_hint="--contact")
    prepare_output(path, [] if is_service else [Path(source)], overwrite=overwrite)

    def download_persons(client: wikimedia.WikimediaClient) -> Iterator[Person]:
        for year in span:
            print(f"Requesting the births of {year} from {service}", file=sys.stderr)
            if service == "wikidata":
                yield from wikimedia.fetch_wikidata_births(client, year)
            else:
                yield from wikimedia.fetch_wikipedia_births(client, year)

    if is_service:
        url, cache_directory = (
            endpoint or wikimedia.ENDPOINTS[service],
            output / f".{service}-answers",
        )
        config = context.obj or wikimedia.ClientConfig()
        client = wikimedia.WikimediaClient(url, contact or "", cache_directory, config)
        with closing(client):
            row_count = write_people(download_persons(client), path)
        shutil.rmtree(cache_directory, ignore_errors=True)
    else:
        persons = (person for person in read_persons(Path(source)) if person.birth in span)
        row_count = write_people(persons, path)
    print(f"Listed {row_count:,} people: {path}", file=sys.stderr)


def _parse_span(years: str) -> range:
    first_year, last_year = parse_years(years) or (0, 0)
    return range(first_year, last_year + 1)
