"""Timed transcripts, as each tool writes them. All give the same three utterances."""

import json

import numpy as np
import pytest
import soundfile

from elocute.runtime.errors import ElocuteError
from tests.data.layouts import RATE, make, read, spans, texts

SAID = [(0, 1.9, "one three seven"), (2.4, 4.2, "enter eight"), (4.7, 6.2, "three zero two")]
EXPECTED = [(text, start, round(end - start, 3)) for start, end, text in SAID]
WORDS = [
    (round(start + at * step, 3), round(start + (at + 1) * step, 3), word)
    for start, end, text in SAID
    for step in [(end - start) / len(text.split())]
    for at, word in enumerate(text.split())
]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make({"c/a.wav": 7})


def each(line, said=SAID):
    """`a` and `b` are seconds, and `A` and `B` milliseconds."""
    return "".join(
        line.format(a=a, b=b, A=round(1000 * a), B=round(1000 * b), d=b - a, text=text) + "\n"
        for a, b, text in said
    )


def srt(cues):
    return each("1\n00:00:{a:06.3f} --> 00:00:{b:06.3f}\n{text}\n", cues)


def in_turn(*lines):
    return srt((2 * at, 2 * at + 1, line) for at, line in enumerate(lines))


CHAT = "@UTF8\n@Begin\n@Languages:\teng\n@Participants:\tMOT Mother\n"
SEGMENTS = [{"start": a, "end": b, "text": f" {text}"} for a, b, text in SAID]
TIMED = {
    "audacity.txt": each("{a:f}\t{b:f}\t{text}\n\\\t300.0\t3400.0") + "6.5\t6.9\t\n",
    "commas.txt": each("{a:f}\t{b:f}\t{text}").replace(".", ","),
    "htk.lab": each("{A}0000 {B}0000 {text}"),
    "fisher.txt": "# fe_03_00001.sph\n\n" + each("{a:.2f} {b:.2f} A: {text}\n"),
    "whisper.txt": "Detected language: English\n" + each("[00:{a:06.3f} --> 00:{b:06.3f}]  {text}"),
    "cpp.txt": "whisper_init_state: kv self size = 3.15 MB\n" * 40
    + each("[00:00:{a:06.3f} --> 00:00:{b:06.3f}]  (speaker 0) {text}")
    + "[00:00:06.200 --> 00:00:07.000]   [BLANK_AUDIO]\nwhisper_print_timings: total = 1.5 ms",
    "pasted.txt": each("[00:{a:06.3f} --> 00:{b:06.3f}] {text}").replace(" ", "\u00a0"),
    "faster.txt": each("[{a:.2f}s -> {b:.2f}s] {text}"),
    "whisperx.txt": each("Transcript: [{a:.1f} --> {b}]  {text}"),
    "spans.txt": each("Ann (0:0{a:.1f} - 0:0{b}):\n{text}\n"),
    "srt.txt": srt(SAID),
    "sbv": each("0:00:{a:06.3f},0:00:{b:06.3f}\n{text}\n"),
    "lrc": "[ar:Ann]\n" + each("[00:{a:05.2f}]{text}\n[00:{b:05.2f}]"),
    "stm": ';; LABEL "O" "All" ""\n'
    + each("a 1 ann {a:.2f} {b:.2f} <o,f0,male> (%hesitation) {{ {text} / no }}")
    + "a 1 ann 6.2 6.5 IGNORE_TIME_SEGMENT_IN_SCORING\na 1 inter_segment_gap 6.5 7.0 <o,,>\n",
    "stm.txt": each("talk A ann {a:.2f} {b:.2f} {text}"),
    "ctm": each("a 1 {a:.3f} {d:.3f} {text} 0.98", WORDS) + "a 1 1.9 0.5 <eps> 1\n",
    "cha": CHAT + each("*MOT:\t{text} . \x15{A}_{B}\x15\n%com:\ta remark") + "@End\n",
    "old.cha": CHAT + each('*MOT:  {text}\n\t. \x15%snd:"a"_{A}_{B}\x15') + "@End\n",
    "tsv": "start\tend\ttext\n" + each("{A}\t{B}\t{text}"),
    "excel.tsv": 'start\tend\ttext\n0\t1\u202f900\t"one\n\nthree seven"\n'
    + "2\u00a0400\t4 200\tenter eight\n4700\t6200\tthree zero two\n",
    "wav.csv": "start,end,speaker,text\n" + each('{A},{B},0," {text}"'),
    "json": {"text": "all", "segments": SEGMENTS, "language": "en"},
    "quoted.json": [{key: str(x) for key, x in segment.items()} for segment in SEGMENTS],
    "jsonl": "\n".join(map(json.dumps, SEGMENTS)),
    "wav.json": {
        "result": {"language": "en"},
        "transcription": [
            {"offsets": {"from": 1000 * a, "to": 1000 * b}, "text": text} for a, b, text in SAID
        ],
    },
    "words.json": {
        "text": "all",
        "words": [{"word": x, "start": a, "end": b} for a, b, x in WORDS],
    },
    "chunks.json": {"chunks": [{"timestamp": [a, b], "text": text} for a, b, text in SAID]},
    "en.json3": {
        "events": [{"tStartMs": 0, "dDurationMs": 7000}]
        + [
            {"tStartMs": 1000 * a, "dDurationMs": round(1000 * (b - a)), "segs": [{"utf8": text}]}
            for a, b, text in SAID
        ]
    },
}


