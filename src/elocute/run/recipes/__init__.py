"""The named configs that ship with elocute."""

import itertools
from pathlib import Path

RECIPES = {path.stem: path for path in sorted(Path(__file__).resolve().parent.glob("*.yaml"))}


def recipes() -> dict[str, str]:
    """Each recipe's name, and what it is for."""
    descriptions = {}
    for name, path in RECIPES.items():
        lines = path.read_text(encoding="utf-8").splitlines()
        comment = itertools.takewhile(lambda line: line.startswith("#"), lines)
        descriptions[name] = " ".join(line.removeprefix("#").strip() for line in comment)
    return descriptions
