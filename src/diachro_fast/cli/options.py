"""The arguments and options that several commands share, and their parsers."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from diachro_fast.errors import ClusterError, DiachroError, YearsError
from diachro_fast.pipeline.plan import Shard
from diachro_fast.pipeline.writers import OutputFormat
from diachro_fast.readers.document import Unit

if TYPE_CHECKING:
    from diachro_fast.audit.matching import CatalogueIndex

PathsArgument = Annotated[
    list[str],
    typer.Argument(metavar="PATH...", help="Files, folders, archives, or - for standard input."),
]
UnitOption = Annotated[Unit, typer.Option("--unit", case_sensitive=False, help="What one row is.")]
TextColumnOption = Annotated[
    str | None, typer.Option("--text-column", metavar="NAME", help="A table's column of texts.")
]
IdColumnOption = Annotated[
    str | None, typer.Option("--id-column", metavar="NAME", help="A table's column of ids.")
]
ModelOption = Annotated[
    Path | None,
    typer.Option("--model", metavar="DIR", help="A model's folder.", show_default="embedded"),
]
YearsOption = Annotated[
    str | None,
    typer.Option("--years", metavar="A:B", help="Answer only within these years, both included."),
]
ThreadsOption = Annotated[
    int | None,
    typer.Option(
        "--threads",
        metavar="N",
        min=1,
        max=1024,
        help="How many cores to work on.",
        show_default="all that the process may use",
    ),
]
OutputOption = Annotated[
    Path | None,
    typer.Option(
        "--output", "-o", metavar="FILE", help="Write the rows to a .csv, .jsonl or .parquet."
    ),
]
FormatOption = Annotated[
    OutputFormat | None,
    typer.Option(
        "--format",
        case_sensitive=False,
        help="How to write the rows.",
        show_default="FILE's extension; a table on a terminal; else csv",
    ),
]
OverwriteOption = Annotated[bool, typer.Option("--overwrite", help="Replace FILE if it exists.")]
SkippedOption = Annotated[
    Path | None,
    typer.Option(
        "--skipped", metavar="FILE", help="List the files that are not documents, and why, as CSV."
    ),
]
SchedulerOption = Annotated[
    str | None,
    typer.Option(
        "--scheduler", metavar="ADDRESS", help="Work on the Dask cluster of this scheduler."
    ),
]
CatalogueOption = Annotated[
    Path | None,
    typer.Option(
        "--catalogue",
        metavar="FILE",
        help="A CSV or xlsx file of dates, by id or path.",
        show_default="each document's own catalogue_date",
    ),
]
CatalogueKeyOption = Annotated[
    str | None,
    typer.Option("--catalogue-key", metavar="NAME", help="The catalogue's column of ids or paths."),
]
CatalogueDateOption = Annotated[
    str | None,
    typer.Option("--catalogue-date", metavar="NAME", help="The catalogue's column of dates."),
]


@contextmanager
def open_catalogue(
    path: Path | None, key_column: str | None, date_column: str | None
) -> Iterator[CatalogueIndex | None]:
    """Yield a temporary index of the catalogue at `path`, or None if `path` is None.

    Raises:
        DiachroError: If a column is named without a catalogue, or the catalogue cannot be used.
    """
    if path is None:
        if key_column or date_column:
            raise DiachroError("--catalogue-key and --catalogue-date need --catalogue")
        yield None
        return
    from tempfile import TemporaryDirectory

    from diachro_fast.audit.matching import CatalogueIndex

    with TemporaryDirectory(prefix="diachro-catalogue-") as directory:
        yield CatalogueIndex.from_catalogue(path, key_column, date_column, Path(directory))


def parse_years(text: str | None) -> tuple[int, int] | None:
    """Return the first and last year of `--years A:B`, or None if `text` is None.

    Raises:
        YearsError: If `text` is not two years in ascending order.
    """
    if text is None:
        return None
    match = re.fullmatch(r"\s*([0-9]{1,4})\s*[:–-]\s*([0-9]{1,4})\s*", text)
    if match is None:
        raise YearsError(f'--years takes two years, such as 1801:1944, not "{text}"')
    first_year, last_year = int(match[1]), int(match[2])
    if first_year > last_year:
        raise YearsError(
            f"the years {first_year}:{last_year} run backwards: put the earlier one first"
        )
    return first_year, last_year


def parse_shard(text: str | None) -> Shard | None:
    """Return the shard of `--shard I/N`, or None if `text` is None.

    Raises:
        ClusterError: If `text` is not two integers with 1 <= I <= N.
    """
    if text is None:
        return None
    match = re.fullmatch(r"\s*([0-9]{1,9})\s*/\s*0*([1-9][0-9]{0,8})\s*", text)
    if match is None:
        raise ClusterError(f'--shard takes I/N, such as 3/16 for the third of 16, not "{text}"')
    shard = Shard(int(match[1]), int(match[2]))
    if not 1 <= shard.number <= shard.total:
        raise ClusterError(
            f"there is no shard {shard}: they count from 1, and the rows are complete only with "
            f"all of 1/{shard.total} to {shard.total}/{shard.total} (--array=1-{shard.total})"
        )
    return shard
