import itertools

import numpy as np
import pytest
import torch

from elocute.data.audio.augment import Augmenter, spec_augment_mask
from elocute.data.config import AugmentConfig
from elocute.data.loader.sampler import BucketSampler, ChunkSampler, hardest_shares

SECONDS = np.append(np.random.default_rng(0).uniform(0.5, 10, 502), 120).astype(np.float32)


def take(sampler, first, count):
    return [(e, batch.tolist()) for e, batch in itertools.islice(sampler.batches(first), count)]


@pytest.mark.parametrize("batch_size", [1, 8, 600, None])
def test_every_epoch_is_whole_and_any_step_can_be_the_first(batch_size):
    sampler = BucketSampler(SECONDS, batch_size, 50, buckets=4, seed=3)
    steps = sampler.steps_per_epoch
    batches = take(sampler, 0, 3 * steps)
    epochs = [[i for e, batch in batches if e == epoch for i in batch] for epoch in range(3)]
    assert all(sorted(order) == list(range(503)) for order in epochs)
    assert epochs[0] != epochs[1]
    for first in (1, steps, 2 * steps - 1):
        assert take(sampler, first, steps) == batches[first : first + steps]
    assert take(BucketSampler(SECONDS, batch_size, 50, 4, seed=4), 0, steps) != batches[:steps]

    costs = SECONDS * np.random.default_rng(1).integers(1, 50, 503)
    assert costs[sampler.heaviest(costs)].sum() >= max(costs[b].sum() for _, b in batches) - 1e-3


def test_padded_seconds_stay_within_the_limit():
    batches = take(BucketSampler(SECONDS, None, 50, buckets=1, seed=0), 0, 500)
    assert all(len(b) * SECONDS[b].max() <= 50.001 or b == [502] for _, b in batches)


def test_buckets_cut_padding():
    def padded(buckets):
        return sum(
            8 * SECONDS[b].max()
            for _, b in take(BucketSampler(SECONDS[:496], 8, 1, buckets, 0), 0, 62)
        )

    assert padded(8) < 1.15 * SECONDS[:496].sum() < 0.8 * padded(1)


def test_masks_keep_to_their_limits_whatever_the_padding():
    config = AugmentConfig(frequency_masks=1, frequency_width=9, time_masks=1, time_fraction=0.1)
    drawn = [Augmenter(config, 0).draw(0, index) for index in range(400)]
    assert {augmentation.speed for augmentation in drawn} == {0.9, 1.0, 1.1}
    draws, lengths = torch.from_numpy(np.stack([a.draws for a in drawn])), torch.full((400,), 60)
    masks = spec_augment_mask((400, 100, 80), lengths, draws, config)
    assert set(masks.all(1).sum(1).tolist()) == set(range(10))
    assert set(masks.all(2).sum(1).tolist()) == set(range(7))
    assert masks.all(2).any(0).tolist() == [True] * 60 + [False] * 40
    assert torch.equal(masks[:, :60], spec_augment_mask((400, 60, 80), lengths, draws, config))


def test_chunks_are_of_one_length_and_batches_are_full():
    sampler = ChunkSampler(SECONDS[:502], 16, 4, buckets=6, seed=1)
    batches = take(sampler, 0, 2 * 31)
    assert sampler.steps_per_epoch == 31
    assert take(sampler, 29, 5) == batches[29:34]
    first = np.array([batch for epoch, batch in batches if epoch == 0])
    assert (first.shape, len(set(first.flat))) == ((31, 16), 496)
    assert (
        np.ptp(SECONDS[first.reshape(-1, 4)], axis=1).mean()
        < 1.6
        < 4
        < np.ptp(SECONDS[first], axis=1).mean()
    )


def test_spans_drawn_in_frames_pile_up_at_their_cap():
    config = AugmentConfig(frequency_masks=0, time_masks=1, time_width=100, time_fraction=0.05)
    draws = torch.from_numpy(np.stack([Augmenter(config, 0).draw(0, i).draws for i in range(400)]))
    widths = spec_augment_mask((400, 200, 80), torch.full((400,), 200), draws, config).all(2).sum(1)
    assert widths.max() == 10
    assert (widths == 10).float().mean() == pytest.approx(91 / 101, abs=0.05)


def test_the_longest_utterance_is_probed_though_its_batch_is_light():
    seconds = np.array([30] + [5] * 40, dtype=np.float32)
    sampler = BucketSampler(seconds, None, 50, buckets=4, seed=0)
    heaviest, longest = hardest_shares(sampler, seconds, processes=2)
    assert seconds[heaviest].tolist() == [5] * 5 and longest == [0]
