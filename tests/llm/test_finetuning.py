"""A Qwen3-ASR with random weights, tuned and then taken to other runtimes."""

import pytest

import elocute
from tests.corpora import (
    LEARNS_TONES,
    entries_of,
    sherpa_transcripts,
    sing,
    tone_corpus,
    write_manifest,
)
from tests.engine.toy import final_files
from tests.llm.models import qwen3_asr_folder
from tests.parakeet.test_finetuning import changed

SHORT = "decode.max_tokens=4", "data.valid_fraction=0"


def test_it_learns_a_language_that_it_lacks_by_name_and_resumes(qwen3_asr, manifest, tmp_path):
    rows = [x | {"language": ("en", "sw")[i % 2]} for i, x in enumerate(entries_of(manifest))]
    data = write_manifest(tmp_path / "two.jsonl", rows)
    settings = "finetune", f"model.init={qwen3_asr}", f"data.train={data}", *SHORT
    settings += "train.max_steps=4", "data.batch_size=4"
    elocute.train(*settings, "train.job_steps=2", out=tmp_path / "parts")
    parts, whole = (elocute.train(*settings, out=tmp_path / x) for x in ("parts", "whole"))
    assert final_files(parts) == final_files(whole)
    model = elocute.load(whole)
    assert model.tokenizer.languages["sw"].startswith("Swahili")
    assert model.recognize([sing("do")], language="sw", vad=False)[0].language == "sw"


def test_lora_adapts_the_blocks_of_both_parts(qwen3_asr, brief, tmp_path):
    settings = f"model.init={qwen3_asr}", *brief, *SHORT, "data.languages=en", "train.lora.rank=2"
    names = changed(elocute.load(elocute.train("finetune", *settings, out=tmp_path)), qwen3_asr)
    assert {"encoder.blocks.0.expand.weight", "llm.blocks.1.gate.weight"} <= names
    assert not {"llm.embedding.weight", "encoder.convolutions.0.weight"} & names


def test_a_hot_word_is_written_with_its_times_and_confidence(qwen3_asr):
    model, clip = elocute.load(qwen3_asr), sing("do re mi")
    options = {"max_tokens": 6, "guards": False, "language": "en", "vad": False}
    assert "birds" not in model.transcribe([clip], **options)[0]
    (transcript,) = model.recognize([clip], hot_words=["birds :30"], **options)
    assert "birds" in transcript.text
    for word in transcript.words:
        assert 0 <= word.start <= word.end <= len(clip) / 16_000 + 0.1
        assert 0 <= word.confidence <= 1


@pytest.mark.slow
def test_sherpa_onnx_writes_what_a_tuned_one_does(tmp_path):
    audio = {"d_model": 64, "encoder_layers": 1, "encoder_attention_heads": 2}
    audio |= {"encoder_ffn_dim": 128, "downsample_hidden_size": 8}
    source = qwen3_asr_folder(tmp_path / "source", audio=audio, deviation=0.02)
    settings = f"model.init={source}", f"data.train={tone_corpus(tmp_path / 'tones', 300, 99)}"
    settings += *LEARNS_TONES, "data.languages=en", "keep.knowledge=false", "train.freeze=[]"
    settings += "train.max_steps=900", "optim.lr=3e-3", "train.precision=fp32"
    run = elocute.train("finetune", *settings, "model.head.ctc_weight=1", out=tmp_path / "run")
    clips = list(map(sing, ["do re mi", "fa do", "re", "mi mi", "do fa re mi"]))
    texts = elocute.load(run).transcribe(clips)
    assert len(set(texts)) > 2  # so they depend on the audio
    elocute.export(run, "sherpa-onnx", tmp_path / "out")
    assert sherpa_transcripts(tmp_path / "out", clips) == texts
