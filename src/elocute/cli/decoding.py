"""The flags of the commands that decode speech, made from the fields of `DecodeRequest`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from elocute.cli import options
from elocute.io.outputs import already_read
from elocute.io.text import read_lines

if TYPE_CHECKING:
    from pydantic.fields import FieldInfo

    from elocute.speech.search.options import DecodeOptions


def _flags_of(name: str, field: "FieldInfo") -> options.Flags:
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


class DecodingCommand(options.ModelCommand):
    """Also has the decoding options, which `options_of` reads."""

    def shared_flags(self) -> options.Flags:
        from elocute.speech.search.options import DecodeRequest

        flags: options.Flags = {}
        for name, field in DecodeRequest.model_fields.items():
            flags |= _flags_of(name, field)
        return flags | {"precision": (options.Precision, "auto")} | super().shared_flags()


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
