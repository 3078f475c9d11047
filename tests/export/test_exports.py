"""Each export compares itself with PyTorch; these use the files as a user would."""

import json
import re

import numpy as np
import onnxruntime
import pytest
import tokenizers
import torch

import elocute
from elocute.data.audio.reading import read_audio
from elocute.exporters.base import Findings
from elocute.runtime.errors import ElocuteError
from tests.corpora import entries_of, sherpa_transcripts, sing, sound_run, streaming_tone_run
from tests.speech.test_transducer import ENCODERS, random_model


def run_graph(path, **inputs):
    return onnxruntime.InferenceSession(path).run(
        None, {k: np.asarray(x) for k, x in inputs.items()}
    )


def in_whole_chunks(clip):
    """Whole chunks of 16 frames, and the 4 more that the online recogniser waits for."""
    return np.resize(clip, 160 * (16 * (len(clip) // 2560 + 1) + 4))


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.thorough
def test_sherpa_onnx_hears_what_we_hear(
    tmp_path, made_once, manifest, tone_run, elocute_cli, streaming
):
    run = streaming_tone_run(made_once, manifest) if streaming else tone_run
    status, out, _ = elocute_cli(
        "export", run, "--format", "sherpa-onnx", "--out", tmp_path / "out"
    )
    assert status == 0
    assert "recogniser: 20 of 20" in out
    clips = [read_audio(x["audio_filepath"], 16_000) for x in entries_of(manifest)[:12]]
    clips = [in_whole_chunks(clip) for clip in clips]
    expected = elocute.load(run).transcribe(clips)
    assert sherpa_transcripts(tmp_path / "out", clips) == expected
    assert all(expected)
    assert json.loads((tmp_path / "out/export.json").read_text())["streaming"] == streaming
    short = [clips[0][:count] for count in (0, 100, 800)]
    assert sherpa_transcripts(tmp_path / "out", short) == [""] * 3


@pytest.mark.thorough
def test_int8_changes_no_transcript_that_the_model_is_sure_of(
    tmp_path, manifest, tone_run, elocute_cli
):
    flags = "--format", "sherpa-onnx", "--quantize", "int8", "--out", tmp_path / "out"
    status, out, _ = elocute_cli("export", tone_run, *flags)
    clips = [read_audio(x["audio_filepath"], 16_000) for x in entries_of(manifest)]
    assert status == 0
    assert re.search(rf"recogniser: \d+ of {len(clips)}\b", out)
    ours = elocute.load(tone_run).recognize(clips)
    pairs = zip(ours, sherpa_transcripts(tmp_path / "out", clips), strict=True)
    sure = [(x.text, theirs) for x, theirs in pairs if min(w.confidence for w in x.words) > 0.6]
    assert len(sure) >= len(clips) / 2
    assert all(text == theirs for text, theirs in sure)


@pytest.mark.parametrize(
    ("encoder", "predictor"),
    [("lstm", "mlperf"), pytest.param("tfasr", "tfasr", marks=pytest.mark.slow)],
)
def test_the_old_programs_models_decode_from_plain_onnx(tmp_path, encoder, predictor):
    model = random_model(*ENCODERS[encoder], f"model.head.predictor.kind={predictor}")
    clip = sing("do re mi fa")
    with pytest.raises(ElocuteError, match=f"Kaldi's features, not {predictor}'s"):
        elocute.export(model, "sherpa-onnx", tmp_path / "out")
    assert not list(tmp_path.iterdir())
    elocute.export(model, "onnx", tmp_path)
    x, x_lens = run_graph(tmp_path / "features.onnx", audio=[clip], audio_lens=[len(clip)])
    (frames,), _ = run_graph(tmp_path / "encoder.onnx", x=x, x_lens=x_lens)
    shape = onnxruntime.InferenceSession(tmp_path / "decoder.onnx").get_inputs()[1].shape[1:]
    pred, state = run_graph(
        tmp_path / "decoder.onnx", y=[0], state=np.zeros([1, *shape], np.float32)
    )
    (logits,) = run_graph(
        tmp_path / "joiner.onnx", encoder_out=frames, decoder_out=pred.repeat(len(frames), 0)
    )
    enc = model.joiner.from_encoder(
        model(torch.from_numpy(clip)[None], torch.tensor([len(clip)]))[0][0]
    )
    expected = model.joiner(
        enc, model.joiner.from_predictor(model.predictor(torch.zeros(1, 0).long()))[0]
    )
    np.testing.assert_allclose(logits, expected, atol=2e-3)
    assert state.any()


@pytest.mark.thorough
def test_a_language_model_with_its_tokenizer(tmp_path, bert_run):
    elocute.export(elocute.load(bert_run), "onnx", tmp_path, quantize="int8")
    tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json"))
    encoded = tokenizer.encode("The cat [MASK] down.")
    inputs = {
        "input_ids": [encoded.ids],
        "token_type_ids": [encoded.type_ids],
        "attention_mask": [encoded.attention_mask],
    }
    assert (
        tokenizer.id_to_token(run_graph(tmp_path / "model.onnx", **inputs)[2][0, 3].argmax())
        == "sat"
    )
    assert json.loads((tmp_path / "export.json").read_text())["version"] == 1
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
    with pytest.raises(ElocuteError, match="suits only classifiers"):
        elocute.export(elocute.load(bert_run), "litert", tmp_path)


@pytest.mark.thorough
def test_an_audio_classifier_takes_samples(tmp_path, made_once):
    run = sound_run(made_once)
    model = elocute.load(run)
    scores = elocute.export(model, "onnx", tmp_path / "out", quantize="int8").record["validation"]
    assert scores["ONNX Runtime"] == scores["PyTorch"]
    clip = read_audio(path := str(run.parent / "sounds/re/3.wav"), 16_000)
    ((scores,),) = run_graph(
        tmp_path / "out/model.onnx", audio=[np.pad(clip, (0, 999))], audio_lens=[len(clip)]
    )
    by_label = dict(zip((tmp_path / "out/labels.txt").read_text().split(), scores, strict=True))
    assert by_label == pytest.approx(model.classify([path])[0].scores, abs=0.02)


@pytest.mark.parametrize("actual", [[1.1, 2], [np.nan, 2], [1, 2, 3]])
def test_an_export_that_differs_is_refused(actual):
    with pytest.raises(ElocuteError, match="not exported"):
        Findings().compare("a", "b", [(np.array(actual), torch.tensor([1.0, 2]))], exact=True)
