"""`--help` in users' words: commands by job, and no names of Python's types."""

import inspect
import re
from collections.abc import Mapping, Sequence
from typing import Any

_TYPE_NAME = re.compile(r" <(\w+)[^>]*>(\.\.\.)?")
_PLACEHOLDERS = {"int": "N", "float": "N", "path": "PATH"}


def _label(parameter: Any, typers_label: str) -> str:
    if parameter.param_type_name == "argument":
        return str(parameter.metavar or parameter.name.upper())
    return _TYPE_NAME.sub(lambda x: f" {_PLACEHOLDERS.get(x[1].lower(), 'NAME')}", typers_label)


def usage_of(parameters: Sequence[Any]) -> list[str]:
    return [*(_label(x, "") for x in parameters if x.param_type_name == "argument"), "[OPTIONS]"]


def write_parameters(parameters: Sequence[Any], context: Any, formatter: Any) -> None:
    for kind, title in (("argument", "Arguments"), ("option", "Options")):
        records = {x: x.get_help_record(context) for x in parameters if x.param_type_name == kind}
        if rows := [(_label(x, record[0]), record[1]) for x, record in records.items() if record]:
            with formatter.section(title):
                formatter.write_dl(rows)


def write_commands(
    jobs: Mapping[str, Sequence[str]], commands: Mapping[str, Any], formatter: Any
) -> None:
    """Each with the first paragraph of its help."""
    width = max(map(len, commands))
    for job, names in jobs.items():
        summaries = (inspect.cleandoc(commands[name].help).split("\n\n")[0] for name in names)
        with formatter.section(job):
            formatter.write_dl([(x.ljust(width), y) for x, y in zip(names, summaries, strict=True)])
