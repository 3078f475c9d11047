"""The index is built once, from headers, and again when its sources change."""

import json
import os
import shutil

import numpy as np
import psutil
import pytest
import soundfile

import elocute
from elocute.data.audio import reading as audio
from elocute.data.cache import eviction
from elocute.data.cache.folder import cache_path
from elocute.data.cache.paged import PagedEntry
from elocute.data.config import AudioDataConfig
from elocute.data.corpus import corpus
from elocute.data.corpus.corpus import Corpus, read_corpora
from elocute.data.corpus.index import building, parts
from elocute.data.corpus.index.building import shared_through
from elocute.data.corpus.readers import manifests
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.runtime import workers
from elocute.runtime.errors import ElocuteError
from tests.corpora import SMALL_MODEL, entries_of, write_manifest, write_shards
from tests.engine.toy import final_files


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def probed(monkeypatch, one_core):
    paths = []
    probe = audio.probe
    monkeypatch.setattr(audio, "probe", lambda path, *x: paths.append(path) or probe(path, *x))
    return paths


def listed(path):
    found = Corpus([path])
    return [
        (x.text, round(float(seconds), 2)) for x, seconds in zip(found, found.seconds, strict=True)
    ]


def clip(path, seconds):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, np.zeros(seconds * 8000), 8000)


def test_a_second_start_opens_no_recording(manifest, probed):
    assert listed(manifest) == listed(manifest)
    assert len(probed) == 42


def test_each_kind_of_change_is_seen(tmp_path):
    folder = tmp_path / "c"
    clip(folder / "a.wav", 1)
    manifest = write_manifest(tmp_path / "m.jsonl", [{"audio": "c/a.wav", "text": "do"}])
    (folder / "a.txt").write_text("do")
    assert listed(manifest) == listed(folder) == [("do", 1)]
    manifest.write_text(manifest.read_text().replace("do", "re"))
    (folder / "a.txt").write_text("re")
    assert listed(manifest) == listed(folder) == [("re", 1)]
    clip(folder / "a.wav", 2)
    assert listed(manifest) == listed(folder) == [("re", 2)]
    clip(folder / "sub/b.wav", 1)
    (folder / "sub/b.txt").write_text("mi")
    assert listed(folder) == [("re", 2), ("mi", 1)]
    (folder / "a.wav").unlink()
    with pytest.raises(ElocuteError, match="no audio file"):
        listed(manifest)
    clip(folder / "a.wav", 3)
    assert listed(manifest) == [("re", 3)]


def test_paths_from_the_working_directory_follow_it(tmp_path, monkeypatch):
    manifest = write_manifest(tmp_path / "m.jsonl", [{"audio": "a.wav", "text": "do"}])
    for seconds in (1, 2):
        clip(tmp_path / f"{seconds}/a.wav", seconds)
        monkeypatch.chdir(tmp_path / f"{seconds}")
        assert listed(manifest) == [("do", seconds)]


def test_parts_read_side_by_side_give_the_same_index(manifest, tmp_path, monkeypatch):
    entries = [entry | {"duration": 7} for entry in entries_of(manifest)]
    config = AudioDataConfig(open_first=13)
    whole = Corpus([write_manifest(tmp_path / "a.jsonl", entries)], config)
    monkeypatch.setattr(manifests, "PART_ENTRIES", 5)
    monkeypatch.setattr(corpus, "_MANY_EXAMPLES", 8)
    parted = Corpus([write_manifest(tmp_path / "b.jsonl", entries)], config)
    assert [x[:2] for x in parted] == [x[:2] for x in whole]
    assert (parted.seconds == 7).tolist() == [False] * 13 + [True] * 29
    assert parted.fingerprint() == whole.fingerprint()


def test_indexing_goes_on_after_a_kill_and_a_new_shard_costs_only_itself(
    manifest, tmp_path, probed, monkeypatch
):
    shards = write_shards(manifest, tmp_path / "s", 6)
    (shards / "s-05.tar").rename(tmp_path / "s-05.tar")

    def dying(part):
        if len(probed) == 21:
            raise KeyboardInterrupt
        return parts.index_part(part)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(building, "index_part", dying)
        Corpus([shards])
    assert (len(Corpus([shards])), len(probed)) == (35, 35)
    (tmp_path / "s-05.tar").rename(shards / "s-05.tar")
    assert listed(shards) == [(x["text"], pytest.approx(1, abs=0.7)) for x in entries_of(manifest)]
    assert len(probed) == 42


@pytest.mark.parametrize("suffix", ["flac", "wav"])
def test_indexing_shards_reads_their_headers_and_another_machine_reads_nothing(
    tmp_path, suffix, one_core, monkeypatch
):
    noise = np.random.default_rng(0).normal(0, 0.01, 5 * 16_000)
    soundfile.write(tmp_path / f"a.{suffix}", noise, 16_000)
    manifest = write_manifest(
        tmp_path / "m.jsonl", [{"audio_filepath": f"a.{suffix}", "text": "do"}] * 40
    )
    shards = write_shards(manifest, tmp_path / "s", 2)
    size = sum(path.stat().st_size for path in shards.iterdir())
    Corpus([write_shards(manifest, tmp_path / "imports", 1)])

    def share_read():
        before = psutil.Process().io_counters().read_chars
        with shared_through(tmp_path / "run"):
            assert Corpus([shards]).seconds.tolist() == [5] * 40
        return (psutil.Process().io_counters().read_chars - before) / size

    assert 0.005 < share_read() < 0.05
    monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path / "another cache"))
    assert share_read() < 0.0005  # the index itself


