"""What `label` keeps of earlier commands, and of a person's work."""

import json
import os
import shutil
from pathlib import Path

import pytest

import elocute
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.transcript import Doubt, Transcript
from elocute.speech.tools import corrections
from tests.corpora import entries_of, recital_file

KEPT, DOUBTFUL, JOURNAL = Path("m.jsonl"), Path("m.doubtful.jsonl"), Path("m.jsonl.journal")


@pytest.fixture(scope="module")
def model(tone_run):
    return elocute.load(tone_run)


@pytest.fixture
def label(model, manifest, tmp_path, monkeypatch):
    """`mon` has six recordings of one utterance each, and `tue` has two."""
    monkeypatch.chdir(tmp_path)
    for folder, numbers in (("mon", range(6)), ("tue", range(6, 8))):
        Path(folder).mkdir()
        for number in numbers:
            shutil.copy(manifest.parent / f"{number}.wav", folder)

    def run(audio, limit=0, **options):
        return elocute.label(model, audio, KEPT, min_confidence=limit, vad=False, **options)

    return run


def lines(path):
    return path.read_text().splitlines()


def save(path, some):
    path.write_text("".join(f"{line}\n" for line in some))


def recordings(path):
    return [Path(entry["audio_filepath"]).stem for entry in entries_of(path)]


def median_limit(label):
    label("mon")
    return sorted(entry["confidence"] for entry in entries_of(KEPT))[3]


def correct():
    """Edits a line, deletes one, adds one, and moves one each way. Returns both manifests."""
    (edited, _, demoted), (promoted, *doubtful) = lines(KEPT), lines(DOUBTFUL)
    added = '{"audio_filepath": "mine.wav",   "text": "as I typed it"}'
    save(KEPT, [promoted, json.dumps(json.loads(edited) | {"text": "corrected"}), added, "{oops"])
    save(DOUBTFUL, [*doubtful, demoted])
    return lines(KEPT), lines(DOUBTFUL)


def as_version_1():
    header, *records = map(json.loads, lines(JOURNAL))
    batches = (record for record in records if "entries" in record)
    save(JOURNAL, map(json.dumps, [header | {"version": 1}, *batches]))
    os.utime(JOURNAL, (0, 0))


def test_another_folder_adds_to_the_labels(label):
    label("mon")
    assert label("tue").kept.utterances == 8
    assert recordings(KEPT) == list("01234567")
    label("tue", 1)  # a limit holds for the recordings that are named with it
    assert (recordings(KEPT), recordings(DOUBTFUL)) == (list("012345"), list("67"))
    label("tue")
    assert recordings(KEPT) == list("01234567")


@pytest.mark.parametrize("version", [1, 2])
def test_a_persons_work_outlasts_every_later_command(label, version):
    label("mon", limit := median_limit(label))
    if version == 1:
        as_version_1()
    kept, doubtful = correct()
    label("mon", limit)
    assert (lines(KEPT), lines(DOUBTFUL)) == (kept, doubtful)
    for file in Path("mon").iterdir():  # as a copy does, which has them labelled again
        os.utime(file, (1, 1))
    label("mon", 0)
    assert (set(lines(KEPT)), lines(DOUBTFUL)) == ({*kept, *doubtful[:2]}, doubtful[2:])
    label("mon", limit, overwrite=True)
    assert (lines(KEPT), set(lines(DOUBTFUL))) == (kept, set(doubtful))
    label("tue")
    assert lines(KEPT)[:4] == kept
    assert len(lines(KEPT)) == 6


def test_version_1_gives_back_the_folder_that_it_dropped(label):
    limit = median_limit(label)
    label("tue")
    save(KEPT, lines(KEPT)[6:])
    as_version_1()
    label("mon", limit)
    assert (len(lines(KEPT)), len(lines(DOUBTFUL))) == (5, 3)
    as_version_1()
    label(["mon", "tue"])  # an untouched manifest takes another limit
    assert recordings(KEPT) == list("01234567")


