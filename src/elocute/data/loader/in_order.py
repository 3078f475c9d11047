"""Reading shards block by block, where reading them at random would be slow.

An epoch takes the blocks in a random order, and mixes the examples of a window of them. As with any
sampler, a step's batch depends only on the seed and the step.
"""

import collections
import contextlib
from collections.abc import Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor, wait

import numpy as np

from elocute.data.audio.reading import prefetch
from elocute.data.corpus.corpus import Corpus
from elocute.data.loader.sampler import BucketSampler
from elocute.runtime.shard import Shard

_LARGE_ON_DISK = 64 * 10**9  # a machine's memory no longer holds it
_LARGE_THROUGH_CACHE = 4 * 10**9
_FILES_IN_A_BLOCK = 64
_FILE_BYTES_A_SECOND = 32_000
_LEAST_BLOCKS = 8  # in a window
_LENGTH_STEP = 1.05  # the most that padding adds to a batch
_STEPS_AHEAD = 16
_FETCHERS = 4
_BLOCKS_REMEMBERED = 4096
Drawn = tuple[int, np.ndarray]  # an epoch, and a batch's indices


def _total(corpus: Corpus, column: str) -> int:
    return int(corpus.column(column).sum(dtype=np.int64))


def goes_through_cache(corpus: Corpus) -> bool:
    return _total(corpus, "cached_bytes") > 0


def is_read_in_order(corpus: Corpus) -> bool:
    config = corpus.config
    if not config.shuffle or config.chunk_size:
        return False
    if config.in_order != "auto":
        return config.in_order
    return (
        _total(corpus, "shard_bytes") > _LARGE_ON_DISK
        or _total(corpus, "cached_bytes") > _LARGE_THROUGH_CACHE
    )


def _block_numbers(corpus: Corpus) -> np.ndarray:
    """Counted as they first appear, since a block's digest changes when the corpus is moved."""
    digests = corpus.column("block")
    loose = np.arange(len(corpus), dtype=np.uint64) // np.uint64(_FILES_IN_A_BLOCK)
    # The repeats of a small corpus under data.weights should be spread over the epoch.
    keys = np.where(digests == 0, loose, digests + corpus.repeats().astype(np.uint64))
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return firsts.argsort().argsort()[numbers]


class InOrderSampler(BucketSampler):
    def __init__(self, corpus: Corpus, seed: int) -> None:
        config = corpus.config
        # A batch waits for examples of its own length, so there must be few different lengths.
        steps = np.ceil(np.log(np.maximum(corpus.seconds, 0.01)) / np.log(_LENGTH_STEP))
        lengths = _LENGTH_STEP**steps
        super().__init__(lengths, config.batch_size, config.batch_seconds, config.buckets, seed)
        stored = corpus.memoize("blocks", lambda: _block_numbers(corpus).astype("<i4").tobytes())
        self._blocks = np.frombuffer(stored, "<i4")
        self._block_count = int(self._blocks.max()) + 1
        size = _total(corpus, "shard_bytes") + _total(corpus, "cached_bytes")
        size += int(corpus.seconds[corpus.column("block") == 0].sum()) * _FILE_BYTES_A_SECOND
        fitting = config.window_gb * 1e9 * self._block_count / max(size, 1)
        self._window = max(fitting, _LEAST_BLOCKS)

    def _epoch(self, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        turns = generator.permutation(self._block_count)[self._blocks]
        due = turns + self._window * generator.random(len(turns))
        pools = np.split(self._longest_first, self._pools[1:-1])
        order = np.concatenate([pool[np.argsort(due[pool], kind="stable")] for pool in pools])
        return order, np.argsort(due[order[self._bounds[1:] - 1]], kind="stable")


def part_of(batch: np.ndarray, shard: Shard) -> np.ndarray:
    """Neighbours in the corpus, so that a machine fetches few blocks that others need too."""
    return np.array_split(np.sort(batch), shard.count)[shard.index]


def read_ahead(corpus: Corpus, drawn: Iterable[Drawn]) -> Generator[Drawn, None, None]:
    """Passes each batch on once its blocks are at hand, and meanwhile fetches those of later ones.

    A fetch that fails is left for the read itself to report.
    """
    blocks = corpus.column("block")
    fetches: dict[int, Future[None]] = {}
    coming: collections.deque[tuple[Drawn, list[Future[None]]]] = collections.deque()
    with contextlib.ExitStack() as stack:
        pool = ThreadPoolExecutor(_FETCHERS)
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)

        def start_fetch(index: int) -> Future[None]:
            block = int(blocks[index])
            if block not in fetches:
                if len(fetches) == _BLOCKS_REMEMBERED:
                    del fetches[next(iter(fetches))]
                fetches[block] = pool.submit(prefetch, corpus[index])
            return fetches[block]

        epoch = None
        for batch in drawn:
            if batch[0] != epoch:
                epoch = batch[0]
                fetches.clear()
            coming.append((batch, [start_fetch(i) for i in batch[1].tolist() if blocks[i]]))
            if len(coming) > _STEPS_AHEAD:
                ready, needed = coming.popleft()
                wait(set(needed))
                yield ready
        yield from (batch for batch, _ in coming)
