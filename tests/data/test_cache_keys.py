"""A cache key follows the values of its inputs, and a stored digest never changes."""

import dataclasses
import os
from pathlib import Path

from elocute.data.cache.keys import cache_key, digest
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.readers.entries import ReadOptions
from elocute.speech.asr.config import AsrConfig


def test_a_key_does_not_depend_on_how_a_value_is_spelt():
    @dataclasses.dataclass
    class Rules:
        lowercase: bool = dataclasses.field(repr=False)

    assert cache_key(Rules(True)) != cache_key(Rules(False))
    assert cache_key({"a": 1, "b": (2,)}) == cache_key({"b": [2], "a": 1})
    assert cache_key(AudioDataConfig()) == cache_key(AudioDataConfig(batch_seconds=200.0))


def test_a_key_sees_every_value():
    configs = [AsrConfig(model={"encoder": {"width": width}}) for width in (64, 128)]
    roots = [ReadOptions(root=Path(os.fsdecode(name))) for name in (b"/\xe9", b"/\xe8")]
    keys = [cache_key(value) for value in (*configs, *roots, b"\xff", b"\xfe")]
    assert len(set(keys)) == 6


def test_the_digest_is_the_one_that_journals_have_stored():
    assert digest("é.wav", 0.5, None) == "0c8acdd4871229a38e2ba3d67e0c22ad"
