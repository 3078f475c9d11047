"""What each key means, from the docstring under its field.

pydantic can read these as it makes each class, but that would slow every command's start.
"""

import ast
import functools
import inspect
import itertools
import textwrap

from pydantic import BaseModel


@functools.cache
def _docstrings(kind: type) -> dict[str, str]:
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(kind))).body
    except (OSError, TypeError, SyntaxError):  # it was not made by a class statement in a file
        return {}
    docstrings = {}
    for pair in itertools.pairwise(ast.iter_child_nodes(definition)):
        match pair:
            case ast.AnnAssign(target=ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                docstrings[name] = text
    return docstrings


def description_of(section_type: type[BaseModel], name: str) -> str:
    """On one line. It is empty if there is none."""
    own_types = itertools.takewhile(lambda x: x is not BaseModel, section_type.__mro__)
    docstrings = filter(None, (_docstrings(kind).get(name) for kind in own_types))
    return " ".join((section_type.model_fields[name].description or next(docstrings, "")).split())
