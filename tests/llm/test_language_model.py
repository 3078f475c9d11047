"""The head `llm` with a Llama or a Qwen3 from elsewhere."""

import json
import math
import shutil

import jiwer
import numpy as np
import onnxruntime
import pytest
import tokenizers
import torch
import transformers
from torch.nn import functional

import elocute
from elocute.data.loader.padding import pad
from elocute.data.tokenizers.stored import tokenizer_among
from elocute.speech.heads.llm.head import LlmConfig
from elocute.speech.heads.llm.importer import read_language_model
from elocute.speech.heads.llm.projector import embedding_ctc_losses
from elocute.speech.heads.llm.prompt import AUDIO
from elocute.speech.heads.llm.tokenizer import LlmTokenizer
from elocute.speech.search.options import DecodeConfig
from tests.corpora import PHRASES, entries_of, real_data
from tests.engine.toy import final_files
from tests.llm.models import language_model_folder, with_changed_tensors
from tests.pretrained.models import clips, from_hub

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
LLAMA_3 = {"rope_type": "llama3", "rope_theta": 500.0, "factor": 8.0}
LLAMA_3 |= {"low_freq_factor": 1.0, "high_freq_factor": 4.0, "original_max_position_embeddings": 64}


def head_of(name):
    source = read_language_model(str(name))
    config = LlmConfig(**{key.rpartition(".")[2]: x for key, x in source.settings.items()})
    tokenizer = tokenizer_among(source.files, "")
    head = config.build(8, tokenizer, 0.0).eval()
    source.fill(head)
    return head, tokenizer


@torch.no_grad()
def assert_agrees(name, texts, tolerance):
    """Packed, and with frames after the first token; transformers takes each sequence alone."""
    head, tokenizer = head_of(name)
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    their_tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    rows = [[id_ - 1 for id_ in tokenizer.encode(text)] for text in texts]
    assert rows == [their_tokenizer.encode(f" {x}", add_special_tokens=False) for x in texts]
    counts = [70, 3]
    frames = 0.1 * torch.randn(2, 70, theirs.config.hidden_size, generator=torch.manual_seed(0))
    sequences = [[tokenizer.start, AUDIO, *x] for x in rows]
    states = head.decoder.teacher_force(sequences, frames, counts).split(list(map(len, sequences)))
    for own, heard, count, state in zip(rows, frames, counts, states, strict=True):
        embedded = theirs.get_input_embeddings()(torch.tensor([tokenizer.start, *own]))
        inputs = torch.cat([embedded[:1], heard[:count], embedded[1:]])
        expected = theirs(inputs_embeds=inputs[None]).logits[0, -len(own) :]
        torch.testing.assert_close(head.decoder.logits(state[2:]), expected, atol=tolerance, rtol=0)


@pytest.mark.parametrize(
    "changes",
    [
        {"tie_word_embeddings": True},
        {"tie_word_embeddings": False, "rope_parameters": LLAMA_3},
        {"family": "Qwen3", "tie_word_embeddings": True},
    ],
)
def test_it_gives_the_logits_of_transformers(tmp_path, changes):
    assert_agrees(language_model_folder(tmp_path, **changes), PHRASES[:2], 1e-4)


@pytest.mark.slow
def test_smollm2_gives_the_logits_of_transformers():
    texts = ["The capital of France is Paris, since 987.", "na\u00efve \u4f60\u597d"]
    assert_agrees(from_hub(SMOL), texts, 1e-3)


def test_a_sentencepiece_vocabulary_spells_any_text():
    pieces = ["<s>", "</s>", *(f"<0x{x:02X}>" for x in range(256)), *"\u2581do", "do", "\u2581do"]
    vocabulary = {piece: row for row, piece in enumerate(pieces)}
    model = tokenizers.models.BPE(vocabulary, [("d", "o"), ("\u2581", "do")], byte_fallback=True)
    theirs = tokenizers.Tokenizer(model)
    theirs.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace(split=False)
    theirs.add_special_tokens(pieces[:2])
    ours = LlmTokenizer.of("it", json.loads(theirs.to_str()), len(pieces), 0, [1])
    text = "do od \u4f60"
    assert [id_ - 1 for id_ in ours.encode(text)] == theirs.encode(text).ids
    assert ours.decode([1, *ours.encode(text), 2]) == text


def test_the_ctc_loss_is_torchs_over_the_whole_vocabulary():
    torch.manual_seed(0)
    frames, embedding = torch.randn(4, 9, 6, requires_grad=True), torch.randn(50, 6)
    counts, texts = [9, 5, 2, 4], [[3, 3, 49, 0], [7], [8, 8], []]
    ours = embedding_ctc_losses(frames, counts, texts, embedding)
    logits = functional.pad(frames @ embedding.T, (1, 0), value=math.log(50) + 1)
    targets = torch.tensor([row + 1 for text in texts for row in text])
    sizes = counts, list(map(len, texts))
    log_probs = logits.log_softmax(2).transpose(0, 1)
    expected = functional.ctc_loss(log_probs, targets, *sizes, reduction="none", zero_infinity=True)
    torch.testing.assert_close(ours, expected)
    torch.testing.assert_close(*(torch.autograd.grad(x.sum(), frames) for x in (ours, expected)))


@pytest.fixture(scope="module")
def joined(made_once, whisper, llama, brief):
    def make(folder):
        sources = f"model.init={whisper}", "model.head=llm", f"model.head.init={llama}"
        elocute.train("finetune", *brief, *sources, "model.head.most_tokens=12", out=folder / "run")

    return made_once("joined", make) / "run"


