"""Shards in order: every example once an epoch, few blocks at a time, and exact resuming."""

import itertools
import shutil

import numpy as np
import pytest

import elocute
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus
from elocute.data.loader import in_order
from elocute.runtime.shard import Shard
from tests.corpora import SMALL_MODEL, write_shards
from tests.engine.toy import final_files

BLOCK_EXAMPLES = 50


class Described:
    """A corpus of 400 blocks, with no files."""

    def __init__(self, **settings):
        self.config = AudioDataConfig(window_gb=0.1, **settings)
        draw = np.random.default_rng(0)
        self.seconds = draw.uniform(2, 16, 400 * BLOCK_EXAMPLES).astype(np.float32)
        self.columns = {
            "block": draw.integers(1, 2**60, 400).astype(np.uint64).repeat(BLOCK_EXAMPLES),
            "shard_bytes": np.full(len(self), 100_000),
            "cached_bytes": np.zeros(len(self), int),
        }
        self.column = self.columns.__getitem__

    def __len__(self):
        return len(self.seconds)

    def repeats(self):
        return np.zeros(len(self), int)

    def memoize(self, key, compute):
        return compute()


def epochs(sampler, count, first=0):
    drawn = itertools.islice(sampler.batches(first), count * sampler.steps_per_epoch - first)
    return [batch.tolist() for _, batch in drawn]


@pytest.mark.parametrize("settings", [{"batch_seconds": 200}, {"batch_size": 16}])
def test_an_epoch_has_each_example_once_and_holds_few_blocks_open(settings):
    corpus = Described(**settings)
    sampler = in_order.InOrderSampler(corpus, 0)
    batches = epochs(sampler, 2)
    first, second = batches[: sampler.steps_per_epoch], batches[sampler.steps_per_epoch :]
    for epoch in (first, second):
        assert sorted(itertools.chain(*epoch)) == list(range(len(corpus)))
    assert first[0] != second[0]
    assert epochs(sampler, 2, first=77) == batches[77:]

    blocks = [{index // BLOCK_EXAMPLES for index in batch} for batch in first]
    in_use = [len(set().union(*blocks[step : step + 20])) for step in range(len(first))]
    assert np.median(in_use) < 80  # at random it would be over 200
    assert np.mean([len(x) / len(batch) for x, batch in zip(blocks, first, strict=True)]) > 0.5
    if "batch_seconds" in settings:
        padded = [len(batch) * corpus.seconds[batch].max() for batch in first]
        assert max(padded) <= 200
        assert sum(padded) < 1.06 * corpus.seconds.sum()


def test_a_rank_needs_little_more_than_its_share_of_the_blocks():
    sampler = in_order.InOrderSampler(Described(batch_size=128, buckets=1), 0)
    batches = epochs(sampler, 1)
    needed = 0
    for rank in range(4):
        own = np.concatenate([in_order.part_of(np.array(x), Shard(rank, 4)) for x in batches])
        needed += len(set(own // BLOCK_EXAMPLES))
    assert needed < 1.8 * 400


def test_only_a_large_corpus_is_read_in_order():
    corpus = Described()
    assert not in_order.is_read_in_order(corpus)
    corpus.columns["shard_bytes"] *= 40
    assert in_order.is_read_in_order(corpus)


def test_the_repeats_of_a_small_corpus_are_spread_over_the_epoch(manifest, tmp_path):
    shards = [
        write_shards(manifest, tmp_path / name, count) for name, count in (("a", 42), ("b", 1))
    ]
    corpus = Corpus(shards, AudioDataConfig(window_gb=1e-6, batch_size=4))
    repeated = corpus.select(corpus.weighted([1, 4]))
    assert len(set(in_order._block_numbers(repeated))) == 42 + 4


@pytest.mark.usefixtures("one_core")
@pytest.mark.parametrize("suffix", ["tar", "tar.gz"])
def test_a_run_resumes_exactly_after_the_shards_have_moved(tmp_path, manifest, suffix, capsys):
    shards = write_shards(manifest, tmp_path / "s", 14, suffix)

    def train(name, shards, *more):
        settings = "data.in_order=true", "data.window_gb=1e-6", "train.max_steps=14", *more
        return elocute.train(
            "conformer-tiny", *SMALL_MODEL, *settings, out=tmp_path / name, data=shards
        )

    expected = final_files(train("whole", shards))
    assert "Shards are read in order" in capsys.readouterr().err
    train("run", shards, "train.job_steps=5")
    assert (
        final_files(train("run", shutil.move(shards, tmp_path / "moved"), "data.workers=2"))
        == expected
    )
