"""The `elocute` command. Commands import what is heavy only when they run."""

import sys
from typing import Annotated

import typer

from elocute import __version__
from elocute.cli import demo, evaluate, report, train, transcribe, tune
from elocute.errors import ElocuteError

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("demo")(demo.command)
app.command("train")(train.command)
app.command("eval")(evaluate.command)
app.command("transcribe")(transcribe.command)
app.command("report")(report.command)
app.command("tune")(tune.command)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"elocute {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
) -> None:
    """Train speech recognisers. Try `elocute demo`."""


def main(arguments: list[str] | None = None) -> None:
    try:
        app(arguments, prog_name="elocute")
    except ElocuteError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
    except OSError as error:
        where = f"{error.filename}: " if error.filename else ""
        print(f"error: {where}{error.strerror or error}", file=sys.stderr)
        sys.exit(1)
