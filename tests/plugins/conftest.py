import re
import shutil
import sys
from pathlib import Path

import pytest

from elocute.config import plugins, registry
from tests.corpora import entries_of, write_manifest

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text()
FILES = dict(re.findall(r"```(?:python|yaml)\n# (\w+\.\w+)\n((?s:.*?))```", PAGE))


def forget_plugins():
    """As a new process would find things."""
    registry._registered.clear()
    plugins._loaded_files.clear()
    plugins.load_installed_plugins.cache_clear()


@pytest.fixture(autouse=True)
def workplace(tmp_path, manifest, monkeypatch):
    """The working directory, with the files that the page on extending shows or speaks of."""
    for name, text in FILES.items():
        (tmp_path / name).write_text(text)
    entries = entries_of(manifest)
    write_manifest(tmp_path / "train.jsonl", entries)
    shutil.copy(entries[0]["audio_filepath"], tmp_path / "clip.wav")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    yield tmp_path
    forget_plugins()
