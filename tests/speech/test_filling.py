"""Windows that are spliced from several stretches of a recording."""

import numpy as np
import pytest

from elocute.speech.decode.filling import fill_windows, restore_gaps
from elocute.speech.decode.transcript import Doubt, Transcript
from elocute.speech.decode.words import Word

RATE = 100


@pytest.mark.parametrize("seed", range(5))
def test_every_sample_is_heard_once_and_traced_to_its_time(seed):
    random = np.random.default_rng(seed)
    stretches, position = [], 0
    for _ in range(30):
        position += int(random.choice([0, 0, 150, 4000]))
        count = int(random.integers(200, 1500))
        # Each sample tells its own position.
        stretches.append((position / RATE, 1e6 + np.arange(position, position + count)))
        position += count
    clips = list(fill_windows("call", stretches, RATE, 30))
    heard = np.concatenate([clip.samples for clip in clips])
    assert np.array_equal(heard, np.concatenate([samples for _, samples in stretches]))
    assert all(15 < clip.seconds <= 30 for clip in clips[:-1])
    for clip in clips:
        starts = clip.start + np.arange(len(clip.samples)) / RATE
        words = [Word("a", start, start + 1 / RATE) for start in starts]
        restored = restore_gaps(Transcript("", words, []), clip).words
        np.testing.assert_allclose([x.start for x in restored], (clip.samples - 1e6) / RATE)
        assert restored[-1].end == pytest.approx(clip.end)


@pytest.mark.parametrize(
    ("texts", "times", "expected"),
    [
        ("so then on", (2.0, 3.2), (2.0, 3.0)),
        ("so then on", (2.9, 3.5), (20.0, 20.5)),
        ("so then. On", (2.9, 3.5), (2.9, 3.0)),  # the last of its sentence
        ("so. Then on", (2.0, 3.2), (20.0, 20.2)),  # the first of its sentence
    ],
)
def test_a_word_stays_on_one_side_of_a_gap_and_a_doubt_spans_it(texts, times, expected):
    (clip,) = fill_windows("call", [(1.0, np.ones(200)), (20.0, np.ones(200))], RATE, 30)
    spans = (1.0, 2.0), times, (3.5, 4.0)
    words = [Word(text, *span) for text, span in zip(texts.split(), spans, strict=True)]
    heard = restore_gaps(Transcript("", words, [], doubts=[Doubt(1, 5, "loop")]), clip)
    assert [(x.start, x.end) for x in heard.words] == [(1.0, 2.0), expected, (20.5, 21.0)]
    assert heard.doubts == (Doubt(1, 22, "loop"),)


def test_a_far_quieter_speaker_gets_windows_of_their_own():
    stretches = [(2.0 * x, np.full(200, level)) for x, level in enumerate([1, 0.3, 0.05, 0.03, 1])]
    assert [clip.start for clip in fill_windows("call", stretches, RATE, 30)] == [0, 4, 8]


def test_a_short_sound_between_two_gaps_is_left_to_the_guards():
    counts = {0.0: 200, 10.0: 200, 12.0: 50, 20.0: 90, 30.0: 200, 40.0: 200}
    stretches = [(start, np.ones(count)) for start, count in counts.items()]
    assert [clip.start for clip in fill_windows("call", stretches, RATE, 30)] == [0, 20, 30]
