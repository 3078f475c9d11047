"""The `elocute` command. Commands import what is heavy only when they run.

They do so within `importing()`, which keeps the garbage collector off those modules. Before that,
`arguments` checks each parameter by its name, with no torch. A command's process ends without
tearing its modules down, unless a plugin has run. `tests/test_start_up.py` lists what transcribing
must not import.
"""

import contextlib
import importlib
import io
import itertools
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from elocute import __version__
from elocute.cli import old_programs
from elocute.cli.decoding import DecodingCommand
from elocute.cli.help import write_commands
from elocute.cli.options import Command, ModelCommand
from elocute.config.plugins import has_run_plugins
from elocute.runtime.credentials import redact
from elocute.runtime.errors import exit_on_error
from elocute.runtime.lifetime import without_teardown
from elocute.runtime.machine import survive_save_requests

# Each is the function `command` of the module that is named after it.
COMMANDS = {
    "Transcribe": ["transcribe", "align"],
    "Prepare data": ["check", "label", "review", "synthesize", "lm"],
    "Train": ["train", "demo", "recipes", "init", "tune"],
    "Measure": ["eval", "compare", "info", "report"],
    "Deploy": ["export", "serve"],
    "Use a classifier or a text model": ["classify", "tag", "punctuate", "answer", "fill-mask"],
    "Manage files": ["convert", "cache", "schema"],
}
_CLASSES = dict.fromkeys(("classify", "tag", "punctuate", "answer", "fill-mask"), ModelCommand)
_CLASSES |= dict.fromkeys(
    ("transcribe", "eval", "label", "compare", "align", "serve"), DecodingCommand
)


class _Commands(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        jobs = COMMANDS | {old_programs.JOB: list(old_programs.DESCRIPTIONS)}
        write_commands(jobs, self.commands, formatter)

    def invoke(self, ctx: Any) -> Any:
        """A usage error quotes what was typed, which may be a URL with a password."""
        try:
            return super().invoke(ctx)
        except Exception as error:  # its class is click's or typer's, by typer's version
            if isinstance(message := getattr(error, "message", None), str):
                vars(error)["message"] = redact(message)
            raise


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None
)
for name in itertools.chain(*COMMANDS.values()):
    module = "evaluate" if name == "eval" else name.replace("-", "_")
    command = importlib.import_module(f"elocute.cli.{module}").command
    app.command(name, cls=_CLASSES.get(name, Command))(command)
for name, description in old_programs.DESCRIPTIONS.items():
    add = app.command(name, help=description, context_settings=old_programs.OWN_FLAGS)
    add(old_programs.command)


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
    """Adapt a speech recogniser to your recordings, or train a model. Try `elocute demo`."""
    if local_rank is not None:
        os.environ.setdefault("LOCAL_RANK", str(local_rank))


def main(arguments: list[str] | None = None) -> None:
    """Without `arguments`, it is the whole program, and takes the command line's."""
    survive_save_requests()
    # Its warnings about a lost connection come with C++ stacks. torch reads this on import.
    os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
    # The locale may lack a transcript's letters.
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")
    ending = contextlib.ExitStack()
    if arguments is None:
        # A plugin may have left a file open, which only the teardown would flush.
        ending.enter_context(without_teardown(lambda: not has_run_plugins()))
    with ending, exit_on_error():
        app(arguments, prog_name="elocute")