@pytest.mark.parametrize("suffix", TIMED)
def test_a_timed_transcript_gives_its_utterances(suffix):
    make({f"c/a.{suffix}": TIMED[suffix]})
    for path in ("c", f"c/a.{suffix}", "c/*"):
        assert spans(path) == EXPECTED
    assert read("c").warnings == []


def test_a_spreadsheets_error_among_labels_is_no_comment(capsys):
    make({"c/a.txt": "#VALUE!\t1.9\tone\n" + each("{a:f}\t{b:f}\t{text}", SAID[1:])})
    assert spans("c") == EXPECTED[1:]
    assert "a.txt:1: its times cannot be read" in capsys.readouterr().err


def test_a_line_break_in_a_tsv_cell_is_told_from_a_stray_quote():
    rows = ['"one\ntwo ""three"""\ta.wav\t"Ann\nLee"', '"four\ta.wav\t"Bo', "six\ta.wav\tCy"]
    make({"c/m.tsv": "text\tpath\tspeaker\n" + "\n".join(rows)})
    assert texts("c/m.tsv") == ['one two "three"', '"four', "six"]


@pytest.mark.parametrize(
    "text",
    [
        "1 3 7\n2 5 1",
        "1.5 2.5 metres",
        "call me at 555 1234 now",
        "10:30 is when we met\n11:45 is when we left",
        "we met at 10:30\nand left at 11:45",
        "Note: this is spoken\nRemember: so is this",
        "NASA: a history",
        "Chapter 1: Loomings\nChapter 2: The Carpet-Bag",
        "[noise] (and so on)",
        "",
    ],
)
def test_plain_text_stays_as_it_is(text):
    make({"c/a.txt": text})
    assert [(x.text, x.duration) for x in read("c").as_written()] == [
        (" ".join(text.split()), None)
    ]


@pytest.mark.parametrize(
    "text",
    [
        "Ann Doe  0:00\none two\n\nBo  0:03\nthree",
        "[00:00:00] Ann: one two\n[00:00:03] Bo: three",
        "0:00\none two\n0:03\nthree",
        "[SPEAKER_00]: one two [00:00:02]\n[SPEAKER_01]: three",
        CHAT + "*MOT:\tone two .\n*MOT:\tthree ?\n",
        '{"text": "one two three"}',
    ],
)
def test_a_transcript_without_exact_times_is_one_text_of_its_words(text):
    make({"c/a.txt": text})
    assert spans("c") == [("one two three", 0, 7)]


@pytest.mark.parametrize(
    "text",
    [
        each("sw2001A-0001 {a:f} {b:f} {text}"),
        each("{a:f}\t{b:f}\tAnn\t{text}"),
        each("{a:f}\t{text}"),
        each("{{{A}}}{{{B}}}{text}"),
        '<?xml version="1.0"?>\n<Trans><Sync time="0"/>one</Trans>',
    ],
)
def test_times_in_an_unknown_layout_are_refused_unless_they_are_said_to_be_text(text):
    make({"c/a.txt": text})
    with pytest.raises(ElocuteError, match=r"a\.txt:1: .* data\.format=text"):
        read("c")
    assert len(read("c", format="text")) == 1


