"""Latencies, and a stream against the whole utterance."""

import json

import jiwer
import numpy as np
import pytest
import soundfile
import torch

import elocute
from elocute.data.audio.reading import read_audio
from elocute.data.loader.padding import pad
from elocute.runtime.errors import ElocuteError
from tests.corpora import entries_of, real_data, sherpa_transcripts
from tests.nemotron.models import LATENCIES, noise
from tests.speech.test_transducer import random_model


def streamed(model, clip, **options):
    stream = model.stream(pause_seconds=np.inf, **options)
    for block in np.split(clip, [1, 700, 701, 5000, 9000]):
        stream.accept(block)
    stream.finish()
    return stream


@pytest.mark.parametrize("latency_ms", LATENCIES)
def test_a_stream_has_the_whole_utterances_frames_wherever_it_ends(english, latency_ms):
    model = elocute.load(english)
    view, frames = model.at_latency(latency_ms), []
    model.joiner.from_encoder.register_forward_hook(
        lambda _, inputs, __: frames.append(inputs[0]) if inputs[0].dim() == 3 else None
    )
    for clip in noise(170, 400, *range(14_000, 14_000 + 16 * latency_ms, 16 * latency_ms // 7)):
        frames.clear()
        streamed(model, clip, latency_ms=latency_ms)
        whole = view(*pad([clip], torch.float32))[0]
        torch.testing.assert_close(torch.cat(frames, 1), whole, atol=1e-4, rtol=0)
    assert streamed(model, np.zeros(0, np.float32), latency_ms=latency_ms).text == ""


@pytest.mark.parametrize("latency_ms", LATENCIES)
def test_a_stream_has_its_words_and_their_confidence_in_a_language(multilingual, latency_ms):
    model, (clip,) = elocute.load(multilingual), noise(20_000)
    options = {"latency_ms": latency_ms, "language": "de"}
    (whole,), stream = model.recognize([clip], **options), streamed(model, clip, **options)
    assert stream.text == whole.text != ""
    assert [x.start for x in stream.words] == [x.start for x in whole.words]
    confidences = ([x.confidence for x in words] for words in (stream.words, whole.words))
    assert next(confidences) == pytest.approx(next(confidences), abs=1e-4)


@pytest.mark.parametrize("latency_ms", LATENCIES)
def test_a_chunk_is_decoded_as_soon_as_it_has_been_heard(english, latency_ms):
    model, chunks = elocute.load(english), []
    model.encoder.subsampling.register_forward_hook(lambda *_: chunks.append(1))
    model.stream(latency_ms=latency_ms).accept(noise(3 * 16 * latency_ms)[0])
    assert len(chunks) == 3


def test_a_latency_is_an_option_and_a_key(english, tmp_path, elocute_cli):
    model, (clip,) = elocute.load(english), noise(24_000)
    texts = {x: model.transcribe([clip], latency_ms=x) for x in LATENCIES}
    assert texts[80] != texts[320] == model.transcribe([clip])
    run = elocute.convert(english, "decode.latency_ms=80", out=tmp_path / "run")
    assert elocute.load(run).transcribe([clip]) == texts[80]
    soundfile.write(tmp_path / "a.wav", clip, 16_000, "FLOAT")
    _, out, _ = elocute_cli("transcribe", run, tmp_path / "a.wav", "--latency-ms", 320, "--json")
    assert [json.loads(out)["text"]] == texts[320]
    with pytest.raises(ElocuteError, match="set latency_ms to 80 or 160 or 320"):
        model.stream(latency_ms=240)
    with pytest.raises(ElocuteError, match="no latencies to choose from"):
        random_model().transcribe([clip], latency_ms=80)


def test_training_draws_one_of_the_latencies_for_each_utterance(english, tmp_path):
    model = elocute.load(elocute.convert(english, "model.dropout=0", out=tmp_path / "run"))
    audio = pad(noise(16_000) * 10 + noise(2000) * 80, torch.float32)
    alone = pad(noise(16_000), torch.float32)
    at_each = torch.cat([model.at_latency(x)(*alone)[0] for x in LATENCIES])
    torch.manual_seed(0)
    frames = model.train().requires_grad_()(*audio)[0][:10]  # large enough for the fused kernels
    is_same = (frames[:, None] - at_each).abs().amax((2, 3)) < 1e-3
    assert is_same.sum(1).tolist() == [1] * 10
    assert is_same.any(0).all()


@pytest.mark.slow
def test_a_small_one_learns_an4_and_streams_it_here_and_in_sherpa_onnx(tmp_path):
    settings = "nemotron-tiny", f"data.train={real_data('an4/train.jsonl')}"
    model = elocute.load(elocute.train(*settings, out=tmp_path / "run"))
    entries = entries_of(real_data("an4/test.jsonl"))
    texts, clips = (
        [x["text"] for x in entries],
        [read_audio(x["audio_filepath"], 16_000) for x in entries],
    )
    for latency_ms in (80, 160, 560, 1120):
        whole = model.transcribe(clips, latency_ms=latency_ms)
        for clip, text in zip(clips, whole, strict=True):
            stream = model.stream(latency_ms=latency_ms)
            for start in range(0, len(clip), 1600):
                stream.accept(clip[start : start + 1600])
            assert stream.finish() == text
    wer = jiwer.wer(texts, whole)
    record = elocute.export(model, "sherpa-onnx", tmp_path / "out").record
    tail = int(16_000 * record["tail_padding_seconds"])
    theirs = sherpa_transcripts(tmp_path / "out", [np.pad(x, (0, tail)) for x in clips])
    assert jiwer.wer(texts, theirs) <= wer + 0.01
    assert wer <= 0.12
