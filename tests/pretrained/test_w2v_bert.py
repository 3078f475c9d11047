"""w2v-BERT, against transformers and sherpa-onnx."""

import json

import numpy as np
import pytest
import torch
import transformers

import elocute
from elocute.data.audio.reading import read_audio
from elocute.data.loader.padding import pad
from elocute.importers.base import read_source
from elocute.speech.model import SpeechModel
from elocute.speech.models.w2v_bert.encoder import W2vBertConfig
from elocute.speech.models.w2v_bert.features import SeamlessConfig
from tests.corpora import entries_of, real_data, sherpa_transcripts, sing
from tests.engine.toy import final_files
from tests.export.test_ctc import assert_gives_our_log_probs
from tests.pretrained.models import LETTERS, clips, from_hub

PUBLISHED = "facebook/w2v-bert-2.0"
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
SIZES |= {"intermediate_size": 24, "conv_depthwise_kernel_size": 5}
SIZES |= {"left_max_position_embeddings": 6, "right_max_position_embeddings": 2}
BLANK_LAST = [*LETTERS[1:], "<pad>"]  # as in Hugging Face's recipe


def w2v_bert_folder(folder, kind="ForCTC", **changes):
    vocabulary = {"vocab_size": len(LETTERS), "pad_token_id": len(LETTERS) - 1}
    config = transformers.Wav2Vec2BertConfig(**SIZES | vocabulary | changes)
    torch.manual_seed(0)
    model = getattr(transformers, f"Wav2Vec2Bert{kind}")(config)
    for parameter in model.parameters():  # or the norms and biases would all be alike
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    features = transformers.SeamlessM4TFeatureExtractor()
    features.save_pretrained(folder)
    if kind == "ForCTC":
        (folder / "vocab.json").write_text(json.dumps({x: i for i, x in enumerate(BLANK_LAST)}))
        tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
        transformers.Wav2Vec2BertProcessor(features, tokenizer).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def with_adapter(tmp_path_factory):
    return w2v_bert_folder(tmp_path_factory.mktemp("w2v-bert"), add_adapter=True)


def their_features(clip):
    """Without the row that it pads an odd number of frames with."""
    inputs = transformers.SeamlessM4TFeatureExtractor()(clip, sampling_rate=16_000)
    return torch.from_numpy(inputs.input_features[0, : inputs.attention_mask.sum()])


@torch.no_grad()
def assert_agrees(model, folder):
    """A batch of ours gives what transformers gives for each clip alone."""
    theirs = transformers.AutoModelForCTC.from_pretrained(folder).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    blank = tokenizer.pad_token_id
    order = [blank, *(row for row in range(theirs.config.vocab_size) if row != blank)]
    frames, lengths = model(*pad(clips(), torch.float32))
    rows = zip(clips(), model.ctc(frames), lengths, model.transcribe(clips()), strict=True)
    for clip, logits, length, text in rows:
        expected = theirs(their_features(clip)[None]).logits[0]
        torch.testing.assert_close(logits[:length], expected[:, order], atol=1e-4, rtol=0)
        written = tokenizer.decode(expected.argmax(1))
        for special in LETTERS[:4]:
            written = written.replace(special, "")
        assert text == " ".join(written.split())


