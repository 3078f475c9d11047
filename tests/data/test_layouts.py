"""Corpora in the layouts that they come in. What is in doubt is asked about, and never guessed."""

import json
import re

import openpyxl
import pysubs2
import pytest
from praatio import textgrid
from pympi import Eaf

import elocute
from elocute.runtime.errors import ElocuteError
from tests.corpora import write_shards
from tests.data.layouts import make, read, spans, texts
from tests.text.corpora import read_labelled


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_ljspeech():
    rows = 'a|"Dr. No, 1|"Doctor No, one\n\nb|two||\n'
    make({"v/metadata.csv": rows, "v/wavs/a.wav": 1, "v/wavs/b.wav": 2})
    assert spans("v") == [('"Doctor No, one', 0, 1), ("two", 0, 2)]


def test_timit():
    make({"t/F1/SX1.WAV": 1, "t/F1/SX1.WAV.wav": 1, "t/F1/SX1.TXT": "0 16000 Do it.\n"})
    make({"t/F1/SX1.PHN": "0 3 h#", "t/M1/SX1.WAV": 1, "t/M1/SX1.TXT": "20 1999 was a year"})
    assert [(x.text, x.speaker) for x in read("t")] == [
        ("Do it.", "F1"),
        ("20 1999 was a year", None),
    ]


@pytest.mark.parametrize(
    ("header", "row", "settings"),
    [
        ("start,stop", "0.5,2", {}),
        ("start,stop,duration", "8000,32000,1.5", {}),
        ("start,end,duration", "500,2000,1.5", {}),
        ("start,end", "8000,32000", {"time_unit": "samples"}),
        ("start,end", "00:00:00.5,0:02", {}),
        (
            "T0,Bis Hier",
            "500,2000",
            {"time_unit": "milliseconds", "columns": {"start": "T0", "end": "bis hier"}},
        ),
    ],
)
def test_times_in_any_unit(header, row, settings):
    make({"a.wav": 3, "m.csv": f"wav,wrd,{header}\n$data_root/a.wav,hi,{row}\n"})
    assert spans("m.csv", **settings) == [("hi", 0.5, 1.5)]


def test_a_row_with_no_duration_does_not_fall_back_on_seconds():
    rows = ["0,8000,", "0,16000,1", "8000,16000,n/a"]
    make(
        {
            "a.wav": 3,
            "m.csv": "wav,wrd,start,stop,duration\n" + "".join(f"a.wav,a,{x}\n" for x in rows),
        }
    )
    assert spans("m.csv") == [("a", 0, 1), ("a", 0.5, 0.5)]


def test_an_end_in_another_unit_is_warned_of(capsys):
    make({"a.wav": 3, "m.csv": "wav,text,start,end\na.wav,hi,0,2000\n"})
    read("m.csv")
    assert "m.csv:2: it ends 1997.0 s after its recording does" in capsys.readouterr().err


@pytest.mark.parametrize("column", ["start_time", "Begin Time (s)", "end_ms", "tmax", "channel_id"])
def test_an_unused_column_that_looks_like_a_time_or_a_channel(column, capsys):
    make({"a.wav": 1, "m.csv": f"wav,text,{column},gender,starter\na.wav,hi,0,f,x\n"})
    for _ in range(2):  # the second time, from the index
        read("m.csv")
        assert (
            len(re.findall("warning: m.csv: the column .* not used", capsys.readouterr().err)) == 1
        )
    read("m.csv", columns={"ignore": column})
    assert not capsys.readouterr().err


def test_a_channel_that_is_a_name_is_not_used(capsys):
    make({"a.wav": 1, "m.csv": "wav,text,channel\na.wav,hi,Cooking with Ana\n"})
    assert read("m.csv")[0].channel is None
    assert "channel is not used" in capsys.readouterr().err


