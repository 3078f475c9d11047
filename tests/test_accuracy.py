"""What the recipes learn from real data, each against a peer or against what it started from.

Epochs or steps are counted, so the machine's speed does not matter.
"""

import json
import re
import statistics
import subprocess
import sys

import jiwer
import pytest

import elocute
from elocute.data.audio.reading import read_audio
from elocute.data.corpus.corpus import Corpus
from tests import old_configs as old
from tests.corpora import real_data, sherpa_transcripts
from tests.parakeet.models import nemo_texts, their_texts

pytestmark = pytest.mark.slow
DISTILBERT = "model.init=distilbert/distilbert-base-uncased", "train.precision=bf16"


@pytest.fixture
def wer_after_training(tmp_path, elocute_cli):
    def run(train, test, *overrides):
        out = tmp_path / re.sub(r"\W", "_", " ".join(["run", *overrides]))
        elocute_cli("train", "conformer-tiny", f"data.train={train}", *overrides, "--out", out)
        return json.loads(elocute_cli("eval", out, "--data", test, "--json")[1])["wer"]

    return run


@pytest.fixture(scope="module")
def old_programs_wers(tmp_path_factory):
    """On AN4, of small models that the old programs' command lines train."""
    folder = tmp_path_factory.mktemp("old-programs")
    old.write_old_manifests(real_data("an4/train.jsonl"), folder)
    old.write_config(folder / "model.yaml", old.MLPERF, old.SMALL_MLPERF)
    old.write_config(folder / "config.yml", old.TFASR, old.SMALL_TFASR)
    files = "--model_config model.yaml --dataset_dir . --output_dir mlperf"
    files += " --train_manifests train.json --val_manifests valid.json"
    commands = {
        "mlperf": ["mlperf-rnnt", *old.SMALL_MLPERF_FLAGS, *files.split()],
        "run": ["tfasr", "--tfrecords", "--cache"],
    }
    for command in commands.values():
        subprocess.run([sys.executable, "-m", "elocute", *command], cwd=folder, check=True)
    test = real_data("an4/test.jsonl")
    return [elocute.evaluate(folder / run, test).metrics["wer"] for run in commands]


def test_the_old_command_lines(old_programs_wers):
    assert max(old_programs_wers) <= 0.30


def test_an4_exact_pruned_searched_and_exported(
    wer_after_training, old_programs_wers, tmp_path, elocute_cli
):
    manifests, run = (real_data("an4/train.jsonl"), real_data("an4/test.jsonl")), tmp_path / "run"
    exact = wer_after_training(*manifests)
    others = [wer_after_training(*manifests, f"train.seed={seed}") for seed in (1, 2)]
    assert statistics.median([exact, *others]) <= 0.8 * min(old_programs_wers)
    assert wer_after_training(*manifests, "model.head.loss.mode=pruned") <= exact + 0.02
    beam = elocute_cli("eval", run, "--data", manifests[1], "--beam", "4", "--json")[1]
    assert json.loads(beam)["wer"] <= exact

    corpus, theirs = Corpus([manifests[1]]), []
    for flags in ([], ["--quantize", "int8"]):
        elocute_cli("export", run, "--format", "sherpa-onnx", "--out", tmp_path / "out", *flags)
        clips = (read_audio(example.audio, 16_000) for example in corpus)
        theirs.append(sherpa_transcripts(tmp_path / "out", clips))
    ours = elocute.load(run).transcribe([example.audio for example in corpus])
    assert sum(a == b for a, b in zip(ours, theirs[0], strict=True)) >= 0.98 * len(corpus)
    assert jiwer.wer([example.text for example in corpus], theirs[1]) <= exact + 0.01


def test_an4_with_a_ctc_head(tmp_path):
    train, test = real_data("an4/train.jsonl"), real_data("an4/test.jsonl")
    settings = f"data.train={train}", "model.head=ctc"
    model = elocute.load(elocute.train("conformer-tiny", *settings, out=tmp_path / "run"))
    corpus = Corpus([test])
    clips = [read_audio(example.audio, 16_000) for example in corpus]
    ours = model.transcribe(clips)
    assert jiwer.wer([example.text for example in corpus], ours) <= 0.10

    elocute.export(tmp_path / "run", "sherpa-onnx", tmp_path / "out")
    theirs = sherpa_transcripts(tmp_path / "out", clips)
    assert sum(a == b for a, b in zip(ours, theirs, strict=True)) >= 0.98 * len(corpus)


def test_mboshi_from_scratch_and_with_a_language_model(tmp_path):
    data = f"data.train={real_data('mboshi/train.jsonl')}"
    run = elocute.train("conformer-mini", data, "train.epochs=16", out=tmp_path)
    test = real_data("mboshi/test.jsonl")
    assert elocute.evaluate(run, test).metrics["cer"] <= 0.20
    lm = elocute.lm(real_data("mboshi/train.jsonl"), tmp_path / "lm.arpa", model=run).path
    assert elocute.compare(run, run, test, beam=8, second_options={"lm": lm}).interval[1] < 0


