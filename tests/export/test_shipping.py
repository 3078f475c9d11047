"""The small folder that elocute itself loads, and each export's model card."""

import io
import shutil

import numpy as np
import pytest
import sentencepiece
import torch
from huggingface_hub import ModelCard

import elocute
from elocute.data.tokenizers.piece_lists import pieces_of
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.exporters.base import Findings
from elocute.exporters.onnx import write_graph
from elocute.speech.sherpa.hot_words import vocabulary_lines
from elocute.speech.sherpa.runner import transcripts
from elocute.task.graph import BATCH_AXIS, Function, Graph
from tests.corpora import blends, copy_of_run, sing, sound_run
from tests.pretrained.models import wav2vec2_folder, whisper_folder


def size_of(folder):
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def test_a_small_run_transcribes_and_fine_tunes_and_says_nothing_of_this_machine(
    tone_run, manifest, made_once, tmp_path, elocute_cli
):
    run, out = copy_of_run(tone_run, tmp_path / "run"), tmp_path / "out"
    (run / "notes.txt").write_text("private")
    elocute_cli("eval", run, "--data", manifest, "--beam", "2")
    elocute.export(made_once("wav2vec2", wav2vec2_folder), "elocute", out)  # which is replaced
    elocute_cli("export", run, "--format", "elocute", "--out", out, "--license", "mit")
    files = [file for file in out.rglob("*") if file.is_file()]
    assert not [x for x in files if str(manifest.parents[1]).encode() in x.read_bytes()]
    assert not (out / "notes.txt").exists()
    assert size_of(out) < 0.5 * size_of(max((run / "checkpoints").glob("step-*")))
    shutil.rmtree(run)
    clips = [sing("do re"), sing("fa mi do")]
    assert elocute.transcribe(out, clips, beam=2) == elocute.transcribe(tone_run, clips, beam=2)
    settings = f"model.init={out}", f"data.train={manifest}", "train.max_steps=2"
    assert (
        elocute.transcribe(elocute.train("finetune", *settings, out=run), clips)[0].text == "do re"
    )

    card = ModelCard.load(out / "README.md")
    assert (card.data.license, card.data.pipeline_tag) == ("mit", "automatic-speech-recognition")
    assert "| Training data | manifest.jsonl |" in card.text
    assert "| Validation data |  | WER" in card.text
    assert "manifest.jsonl | beam=2 | WER" in card.text


@pytest.mark.parametrize("kind", ["bert", "sounds", "whisper", "wav2vec2"])
def test_any_model_can_be_shipped_so(kind, request, made_once, tmp_path):
    source = {
        "bert": lambda: request.getfixturevalue("bert_run"),
        "sounds": lambda: sound_run(made_once),
        "whisper": lambda: made_once("whisper", whisper_folder),
        "wav2vec2": lambda: made_once("wav2vec2", wav2vec2_folder),
    }[kind]()
    model = elocute.load(source)
    elocute.export(model, "elocute", tmp_path)
    shipped = elocute.load(tmp_path)
    torch.testing.assert_close(shipped.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert getattr(shipped, "decode", None) == getattr(model, "decode", None)


def test_a_card_has_only_the_exported_weights_scores_and_spares_a_persons_readme(
    tone_run, tmp_path
):
    run = copy_of_run(tone_run, tmp_path / "<b>*run*")
    (run / "checkpoints/step-00000600").rename(run / "checkpoints/step-00000601")
    (out := tmp_path / "out").mkdir()
    (out / "README.md").write_text("mine")
    elocute.export(run, "elocute", out)
    assert (out / "README.md").read_text() == "mine"
    card = (out / "MODEL_CARD.md").read_text()
    assert ("None were measured" in card, r"# \<b\>\*run\*" in card) == (True, True)
    with pytest.raises(elocute.ElocuteError, match="is a file or a run"):
        elocute.export(out, "elocute", run)


def best_split(text, scores):
    """As sherpa-onnx splits a hot word."""
    if not text:
        return 0, []
    ways = (
        (text[:n], best_split(text[n:], scores))
        for n in range(1, len(text) + 1)
        if text[:n] in scores
    )
    return max((scores[piece] + score, [piece, *rest]) for piece, (score, rest) in ways)


def test_the_vocabularys_scores_split_words_as_bpe_does():
    draw = np.random.default_rng(0)
    words = ["".join(draw.choice(["ta", "a", "ng", "an", "to", "na", "o"], 4)) for _ in range(300)]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(words),
        model_writer=model,
        model_type="bpe",
        vocab_size=60,
        minloglevel=2,
    )
    tokenizer = WordPieces(model.getvalue())

    def agreement(scores):
        ours = ([tokenizer.pieces()[id_] for id_ in tokenizer.encode(word)] for word in words)
        return np.mean([best_split("".join(pieces), scores)[1] == pieces for pieces in ours])

    written = {piece: float(score) for piece, score in map(str.split, vocabulary_lines(tokenizer))}
    assert (
        agreement(written) > 0.97 > 0.9 > agreement({x.text: x.score for x in pieces_of(tokenizer)})
    )


@pytest.mark.thorough
def test_sherpa_onnx_takes_hot_words_and_int8_reports_its_error_rate(tone_run, tmp_path):
    export = elocute.export(tone_run, "sherpa-onnx", tmp_path, quantize="int8")
    scores = export.record["validation"]
    assert scores["PyTorch"]["wer"] == elocute.evaluate(tone_run).metrics["wer"]
    assert f"sherpa-onnx: WER {scores['sherpa-onnx']['wer']:.1%}" in str(export)
    unclear = blends("do", "mi")
    files = {"bpe_vocab": str(tmp_path / "bpe.vocab"), "hotwords_file": str(tmp_path / "hot")}
    facts = export.record | {"options": export.record["hot_words"] | files}
    heard = {}
    for phrase in ("do :4.0", "mi :4.0"):
        (tmp_path / "hot").write_text(f"{phrase}\n")
        heard[phrase] = list(transcripts(tmp_path, facts, unclear))
    assert heard["do :4.0"].count("do") > heard["mi :4.0"].count("do")


@pytest.mark.thorough
def test_a_layer_with_outliers_stays_in_float(tmp_path):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.Linear(32, 32)).requires_grad_(
        False
    )
    layers[0].bias[0], layers[1].weight[:, 0] = 1000, 0
    module, findings = Function(layers, lambda model, x: model(x)), Findings()
    axes = {"x": BATCH_AXIS}, {"y": BATCH_AXIS}
    write_graph(
        Graph("g", module, *axes, lambda n, _: (torch.randn(n, 32),)), tmp_path, True, findings
    )
    assert findings.lines[0] == "g.onnx: 1 sensitive layer(s) stay in float"
    assert 1e-4 < findings.facts["differences"]["g.onnx"] < 0.03
