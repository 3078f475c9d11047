"""A transcript's own words, timed, where passages are skipped and added."""

import shutil

import numpy as np
import pysubs2
import pytest

import elocute
from elocute.speech.tools.matching import match_words
from tests.corpora import entries_of, recital_file, write_manifest


@pytest.fixture(scope="module")
def recital(tmp_path_factory):
    path = tmp_path_factory.mktemp("recital") / "recital.flac"
    return path, recital_file(path, 30)


@pytest.mark.parametrize("seed", range(8))
def test_the_words_between_a_skipped_passage_and_an_added_one_are_matched(seed):
    draw = np.random.default_rng(seed)
    vocabulary = ["".join(draw.choice(list("abcdefghijklmnop"), 4)) for _ in range(500)]

    def words(count):
        return [vocabulary[rank % 500] for rank in draw.zipf(1.2, count)]

    before, skipped, between, added, after = map(words, (80, 90, 40, 90, 80))
    written, heard = before + between + added + after, before + skipped + between + after
    heard[30] = heard[-30] = "misheard"
    stretches = list(match_words(written, heard))
    assert [i for x in stretches for i in x.written] == list(range(len(written)))
    assert [i for x in stretches for i in x.heard] == list(range(len(heard)))
    pairs = {
        p for x in stretches if x.kind != "other" for p in zip(x.written, x.heard, strict=False)
    }
    true = {(i, i) for i in (*range(80), *range(210, 290))} | {(i, i + 90) for i in range(80, 120)}
    assert len(true & pairs) >= 0.97 * len(true)


@pytest.mark.parametrize("head", ["transducer", "ctc"])
def test_words_keep_their_spelling_and_lie_in_their_phrases(
    tone_run, recital, tmp_path, elocute_cli, head
):
    path, phrases = recital
    texts = [f'"{text.title()}!"' for text, _, _ in phrases]
    texts[3] = texts[3].replace(" ", " - ", 1)  # no word
    texts[6] = texts[6].replace(texts[6].split()[1][:2], "42")  # cannot be spelt
    first = texts[9][1:3]
    texts[9] = texts[9].replace(first, "Do" if first != "Do" else "Fa", 1)  # is not what is said
    shutil.copy(path, tmp_path / "talk.flac")
    (tmp_path / "talk.txt").write_text("\n".join(texts))
    flags = "--out", tmp_path / "out/m.jsonl", "--srt", "--head", head, "--max-seconds", "4"
    flags += "--subtitle-width", 6
    assert elocute_cli("align", tone_run, tmp_path / "talk.flac", *flags)[0] == 0
    words = [word for entry in entries_of(tmp_path / "out/m.jsonl") for word in entry["words"]]
    assert [word["word"] for word in words] == " ".join(texts).split()
    spans = [span for text, (_, *span) in zip(texts, phrases, strict=True) for _ in text.split()]
    inside = [
        a - 0.1 <= x["start"] <= min(x["end"], b) for x, (a, b) in zip(words, spans, strict=True)
    ]
    assert sum(inside) >= 0.95 * len(words)
    cues = pysubs2.load(tmp_path / "out/talk.srt")
    assert " ".join(cue.plaintext.replace("\n", " ") for cue in cues) == " ".join(texts)
    assert max(len(line) for cue in cues for line in cue.plaintext.split("\n")) <= 6


def test_the_wrong_text_fails_with_advice(tone_run, recital, tmp_path, elocute_cli):
    entry = {"audio_filepath": str(recital[0]), "text": "It was the best of times. " * 9}
    data = write_manifest(tmp_path / "long.jsonl", [entry])
    status, _, err = elocute_cli("align", tone_run, data, "--out", tmp_path / "m.jsonl")
    assert status == 1
    assert "only 0 of the 54 words" in err
    assert entries_of(tmp_path / "m.doubtful.jsonl")[0]["text"] == entry["text"].strip()


def test_subtitles_never_replace_the_transcript(tone_run, recital, tmp_path):
    path, phrases = recital
    shutil.copy(path, tmp_path / "talk.flac")
    (tmp_path / "talk.srt").write_text(f"1\n00:00:00,000 --> 00:00:01,000\n{phrases[0][0]}\n")
    with pytest.raises(elocute.ElocuteError, match="would overwrite"):
        elocute.align(tone_run, tmp_path / "talk.flac", tmp_path / "m.jsonl", subtitles=["srt"])
