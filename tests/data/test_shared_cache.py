"""The cache touches only what it made, and shows it to nobody else."""

import os
import stat
from pathlib import Path

import numpy as np
import pytest

import elocute
from elocute.data.cache import eviction
from elocute.data.corpus.corpus import Corpus
from elocute.data.corpus.in_memory import as_corpus

KINDS = [*eviction.EVICTED, *eviction.KEPT]


def plant(folder, names):
    files = [folder / name for name in names]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(b"mine" * 5000)
        os.utime(file, (0, 0))
    return files


def files_in(folder):
    return {path for path in folder.rglob("*") if path.is_file() and path.name[0] != "."}


def fill(manifest):
    Corpus([manifest])
    as_corpus([{"audio": np.zeros(1600), "sample_rate": 16_000, "text": "private"}])


@pytest.mark.parametrize("is_cache_first", [False, True])
def test_the_users_files_are_neither_evicted_nor_cleared(
    manifest, tmp_path, monkeypatch, is_cache_first
):
    monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path))
    monkeypatch.setenv("ELOCUTE_CACHE_LIMIT", "1kB")
    names = [f"{kind}/{name}" for kind in KINDS for name in ("thesis.txt", "ab/notes")]
    if is_cache_first:
        elocute.cache()
    else:  # then even names like the cache's own are safe
        names += ["bytes", f"downloads/{'0123abcd' * 4}"]
    mine = plant(tmp_path, names)
    fill(manifest)
    assert elocute.cache()["bytes"]["downloads"] == 0
    assert len(files_in(tmp_path)) > len(mine) + 2
    elocute.cache(clear=True)
    assert files_in(tmp_path) == set(mine)
    assert {file.read_bytes() for file in mine} == {b"mine" * 5000}


def test_an_earlier_releases_cache_is_taken_over(tmp_path, monkeypatch):
    (tmp_path / "unfinished").mkdir()
    plant(tmp_path, [f"index/{'0123abcd' * 4}", "bytes"])
    monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path))
    assert elocute.cache()["bytes"]["index"] == 20_000
    assert stat.S_IMODE((tmp_path / "index").stat().st_mode) == 0o700


@pytest.mark.parametrize("variable", ["ELOCUTE_CACHE", "XDG_CACHE_HOME"])
def test_the_cache_is_private(manifest, tmp_path, monkeypatch, variable):
    monkeypatch.delenv("ELOCUTE_CACHE")
    monkeypatch.setenv(variable, str(tmp_path))
    (tmp_path / "elocute").mkdir(0o755)
    tmp_path.chmod(0o755)
    fill(manifest)
    root = Path(elocute.cache()["path"])
    assert [stat.S_IMODE(x.stat().st_mode) for x in (tmp_path, root)] == [0o755, 0o700]
    assert {stat.S_IMODE(x.stat().st_mode) for x in files_in(root / "index")} == {0o600}