def test_any_column_can_be_named(tone_run, elocute_cli):
    make({"a.wav": 1, "m.jsonl": json.dumps({"Clip": "a.wav", "text": "no", "gloss": "do re"})})
    assert "data.columns.audio=NAME" in elocute_cli("check", "m.jsonl")[1]
    settings = "data.columns.audio=clip", "data.columns.text=[said,gloss]"
    assert "'d' 1" in elocute_cli("check", "m.jsonl", *settings)[1]
    scored = elocute_cli("eval", tone_run, "--data", "m.jsonl", *settings, "--json")[1]
    assert json.loads(scored)["words"] == 2
    assert (
        "Did you mean data.columns.text?"
        in elocute_cli("check", "m.jsonl", "data.columns.txt=a")[2]
    )


def test_kaldi_channels_and_paths_from_the_recipes_folder(here):
    make(
        {"egs/wav/a.wav": 2, "egs/data/train/wav.scp": "r wav/a.wav", "egs/data/train/text": "u hi"}
    )
    make({"egs/data/train/segments": "u r 0.5 1.5 1"})
    (example,) = read("egs/data/train")
    assert (example.audio, example.channel) == (str(here / "egs/wav/a.wav"), 1)


def test_transcripts_under_any_suffix(capsys):
    make({"c/x.wav": 1, "c/x.mb.cleaned": "mb", "c/x.1.wav": 1, "c/x.1.mb.cleaned": "one"})
    assert texts("c") == ["one", "mb"]
    assert "the .mb.cleaned files are taken" in capsys.readouterr().err
    make({"c/x.fr": "fr"})
    with pytest.raises(ElocuteError, match=r"\.mb\.cleaned, \.fr; .* data\.suffix="):
        read("c")
    assert texts("c", suffix="mb.cleaned") == ["one", "mb"]


def test_transcripts_in_a_folder_of_their_own():
    make({f"c/wav/p{n}/p{n}_1.wav": 1 for n in (1, 2)})
    make({f"c/txt/p{n}/p{n}_1.txt": f"text {n}" for n in (1, 2)})
    assert texts("c") == ["text 1", "text 2"]


@pytest.mark.parametrize("pattern", ["s", "s/*", "s/*/*.wav", "s/**/?.wav"])
def test_patterns_over_class_folders(pattern):
    make({"s/dog/1.wav": 1, "s/dog/2.wav": 1, "s/train/1.wav": 1, "s/README.md": "Sounds."})
    assert texts(pattern, labels=True) == ["dog", "dog", "train"]


def test_a_pattern_leaves_out_the_offsets_beside_shards(here, manifest):
    shards = write_shards(manifest, here / "shards", 2)
    expected = texts("shards/*.tar")
    for shard in list(shards.iterdir()):
        shard.with_name(f"{shard.name}.idx").write_bytes(b"\0\xa8\1\0\0\0\0\0")
    assert texts("shards/*") == expected


def test_splits_are_chosen_and_their_names_are_no_texts():
    for split in ("train", "validation", "test"):
        make(
            {f"a/{split}/x.wav": 1, f"a/{split}/metadata.csv": f"file_name,text\nx.wav,in {split}"}
        )
        make({f"c/{split}/{name}/x.wav": 1 for name in ("cat", "dog")} | {f"b/{split}/x.wav": 1})
    assert (texts("a", "train"), texts("a", "valid")) == (["in train"], ["in validation"])
    assert len(texts("a")) == 3
    assert texts("c", "train", labels=True) == ["cat", "dog"]
    with pytest.raises(ElocuteError, match=r"(?s)name one:.*test/metadata.csv.*train/metadata.csv"):
        read("a", "test")
    for path in ("b", "b/*"):
        for labels in (False, True):
            with pytest.raises(ElocuteError, match="has no"):
                read(path, "train", labels)


def test_a_tree_of_transcripts_is_not_read_whole(capsys):
    make(
        {
            f"c/{split}/x.{end}": x
            for split in ("train", "test")
            for end, x in (("wav", 1), ("txt", "a"))
        }
    )
    assert texts("c", "train") == ["a"]
    assert "these are not read: test." in capsys.readouterr().err


