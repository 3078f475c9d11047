"""The config's keys as a JSON schema, for editors."""

import pkgutil
from typing import Annotated, Any

from pydantic import TypeAdapter
from pydantic_core import to_jsonable_python

from elocute.config.components import FOREIGN_KEYS
from elocute.config.keys import PossibleKey, named_sections_of
from elocute.run.resolve.config import all_possible_keys
from elocute.run.resolve.task_configs import ENGINE_KEYS

Schema = dict[str, Any]
_EXTENDS = {
    "anyOf": [{"type": "string"}, {"type": "array", "items": {"type": "string"}}],
    "description": "Recipes or files whose settings this one starts from.",
}


def _section() -> Schema:
    return {"type": "object", "properties": {}, "additionalProperties": False}


def _place(root: Schema, key: str) -> Schema:
    """The schema of a key, with the sections on the way to it made as they are needed."""
    node = root
    for name in key.split("."):
        if "properties" not in node:
            node.update(_section() | node)
        node = node["properties"].setdefault(name, {})
    return node


def _types(possible: PossibleKey, definitions: Schema) -> list[Schema]:
    if kinds := [kind for key, kind in possible.choices if key == possible.key]:
        return [{"const": kinds[0]}]
    field = possible.field
    annotation = Annotated[field.annotation, *field.metadata, None]  # type: ignore[name-defined]
    schema = TypeAdapter(annotation).json_schema()
    definitions |= schema.pop("$defs", {})
    if schema.get("type") == "array" and "items" in schema:  # one item may stand for a list of it
        return [schema, schema["items"], {"type": "null"}]
    return [schema]


def schema() -> Schema:
    """The JSON schema of a config file. It has the keys of every kind of component, since a file
    that extends a recipe need not say which kinds it uses.
    """
    root = _section()
    definitions: Schema = {}
    named = []
    for possible in all_possible_keys():
        node = _place(root, possible.key)
        node.setdefault("description", possible.description)
        if named_sections_of(possible.field):
            node.update(_section() | node | {"type": ["object", "array", "string", "null"]})
            named.append(possible.key)
            continue
        if not possible.field.is_required():
            node.setdefault("default", to_jsonable_python(possible.field.get_default()))
        allowed = node.setdefault("anyOf", [])
        allowed += [x for x in _types(possible, definitions) if x not in allowed]
        for key, _ in possible.choices:  # `head: ctc` is short for `head: {kind: ctc}`
            if "." in key:
                _place(root, key.rpartition(".")[0])["type"] = ["object", "string"]
    for key in named:  # null takes away one that a recipe has
        for section in _place(root, key)["properties"].values():
            section["type"] = ["object", "null"]
    for theirs, ours in pkgutil.resolve_name(FOREIGN_KEYS).OUR_KEYS.items():
        _place(root, theirs)["description"] = f"Another name for {ours}."
    _add_tasks(root)
    root["properties"]["extends"] = _EXTENDS
    root["properties"]["version"] = {"type": "integer", "description": "Of a run's own config."}
    return root | {"$defs": definitions}


def _add_tasks(root: Schema) -> None:
    """A task of several may have any key of the top level's task."""
    tasks = root["properties"]["tasks"]
    task = tasks["properties"].pop("*")
    for name in root["properties"].keys() - {*ENGINE_KEYS, "tasks"}:
        task["properties"][name] = {"$ref": f"#/properties/{name}"}
    task["properties"] = dict(sorted(task["properties"].items()))
    tasks["additionalProperties"] = task
