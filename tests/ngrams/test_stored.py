"""An ARPA file is parsed once, and its tables are then taken from the cache."""

import errno

import pytest

from elocute.speech.search.ngrams import scorers, stored
from elocute.speech.search.ngrams.sentences import as_tokens
from tests.ngrams.test_fusion import LETTERS, TEXTS, arpa_of, earned, fusion_of


@pytest.fixture
def reads(tmp_path, monkeypatch):
    """The files that are parsed, with a cache that takes small ones too."""
    monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(stored, "_LEAST_BYTES", 0)
    paths, read_arpa = [], scorers.read_arpa
    monkeypatch.setattr(scorers, "read_arpa", lambda path: paths.append(path) or read_arpa(path))
    return paths


def score(path):
    return earned(fusion_of(path, LETTERS), LETTERS, LETTERS.encode("ab b bb a"))


@pytest.mark.parametrize("split", [str.split, as_tokens(LETTERS)], ids=["words", "tokens"])
def test_kept_tables_score_as_the_file_does(tmp_path, reads, monkeypatch, split):
    path = arpa_of(tmp_path, map(split, TEXTS))
    first, second = score(path), score(path)
    assert len(reads) == 1
    monkeypatch.setattr(stored, "_LEAST_BYTES", 10**9)
    assert first == second == score(path)


def test_a_changed_file_or_a_new_version_is_parsed_again(tmp_path, reads, monkeypatch):
    before = score(arpa_of(tmp_path, map(str.split, TEXTS)))
    path = arpa_of(tmp_path, map(str.split, TEXTS[:3]))
    assert score(path) != before
    monkeypatch.setattr(stored, "VERSION", stored.VERSION + 1)
    score(path)
    assert len(reads) == 3


def test_a_damaged_entry_is_made_anew(tmp_path, reads, capsys):
    path = arpa_of(tmp_path, map(str.split, TEXTS))
    expected = score(path)
    (entry,) = (x for x in (tmp_path / "cache/ngrams").iterdir() if not x.suffix)
    entry.write_bytes(entry.read_bytes()[:-200] + bytes(200))
    assert score(path) == expected
    assert "is damaged" in capsys.readouterr().err


def test_a_full_disk_costs_only_the_cache(tmp_path, reads, monkeypatch, capsys):
    def fill_the_disk(tables):
        raise OSError(errno.ENOSPC, "No space left on device")

    path = arpa_of(tmp_path, map(str.split, TEXTS))
    with monkeypatch.context() as full:
        full.setattr(stored, "safetensors_blocks", fill_the_disk)
        without_cache = score(path)
    assert len(reads) == 1
    assert "No space left" in capsys.readouterr().err
    assert without_cache == score(path)
