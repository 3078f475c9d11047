"""A short config to start editing from."""

import json
import textwrap
from typing import Any

from elocute.config.idle import idle_keys
from elocute.config.keys import Entry
from elocute.config.marks import COMMON, SHAPE
from elocute.config.trees import unflatten
from elocute.run.recipes import recipes
from elocute.run.resolve.config import all_possible_keys, build_config
from elocute.run.resolve.drafting import draft_of
from elocute.runtime.errors import ElocuteError, suggestion

_WIDTH = 100
Choice = tuple[str, str]  # a key that chooses a kind, and one such kind


def _comment(text: str, indent: str) -> list[str]:
    start = f"{indent}# "
    return textwrap.wrap(
        " ".join(text.split()), _WIDTH, initial_indent=start, subsequent_indent=start
    )


def _lines(tree: dict[str, Any], indent: str, all_choices: list[Choice]) -> list[str]:
    lines = []
    for name, node in tree.items():
        if not indent:
            lines.append("")
        if isinstance(node, Entry):
            kinds = dict.fromkeys(kind for key, kind in all_choices if key == node.key)
            choices = f" One of {', '.join(kinds)}." if kinds else ""
            lines += _comment(f"{node.description}{choices}", indent)
            # Set in earnest, a size would be refused beside any model.init that has another.
            mark = "# " if node.effect == SHAPE else ""
            value = node.value if isinstance(node.value, str) else json.dumps(node.value)
            lines.append(f"{indent}{mark}{name}: {value}")
        else:
            inner = _lines(node, indent + "  ", all_choices)
            is_unset = all(line.lstrip().startswith("#") for line in inner)
            lines += [f"{indent}# {name}:" if is_unset else f"{indent}{name}:", *inner]
    return lines


def init(recipe: str) -> str:
    """A short, commented YAML config that extends a recipe, with the keys most often changed."""
    known = recipes()
    if recipe not in known:
        raise ElocuteError(
            f"there is no recipe {recipe}.{suggestion(recipe, known)} The recipes are: "
            f"{', '.join(known)}."
        )
    entries = build_config(draft_of(recipe)).entries()
    idle = idle_keys(entries)
    used = (x for x in entries if x.key not in idle and ".aux_heads." not in x.key)
    common = {entry.key: entry for entry in used if COMMON in entry.field.metadata}
    all_choices = [choice for possible in all_possible_keys() for choice in possible.choices]
    heading = [
        *_comment(known[recipe], ""),
        "# Fill in data.train, then run: elocute train THIS_FILE --out runs/mine",
        "# Paths are relative to this file. The manual's config reference has every other key.",
        f"extends: {recipe}",
    ]
    return "\n".join([*heading, *_lines(unflatten(common), "", all_choices), ""])
