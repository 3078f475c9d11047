"""Model-labelled manifests, and the transcripts that a model doubts."""

import json
import shutil

import pytest

import elocute
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.transcript import Transcript
from elocute.speech.decode.words import Word
from elocute.speech.tools import labelling
from tests.corpora import entries_of, recital_file, write_manifest


@pytest.fixture
def recordings(tmp_path, manifest):
    (folder := tmp_path / "raw").mkdir()
    recital_file(folder / "long.flac", 12)
    for index in range(5):
        shutil.copy(manifest.parent / f"{index}.wav", folder)
    return folder


def test_labels_are_a_corpus_split_by_confidence(
    tone_run, recordings, manifest, tmp_path, elocute_cli, monkeypatch
):
    out = tmp_path / "labels/m.jsonl"
    command = "label", tone_run, recordings, "--out", out, "--no-vad", "--min-confidence"
    assert elocute_cli(*command, "0")[0] == 0
    entries = entries_of(out)
    assert [x["text"] for x in entries[:5]] == [x["text"] for x in entries_of(manifest)[:5]]
    assert {x["labelled_by"] for x in entries} == {"run"}
    assert elocute.evaluate(tone_run, out).metrics["wer"] < 0.05

    monkeypatch.delattr(ClipDecoder, "from_clips")  # another limit costs no decoding
    limit = sorted(x["confidence"] for x in entries)[4]
    assert elocute_cli(*command, limit)[0] == 0
    assert entries_of(out) == [x for x in entries if x["confidence"] >= limit]
    assert len(entries_of(out.with_suffix(".doubtful.jsonl"))) == 4
    status, _, err = elocute_cli(*command, "1")
    assert (status, "lower --min-confidence" in err) == (1, True)


def test_one_weak_word_sets_a_long_utterance_aside(tone_run, recordings, tmp_path, monkeypatch):
    def hearing(_, clips):
        confidences = [[0.99] * 20 + [0.1], [0.99] * 2 + [0.3], [0.6, 0.6]]
        words = ([Word("do", 0, 1, x) for x in some] for some in confidences)
        return [Transcript(" ".join(x.text for x in some), some, []) for some in words]

    def kept(**limits):
        elocute.label(model, audio, tmp_path / "m.jsonl", vad=False, **limits)
        return [x["words"][-1]["confidence"] for x in entries_of(tmp_path / "m.jsonl")]

    model, audio = elocute.load(tone_run), [recordings / f"{n}.wav" for n in range(3)]
    monkeypatch.setattr(ClipDecoder, "from_clips", hearing)
    assert kept(min_confidence=0) == [0.1, 0.3, 0.6]
    assert kept(min_confidence=0.8) == [0.1]
    assert kept(min_word_confidence=0.5) == [0.6]
    assert kept() == [0.3]


def test_labelling_resumes_from_wherever_it_was_killed(tone_run, recordings, tmp_path, monkeypatch):
    monkeypatch.setattr(labelling, "SEGMENTS_AT_A_TIME", 4)
    model, out, journal = elocute.load(tone_run), tmp_path / "m.jsonl", tmp_path / "m.jsonl.journal"

    def labels():
        elocute.label(model, recordings, out, min_confidence=0, vad=False)
        return out.read_text()

    expected, whole = labels(), journal.read_bytes()
    assert whole.count(b"\n") > 4
    for size in range(whole.index(b"\n") + 1, len(whole), len(whole) // 7):
        journal.write_bytes(whole[:size])
        out.unlink()
        assert labels() == expected
    shutil.copy(recordings / "1.wav", recordings / "0.wav")
    assert (
        json.loads(labels().splitlines()[0])["text"] == json.loads(expected.splitlines()[1])["text"]
    )
    with pytest.raises(elocute.ElocuteError, match="other options"):
        elocute.label(model, recordings, out, vad=False, beam=2)


def test_labels_of_two_language_models_are_not_mixed(tone_run, recordings, tmp_path, elocute_cli):
    text, lm = tmp_path / "text.txt", tmp_path / "lm.arpa"
    command = "label", tone_run, recordings / "0.wav", "--out", tmp_path / "m.jsonl", "--no-vad"
    for words, status in (("do re\n", 0), ("mi fa do\n", 1)):
        text.write_text(words * 9)
        lm.unlink(missing_ok=True)
        elocute_cli("lm", text, "--model", tone_run, "--out", lm)
        done = elocute_cli(*command, "--min-confidence", "0", "--lm", lm, "--lm-weight", "0.1")
        assert (done[0], "other options" in done[2]) == (status, bool(status))


def test_a_journal_that_was_begun_with_a_whole_number_as_the_weight(
    tone_run, recordings, tmp_path, monkeypatch
):
    (tmp_path / "text.txt").write_text("do re mi\n" * 9)
    lm = elocute.lm(tmp_path / "text.txt", tmp_path / "lm.arpa").path
    model, usual = elocute.load(tone_run), ClipDecoder.with_ngrams

    def label(weight):
        options = {"lm": lm, "lm_weight": weight, "lm_bonus": 2.0, "min_confidence": 0}
        return elocute.label(
            model, recordings / "0.wav", tmp_path / "m.jsonl", vad=False, **options
        )

    with monkeypatch.context() as patch:  # as release 0.2 kept it
        patch.setattr(ClipDecoder, "with_ngrams", lambda x, y, z: usual(x, y, z._replace(weight=1)))
        first = label(1)
    monkeypatch.delattr(ClipDecoder, "from_clips")
    assert label(1.0) == label(1) == first
    with pytest.raises(elocute.ElocuteError, match="other options"):
        label(1.5)


def test_a_bad_file_costs_only_itself_and_a_persons_manifest_is_spared(
    tone_run, recordings, tmp_path, elocute_cli
):
    (recordings / "2.wav").write_text("not audio")
    command = "label", tone_run, recordings, "--no-vad", "--min-confidence", "0", "--out"
    status, _, err = elocute_cli(*command, tmp_path / "m.jsonl")
    assert (status, "2.wav" in err, "1 of 6 recordings" in err) == (1, True, True)
    assert len({x["audio_filepath"] for x in entries_of(tmp_path / "m.jsonl")}) == 5
    (tmp_path / "mine.jsonl").write_text("mine")
    assert elocute_cli(*command, tmp_path / "mine.jsonl")[0] == 1
    assert (tmp_path / "mine.jsonl").read_text() == "mine"


def test_check_lists_the_wrong_transcripts_first(tone_run, manifest, tmp_path, elocute_cli):
    entries = entries_of(manifest)
    short, long = (pick(entries, key=lambda x: len(x["text"])) for pick in (min, max))
    short["text"], long["text"] = long["text"], short["text"]
    data = write_manifest(tmp_path / "m.jsonl", entries)
    status, out, _ = elocute_cli("check", data, "--model", tone_run)
    assert (status, "2 transcripts are probably wrong" in out) == (0, True)
    suspects = elocute.check(data, model=tone_run)["suspects"]
    assert {(x["path"], x["heard"]) for x in suspects[:2]} == {
        (short["audio_filepath"], long["text"]),
        (long["audio_filepath"], short["text"]),
    }
