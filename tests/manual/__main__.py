"""Rewrites the manual's generated pages: `make docs`."""

from tests.manual import DOCS, GENERATED

for name, render in GENERATED.items():
    (DOCS / name).write_text(render(), "utf-8")