@pytest.mark.parametrize("kind", ["srt", "vtt", "ass", "ttml", "en.vtt"])
def test_subtitles_of_each_kind(kind):
    make({"c/a.wav": 5})
    cues = pysubs2.SSAFile()
    cues.append(pysubs2.SSAEvent(500, 2000, r"{\i1}from 10:30{\i0}\Nto 11:45"))
    cues.append(pysubs2.SSAEvent(2000, 4250, r"- yes\N- no"))
    cues.save(f"c/a.{kind}")
    expected = [("from 10:30 to 11:45", 0.5, 1.5), ("yes no", 2, 2.25)]
    assert spans("c") == spans(f"c/a.{kind}") == spans("c/a.wav") == expected


ROLLING = """WEBVTT

00:00.000 --> 00:00.990 align:start
\x20
no<00:00:00.300><c> no</c><00:00:00.600><c> no</c>

00:00.990 --> 00:01.000
no no no
\x20

00:01.000 --> 00:02.000
no no no
yes<00:00:01.500><c> &amp; no</c>
"""
LIVE = "".join(
    f"0:0{i} --> 0:0{i + 1}\n{x}\n\n" for i, x in enumerate(["a", "a\nb", "a\nb\nc", "b\nc\nd"])
)
REPEATS = "1\n0:00 --> 0:01\nNo.\n2\n0:01 --> 0:02\nNo.\n"
TEAMS = "WEBVTT\n\nNOTE hello\nthere\n\n1f/2-0\n0:00 --> 0:01\n<v Ana B>hi</v>\n\n"
TEAMS += "1f/3-0\n0:01 --> 0:02\n<v Bo>ho</v>"
ZOOM = "WEBVTT\n\n1\n0:00 --> 0:01\nAna B: hi\n\n2\n0:01 --> 0:02\nBo: ho"


@pytest.mark.parametrize(
    ("content", "expected"),
    [(ROLLING, ["no no no", "yes & no"]), (LIVE, [*"abcd"]), (REPEATS, ["No.", "No."])],
)
def test_captions_that_scroll_say_each_line_once(content, expected):
    make({"c/a.wav": 5, "c/a.vtt": content})
    assert texts("c") == expected


@pytest.mark.parametrize("content", [TEAMS, ZOOM])
def test_meeting_transcripts_name_their_speakers(content):
    make({"c/a.wav": 5, "c/a.vtt": content})
    assert [(x.speaker, x.text) for x in read("c")] == [("Ana B", "hi"), ("Bo", "ho")]


@pytest.mark.parametrize(
    "odd", ["0:01 --> 0:01", "0:02 --> 0:01", "0:0l --> 0:02", "9:00 --> 9:01"]
)
def test_an_odd_cue_costs_only_itself(odd, capsys):
    make({"c/a.wav": 5, "c/a.srt": f"1\n0:00 --> 0:01\na\n\n2\n{odd}\nb\n\n3\n0:02 --> 0:03\nc\n"})
    assert texts("c") == ["a", "c"]
    assert re.search(r"1 of 3 entries are left out:\n.*a\.srt:6: ", capsys.readouterr().err)
    report = elocute.check("c")
    assert (report["examples"], report["problems"], len(report["warnings"])) == (2, [], 1)


@pytest.mark.parametrize(
    "odd", ['a.wav,"b,0,1', "a.wav,b,and,0,1", ",b,0,1", "a.wav,b,soon,1", "a.wav,b,1,1"]
)
def test_an_odd_row_costs_only_itself(odd, capsys):
    make({"a.wav": 5, "m.csv": f'wav,text,start,end\na.wav,a,0,1\n{odd}\na.wav,"c, d",0,1\n'})
    assert texts("m.csv") == ["a", "c, d"]
    assert "1 of 3 entries are left out:\n  m.csv:3: " in capsys.readouterr().err
    make({"m.csv": f"wav,text,start,end\na.wav,a,0,1\n{odd}\n{odd}\n"})
    with pytest.raises(ElocuteError, match=r"m\.csv:3: "):
        read("m.csv")