@pytest.mark.parametrize("samples", [1199, 1200, 1360, 16_000, 16_160])
def test_its_features_are_those_of_transformers(with_adapter, samples):
    clip = sing("do re mi fa do")[3000 : 3000 + samples]
    batch = pad([clip, np.zeros(20_000, np.float32)], torch.float32)
    features, counts = elocute.load(with_adapter).features(*batch)
    stacked = features[0, : counts[0] // 2 * 2].reshape(-1, 160)
    torch.testing.assert_close(stacked, their_features(clip), atol=1e-4, rtol=0)
    assert not features[1].any()


@pytest.mark.parametrize("add_adapter", [False, True])
def test_it_gives_the_logits_and_texts_of_transformers_and_exports_again(tmp_path, add_adapter):
    folder = w2v_bert_folder(tmp_path / "theirs", add_adapter=add_adapter)
    model = elocute.load(folder)
    assert_agrees(model, folder)
    assert any(model.transcribe(clips()))
    assert model.transcribe([np.zeros(300, np.float32)]) == [""]
    elocute.export(model, "hf", tmp_path / "again")
    assert_agrees(model, tmp_path / "again")


@pytest.mark.parametrize(
    "change",
    [
        {"position_embeddings_type": "rotary"},
        {"add_adapter": True, "use_intermediate_ffn_before_adapter": True},
        {"add_adapter": True, "num_adapter_layers": 2},
        {"add_adapter": True, "output_hidden_size": 8},
    ],
)
def test_a_variant_is_refused_by_its_key(tmp_path, change):
    with pytest.raises(elocute.ElocuteError, match=f"{[*change][-1]}: .* not supported"):
        elocute.load(w2v_bert_folder(tmp_path, **change))


@pytest.mark.parametrize(("head", "blocks"), [("ctc", 2), ("transducer", 2), ("ctc", 1)])
def test_a_bare_encoder_or_its_lower_blocks_are_given_a_head(brief, tmp_path, head, blocks):
    folder = w2v_bert_folder(tmp_path / "bare", "Model")
    with pytest.raises(elocute.ElocuteError, match="an encoder with no head"):
        elocute.load(folder)
    settings = *brief, f"model.init={folder}", f"model.head={head}", "optim.lr=1e-12"
    if blocks < SIZES["num_hidden_layers"]:
        settings += (f"model.encoder.blocks={blocks}",)
    tuned = elocute.load(elocute.train("finetune", *settings, out=tmp_path / "run"))
    theirs = transformers.AutoModel.from_pretrained(folder).eval()
    frames, (length,) = tuned(*pad(clips()[:1], torch.float32))
    expected = theirs(their_features(clips()[0])[None], output_hidden_states=True).hidden_states
    torch.testing.assert_close(frames[:, :length], expected[blocks], atol=1e-4, rtol=0)
    assert tuned.head().kind == head


def assert_resumes_and_exports(settings, tmp_path):
    """Returns the unbroken run."""
    whole = elocute.train("finetune", *settings, out=tmp_path / "whole")
    for _ in range(2):
        parts = elocute.train("finetune", *settings, "train.job_steps=3", out=tmp_path / "parts")
    assert final_files(parts) == final_files(whole)
    elocute.export(whole, "hf", tmp_path / "hf")
    assert_agrees(elocute.load(whole), tmp_path / "hf")
    return whole


def test_a_shortened_encoder_resumes_and_goes_to_transformers(brief, tmp_path):
    folder = w2v_bert_folder(tmp_path / "bare", "Model")
    settings = *brief, f"model.init={folder}", "model.encoder.blocks=1"
    assert_resumes_and_exports(settings, tmp_path)


@pytest.mark.parametrize(
    ("kind", "blocks", "message"),
    [("Model", 3, "is 3, but .* has only 2"), ("ForCTC", 1, "blocks is 1, and theirs 2")],
)
def test_no_block_is_added_or_taken_from_under_a_head(brief, tmp_path, kind, blocks, message):
    folder = w2v_bert_folder(tmp_path / "source", kind)
    settings = *brief, f"model.init={folder}", f"model.encoder.blocks={blocks}"
    with pytest.raises(elocute.ElocuteError, match=message):
        elocute.train("finetune", *settings, out=tmp_path / "run")


def test_lora_lowers_the_loss_and_resumes_to_the_same_bits(with_adapter, brief, manifest, tmp_path):
    settings = *brief, f"model.init={with_adapter}", "train.lora.rank=2", "optim.lr=1e-2"
    whole = assert_resumes_and_exports(settings, tmp_path)
    losses = [
        elocute.evaluate(x, manifest, normalize=True).metrics["loss"] for x in (with_adapter, whole)
    ]
    assert losses[1] < losses[0]


@pytest.mark.thorough
def test_sherpa_onnx_gives_its_texts(with_adapter, tmp_path):
    elocute.export(with_adapter, "sherpa-onnx", tmp_path)
    assert sherpa_transcripts(tmp_path, clips()) == elocute.load(with_adapter).transcribe(clips())


@pytest.mark.slow
def test_it_goes_to_plain_onnx(with_adapter, tmp_path):
    elocute.export(with_adapter, "onnx", tmp_path)
    assert_gives_our_log_probs(tmp_path, elocute.load(with_adapter))


@pytest.mark.slow
@torch.no_grad()
def test_the_published_weights_give_the_frames_of_transformers(tmp_path):
    entries = entries_of(real_data("malayalam/test.jsonl"))[:3]
    audio = [read_audio(x["audio_filepath"], 16_000) for x in entries]
    source = read_source(from_hub(PUBLISHED))
    frontend = SeamlessConfig(kind="seamless").build(tmp_path, 0.0)
    encoder = W2vBertConfig(kind="w2v-bert", normalize="none").build(frontend, 0.0)
    model = SpeechModel(frontend, encoder).eval()
    model.load_state_dict(source.weights, assign=True)
    theirs = transformers.AutoModel.from_pretrained(PUBLISHED).eval()
    for clip, frames, length in zip(audio, *model(*pad(audio, torch.float32)), strict=True):
        expected = theirs(their_features(clip)[None]).last_hidden_state[0]
        torch.testing.assert_close(frames[:length], expected, atol=1e-3, rtol=0)
