"""YAML as people write it, with the line of every key kept for error messages."""

import re
from typing import Any

import yaml

from elocute.runtime.errors import ElocuteError, gist

MAX_CHARACTERS = 2**22
MAX_NODES = 100_000  # with aliases expanded
MAX_DEPTH = 30
# What precedes a line's value. Text pasted from a web page has no-break spaces there.
_LAYOUT = re.compile(r"^[ \xa0-]*([\w.]+:[ \xa0]*)?", re.MULTILINE)


class _Loader(yaml.SafeLoader):
    """Reads `1e-3` as a number, as YAML 1.2 does."""


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+.0123456789"),
)


class _WordsLoader(_Loader):
    """And `yes` and `off` as words, which may be labels. The schema's switches take them too."""


def _word_or_truth(loader: yaml.SafeLoader, node: Any) -> str | bool:
    return {"true": True, "false": False}.get(str(node.value).lower(), node.value)


_WordsLoader.add_constructor("tag:yaml.org,2002:bool", _word_or_truth)


def _key_lines(root: yaml.Node, source: str) -> dict[str, int]:
    lines: dict[str, int] = {}
    waiting = [(root, "", 0)]
    for _ in range(MAX_NODES):
        if not waiting:
            return lines
        node, prefix, depth = waiting.pop()
        if depth > MAX_DEPTH:
            break
        if isinstance(node, yaml.SequenceNode):
            waiting += [(item, f"{prefix}{i}.", depth + 1) for i, item in enumerate(node.value)]
        elif isinstance(node, yaml.MappingNode):
            for key, value in node.value:
                name = f"{prefix}{key.value}"
                line = key.start_mark.line + 1
                if name in lines and key.value != "<<":
                    raise ElocuteError(
                        f"{source}:{line}: {name} is set on line {lines[name]} too; keep one"
                    )
                lines[name] = line
                waiting.append((value, f"{name}.", depth + 1))
    raise RecursionError


def parse_yaml(text: str, source: str, yes_is_true: bool = False) -> tuple[Any, dict[str, int]]:
    """The value, and the line of each dotted key in it."""
    try:
        text = _LAYOUT.sub(lambda match: match[0].replace("\xa0", " "), text)
        loader = _Loader(text) if yes_is_true else _WordsLoader(text)
        root = loader.get_single_node()
        if root is None:
            return None, {}
        lines = _key_lines(root, source)
        return loader.construct_document(root), lines
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        hint = " (indent with spaces)" if "'\\t'" in str(error.problem) else ""
        raise ElocuteError(f"{source}:{line}: not valid YAML: {error.problem}{hint}") from None
    except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:  # from `!!int x`
        raise ElocuteError(f"{source}: not valid YAML: {gist(error)}") from None
    except RecursionError:
        raise ElocuteError(
            f"{source}: too large for a config (over {MAX_NODES:,} values or {MAX_DEPTH} levels)"
        ) from None