def test_thousands_of_errors_with_one_cause_are_one_message(elocute_cli):
    make({"m.csv": "wav,text\n" + "".join(f"my clip {n}.wav,hi\n" for n in range(3000))})
    status, out, _ = elocute_cli("check", "m.csv")
    assert (status, out.count("no audio file"), out.count("set data.root")) == (1, 1, 1)
    assert "(and 2,999 more like it)" in out


def test_a_few_broken_files_may_be_skipped(capsys):
    make(
        {
            "a.wav": 1,
            "bad.wav": "no sound",
            "m.csv": "wav,text\nbad.wav,a\ngone.wav,b\n" + "a.wav,c\n" * 20,
        }
    )
    with pytest.raises(ElocuteError, match=r"data\.skip_broken=true"):
        read("m.csv")
    assert len(read("m.csv", skip_broken=True)) == 20
    assert "2 of 22 entries are left out" in capsys.readouterr().err
    make({"bad.wav": 1, "gone.wav": 1})
    assert len(read("m.csv")) == 22


TIERS = {"ana": [(0.5, 2, 'say "hi"'), (3, 4, "là")], "bo": [(1.75, 3, "ho")]}
WORDS = {"words": [(0.5, 1, "say"), (1, 2, "hi")]}


def write_textgrid(tiers, form):
    grid = textgrid.Textgrid()
    for name, intervals in tiers.items():
        grid.addTier(textgrid.IntervalTier(name, intervals, 0, 5))
    grid.addTier(textgrid.PointTier("bell", [(1, "ding")], 0, 5))
    grid.save("c/a.TextGrid", form, includeBlankSpaces=True)


def write_elan(tiers, _):
    file = Eaf()
    for name, intervals in tiers.items():
        file.add_tier(name)
        for start, end, text in intervals:
            file.add_annotation(name, int(1000 * start), int(1000 * end), text)
    file.to_file("c/a.eaf")


@pytest.mark.parametrize(
    ("write", "form"),
    [(write_textgrid, "long_textgrid"), (write_textgrid, "short_textgrid"), (write_elan, None)],
)
def test_tiers_are_speakers_unless_they_cover_each_other(here, write, form):
    make({"c/a.wav": 5})
    write(TIERS, form)
    expected = [('say "hi"', 0.5, 1.5), ("là", 3, 1), ("ho", 1.75, 1.25)]
    assert spans("c") == expected
    assert [x.speaker for x in read("c")] == ["ana", "ana", "bo"]
    write(TIERS | WORDS, form)
    with pytest.raises(ElocuteError, match=r"'ana', 'bo', 'words'; .* data\.tiers="):
        read("c")
    assert spans("c", tiers=["a*", "bo"]) == expected


def test_elans_dependent_tiers_and_time_origin():
    make({"c/a.wav": 5})
    file = Eaf()
    file.add_linked_file("a.wav", time_origin="1000")
    file.add_linguistic_type("child", "Symbolic_Association", timealignable=False)
    file.add_annotation("default", 500, 2000, "ref.001")
    file.add_tier("tx", "child", parent="default")
    file.add_ref_annotation("tx", "default", 600, "hi")
    file.to_file("c/a.eaf")
    assert spans("c", tiers="tx") == [("hi", 1.5, 1.5)]


def test_workbooks(capsys):
    make({"a.wav": 3})
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    for name in ("train", "test"):
        sheet = book.create_sheet(name)
        for row in (
            ["Takes"],
            [],
            ["File", "Text", "Start", "End", "Label"],
            ["a.wav", 21, 0.5, 2, 1.0],
        ):
            sheet.append(row)
    book.save("m.xlsx")
    assert spans("m.xlsx") == [("21", 0.5, 1.5)]
    assert "only the sheet 'train' is read, and not 'test'" in capsys.readouterr().err
    (row,) = read_labelled([read("m.xlsx")[0].origin.split(":")[0]])
    assert (row.text, row.label, row.origin) == ("21", "1", "m.xlsx:4")