def test_the_format_picks_a_transcript_or_a_reader():
    make({"c/a.txt": "plain", "c/a.stm": TIMED["stm"], "m.csv": "c/a|path|"})
    assert (texts("c"), spans("c", format="stm")) == (["plain"], EXPECTED)
    assert texts("m.csv", format="ljspeech") == ["path"]
    make({"c/m.csv": "path,text\na.wav,listed"})
    assert texts("c", format="table") == texts("c", format="manifest-folder") == ["listed"]
    with pytest.raises(ElocuteError, match="Did you mean stm"):
        read("c", format="stmm")
    with pytest.raises(ElocuteError, match="is not in the format librispeech"):
        read("m.csv", format="librispeech")


def test_one_stm_for_several_recordings_and_channels():
    make({"e/sph/b.wav": 3, "e/stm/all.stm": "call B bo 0 1.0 no\ncall A al 1 2.0 ((so))(2)\n"})
    soundfile.write("e/sph/call.wav", np.zeros((3 * RATE, 2)), RATE)
    with open("e/stm/all.stm", "a") as file:  # noqa: PTH123
        file.write("b B bo 0.5 1.0 <o> mono (uh)\n")
    for path in ("e", "e/stm", "e/stm/all.stm"):
        found = [(x.audio[-8:], x.channel, x.speaker, x.text) for x in read(path)]
        assert found == [
            ("call.wav", 1, "bo", "no"),
            ("call.wav", 0, "al", "so"),
            ("ph/b.wav", None, "bo", "mono"),
        ]


def test_an_stm_gives_a_recording_only_its_own_lines():
    make({"c/a.stm": TIMED["stm"] + "other 1 bo 0.0 1.0 no\n"})
    assert spans("c/a.wav") == EXPECTED
    with pytest.raises(ElocuteError, match=r"a\.stm:7: there is no recording named other"):
        read("c/a.stm")


def test_a_manifest_that_is_named_after_a_recording_is_a_manifest():
    make({"c/b.wav": 7, "c/a.json": [x | {"audio": "b.wav"} for x in SEGMENTS]})
    assert {x.audio[-5:] for path in ("c", "c/a.json") for x in read(path)} == {"b.wav"}


def test_nists_mark_is_left_out_of_a_manifest():
    make({"m.csv": "path,text\nc/a.wav,hi\nc/a.wav,ignore_time_segment_in_scoring"})
    assert texts("m.csv") == ["hi"]


def test_chats_codes(capsys):
    lines = [
        "&-um <I want> [/] I want (th)em &=laughs (.) 0to ice+cream@c [: icecream] [* p] +...",
        "xxx .",
        "0 [=! cries] .",
        "[- spa] +< no:: , \u2191gracias xxx \x151_50\x15 [>] !",
    ]
    tiers = "".join(f"*MOT:\t{x} \x15100_900\x15\n" for x in lines)
    make({"c/a.cha": f"{CHAT}{tiers}*MOT:\tnot linked .\n@End\n"})
    assert [(x.text, x.offset, x.language) for x in read("c")] == [
        ("um I want I want em ice cream", 0.1, "en"),
        ("no gracias", 0.001, "es"),
    ]
    assert "a.cha:9: it has no bullet" in capsys.readouterr().err


def shown(render):
    """A cue for each word, which `render` makes of its utterance's words and its place."""
    places = [(text.split(), at) for *_, text in SAID for at in range(len(text.split()))]
    return srt((a, b, render(*place)) for (a, b, _), place in zip(WORDS, places, strict=True))


def marked(before, after):
    return lambda words, at: " ".join([*words[:at], before + words[at] + after, *words[at + 1 :]])


ASS = "[Script Info]\nScriptType: v4.00+\n[Events]\n"
ASS_LINE = "Dialogue: 0,0:00:{a:05.2f},0:00:{b:05.2f},Default,,0,0,0,,{{\\k20}}{text}{{note}}"
REPEATED = {
    "underlined.srt": shown(marked("<u>", "</u>")),
    "coloured.srt": shown(marked('<font color="#00ff00">', "</font>")),
    "typed.srt": shown(lambda words, at: " ".join(words[: at + 1])),
    "layers.ass": ASS + each(ASS_LINE) * 2,
    "halves.srt": srt([(0, 1, SAID[0][2]), (1, *SAID[0][1:]), *SAID[1:]]),
    "twice.srt": srt(x for x in SAID for _ in range(2)),
}


