"""Each export compares itself with PyTorch; these use the files as a user would."""

import json

import numpy as np
import onnxruntime
import pytest
import tokenizers
import torch

import elocute
from elocute.data.audio import read_audio
from elocute.data.batching import pad
from elocute.errors import ElocuteError
from elocute.export import export
from elocute.exporters.comparison import Findings
from elocute.speech.exporters.sherpa_runner import transcripts
from elocute.speech.asr.decoder import Decoder
from tests.corpora import LEARNS_TONES, SMALL_MODEL, entries_of, sing, sound_folder
from tests.speech.test_transducer import ENCODERS, random_model


def run_graph(path, **inputs):
    return onnxruntime.InferenceSession(path).run(
        None, {k: np.asarray(x) for k, x in inputs.items()}
    )


@pytest.mark.parametrize(("streaming", "flags"), [(False, ["--quantize", "int8"]), (True, [])])
def test_sherpa_onnx_hears_what_we_hear(
    tmp_path, manifest, tone_run, elocute_cli, streaming, flags
):
    run = tone_run
    if streaming:
        own = (
            "model.encoder.chunk_frames=4",
            "model.encoder.left_frames=6",
            "model.predictor.context=2",
        )
        run = elocute.train(
            "conformer-streaming",
            f"data.train={manifest}",
            f"data.valid={manifest}",
            *SMALL_MODEL,
            *LEARNS_TONES,
            *own,
            out=tmp_path / "run",
        )
    status, out, _ = elocute_cli(
        "export", run, "--format", "sherpa-onnx", "--out", tmp_path / "out", *flags
    )
    assert (status, "recogniser: 20 of 20" in out) == (0, True), out
    clips = [read_audio(x["audio_filepath"], 16_000) for x in entries_of(manifest)[:12]]
    # Whole chunks of 16 frames, and the 4 more that the online recogniser waits for.
    clips = [np.resize(clip, 160 * (16 * (len(clip) // 2560 + 1) + 4)) for clip in clips]
    model = elocute.load(run)
    expected = [x.text for x in Decoder(model).from_frames(*model(*pad(clips, torch.float32)))]
    assert list(transcripts(tmp_path / "out", clips, 16_000, 80, streaming)) == expected
    assert all(expected)
    short = [clips[0][:count] for count in (0, 100, 800)]
    assert list(transcripts(tmp_path / "out", short, 16_000, 80, streaming)) == [""] * 3


@pytest.mark.parametrize(("encoder", "predictor"), [("lstm", "mlperf"), ("tfasr", "tfasr")])
def test_the_old_programs_models_decode_from_plain_onnx(tmp_path, encoder, predictor):
    model = random_model(*ENCODERS[encoder], f"model.predictor.kind={predictor}")
    clip = sing("do re mi fa")
    with pytest.raises(ElocuteError, match="computes Kaldi's features"):
        export(model, "sherpa-onnx", tmp_path / "out", False)
    assert not list(tmp_path.iterdir())
    export(model, "onnx", tmp_path, False)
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


def test_a_language_model_with_its_tokenizer(tmp_path, bert_run):
    export(elocute.load(bert_run), "onnx", tmp_path, True)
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
        export(elocute.load(bert_run), "litert", tmp_path, False)


def test_an_audio_classifier_takes_samples(tmp_path):
    settings = (
        f"data.train={sound_folder(tmp_path / 'sounds')}",
        *SMALL_MODEL[:3],
        "train.max_steps=30",
    )
    model = elocute.load(elocute.train("audio-classifier", *settings, out=tmp_path / "run"))
    export(model, "onnx", tmp_path / "out", True)
    clip = read_audio(path := str(tmp_path / "sounds/re/3.wav"), 16_000)
    ((scores,),) = run_graph(
        tmp_path / "out/model.onnx", audio=[np.pad(clip, (0, 999))], audio_lens=[len(clip)]
    )
    found = dict(zip((tmp_path / "out/labels.txt").read_text().split(), scores, strict=True))
    assert found == pytest.approx(model.classify([path])[0].scores, abs=0.02)


@pytest.mark.parametrize("found", [[1.1, 2], [np.nan, 2], [1, 2, 3]])
def test_an_export_that_differs_is_refused(found):
    with pytest.raises(ElocuteError, match="not exported"):
        Findings().compare("a", "b", [(np.array(found), torch.tensor([1.0, 2]))], exact=True)