@pytest.mark.parametrize("span", [(0, 0.3), (0.6, 0.7), (0.99, 1)])
def test_a_damaged_index_is_built_anew(manifest, cache, span, capsys):
    expected = listed(manifest)
    (path,) = (cache / "index").iterdir()
    data = bytearray(path.read_bytes())
    place = slice(*(int(x * len(data)) for x in span))
    data[place] = bytes(len(data[place]))
    path.write_bytes(data)
    assert listed(manifest) == expected
    assert "is damaged" in capsys.readouterr().err


def test_a_large_corpus_is_tokenised_once(tmp_path, settings, monkeypatch, one_core):
    command = "conformer-tiny", *settings, "data.valid_fraction=0"
    expected = final_files(elocute.train(*command, out=tmp_path / "small"))
    monkeypatch.setattr(corpus, "_MANY_EXAMPLES", 8)
    assert final_files(elocute.train(*command, out=tmp_path / "first")) == expected
    texts = []
    encode = WordPieces.encode
    monkeypatch.setattr(WordPieces, "encode", lambda self, x: texts.append(x) or encode(self, x))
    elocute.train(*command, "train.job_steps=3", out=tmp_path / "second")
    assert final_files(elocute.train(*command, out=tmp_path / "second")) == expected
    assert len([text for text in texts if len(text) > 1]) <= 8 * 4  # a batch for each step
    other = *command, "tokenizer.vocab_size=12"
    elocute.train(*other, out=tmp_path / "other")
    assert len(elocute.load(tmp_path / "other").tokenizer) == 12


def test_validation_is_capped(manifest):
    config = {"train": manifest, "valid_fraction": 0.5}
    sizes = [len(read_corpora(AudioDataConfig(**config, valid_max=x))[1]) for x in (None, 6)]
    assert sizes == [21, 6]


def test_validation_is_loaded_by_workers(tone_run, manifest, monkeypatch):
    expected = elocute.evaluate(tone_run, manifest, batch_size=8)
    started = []
    start = workers._Worker._start
    monkeypatch.setattr(workers._Worker, "_start", lambda self: started.append(1) or start(self))
    result = elocute.evaluate(tone_run, manifest, batch_size=8, settings=["data.workers=2"])
    assert (result, len(started)) == (expected, 2)


def test_the_cache_evicts_what_was_used_longest_ago(cache, monkeypatch):
    monkeypatch.setenv("ELOCUTE_CACHE_LIMIT", "35kB")
    kept = cache_path("examples", "the only copy")
    kept.parent.mkdir(parents=True)
    kept.write_bytes(bytes(50_000))
    entries = [PagedEntry(cache_path("decoded", n), lambda: [bytes(10_000)]) for n in range(4)]
    for age, entry in enumerate(entries[:3]):
        entry.read()
        os.utime(entry.path, (age, age))
    entries[0].read()
    entries[3].read()
    assert [entry.path.exists() for entry in entries] == [True, False, False, True]
    assert kept.exists()
    assert entries[1].read() == bytes(10_000)


def test_a_run_under_a_tiny_limit_ends_at_the_same_bits(tmp_path, manifest, monkeypatch, capsys):
    shards = write_shards(manifest, tmp_path / "s", 4, "tar.gz")
    command = "conformer-tiny", f"data.train={shards}", *SMALL_MODEL, "train.max_steps=4"
    expected = final_files(elocute.train(*command, "data.cache=true", out=tmp_path / "first"))
    shutil.rmtree(tmp_path / "cache")
    monkeypatch.setenv("ELOCUTE_CACHE_LIMIT", "900kB")
    monkeypatch.setattr(eviction, "_IN_USE_SECONDS", 0.2)
    assert final_files(elocute.train(*command, "data.cache=true", out=tmp_path / "run")) == expected
    assert "data.cache has no effect" in capsys.readouterr().err
    assert elocute.cache()["bytes"]["features"] == 0


def test_the_cache_command(manifest, cache, elocute_cli, monkeypatch):
    listed(manifest)
    (cache / "notes.txt").write_text("the user's")
    assert json.loads(elocute_cli("cache", "--json")[1])["bytes"]["index"] > 4000
    assert "Did you mean index?" in elocute_cli("cache", "indexes", "--clear")[2]
    assert elocute_cli("cache", "features", "--clear")[0] == 0
    assert elocute.cache()["bytes"]["index"]
    assert "0.0 kB; the limit is" in elocute_cli("cache", "--clear")[1]
    assert not any(elocute.cache()["bytes"].values())
    assert (cache / "notes.txt").exists()
    monkeypatch.setenv("ELOCUTE_CACHE_LIMIT", "50")
    assert "write a size with its unit" in elocute_cli("cache")[2]
