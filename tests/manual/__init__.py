"""The pages of the manual that are generated from the code."""

from pathlib import Path

from tests.manual import api_reference, config_reference

DOCS = Path(__file__).parents[2] / "docs"
GENERATED = {"config.md": config_reference.render, "api.md": api_reference.render}
