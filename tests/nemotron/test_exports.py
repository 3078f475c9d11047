"""Exports, in the runtimes that they are for. NeMo itself runs in test_importing.py."""

import numpy as np
import pytest
import torch

import elocute
from elocute.exporters.base import quiet_session
from elocute.runtime.errors import ElocuteError
from elocute.speech.models.nemotron import sherpa
from tests.corpora import (
    LEARNS_TONES,
    entries_of,
    sherpa_transcripts,
    sing,
    tone_corpus,
    with_pauses,
    write_manifest,
)
from tests.nemotron.models import PROMPTED, noise
from tests.nemotron.test_importing import our_outputs
from tests.parakeet.models import SMALL, their_texts
from tests.parakeet.test_importing import assert_near

CLIPS = noise(24_000)


@pytest.mark.parametrize("format_", ["nemo", "hf"])
@pytest.mark.parametrize("name", ["english", "multilingual"])
@torch.no_grad()
def test_a_model_goes_out_at_a_latency_and_comes_back(request, tmp_path, name, format_):
    model = elocute.load(request.getfixturevalue(name))
    language = "en-GB" if name == "multilingual" else None
    elocute.export(model, format_, tmp_path, latency_ms=160)
    back = elocute.load(tmp_path)
    assert (back.encoder.lookaheads, model.encoder.lookaheads) == ([1, 3, 0], [3, 0, 1])
    expected = our_outputs(model, CLIPS, 160, language)[2]
    assert_near(our_outputs(back, CLIPS, None, language)[2], expected)
    if (name, format_) == ("english", "hf"):
        assert their_texts(tmp_path, CLIPS) == model.transcribe(CLIPS, latency_ms=160)


@pytest.mark.parametrize(
    ("setting", "format_", "reason"),
    [
        ("model.encoder.left_frames=5", "nemo", "whole chunks"),
        ("model.encoder.left_frames=0", "sherpa-onnx", "caches cannot be empty"),
        ("features.preemphasis=0.5", "sherpa-onnx", "pre-emphasis of 0.97"),
    ],
)
def test_what_a_runtime_cannot_hold_is_named(english, tmp_path, setting, format_, reason):
    run = elocute.convert(english, setting, out=tmp_path / "run")
    with pytest.raises(ElocuteError, match=reason):
        elocute.export(run, format_, tmp_path / "out")


@pytest.mark.thorough
@torch.no_grad()
def test_the_streaming_graph_gives_the_whole_utterances_frames(monkeypatch, multilingual, tmp_path):
    monkeypatch.setattr(sherpa, "_as_our_features", lambda features: features)
    model = elocute.load(multilingual)
    elocute.export(model, "sherpa-onnx", tmp_path, latency_ms=160)
    session = quiet_session(tmp_path / "encoder.onnx")
    names = [x.name for x in session.get_inputs()]
    caches = [np.zeros((1, *x.shape[1:]), np.float32) for x in session.get_inputs()[2:4]]
    caches.append(np.zeros(1, np.int64))
    features, counts = model.features(torch.from_numpy(CLIPS[0])[None], torch.tensor([24_000]))
    chunks = []
    for window in features[:, :144].mT.split(16, 2):
        inputs = window.numpy(), np.array([16]), *caches, np.array([2])
        chunk, _, *caches = session.run(None, dict(zip(names, inputs, strict=True)))
        chunks.append(chunk)
    frames = model.at_latency(160).encoder(features, counts)[0][:, :18]
    expected = model.prompted.joiner.from_encoder(model.prompted.prompt(frames, torch.tensor([2])))
    assert_near(expected.mT, np.concatenate(chunks, 2))


@pytest.mark.thorough
def test_onnx_takes_the_prompt_as_an_input(multilingual, tmp_path):
    record = elocute.export(multilingual, "onnx", tmp_path).record
    assert record["prompt_dictionary"]["de-DE"] == 2
    assert len(record["differences"]) == 4
    assert quiet_session(tmp_path / "encoder.onnx").get_inputs()[-1].name == "prompt_index"


@pytest.mark.thorough
def test_sherpa_onnx_streams_a_ctc_head(manifest, tmp_path):
    settings = f"data.train={manifest}", *SMALL[:3], "data.cache=false", "augment.speeds=[1.0]"
    run = elocute.train(
        "nemotron-tiny", *settings, *LEARNS_TONES, "train.max_steps=200", out=tmp_path / "run"
    )
    record = elocute.export(run, "sherpa-onnx", tmp_path / "out", latency_ms=160).record
    tail = int(16_000 * record["tail_padding_seconds"])
    clips = [np.pad(sing(text), (0, tail)) for text in ("do re mi", "fa do")]
    ours = elocute.load(run).transcribe(clips, latency_ms=160, vad=False)
    assert record["streaming"] and all(ours)
    assert sherpa_transcripts(tmp_path / "out", clips) == ours


@pytest.mark.slow
def test_sherpa_onnx_writes_the_tones_in_the_language_that_it_is_told(tmp_path):
    rows = entries_of(with_pauses(tone_corpus(tmp_path / "tones", 300, 99), tmp_path))
    for row in rows[:150]:
        row["language"] = "en"
    for row in rows[150:]:
        row |= {"language": "de", "text": row["text"].replace("do", "ut")}
    settings = f"data.train={write_manifest(tmp_path / 'two.jsonl', rows)}", *PROMPTED
    settings += *SMALL, *LEARNS_TONES, "optim.name=muon", "optim.weight_decay=0.1"
    settings += "model.head.new_languages=[en, de]", "model.head.auto_fraction=0"
    settings += "model.head.predictor.history_dropout=0.3", "augment.speeds=[1.0]"
    run = elocute.train("nemotron-tiny", *settings, "decode.language=de", out=tmp_path / "run")
    record = elocute.export(run, "sherpa-onnx", tmp_path / "out", latency_ms=560).record
    tail = int(16_000 * record["tail_padding_seconds"])
    clips = [np.pad(sing(text), (0, tail)) for text in ("do re mi", "fa do")]
    assert record["streaming"]
    assert sherpa_transcripts(tmp_path / "out", clips) == ["ut re mi", "fa ut"]
    assert elocute.load(run).transcribe(clips, language="en") == ["do re mi", "fa do"]
