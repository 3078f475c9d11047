"""The `elocute` command. Commands import what is heavy only when they run."""

import io
import sys
from typing import Annotated, NoReturn

import typer

from elocute import __version__
from elocute.cli import (
    align,
    check,
    classify,
    convert,
    demo,
    evaluate,
    export,
    fill_mask,
    old_programs,
    report,
    train,
    transcribe,
    tune,
)
from elocute.errors import ElocuteError, is_out_of_memory

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("demo")(demo.command)
app.command("train")(train.command)
app.command("eval")(evaluate.command)
app.command("transcribe")(transcribe.command)
app.command("classify")(classify.command)
app.command("fill-mask")(fill_mask.command)
app.command("export")(export.command)
app.command("check")(check.command)
app.command("align")(align.command)
app.command("convert")(convert.command)
app.command("report")(report.command)
app.command("tune")(tune.command)
app.command("mlperf-rnnt", context_settings=old_programs.OWN_FLAGS)(old_programs.mlperf_rnnt)
app.command("tfasr", context_settings=old_programs.OWN_FLAGS)(old_programs.tfasr)
app.command("ernie", context_settings=old_programs.OWN_FLAGS)(old_programs.ernie)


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
    """Train speech and language models. Try `elocute demo`."""


def _fail(message: str) -> NoReturn:
    print(f"error: {message}", file=sys.stderr)
    sys.exit(1)


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(
            errors="backslashreplace"
        )  # the locale may lack a transcript's letters
    try:
        app(arguments, prog_name="elocute")
    except ElocuteError as error:
        _fail(str(error))
    except OSError as error:
        _fail((f"{error.filename}: " if error.filename else "") + str(error.strerror or error))
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _fail("out of memory; cut long recordings into utterances, or raise train.micro_batches")
