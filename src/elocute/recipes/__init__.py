"""The named configs that ship with elocute."""

from pathlib import Path

RECIPES = {path.stem: path for path in sorted(Path(__file__).resolve().parent.glob("*.yaml"))}
