"""The manual's notebook, in a real kernel, on a small Whisper with random weights."""

import re

import nbclient
import nbformat
import pytest

from tests.corpora import entries_of, write_manifest
from tests.manual import DOCS


@pytest.mark.thorough
def test_the_notebook_runs_to_its_end(whisper, manifest, tmp_path):
    write_manifest(tmp_path / "train.jsonl", entries_of(manifest)[4:])
    write_manifest(tmp_path / "test.jsonl", entries_of(manifest)[:4])
    notebook = nbformat.read(DOCS / "guides/adapt.ipynb", as_version=4)
    settings, *others = (cell for cell in notebook.cells if cell.cell_type == "code")
    settings.source += f"\nMODEL, LENGTH = {str(whisper)!r}, 'train.max_steps=2'"
    nbclient.execute(notebook, cwd=tmp_path)
    printed = "".join(output.get("text", "") for cell in others for output in cell.outputs)
    assert re.search(r"WER [\d.]+% before and [\d.]+% after", printed)
    assert (tmp_path / "exports/adapted/model.safetensors").exists()
