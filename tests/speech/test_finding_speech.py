"""The voice activity detector, the segments that it gives, and live audio."""

import io
import itertools
import json
import subprocess
import sys

import jiwer
import numpy as np
import pytest
import soundfile
import soxr
import torch

import elocute
from elocute.data.audio.reading import read_audio
from elocute.data.corpus.corpus import Corpus
from elocute.speech.decode.segmenting import cut_out_speech, merge_segments
from elocute.speech.decode.vad import VoiceDetector, has_speech
from tests.corpora import real_data, sing, streaming_tone_run
from tests.pretrained.models import from_hub

RATE = 16_000
PHRASES = ["do re mi", "fa do", "mi re"]


@pytest.fixture(scope="module")
def in_noise():
    """Speech under a chainsaw, with 20 s of that alone in the middle; and the utterances' spans."""
    clips = [read_audio(x.audio, RATE) for x in Corpus([real_data("an4/test.jsonl")]).sample(6)]
    gaps = [np.zeros(RATE * seconds, np.float32) for seconds in (1, 1, 20, 1, 1, 1)]
    parts = list(itertools.chain(*zip(clips, gaps, strict=True)))
    speech = np.concatenate(parts)
    noise = np.resize(
        read_audio(str(min(real_data("esc10/test/chainsaw").iterdir())), RATE), len(speech)
    )
    edges = np.cumsum([0, *map(len, parts)])[:-1].reshape(-1, 2) / RATE
    return speech + noise * (0.2 * np.concatenate(clips).std() / noise.std()), edges


def blocks_of(samples, size):
    return (samples[start : start + size] for start in range(0, len(samples), size))


@pytest.mark.filterwarnings("ignore")
def test_the_detector_is_sileros_however_the_audio_is_cut(in_noise):
    threads = torch.get_num_threads()
    from silero_vad import load_silero_vad

    torch.set_num_threads(threads)
    samples, theirs = in_noise[0][: 512 * 150], load_silero_vad()
    detect = VoiceDetector(RATE, amplifies=False)
    expected = [theirs(torch.from_numpy(x), RATE).item() for x in samples.reshape(-1, 512)]
    assert np.concatenate([*map(detect, blocks_of(samples, 333))]) == pytest.approx(
        expected, abs=1e-4
    )
    assert min(expected) < 0.1 < 0.9 < max(expected)


@pytest.mark.parametrize(("rate", "longest"), [(RATE, 15), (RATE, 1), (22_050, 4)])
def test_speech_is_kept_and_noise_alone_is_left_out(in_noise, rate, longest):
    samples, utterances = soxr.resample(in_noise[0], RATE, rate), in_noise[1]
    by_size = [list(cut_out_speech(blocks_of(samples, x), rate, longest)) for x in (1234, 10**7)]
    assert [x[0] for x in by_size[0]] == [x[0] for x in by_size[1]]
    kept = np.zeros(len(samples), int)
    for start, segment in merge_segments(by_size[0], rate, longest):
        span = slice(round(start * rate), round(start * rate) + len(segment))
        assert np.array_equal(samples[span], segment)
        assert 0 < len(segment) <= longest * rate
        kept[span] += 1
    assert kept.max() == 1
    inner = (rate * (utterances + np.array([0.5, -0.5]))).astype(int)
    assert np.concatenate([kept[first:last] for first, last in inner]).mean() > 0.97
    assert not kept[inner[2, 1] + 2 * rate : inner[3, 0] - 2 * rate].any()


@pytest.mark.thorough
def test_whisper_writes_nothing_for_sneezes_between_sentences():
    sneezes = sorted(real_data("esc10/train/person-sneeze").iterdir())[:8]
    speech = read_audio(Corpus([real_data("librispeech/sample.jsonl")])[1].audio, RATE)
    soft, loud = (
        np.concatenate([speech, *(gain * read_audio(str(x), RATE) for x in sneezes)])
        for gain in (0.3, 1)
    )
    *_, (start, _) = cut_out_speech([loud], RATE, 30)
    assert start > 15  # the detector takes one for speech
    model = elocute.load(from_hub("openai/whisper-tiny"))
    of_soft, of_loud = model.recognize([soft, loud], language="en")
    assert 10 < of_soft.words[-1].start < 12
    assert not of_soft.doubts
    assert [x.start for x in of_loud.doubts] == [pytest.approx(start)]


