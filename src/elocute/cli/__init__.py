"""The `elocute` command. Commands import what is heavy only when they run."""

import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from elocute import __version__
from elocute.cli import (
    align,
    answer,
    cache,
    check,
    classify,
    compare,
    convert,
    demo,
    evaluate,
    export,
    fill_mask,
    info,
    init,
    label,
    lm,
    old_programs,
    punctuate,
    recipes,
    report,
    schema,
    tag,
    train,
    transcribe,
    tune,
)
from elocute.cli.decoding import DecodingCommand
from elocute.runtime.credentials import redacted
from elocute.runtime.errors import exiting_on_error
from elocute.runtime.machine import survive_save_requests


class _Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """A usage error quotes what was typed, which may be a URL with a password."""
        try:
            return super().invoke(ctx)
        except Exception as error:  # its class is click's or typer's, by typer's version
            if isinstance(message := getattr(error, "message", None), str):
                vars(error)["message"] = redacted(message)
            raise


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
app.command("demo")(demo.command)
app.command("recipes")(recipes.command)
app.command("init")(init.command)
app.command("train")(train.command)
app.command("info")(info.command)
app.command("eval", cls=DecodingCommand)(evaluate.command)
app.command("compare", cls=DecodingCommand)(compare.command)
app.command("transcribe", cls=DecodingCommand)(transcribe.command)
app.command("classify")(classify.command)
app.command("tag")(tag.command)
app.command("punctuate")(punctuate.command)
app.command("answer")(answer.command)
app.command("fill-mask")(fill_mask.command)
app.command("export")(export.command)
app.command("check")(check.command)
app.command("cache")(cache.command)
app.command("align", cls=DecodingCommand)(align.command)
app.command("label", cls=DecodingCommand)(label.command)
app.command("lm")(lm.command)
app.command("convert")(convert.command)
app.command("report")(report.command)
app.command("schema")(schema.command)
app.command("tune")(tune.command)
for name, description in old_programs.DESCRIPTIONS.items():
    app.command(name, help=description, context_settings=old_programs.OWN_FLAGS)(
        old_programs.command
    )


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"elocute {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")
    ] = False,
    # torch.distributed.launch puts it before the command.
    local_rank: Annotated[
        int | None, typer.Option("--local-rank", "--local_rank", hidden=True)
    ] = None,
) -> None:
    """Train speech and language models. Try `elocute demo`."""
    if local_rank is not None:
        os.environ.setdefault("LOCAL_RANK", str(local_rank))


def main(arguments: list[str] | None = None) -> None:
    survive_save_requests()
    # Its warnings about a lost connection come with C++ stacks. torch reads this on import.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    # The locale may lack a transcript's letters.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    with exiting_on_error():
        app(arguments, prog_name="elocute")
