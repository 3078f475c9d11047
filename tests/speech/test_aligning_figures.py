"""A figure gets the time of all the words that it is said in."""

import itertools
import random

import pytest

import elocute
from elocute.speech.decode.words import Word
from elocute.speech.tools.aligning import _with_times
from elocute.speech.tools.matching import match_words
from tests.corpora import entries_of, real_data
from tests.pretrained.models import from_hub


def times_of(written, heard):
    """The nth word heard runs from n to n + 0.5 seconds."""
    words = [Word(text, place, place + 0.5) for place, text in enumerate(heard.split())]
    return {x.text: (x.start, x.end) for x in _with_times(written.split(), words, 0, len(words))}


@pytest.mark.parametrize(
    ("written", "heard", "expected"),
    [
        ("enter 9169. now", "enter nine one six nine now", {"9169.": (1, 4.5), "now": (5, 5.5)}),
        ("9169 one five two", "nine one six nine one five to", {"9169": (0, 3.5), "one": (4, 4.5)}),
        ("two nine 9169 a", "to nine nine one six nine uh", {"nine": (1, 1.5)}),
        ("1984 it was", "nineteen eighty four it was", {"1984": (0, 2.5)}),
        ("pay $3.50", "pay three dollars fifty", {"$3.50": (1, 3.5)}),
        (
            "so please call 331 0188 and then wait",
            "so please call three three one oh one eight eight and then wait",
            {"331": (3, 5.5), "0188": (6, 9.5), "and": (10, 10.5)},
        ),
        ("enter nine five now", "enter 95 now", {"nine": (1, 1.25), "five": (1.25, 1.5)}),
    ],
)
def test_a_figure_spans_its_spoken_words(written, heard, expected):
    times = times_of(written, heard)
    assert {word: times[word] for word in expected} == expected


@pytest.mark.parametrize("seed", range(5))
def test_stretches_cover_both_texts_in_order_whatever_their_figures(seed):
    draw = random.Random(seed)
    for _ in range(300):
        words = ["one", "two", "12", "12", "345", "7"]
        written, heard = (draw.choices(words, k=draw.randrange(12)) for _ in range(2))
        stretches = list(match_words(written, heard))
        assert [i for x in stretches for i in x.written] == list(range(len(written)))
        assert [i for x in stretches for i in x.heard] == list(range(len(heard)))
        for x in (x for x in stretches if x.kind == "same"):
            assert [written[i] for i in x.written] == [heard[i] for i in x.heard]
        timed = _with_times(written, [Word(x, i, i + 0.5) for i, x in enumerate(heard)], 0, 12)
        assert all(a.start <= a.end <= b.start for a, b in itertools.pairwise(timed))


def test_a_skipped_passage_is_no_figure():
    written = "so we all went in 1984 and then came back".split()
    heard = written[:6] + "la di da".split() * 7 + written[6:]
    assert [x.kind for x in match_words(written, heard)] == ["same", "other", "same"]


@pytest.mark.slow
def test_wav2vec2_times_a_figure(tmp_path):
    talk = real_data("cases/align-figures/talk.flac")
    elocute.align(from_hub("facebook/wav2vec2-base-960h"), talk, tmp_path / "cut.jsonl")
    words = [word for entry in entries_of(tmp_path / "cut.jsonl") for word in entry["words"]]
    (figure,) = (word for word in words if word["word"] == "9169.")
    assert 4.1 <= figure["start"] <= 4.4
    assert figure["end"] >= 5.65