def test_tones_are_no_speech(in_noise):
    assert has_speech(blocks_of(in_noise[0], RATE), RATE)
    assert not has_speech([sing("do re mi fa " * 20)], RATE)


@pytest.fixture(scope="module")
def live_run(made_once, manifest):
    return streaming_tone_run(made_once, manifest)


def are_the_phrases(texts):
    """The small models make some mistakes around a pause, which they have never heard."""
    return len(texts) == len(PHRASES) and jiwer.wer(PHRASES, texts) < 0.6


def with_pauses(rate=RATE, seconds=2.0):
    pause = np.random.default_rng(0).normal(0, 0.002, int(seconds * RATE)).astype(np.float32)
    samples = np.concatenate([x for text in PHRASES for x in (sing(text), pause)][:-1])
    return soxr.resample(samples, RATE, rate)


@pytest.mark.parametrize("head", ["transducer", "ctc"])
def test_a_stream_reports_each_utterance_once_it_has_ended(live_run, head):
    stream, ended = elocute.load(live_run).stream(head=head), []
    for index, block in enumerate(blocks_of(with_pauses(), RATE // 10)):
        stream.accept(block)
        ended += [(utterance, index / 10) for utterance in stream.ended_utterances()]
    assert len(ended) == 2
    assert all(0.6 < now - utterance.words[-1].end < 1.2 for utterance, now in ended)
    whole = stream.finish()
    utterances = [*(utterance for utterance, _ in ended), *stream.ended_utterances()]
    assert are_the_phrases([x.text for x in utterances])
    assert " ".join(x.text for x in utterances) == whole == " ".join(x.text for x in stream.words)
    assert all(0 < x.confidence <= 1 for x in utterances)


def test_endless_speech_ends_between_words(live_run):
    stream = elocute.load(live_run).stream()
    stream.accept(sing("do re mi fa " * 28))
    (first,) = stream.ended_utterances()
    assert 28 < first.words[-1].end <= 30.2
    assert stream.finish() == f"{first.text} {stream.ended_utterances()[0].text}"


def encoded(kind, rate, pause=2.0):
    file = io.BytesIO()
    soundfile.write(file, with_pauses(rate, pause), rate, "PCM_16", format=kind)
    return file.getvalue()


@pytest.mark.parametrize(("kind", "flags"), [("FLAC", ()), ("RAW", ("--sample-rate", "22050"))])
def test_a_pipe_is_transcribed(live_run, tone_run, elocute_cli, monkeypatch, kind, flags):
    for pause, *model in ((2, live_run), (0.6, tone_run, "--no-vad")):
        pipe = io.TextIOWrapper(io.BytesIO(encoded(kind, 22_050, pause)))
        monkeypatch.setattr(sys, "stdin", pipe)
        out = elocute_cli("transcribe", *model, "-", "--json", *flags)[1]
        records = list(map(json.loads, out.splitlines()))
        assert are_the_phrases([x["text"] for x in records])
        assert pause + 0.5 < records[1]["start"] < records[1]["end"] < pause + 2.5


def test_bare_samples_need_their_rate(tone_run, elocute_cli, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(bytes(9000))))
    status, _, err = elocute_cli("transcribe", tone_run, "-")
    assert (status, "--sample-rate" in err) == (1, True)


def test_python_listens_with_a_model_that_cannot_stream(tone_run):
    blocks = blocks_of((32_767 * with_pauses(22_050, 0.6)).astype(np.int16), 800)
    utterances = elocute.listen(tone_run, blocks, sample_rate=22_050, vad=False)
    assert are_the_phrases([x.text for x in utterances])


@pytest.mark.thorough
def test_an_utterance_is_printed_while_the_pipe_is_still_open(live_run):
    wav = bytearray(encoded("WAV", RATE))
    wav[40:44] = bytes(4)  # a recorder does not know the length
    command = [sys.executable, "-m", "elocute", "transcribe", live_run, "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdin.write(wav[: 6 * RATE])
        process.stdin.flush()
        assert process.stdout.readline().decode().startswith("do re")
        assert len(process.communicate(wav[6 * RATE :])[0].splitlines()) == 2
