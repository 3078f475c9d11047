"""The schema as editors take it, with the shorthands that the loader allows."""

from typing import Any

from elocute.config.loading import ALIASES
from elocute.config.schema import Config


def _with_shorthands(node: Any) -> Any:
    """One item may stand for a list of it."""
    if isinstance(node, list):
        return list(map(_with_shorthands, node))
    if not isinstance(node, dict):
        return node
    node = {key: _with_shorthands(value) for key, value in node.items()}
    if node.get("type") == "array" and "items" in node and "default" in node:
        listed = {"type": node.pop("type"), "items": node.pop("items")}
        node["anyOf"] = [listed, listed["items"], {"type": "null"}]
    return node


def json_schema() -> dict[str, Any]:
    schema = Config.model_json_schema()
    schema["properties"]["extends"] = {
        "type": "array",
        "items": {"type": "string"},
        "default": [],
        "description": "Recipes or files whose settings this one starts from.",
    }
    for alias, key in ALIASES.items():
        described = {"description": f"Lingvo's name for {key}."}
        schema["$defs"]["TrainConfig"]["properties"][alias.removeprefix("train.")] = described
    return _with_shorthands(schema)
