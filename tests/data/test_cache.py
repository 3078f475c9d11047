"""Damage to any kind of cache entry costs time, and changes no result."""

import gzip
import os
import shutil

import numpy as np
import psutil
import pytest

import elocute
from elocute.data.audio.contents import DEFLATED, contents_of
from elocute.data.corpus.in_memory import as_corpus
from tests.corpora import SMALL_BERT
from tests.engine.toy import final_files


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def zero(path, start, end):
    """The span is given in fractions of the file."""
    data = bytearray(path.read_bytes())
    span = slice(int(start * len(data)), int(end * len(data)))
    data[span] = bytes(len(data[span]))
    path.write_bytes(data)


def files_in(folder):
    return {path: path.read_bytes() for path in folder.glob("*/**/*") if path.is_file()}


@pytest.mark.parametrize("span", [(0.3, 0.5), (0, 0.01), (0, 1)])
def test_features(tmp_path, settings, cache, span, capsys):
    arguments = "conformer-tiny", *settings, "data.cache=true"
    expected = final_files(elocute.train(*arguments, out=tmp_path / "first"))
    sound = files_in(cache)
    for path in sound:
        zero(path, *span)
    assert final_files(elocute.train(*arguments, out=tmp_path / "second")) == expected
    assert "is damaged, and is made anew" in capsys.readouterr().err
    assert files_in(cache) == sound


@pytest.mark.parametrize("span", [(0, 0.5), (0.9, 0.95), (0.99, 1)])
def test_tokens(tmp_path, text_file, cache, span):
    arguments = "bert-tiny", f"data.train={text_file}", *SMALL_BERT, "train.max_steps=4"
    expected = final_files(elocute.train(*arguments, out=tmp_path / "first"))
    (path,) = sound = files_in(cache)
    zero(path, *span)
    assert final_files(elocute.train(*arguments, out=tmp_path / "second")) == expected
    assert files_in(cache) == sound


def test_the_cache_may_be_deleted_during_a_run(tmp_path, text_file, cache):
    class Deleting(elocute.Callback):
        def on_step(self, state, values):
            shutil.rmtree(cache)

    arguments = "bert-tiny", f"data.train={text_file}", *SMALL_BERT, "train.max_steps=3"
    expected = final_files(elocute.train(*arguments, out=tmp_path / "first"))
    run = elocute.train(*arguments, out=tmp_path / "second", callbacks=[Deleting()])
    assert final_files(run) == expected


def test_examples_from_memory(cache):
    examples = [{"audio": (np.linspace(-1, 1, 4000), 16_000), "text": "do"}]
    manifest = as_corpus(examples)
    sound = files_in(cache)
    for path in sound:
        zero(path, 0.4, 0.6)
        assert as_corpus(examples) == manifest
        assert files_in(cache) == sound


@pytest.mark.parametrize("damage", ["zeros", "cut", "emptied", "deleted"])
def test_unpacked_shards(tmp_path, cache, damage):
    data = os.urandom(200_000)
    (tmp_path / "a.gz").write_bytes(gzip.compress(data))
    contents = contents_of(str(tmp_path / "a.gz"), DEFLATED)
    draw = np.random.default_rng(0).integers
    for start, size in [(0, 2**15), (2**15, 0), (199_999, 9), *draw(0, 150_000, (20, 2)).tolist()]:
        assert contents.read(start, size) == data[start : start + size]
    (path,) = files_in(cache)
    zero(path, 0.4, 0.6) if damage == "zeros" else os.truncate(path, 70_000 * (damage == "cut"))
    if damage == "deleted":
        path.unlink()
    assert contents.read(50_000, 100_000) == data[50_000:150_000]


def test_a_text_corpus_holds_no_descriptor_for_each_file(tmp_path, text_file):
    class Counting(elocute.Callback):
        def on_step(self, state, values):
            self.descriptors = psutil.Process().num_fds()

    (tmp_path / "texts").mkdir()
    for index in range(60):
        (tmp_path / f"texts/{index}.txt").write_text(text_file.read_text()[index:][:400])
    before = psutil.Process().num_fds()
    settings = f"data.train={tmp_path / 'texts'}", *SMALL_BERT, "train.max_steps=1"
    elocute.train("bert-tiny", *settings, out=tmp_path / "run", callbacks=[seen := Counting()])
    assert seen.descriptors < before + 10
