"""The flags of the commands that decode speech, made from the fields of `DecodeRequest`."""

import functools
import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Context, Option
from typer.core import TyperCommand

from elocute.cli import options
from elocute.io.outputs import already_read
from elocute.io.text import read_lines

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from elocute.speech.search.options import DecodeOptions

_Flag = tuple[Any, Any]  # a parameter's annotation, and its default
_MODEL_FLAGS: dict[str, _Flag] = {
    "checkpoint": (options.Checkpoint, "last"),
    "average": (options.Average, 1),
    "task": (options.TaskName, None),
    "device": (options.Device, "auto"),
    "precision": (options.Precision, "auto"),
    "plugins": (options.Plugins, None),
}


def _flags_of(name: str, field: "FieldInfo") -> dict[str, _Flag]:
    """A list has two flags: its singular may be repeated, and its plural names a file."""
    from elocute.speech.search.options import Metavar

    flag = "--" + name.replace("_", "-")
    text = " ".join(str(field.description).replace("`", "").split())
    if field.annotation == list[str]:
        one = Option(flag.removesuffix("s"), metavar="TEXT", help=f"{text} May be repeated.")
        file = Option(flag, metavar="FILE", help="The same, one to a line.")
        return {
            name.removesuffix("s"): (Annotated[list[str] | None, one], None),
            name: (Annotated[Path | None, file], None),
        }
    if field.annotation is bool:
        names = f"{flag}/--no-{flag[2:]}" if field.default else flag
        return {name: (Annotated[bool | None, Option(names, help=text)], None)}
    # The value stays text, for the field to convert and to check.
    named = (mark.name for mark in field.metadata if isinstance(mark, Metavar))
    metavar = next(named, "TEXT" if field.annotation in (str, str | None) else "N")
    return {name: (Annotated[str | None, Option(flag, metavar=metavar, help=text)], None)}


@functools.cache
def _shared_parameters() -> list[Any]:
    """typer makes them from a function's signature."""
    from elocute.speech.search.options import DecodeRequest

    flags: dict[str, _Flag] = {}
    for name, field in DecodeRequest.model_fields.items():
        flags |= _flags_of(name, field)

    def command() -> None: ...

    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, (kind, default) in (flags | _MODEL_FLAGS).items()
    ]
    vars(command)["__signature__"] = inspect.Signature(parameters)
    app = typer.Typer(add_completion=False)
    app.command()(command)
    return typer.main.get_command(app).params


class DecodingCommand(TyperCommand):
    """Has the shared flags too. They are made when it is run, so `elocute --help` stays quick."""

    def get_params(self, ctx: Any) -> list[Any]:
        *own, help_flag = super().get_params(ctx)
        return [*own, *_shared_parameters(), help_flag]

    def invoke(self, ctx: Any) -> Any:
        """The command reads the shared flags with `options_of` and `model_of`."""
        return ctx.invoke(self.callback, **{x.name: ctx.params[x.name] for x in self.params})


def lines_in(context: Context, file: str | Path) -> list[str]:
    context.with_resource(already_read([Path(file)]))
    return [line for _, line in read_lines(Path(file)) if line.strip()]


def options_of(context: Context) -> "DecodeOptions":
    """The decoding options that were given."""
    from elocute.speech.search.options import DecodeRequest, check_options

    given = {}
    for name, field in DecodeRequest.model_fields.items():
        value = context.params[name]
        if field.annotation == list[str]:
            repeated = context.params[name.removesuffix("s")] or ()
            value = [*repeated, *(lines_in(context, value) if value else ())] or None
        given[name] = None if value is False and field.default is False else value
    return check_options(given)