@pytest.mark.parametrize("suffix", REPEATED)
def test_captions_give_each_word_once(suffix):
    make({f"c/a.{suffix}": REPEATED[suffix]})
    assert spans("c") == EXPECTED


def test_a_window_that_slides_over_the_words():
    words = [word for *_, word in WORDS]
    windows = (" ".join(words[max(at - 2, 0) : at + 1]) for at in range(len(words)))
    make({"c/a.srt": srt((a, b, x) for (a, b, _), x in zip(WORDS, windows, strict=True))})
    assert spans("c") == [(" ".join(words), 0, 6.2)]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["<u>go</u> on", "go <u>on</u>"] * 2, ["go on"] * 2),
        (["go<00:00:00.500> on", "go<00:00:01.500> on"], ["go on"] * 2),
        (["I think so", "I think so", "I think so too"], None),
        (["one two", "two nine", "six"], None),
    ],
)
def test_what_is_said_again_stays(lines, expected):
    make({"c/a.srt": srt((at, at + 1, line) for at, line in enumerate(lines))})
    assert texts("c") == (expected or lines)


def test_a_line_that_lingers_ends_where_the_next_starts():
    make({"c/a.srt": srt([(0, 4, "one"), (2, 6, "two"), (4, 7, "three")])})
    assert spans("c") == [("one", 0, 2), ("two", 2, 2), ("three", 4, 3)]


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["Ann: a", "b", "Bo Roe: c"], [("Ann", "a"), ("Ann", "b"), ("Bo Roe", "c")]),
        (["ann: a", "Bo (he/him), Ex Ltd: b"], [("ann", "a"), ("Bo (he/him), Ex Ltd", "b")]),
        (["&gt;&gt; ANN: a", "b", ">> c >> d"], [("ANN", "a"), ("ANN", "b"), (None, "c d")]),
        (["a", "MAN (V.O.): b", "c"], [(None, "a"), ("MAN (V.O.)", "b"), (None, "c")]),
        (["- Ann: a\n- Bo: b", "c"], [(None, "a b"), ("Bo", "c")]),
        (["[SPEAKER_01]: a"], [("SPEAKER_01", "a")]),
        (["Ann: a", "one thing: b"], [("Ann", "a"), ("Ann", "one thing: b")]),
        (["Step 1: a", "Step 2: b"], [(None, "Step 1: a"), (None, "Step 2: b")]),
        (["a", "Rome: b", "at 10:30"], [(None, "a"), (None, "Rome: b"), (None, "at 10:30")]),
        (
            ["\u5f20\u4e09\uff1aa", "\u674e\u56db\uff1ab"],
            [("\u5f20\u4e09", "a"), ("\u674e\u56db", "b")],
        ),
    ],
)
def test_names_leave_the_text_and_other_words_do_not(lines, expected):
    make({"c/a.srt": in_turn(*lines)})
    assert [(x.speaker, x.text) for x in read("c")] == expected


def test_sounds_are_neither_learnt_nor_scored():
    lines = [
        "[Music]",
        "\u266a \u266a",
        "(door slams, and a dog barks far off)",
        "(sighs) I (and you) said *no* (laughs)",
    ]
    make({"c/a.srt": in_turn(*lines)})
    assert texts("c") == ["I (and you) said *no*"]


def test_a_terminals_colours_are_no_text():
    make({"c/a.txt": each("[00:{a:06.3f} --> 00:{b:06.3f}] \x1b[38;5;82m{text}\x1b[0m")})
    assert spans("c") == EXPECTED


def test_a_transcript_whose_recording_is_unknown_is_counted(capsys):
    make({"c/a.txt": "a", "c/b.txt": "b", "c/b.raw": b"\0\0", "c/README.txt": "Calls."})
    assert texts("c") == ["a"]
    assert "2 file(s) are passed over" in capsys.readouterr().err
