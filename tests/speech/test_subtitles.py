"""Where timed text is broken into segments, cues and lines."""

import itertools
import unicodedata

import numpy as np
import pysubs2
import pytest

import elocute
from elocute.data.words import split_words
from elocute.speech.decode.transcript import with_segments


def spoken(text, seconds=0.3, speaker=None, start=0.0):
    """Each word takes so many seconds, and each `_` is a pause of that length."""
    words = [
        elocute.Word(word, start + seconds * at, start + seconds * (at + 1), speaker=speaker)
        for at, word in enumerate(split_words(text))
        if word != "_"
    ]
    return elocute.Transcript(" ".join(text.replace("_", "").split()), words, [])


def cues_of(transcript, **limits):
    return pysubs2.SSAFile.from_string(transcript.srt(**limits), format_="srt")


def texts_of(transcript, **limits):
    return [cue.plaintext for cue in cues_of(transcript, **limits)]


@pytest.mark.parametrize(
    "sentences",
    [
        ["Dr. Okonkwo met J. Smith at 3 p.m. on Monday.", '"Why?"', "So did I.", "Well... no."],
        ["今天很冷。", "你来吗\uff1f", "「不来。」", "好"],
        ["यह ठीक है।", "क्या आप आएंगे?"],
        ["no marks here _ _ _ _", "so the pause decides"],
    ],
)
def test_a_segment_is_a_sentence(sentences):
    joint = "" if "好" in sentences else " "
    segments = with_segments(spoken(joint.join(sentences)), 0, 99).segments
    assert [segment.text for segment in segments] == [x.rstrip(" _") for x in sentences]
    assert all((x.start, x.end) == (x.words[0].start, x.words[-1].end) for x in segments)


def test_a_long_sentence_is_cut_at_its_clause():
    segments = with_segments(spoken("word " * 20 + "comma, " + "word " * 40), 0, 99).segments
    assert [len(segment.words) for segment in segments] == [21, 40]


def test_text_without_word_times_still_has_a_segment_and_subtitles():
    transcript = with_segments(elocute.Transcript("do re mi", [], []), 2, 5)
    assert transcript.segments == (elocute.Segment("do re mi", 2, 5),)
    assert transcript.srt() == "1\n00:00:02,000 --> 00:00:05,000\ndo re mi\n"


def test_cues_break_at_sentences_and_lines_at_clauses():
    text = (
        "We moved the meeting to Friday. If the parcel has not come by then, please ring the "
        "depot in Leeds. They open at nine in the morning on every weekday, but the lines are "
        "often busy until well after the lunch hour."
    )
    assert texts_of(spoken(text)) == [
        "We moved the meeting to Friday.",
        "If the parcel has not come by then,\nplease ring the depot in Leeds.",
        "They open at nine\nin the morning on every weekday,",
        "but the lines are often busy\nuntil well after the lunch hour.",
    ]


def test_a_brief_cue_joins_its_neighbour_or_stays_on():
    cues = cues_of(spoken("Yes. I have it here now. _ _ _ _ _ _ Good."))
    assert [(x.text, x.start, x.end) for x in cues] == [
        ("Yes. I have it here now.", 0, 1800),
        ("Good.", 3600, 4600),
    ]
    assert cues_of(spoken("Good."), min_seconds=0)[0].end == 300


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        (
            "明日の会議は午後三時からコンピューター室で始まります",
            ["会議", "コンピューター", "始まります"],
        ),
        (
            "我们明天下午在图书馆讨论这个问题然后一起吃饭",
            ["我们", "明天", "图书馆", "讨论", "问题"],
        ),
        ("วันนี้อากาศดีมากเราจะไปโรงเรียนด้วยกัน", ["อากาศ", "เรา", "โรงเรียน"]),
    ],
)
def test_scripts_without_spaces_break_between_their_words(text, whole):
    lines = "\n".join(texts_of(spoken(text, 0.25), width=20)).split("\n")
    assert "".join(lines) == text
    assert len(lines) > 1
    assert [word for word in whole if not any(word in line for line in lines)] == []


def test_a_speaker_is_named_in_each_cue_and_stays_text():
    first, second = spoken("Is it you?", speaker="<b>Ann"), spoken("No.", 0.3, "Bo", start=0.9)
    both = elocute.Transcript("Is it you? No.", first.words + second.words, [])
    assert [(x.text.replace("\u200b", ""), x.start, x.end) for x in cues_of(both)] == [
        ("<b>Ann: Is it you?", 0, 1000),
        ("Bo: No.", 1000, 2000),
    ]
    assert "<b>" not in both.srt()
    assert "\n<v &lt;b&gt;Ann>Is it you?\n" in both.vtt()


@pytest.mark.parametrize(("width", "least"), [(42, 1.0), (24, 0.8), (60, 2.0)])
def test_any_speech_keeps_the_limits_and_its_words(width, least):
    generator = np.random.default_rng(width)
    vocabulary = (
        "Yes. so the remote, control is fashionable and We think? 会议 电话。 _ _ it".split()
    )
    transcript = spoken(" ".join(generator.choice(vocabulary, 600)))
    cues = cues_of(transcript, width=width, min_seconds=least)
    assert [x for cue in cues for x in split_words(cue.plaintext)] == split_words(transcript.text)
    for cue in cues:
        lines = cue.plaintext.split("\n")
        sizes = [sum(1 + (unicodedata.east_asian_width(x) == "W") for x in line) for line in lines]
        assert len(lines) <= 2 and max(sizes) <= width
        assert least * 1000 - 1 <= cue.duration <= 7001
    assert all(cue.end <= following.start for cue, following in itertools.pairwise(cues))


def test_a_word_wider_than_a_line_is_kept_and_odd_limits_are_refused():
    assert texts_of(spoken("a Donaudampfschiff b", 1), width=5) == ["a", "Donaudampfschiff", "b"]
    for limits in ({"width": 0}, {"min_seconds": -1}, {"min_seconds": float("nan")}):
        with pytest.raises(elocute.ElocuteError, match="a subtitle's"):
            spoken("do").srt(**limits)
