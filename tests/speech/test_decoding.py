"""What a trained recogniser can be asked for."""

import json

import numpy as np
import pysubs2
import pytest
import soundfile

import elocute
from elocute.data.corpus.corpus import Corpus
from elocute.speech.decode.segmenting import cut_at_pauses
from elocute.speech.decode.subtitles import to_subtitles
from elocute.speech.decode.words import Word
from tests.corpora import entries_of, recital_file, sing, write_manifest


@pytest.fixture(scope="module")
def recital(tmp_path_factory):
    """A minute of phrases; each one's text, start and end."""
    path = tmp_path_factory.mktemp("recital") / "recital.flac"
    return path, recital_file(path, 60)


def test_a_long_file_is_cut_and_its_words_are_timed(tone_run, recital, elocute_cli, tmp_path):
    path, phrases = recital
    command = ["transcribe", tone_run, path, "--json", "--timestamps", "--nbest", "2"]
    result = json.loads(elocute_cli(*command, "--srt", "--vtt", "--out", tmp_path)[1])
    assert result["text"] == result["nbest"][0]["text"] != result["nbest"][1]["text"]
    within = (
        " ".join(x["word"] for x in result["words"] if start - 0.1 <= x["start"] < end) == text
        for text, start, end in phrases
    )
    assert sum(within) >= 0.9 * len(phrases)
    for name in ("recital.srt", "recital.vtt"):
        cues = pysubs2.load(tmp_path / name)
        assert " ".join(cue.plaintext for cue in cues).split() == result["text"].split()
        assert cues[0].start / 1000 == result["words"][0]["start"]
        assert cues[-1].end == max(round(1000 * result["words"][-1]["end"]), cues[-1].start + 1000)


@pytest.mark.parametrize("block", [999, 10**6])
def test_audio_is_cut_within_each_pause_and_else_where_it_is_quietest(block):
    # Seconds, and their level. A short gap is no pause.
    parts = [(2, 1), (0.8, 0.01), (1, 1), (0.2, 0), (1, 1), (1, 0), (4, 1), (0.2, 0.3), (3, 1)]
    levels = np.concatenate([np.full(round(8000 * seconds), x) for seconds, x in parts])
    samples = (levels * np.random.default_rng(0).normal(size=len(levels))).astype(np.float32)
    blocks = (samples[at : at + block] for at in range(0, len(samples), block))
    starts, segments = zip(*cut_at_pauses(blocks, 8000, 6), strict=True)
    assert starts == pytest.approx([0, 2.4, 5.5, 10.1], abs=0.02)
    assert np.array_equal(np.concatenate(segments), samples)


def test_subtitles_keep_text_as_text():
    words = [Word("<b>&", 3599.9996, 3601), Word("-->", 3601, 3602)]
    assert (
        to_subtitles(words, True)
        == "WEBVTT\n\n1\n01:00:00.000 --> 01:00:02.000\n&lt;b&gt;&amp; --&gt;\n"
    )
    assert "<b>" not in (srt := to_subtitles(words, False))
    assert srt.count("-->") == 1


def test_align_cuts_between_phrases_and_sets_aside_a_wrong_passage(
    tone_run, recital, elocute_cli, tmp_path
):
    path, phrases = recital
    texts = [f"{text.capitalize()}." for text, _, _ in phrases]
    texts[20:23] = ["Something else entirely, and at some length too, was written here."]
    long = write_manifest(
        tmp_path / "long.jsonl", [{"audio_filepath": str(path), "text": " ".join(texts)}]
    )
    assert (
        elocute_cli(
            "align", tone_run, long, "--out", tmp_path / "cut/m.jsonl", "--max-seconds", "3"
        )[0]
        == 0
    )
    good, doubtful = (entries_of(tmp_path / f"cut/m{x}.jsonl") for x in ("", ".doubtful"))
    assert " ".join(
        x["text"] for x in sorted(good + doubtful, key=lambda x: x["offset"])
    ) == " ".join(texts)
    assert ["Something" in x["text"] for x in doubtful] == [True]
    assert Corpus([tmp_path / "cut/m.jsonl"]).seconds.max() <= 3
    scores = elocute_cli(
        "eval", tone_run, "--data", tmp_path / "cut/m.jsonl", "--normalize", "--json"
    )
    assert json.loads(scores[1])["wer"] < 0.1


def test_a_hot_word_tips_the_search(tone_run, tmp_path):
    mixed = sing("do")[:5600] + 0.7 * sing("mi")[:5600]
    soundfile.write(tmp_path / "a.wav", mixed, 16_000)
    model = elocute.load(tone_run)
    (plain,) = model.recognize([tmp_path / "a.wav"], beam=8)
    (favoured,) = model.recognize([tmp_path / "a.wav"], beam=8, hot_words=["MI"])
    assert dict(favoured.alternatives)["mi"] == pytest.approx(
        dict(plain.alternatives)["mi"] + 2, abs=0.2
    )
    with pytest.raises(elocute.ElocuteError, match="lacks 'x'"):
        model.transcribe([], hot_words=["mix"])


def test_eval_accounts_for_every_error(tone_run, manifest, elocute_cli, tmp_path):
    three = next(
        x
        for x in entries_of(manifest)
        if len(set(x["text"].split())) == 3 == len(x["text"].split())
    )
    first, second, third = three["text"].split()
    texts = [three["text"], f"{first} x {third}", f"{first} {third}", f"x {three['text']} x"]
    data = write_manifest(tmp_path / "m.jsonl", [three | {"text": text} for text in texts])
    result = json.loads(
        elocute_cli(
            "eval",
            tone_run,
            "--data",
            data,
            "--json",
            "--beam",
            "4",
            "--details",
            tmp_path / "rows",
        )[1]
    )
    kinds = ("substitutions", "insertions", "deletions", "words")
    assert [result[kind] for kind in kinds] == [1, 1, 2, 13]
    assert result["wer_interval"][0] < result["wer"] == 4 / 13 < result["wer_interval"][1]
    rows = [json.loads(line) for line in (tmp_path / "rows").read_text().splitlines()]
    assert [(x["reference"], x["text"]) for x in rows] == [
        (text, f"{first} {second} {third}") for text in texts
    ]


def test_rescoring_is_tuned_once_and_follows_the_language_model(
    tone_run, bert_run, manifest, elocute_cli
):
    command = ["transcribe", tone_run, manifest.parent / "0.wav", "--json", "--nbest", "8"]
    plain = json.loads(elocute_cli(*command)[1])["nbest"]
    rescored = json.loads(
        elocute_cli(*command, "--rescore", bert_run, "--rescore-weight", "0.5")[1]
    )["nbest"]
    likelihoods = elocute.load(bert_run).pseudo_log_likelihoods([x["text"] for x in plain])
    expected = {
        x["text"]: x["score"] + 0.5 * likelihood
        for x, likelihood in zip(plain, likelihoods, strict=True)
    }
    assert {x["text"]: x["score"] for x in rescored} == pytest.approx(expected, abs=1e-3)
    assert [x["text"] for x in rescored] == sorted(expected, key=expected.get, reverse=True)
    said = [elocute_cli("eval", tone_run, "--rescore", bert_run)[2] for _ in range(2)]
    assert ["), --rescore-weight" in text for text in said] == [True, False]
    model, clip = elocute.load(tone_run), manifest.parent / "0.wav"
    (transcript,) = model.recognize([clip], rescore=bert_run, rescore_weight=0.5)
    assert dict(transcript.alternatives) == pytest.approx(expected, abs=1e-3)
