"""Exports, in the runtimes that they are for. NeMo itself runs in tests/test_accuracy.py."""

import io

import pytest
import torch
import yaml

import elocute
from elocute.data.loader.padding import pad
from elocute.exporters import onnx
from elocute.runtime.errors import ElocuteError
from elocute.speech.heads.transducer import graphs
from tests.corpora import sherpa_transcripts, sing
from tests.parakeet.models import members_of, nemo_file, their_texts
from tests.speech.test_transducer import ENCODERS, random_model

TEXTS = ["do re mi fa", "fa do", "mi mi re"]
CLIPS = [sing(text) for text in TEXTS]


@pytest.mark.parametrize("name", ["tdt-ctc", "rnnt", "ctc"])
def test_nemos_own_file_comes_out_with_its_tensors_and_settings(tmp_path, name):
    elocute.export(nemo_file(name), "nemo", tmp_path)
    files = members_of(tmp_path / "model.nemo"), members_of(nemo_file(name))
    ours, theirs = (torch.load(io.BytesIO(x["model_weights.ckpt"])) for x in files)
    torch.testing.assert_close(ours, dict(theirs), atol=1e-6, rtol=0)
    ours, theirs = (yaml.safe_load(x["model_config.yaml"]) for x in files)
    assert ours["target"] == theirs["target"]
    if name == "tdt-ctc":  # whisper.cpp's converter looks for them here
        defaults, durations = ours["model_defaults"], theirs["decoding"]["durations"]
        assert defaults["tdt_durations"] == durations
        assert defaults["num_tdt_durations"] == len(durations)
    for section in ("encoder", "decoder", "joint"):
        for key, value in ours.get(section, {}).items():
            assert value == theirs[section][key] or key == "prednet"
    assert {
        x.split("_", 1)[1]: data for x, data in files[0].items() if "_tok" in x or "_voc" in x
    } == {x.split("_", 1)[1]: data for x, data in files[1].items() if "_tok" in x or "_voc" in x}


@pytest.mark.parametrize(("format_", "head"), [("nemo", None), ("hf", None), ("hf", "ctc")])
@torch.no_grad()
def test_a_model_trained_here_goes_out_and_comes_back(tdt_run, tmp_path, format_, head):
    model = elocute.load(tdt_run)
    elocute.export(model, format_, tmp_path, head=head)
    if format_ == "hf":
        assert their_texts(tmp_path, CLIPS) == model.transcribe(CLIPS, head=head)
    back, audio = elocute.load(tmp_path), pad(CLIPS, torch.float32)
    targets = torch.tensor([[2, 3]] * 3), torch.tensor([2, 1, 0])
    losses = (x.head(head).loss(*x(*audio), *targets) for x in (back, model))
    torch.testing.assert_close(*losses, atol=1e-4, rtol=1e-5)
    assert back.tokenizer.encode(TEXTS[0]) == model.tokenizer.encode(TEXTS[0])


@pytest.mark.thorough
@pytest.mark.parametrize(("head", "quantize"), [("tdt", None), ("ctc", "int8")])
def test_sherpa_onnx_hears_the_tones_with_weights_kept_apart(
    monkeypatch, tdt_run, tmp_path, head, quantize
):
    monkeypatch.setattr(onnx, "LARGEST_FILE", 1000)
    elocute.export(tdt_run, "sherpa-onnx", tmp_path, head=head, quantize=quantize)
    assert {x.stem for x in tmp_path.glob("*.weights")} == {x.stem for x in tmp_path.glob("*.onnx")}
    assert sherpa_transcripts(tmp_path, CLIPS) == elocute.load(tdt_run).transcribe(CLIPS, head=head)


@pytest.mark.slow
def test_nemos_contract_also_takes_kaldis_features_and_one_symbol_per_frame(
    monkeypatch, tone_run, tmp_path
):
    model = elocute.load(tone_run)
    head = model.head()
    monkeypatch.setattr(
        head, "sherpa_model", lambda *_, streaming: graphs._as_nemo_model(model, head.networks())
    )
    assert elocute.export(model, "sherpa-onnx", tmp_path).record["feature_dim"] > 150
    assert sherpa_transcripts(tmp_path, CLIPS) == model.transcribe(CLIPS) == TEXTS


@pytest.mark.thorough
def test_onnx_takes_nemos_features_local_attention_and_durations(tmp_path):
    settings = "model.head=tdt", "model.head.durations=[0, 1, 3]", "model.encoder.local_frames=2"
    record = elocute.export(
        random_model(*ENCODERS["fastconformer"], *settings), "onnx", tmp_path
    ).record
    assert record["durations"] == [0, 1, 3]
    assert len(record["differences"]) == 4
    assert max(record["differences"].values()) < 1e-3


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ((), "model.encoder.kind is conformer, and must be fastconformer"),
        (ENCODERS["fastconformer"], "predictor.kind is stateless, and must be lstm"),
        ((*ENCODERS["fastconformer"], "model.head=ctc"), "tokenizer.kind is characters"),
    ],
)
def test_what_nemo_cannot_hold_is_named(tmp_path, settings, reason):
    with pytest.raises(ElocuteError, match=reason):
        elocute.export(random_model(*settings), "nemo", tmp_path / "out")
    assert not (tmp_path / "out").exists()