def test_finetune_adapts_the_language_model_and_trains_the_rest(joined, whisper, llama):
    tuned = elocute.load(joined).state_dict()
    before = elocute.load(whisper).state_dict() | read_language_model(str(llama)).weights
    changed = {name for name in tuned.keys() & before if not tuned[name].equal(before[name])}
    assert {"encoder.norm.weight", "llm.blocks.0.gate.weight"} <= changed
    assert not {"llm.embedding.weight", "llm.norm.weight"} & changed
    assert {name.partition(".")[0] for name in tuned} == {"encoder", "projector", "llm"}
    assert "llm_ctc" in (joined / "metrics.jsonl").read_text()


def test_it_resumes_to_the_same_bits_without_its_sources(wav2vec2, llama, brief, tmp_path):
    encoder, head = (shutil.copytree(x, tmp_path / x.name) for x in (wav2vec2, llama))
    settings = *brief, f"model.init={encoder}", "model.head=llm", f"model.head.init={head}"
    settings += ("model.head.most_tokens=6",)
    whole = elocute.train("finetune", *settings, out=tmp_path / "whole")
    parts = elocute.train("finetune", *settings, "train.job_steps=3", out=tmp_path / "parts")
    shutil.rmtree(encoder)
    shutil.rmtree(head)
    elocute.train(parts / "config.yaml", out=parts)
    assert final_files(parts) == final_files(whole)


def test_a_qwen3_asr_takes_another_language_model(qwen3_asr, llama, brief, tmp_path):
    settings = *brief, f"model.init={qwen3_asr}", "model.head=llm", f"model.head.init={llama}"
    settings += "train.lora.rank=0", "train.max_steps=1", "decode.max_tokens=3"
    model = elocute.load(elocute.train("finetune", *settings, "optim.lr=1e-12", out=tmp_path))
    expected = read_language_model(str(llama)).weights
    torch.testing.assert_close(model.llm.state_dict(prefix="llm."), expected, atol=1e-3, rtol=0)
    assert model.tokenizer.kind == "llm"


def test_mistakes_are_refused_with_their_cure(whisper, llama, qwen3_asr, joined, brief, tmp_path):
    stray = {"model.layers.0.self_attn.q_proj.bias": torch.ones(64)}
    biased = with_changed_tensors(llama, tmp_path / "biased", lambda x: x.update(stray))
    llm = f"model.init={whisper}", "model.head=llm"
    cases = {
        "is a whisper model; give a Llama": (*llm, f"model.head.init={whisper}"),
        "needs a language model; add one": llm,
        "q_proj.bias, for which": (*llm, f"model.head.init={biased}"),
        "brings its own tokenizer": (*llm, f"model.head.init={llama}", "tokenizer.inherit=false"),
        "set model.head=llm": (f"model.init={joined}", f"model.head.init={llama}"),
    }
    for number, (message, settings) in enumerate(cases.items()):
        with pytest.raises(elocute.ElocuteError, match=message):
            elocute.train("finetune", *brief, *settings, out=tmp_path / str(number))
    with pytest.raises(elocute.ElocuteError, match="no prompt option"):
        elocute.load(joined).transcribe(clips(), prompt="do")


@pytest.mark.slow
@torch.no_grad()
def test_its_onnx_graphs_give_its_tokens(joined, tmp_path):
    model = elocute.load(joined)
    facts = elocute.export(model, "onnx", tmp_path).record
    features, encoder, decoder = (
        onnxruntime.InferenceSession(tmp_path / f"{x}.onnx")
        for x in ("features", "encoder", "decoder")
    )
    audio, lengths = pad(clips()[:1], torch.float32)
    ((best,),) = model.head().search(*model(audio, lengths), DecodeConfig(guards=False), None)
    x, x_lens = features.run(None, {"audio": audio.numpy(), "audio_lens": lengths.numpy()})
    heard, (count,) = encoder.run(None, {"x": x, "x_lens": x_lens})
    tokens = np.repeat(facts["prefix"], [count if x == AUDIO else 1 for x in facts["prefix"]])[None]
    caches = {x.name: np.zeros((1, 99, *x.shape[2:]), np.float32) for x in decoder.get_inputs()[4:]}
    positions = np.arange(tokens.shape[1])
    written = [x for x in range(model.tokenizer.rows) if model.tokenizer.writes(x)]
    for id_ in best.tokens:
        feed = {"tokens": tokens, "audio": heard, "mask": np.ones_like(tokens), **caches}
        logits, *new = decoder.run(None, feed | {"positions": positions})
        assert written[logits[0, -1, written].argmax()] == id_ - facts["token_offset"]
        for cache, values in zip(caches.values(), new, strict=True):
            cache[:, positions] = values
        tokens, positions = np.array([[id_ - 1]]), positions[-1:] + 1
    assert len(best.tokens) > 1


@pytest.mark.slow
def test_whisper_tiny_with_smollm2_learns_an4(tmp_path):
    train, test = real_data("an4/train.jsonl"), entries_of(real_data("an4/test.jsonl"))
    sources = f"model.init={from_hub('openai/whisper-tiny')}", f"model.head.init={from_hub(SMOL)}"
    settings = "model.head=llm", *sources, f"data.train={train}", "train.epochs=3"
    model = elocute.load(elocute.train("finetune", *settings, "train.device=cpu", out=tmp_path))
    texts = model.transcribe([x["audio_filepath"] for x in test])
    assert jiwer.wer([x["text"] for x in test], texts) <= 0.15