def test_a_replaced_recording_loses_only_the_models_lines(label):
    label("mon")
    before = entries_of(KEPT)
    save(KEPT, [json.dumps(json.loads(lines(KEPT)[0]) | {"text": "mine"}), *lines(KEPT)[1:]])
    for name in ("0.wav", "1.wav"):
        shutil.copy("mon/2.wav", f"mon/{name}")
    label("mon")
    texts = [entry["text"] for entry in entries_of(KEPT)]
    assert texts == ["mine", before[2]["text"], *(entry["text"] for entry in before[2:])]


@pytest.mark.parametrize("replaced", [0, 1, 2])
def test_a_kill_between_the_files_loses_no_label(label, monkeypatch, replaced):
    limit = median_limit(label)
    write = corrections._write

    def killed(paths, manifests):
        write(paths, dict(list(manifests.items())[:replaced]))
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(corrections, "_write", killed)
        label("mon", limit)
    label("mon")
    assert (recordings(KEPT), lines(DOUBTFUL)) == (list("012345"), [])


def test_a_recording_that_is_now_cut_otherwise_goes_on_without_gap_or_overlap(label):
    recital_file(Path("long.flac"), 12)
    label("long.flac")
    expected = lines(KEPT)
    header, batch = map(json.loads, lines(JOURNAL)[:2])
    first, second, _, fourth, *_ = batch["entries"]
    second[1]["duration"] += 1
    stopped = {"entries": [first, second, fourth], "finished": []}
    save(JOURNAL, map(json.dumps, [header | {"version": 1}, stopped]))
    KEPT.unlink()
    for _ in range(2):
        label("long.flac")
        assert lines(KEPT) == expected


def test_corrections_hold_for_a_copy_that_is_cut_a_little_otherwise(label):
    recital_file(Path("long.flac"), 12)
    label("long.flac")
    expected = lines(KEPT)
    records = list(map(json.loads, lines(JOURNAL)))
    earlier = [entry for record in records for _, entry in record.get("entries", ())]
    for entry in earlier:
        entry["offset"] += 0.05
    save(JOURNAL, map(json.dumps, records))
    as_version_1()
    corrected = json.dumps(earlier[0] | {"text": "corrected"})
    save(KEPT, [corrected, *map(json.dumps, earlier[2:])])
    os.utime("long.flac", (1, 1))
    label("long.flac")
    assert lines(KEPT) == [corrected, *expected[2:]]


def test_a_doubt_is_shown_and_sets_its_utterance_aside(label, tone_run, elocute_cli, monkeypatch):
    from_clips = ClipDecoder.from_clips

    def doubting(*arguments):
        first, *others = from_clips(*arguments)
        return [Transcript(*first, doubts=[Doubt(0.0, 1.0, "loop")]), *others]

    monkeypatch.setattr(ClipDecoder, "from_clips", doubting)
    label("tue")
    assert (recordings(KEPT), [x["doubts"] for x in entries_of(DOUBTFUL)]) == (["7"], [["loop"]])
    doubted = Transcript("do", [], [], doubts=[Doubt(0.0, 1.0, "loop")])
    monkeypatch.setattr(ClipDecoder, "from_prepared", lambda *_: [doubted])
    record = json.loads(elocute_cli("transcribe", tone_run, "tue/6.wav", "--json")[1])
    assert record["doubts"] == [{"start": 0, "end": 1, "reason": "loop"}]


def test_mistakes_change_nothing(label):
    label("mon")
    Path("bad.wav").write_text("not audio")
    before = [path.read_bytes() for path in (KEPT, DOUBTFUL, JOURNAL)]
    for audio, options, message in (
        ("teu", {}, "no such file"),
        ("bad.wav", {}, "can be read"),
        ("bad.wav", {"beam": 2, "overwrite": True}, "can be read"),
        ("tue", {"beam": 2}, "other options"),
    ):
        with pytest.raises(elocute.ElocuteError, match=message):
            label(audio, **options)
        assert [path.read_bytes() for path in (KEPT, DOUBTFUL, JOURNAL)] == before
    label("tue", beam=2, overwrite=True)
    assert recordings(KEPT) == list("67")
    save(JOURNAL, [lines(JOURNAL)[0], '{"x": 1}', *lines(JOURNAL)[1:]])
    with pytest.raises(elocute.ElocuteError, match=r"journal:2: .*delete the line"):
        label("tue", beam=2)