def test_a_fastconformer_goes_to_nemo_transformers_and_sherpa_onnx_and_comes_back(tmp_path):
    corpus, train = Corpus([real_data("an4/test.jsonl")]), real_data("an4/train.jsonl")
    run = elocute.train("fastconformer-tiny", f"data.train={train}", out=tmp_path / "run")
    clips, texts = [read_audio(x.audio, 16_000) for x in corpus], [x.text for x in corpus]
    ours = elocute.load(run).transcribe(clips)
    assert jiwer.wer(texts, ours) <= 0.10
    for name in ("nemo", "hf", "sherpa-onnx"):
        elocute.export(run, name, tmp_path / name)
    in_sherpa = sherpa_transcripts(tmp_path / "sherpa-onnx", clips)
    assert jiwer.wer(texts, in_sherpa) <= jiwer.wer(texts, ours) + 0.01
    nemo_file = tmp_path / "nemo/model.nemo"
    for theirs in (
        their_texts(tmp_path / "hf", clips),
        nemo_texts(nemo_file, [x.audio for x in corpus]),
    ):
        assert sum(a == b for a, b in zip(ours, theirs, strict=True)) >= 0.98 * len(corpus)

    def cer_on_mboshi(recipe, *settings):
        data = f"data.train={real_data('mboshi/train.jsonl')}", "data.batch_seconds=30"
        out = tmp_path / recipe
        elocute.train(recipe, *data, *settings, "train.max_steps=1500", out=out)
        return elocute.evaluate(out, real_data("mboshi/test.jsonl")).metrics["cer"]

    from_scratch = cer_on_mboshi("fastconformer-tiny", "data.batch_size=null")
    assert cer_on_mboshi("finetune", f"model.init={nemo_file}") <= from_scratch


def test_digits(wer_after_training):
    assert wer_after_training(real_data("digits/train"), real_data("digits/test")) <= 0.10


def test_wav2vec2_beats_five_epochs_from_scratch(wer_after_training):
    manifests = real_data("an4/train.jsonl"), real_data("an4/test.jsonl")
    pretrained = ("model.init=facebook/wav2vec2-base-960h", "data.cache=true", "augment.speeds=1")
    wers = [wer_after_training(*manifests, "train.epochs=5", *start) for start in (pretrained, ())]
    assert wers[0] < wers[1]


def test_bert_tiny_beats_unigrams(tmp_path, elocute_cli):
    data = f"data.train={real_data('wikitext')}", f"data.valid={real_data('wikitext/valid.txt')}"
    elocute_cli("train", "bert-tiny", *data, "--out", tmp_path)
    scores = json.loads(elocute_cli("eval", tmp_path, "--json")[1])
    assert scores["mlm_loss"] <= scores["unigram_loss"] - 1


def test_distilbert_on_sst2(tmp_path):
    data = f"data.train={real_data('sst2/train.tsv')}", "train.epochs=2", "model.dropout=0.1"
    run = elocute.train("text-classifier", *DISTILBERT, *data, out=tmp_path)
    assert elocute.evaluate(run, real_data("sst2/dev.tsv")).metrics["accuracy"] >= 0.88


def paragraphs_with_questions(squad):
    """Prose with questions among its sentences, since an encyclopaedia has too few."""
    paragraphs = (
        x for article in json.loads(squad.read_text())["data"] for x in article["paragraphs"]
    )
    documents = []
    for paragraph in paragraphs:
        sentences = re.split(r"(?<=\.)\s+(?=[A-Z])", paragraph["context"])
        for place, asked in enumerate(paragraph["qas"]):
            sentences[place % len(sentences)] += f" {asked['question']}"
        documents.append(" ".join(" ".join(sentences).split()))
    return "\n\n".join(documents)


def test_punctuation_beats_marking_the_ends(tmp_path):
    questions = tmp_path / "questions.txt"
    questions.write_text(paragraphs_with_questions(real_data("xquad/xquad.en.json")))
    prose = ", ".join(str(real_data(f"wikitext/{name}.txt")) for name in ("train", "train-extra"))
    settings = f"data.train=[{prose}, {questions}]", "data.valid_fraction=0.02", "train.epochs=1"
    run = elocute.train(
        "punctuation", *DISTILBERT, *settings, "train.precision=fp32", out=tmp_path / "run"
    )
    # WikiText's validation text has only two questions, so those are scored on the held-out part.
    for data, names in (
        (real_data("wikitext/valid.txt"), ["comma", "period", "capital", "upper"]),
        (None, ["question"]),
    ):
        details = elocute.evaluate(run, data).details
        for name in names:
            assert details["classes"][name]["f1"] > details["ends_only"][name]["f1"], name
