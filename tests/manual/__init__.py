"""The pages of the manual that are generated from the code."""

from pathlib import Path

from tests.manual import api_reference, commands_reference, config_reference, formats_reference

DOCS = Path(__file__).parents[2] / "docs"
GENERATED = {
    "commands.md": commands_reference.render,
    "config.md": config_reference.render,
    "formats.md": formats_reference.render,
    "api.md": api_reference.render,
}
