import io

import numpy as np
import pytest
import sentencepiece
import torch

import elocute
from elocute.data.corpus.corpus import Corpus
from elocute.data.tokenizers.piece_lists import extend_tokenizer
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.speech.advice import Advice
from elocute.speech.asr.config import AsrConfig
from elocute.speech.finetune.keeping import advise_on_text
from tests.corpora import PHRASES, entries_of, sing, sound_folder, write_manifest
from tests.engine.toy import final_files
from tests.parakeet.models import SMALL, nemo_file, word_pieces

BRIEF = ("train.max_steps=3", "data.batch_size=4", "train.device=cpu", "decode.max_tokens=8")


def finetuned(source, manifest, out, *settings):
    given = f"model.init={source}", f"data.train={manifest}", *BRIEF, *settings
    return elocute.load(elocute.train("finetune", *given, out=out))


def changed(model, source):
    before = elocute.load(source).state_dict()
    return {name for name, x in model.state_dict().items() if not torch.equal(x, before[name])}


@pytest.fixture
def accented(manifest, tmp_path):
    entries = [x | {"text": x["text"].replace("re", "ré")} for x in entries_of(manifest)]
    return write_manifest(tmp_path / "accented.jsonl", entries)


def test_a_hybrid_keeps_both_heads_and_its_batch_statistics(manifest, tmp_path):
    source = nemo_file("tdt-ctc")
    model = finetuned(source, manifest, tmp_path / "run")
    names = changed(model, source)
    assert {name.partition(".")[0] for name in names} == {"encoder", "tdt", "ctc"}
    assert not [name for name in names if "running" in name or "tracked" in name]
    assert (model.head().config.loss.sigma, model.head().config.loss.omega) == (0.02, 0.1)
    alone = finetuned(source, manifest, tmp_path / "alone", "model.aux_heads.ctc=null")
    assert list(alone.heads) == ["tdt"]


def test_a_tokenizer_that_folds_case_is_not_taken_to_write_capitals(manifest, tmp_path):
    stored = io.BytesIO()
    options = {"vocab_size": 40, "model_type": "bpe", "normalization_rule_name": "nmt_nfkc_cf"}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(PHRASES), model_writer=stored, minloglevel=2, **options
    )
    shouted = [x | {"text": x["text"].upper()} for x in entries_of(manifest)]
    corpus, advice = Corpus([write_manifest(tmp_path / "shouted.jsonl", shouted)]), Advice()
    advise_on_text(advice, AsrConfig(), corpus, WordPieces(stored.getvalue()), may_keep=True)
    assert {key: x.value for key, x in advice.items()} == {"data.lowercase": True}


def test_another_head_or_a_classifier_starts_on_its_encoder(manifest, tmp_path):
    source = nemo_file("tdt-ctc")
    assert list(finetuned(source, manifest, tmp_path / "a", "model.head=transducer").heads) == [
        "transducer"
    ]
    settings = f"model.init={source}", f"data.train={sound_folder(tmp_path / 'sounds')}", *BRIEF[:3]
    classifier = elocute.load(elocute.train("audio-classifier", *settings, out=tmp_path / "b"))
    assert classifier.encoder.stride == 8


def test_local_attention_takes_long_audio_whole(tmp_path):
    settings = "model.encoder.local_frames=4", "decode.whole_seconds=3600"
    model = elocute.load(elocute.convert(nemo_file("tdt-ctc"), *settings, out=tmp_path / "run"))
    frames = []
    model.encoder.register_forward_hook(lambda _, __, output: frames.append(output[0].shape[1]))
    assert model.transcribe([np.tile(sing("do re mi"), 90)[: 60 * 16_000]]) != [""]
    assert frames == [750]
    elocute.export(model, "nemo", tmp_path / "out")
    assert elocute.load(tmp_path / "out").encoder.config.local_frames == 4


def test_lora_adapts_the_blocks_and_a_new_vocabulary_is_still_learnt(accented, tmp_path):
    source = nemo_file("tdt-ctc")
    model = finetuned(source, accented, tmp_path / "run", "train.lora.rank=2")
    names = {x for x in changed(model, source) if x.startswith("encoder.")}
    assert "encoder.blocks.1.attention.query.weight" in names
    assert all(name.endswith(".weight") and "norm" not in name for name in names)


@pytest.mark.parametrize("inherit", ["false", "extend"])
def test_another_vocabulary_keeps_the_rows_of_known_tokens_blank_and_durations(
    accented, tmp_path, inherit
):
    old = elocute.load(source := nemo_file("tdt-ctc"))
    settings = f"tokenizer.inherit={inherit}", "optim.lr=1e-12"
    new = finetuned(source, accented, tmp_path / "run", *settings)
    old_pieces, pieces = old.tokenizer.pieces(), new.tokenizer.pieces()
    assert new.tokenizer.covers("é")
    assert (pieces[: len(old_pieces)] == old_pieces) == (inherit == "extend")
    rows = [(row, old_pieces.index(x)) for row, x in enumerate(pieces) if x in old_pieces]
    durations = [(-n, -n) for n in range(1, 6)]
    assert len(rows) > 8
    layers = {"tdt.joiner.output": rows + durations, "tdt.predictor.embedding": rows, "ctc": rows}
    for name, pairs in layers.items():
        here, there = torch.tensor(pairs).T
        kept, original = (x.get_submodule(name).weight for x in (new, old))
        torch.testing.assert_close(kept[here], original[there])


@pytest.mark.parametrize("kind", ["bpe", "unigram"])
def test_an_extended_vocabulary_splits_old_text_as_before(kind):
    old, texts = word_pieces(kind), ["the café sat", "да нет да", "да the да"] * 5
    new = extend_tokenizer(old, word_pieces(kind, texts), "éданет")
    assert [new.encode(text) for text in PHRASES] == [old.encode(text) for text in PHRASES]
    assert [new.decode(new.encode(text)) for text in texts] == texts
    assert len(new.encode("да")) == 1


def test_a_run_resumes_to_the_same_weights(manifest, tmp_path):
    settings = "fastconformer-tiny", f"data.train={manifest}", *SMALL, "train.max_steps=4"
    settings += "model.head.loss.omega=0.5", "model.encoder.batch_statistics=true"
    elocute.train(*settings, "train.job_steps=2", out=tmp_path / "parts")
    parts, whole = (elocute.train(*settings, out=tmp_path / x) for x in ("parts", "whole"))
    assert final_files(parts) == final_files(whole)
