"""The command line: it parses, calls and prints."""

import typer

from diachro_fast.cli.audit import audit
from diachro_fast.cli.dating import date, extract
from diachro_fast.cli.inspection import evaluate, explain, info, parse_global_options
from diachro_fast.cli.training import resources, train

app = typer.Typer(
    help="Tell when French texts were printed.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.command()(date)
app.command()(explain)
app.command()(audit)
app.command()(extract)
app.command()(train)
app.command()(evaluate)
app.command()(info)
app.callback()(parse_global_options)
app.add_typer(resources, name="resources")
