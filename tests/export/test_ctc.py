"""A CTC head in ONNX Runtime and in the real sherpa-onnx."""

import json

import jiwer
import numpy as np
import pytest
import torch

import elocute
from elocute.data.audio.reading import read_audio
from elocute.data.loader.padding import pad
from tests.corpora import ctc_tone_run, entries_of, sherpa_transcripts, sing, streaming_tone_run
from tests.export.test_exports import in_whole_chunks, run_graph
from tests.speech.test_heads import greedy_ctc_text, log_probs_of, make_talkative
from tests.speech.test_transducer import ENCODERS, random_model


def assert_gives_our_log_probs(folder, model):
    clips = [sing("do re mi fa"), sing("mi"), sing("do")[:100]]
    audio, lengths = pad(clips, torch.float32)
    x, x_lens = run_graph(folder / "features.onnx", audio=audio, audio_lens=lengths)
    log_probs, counts = run_graph(folder / "model.onnx", x=x, x_lens=x_lens)
    for row, count, clip in zip(log_probs[:2], counts, clips, strict=False):
        np.testing.assert_allclose(row[:count], log_probs_of(model, clip), atol=5e-3)
    assert counts.tolist() == model.encoded_lengths(lengths).tolist()


@pytest.mark.slow
def test_a_transducers_ctc_head_goes_to_plain_onnx(tmp_path, tone_run, elocute_cli):
    command = "export", tone_run, "--format", "onnx", "--head", "ctc", "--out", tmp_path
    assert elocute_cli(*command)[0] == 0
    assert {file.name for file in tmp_path.glob("*.onnx")} == {"features.onnx", "model.onnx"}
    record = json.loads((tmp_path / "export.json").read_text())
    assert (record["head"], record["blank"]) == ("ctc", 0)
    assert_gives_our_log_probs(tmp_path, elocute.load(tone_run))


def test_a_ctc_recogniser_goes_to_plain_onnx(tmp_path):
    model = random_model(*ENCODERS["lstm"], "model.head=ctc")
    elocute.export(model, "onnx", tmp_path)
    assert_gives_our_log_probs(tmp_path, model)


@pytest.mark.thorough
@pytest.mark.parametrize("streaming", [False, True])
def test_sherpa_onnx_hears_what_we_hear(tmp_path, made_once, manifest, elocute_cli, streaming):
    run = (streaming_tone_run if streaming else ctc_tone_run)(made_once, manifest)
    flags = ["--head", "ctc"] if streaming else []
    command = "export", run, "--format", "sherpa-onnx", "--out", tmp_path, *flags
    status, out, err = elocute_cli(*command)
    assert (status, "recogniser: 20 of 20" in out) == (0, True), out + err
    assert [file.name for file in tmp_path.glob("*.onnx")] == ["model.onnx"]
    record = json.loads((tmp_path / "export.json").read_text())
    assert record["streaming"] == streaming
    scored = elocute.evaluate(run, head="ctc")
    assert record["validation"]["utterances"] == len(scored.rows) > 20
    assert record["validation"]["PyTorch"] == {key: scored.metrics[key] for key in ("wer", "cer")}

    entries = entries_of(manifest)[:12]
    clips = [in_whole_chunks(read_audio(x["audio_filepath"], 16_000)) for x in entries]
    model = elocute.load(run)
    expected = [greedy_ctc_text(model, clip) for clip in clips]
    assert sherpa_transcripts(tmp_path, clips) == expected
    assert jiwer.wer([entry["text"] for entry in entries], expected) < 0.3
    short = [clips[0][:count] for count in (0, 100, 800)]
    assert sherpa_transcripts(tmp_path, short) == [""] * 3


@pytest.mark.parametrize(
    "encoder",
    [
        pytest.param(("model.encoder.kind=lstm",), id="offline"),
        pytest.param(
            (
                "model.encoder.blocks=3",
                "model.encoder.chunk_frames=4",
                "model.encoder.left_frames=6",
            ),
            id="streaming",
            marks=pytest.mark.thorough,
        ),
    ],
)
def test_sherpa_onnx_takes_the_unknown_token_for_blank(tmp_path, encoder):
    """Random weights make each frame's symbol depend on the caches, and it is often unknown."""
    model = random_model(*encoder, "model.head=ctc")
    clip = in_whole_chunks(sing("do re mi fa " * 3))
    make_talkative(model, clip)
    assert (log_probs_of(model, clip).argmax(1) == model.tokenizer.unknown).sum() > 2
    elocute.export(model, "sherpa-onnx", tmp_path)
    expected = greedy_ctc_text(model, clip)
    assert sherpa_transcripts(tmp_path, [clip]) == [expected]
    assert len(expected) > 8
