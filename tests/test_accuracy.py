"""What the recipes learn from real data, each against a peer or against what it started from.

Epochs or steps are counted, so the machine's speed does not matter.
"""

import json
import re
import statistics
import subprocess
import sys
from collections import Counter

import jiwer
import pytest

import elocute
from elocute.data.audio.reading import read_audio
from elocute.data.corpus.corpus import Corpus
from tests import old_configs as old
from tests.corpora import entries_of, real_data, sherpa_transcripts, write_manifest
from tests.parakeet.models import nemo_texts, their_texts

pytestmark = pytest.mark.slow
DISTILBERT = "model.init=distilbert/distilbert-base-uncased", "train.precision=bf16"
# AN4's test set has 773 words, and a seed alone moves a WER there by two points.
SEEDS = "train.seed=0", "train.seed=1", "train.seed=2"


def wer_on_an4(run, **options):
    return elocute.evaluate(run, real_data("an4/test.jsonl"), **options).metrics["wer"]


def train_on_an4(out, *settings):
    data = f"data.train={real_data('an4/train.jsonl')}"
    return elocute.train("conformer-tiny", data, *settings, out=out)


def run_old_program(folder, *command):
    old.write_old_manifests(real_data("an4/train.jsonl"), folder)
    old.write_config(folder / "model.yaml", old.MLPERF, old.SMALL_MLPERF)
    old.write_config(folder / "config.yml", old.TFASR, old.SMALL_TFASR)
    subprocess.run([sys.executable, "-m", "elocute", *command], cwd=folder, check=True)
    return folder / "run"


@pytest.fixture(scope="module")
def tfasr_wers(tmp_path_factory):
    command = "tfasr", "--tfrecords", "--cache", "--set"
    return [
        wer_on_an4(run_old_program(tmp_path_factory.mktemp("tfasr"), *command, seed))
        for seed in SEEDS
    ]


@pytest.fixture(scope="module")
def an4_runs(tmp_path_factory):
    return [train_on_an4(tmp_path_factory.mktemp("an4"), seed) for seed in SEEDS]


def test_mlperfs_command_line_learns_an4(tmp_path):
    files = "--model_config model.yaml --dataset_dir . --output_dir run"
    files += " --train_manifests train.json --val_manifests valid.json"
    run = run_old_program(tmp_path, "mlperf-rnnt", *old.SMALL_MLPERF_FLAGS, *files.split())
    assert wer_on_an4(run) <= 0.30


def test_tfasrs_command_line_learns_an4(tfasr_wers):
    assert max(tfasr_wers) <= 0.30


def test_conformer_tiny_makes_a_tenth_fewer_errors_than_tfasrs_conformer(an4_runs, tfasr_wers):
    ours = [wer_on_an4(run) for run in an4_runs]
    assert statistics.median(ours) <= 0.9 * statistics.median(tfasr_wers)


def test_the_pruned_loss_learns_nearly_as_much(an4_runs, tmp_path):
    pruned = train_on_an4(tmp_path, "model.head.loss.mode=pruned")
    assert wer_on_an4(pruned) <= wer_on_an4(an4_runs[0]) + 0.02


def test_a_beam_is_no_worse(an4_runs):
    assert wer_on_an4(an4_runs[0], beam=4) <= wer_on_an4(an4_runs[0])


def test_sherpa_onnx_agrees_and_int8_costs_little(an4_runs, tmp_path, elocute_cli):
    run, corpus, theirs = an4_runs[0], Corpus([real_data("an4/test.jsonl")]), []
    for flags in ([], ["--quantize", "int8"]):
        elocute_cli("export", run, "--format", "sherpa-onnx", "--out", tmp_path / "out", *flags)
        clips = (read_audio(example.audio, 16_000) for example in corpus)
        theirs.append(sherpa_transcripts(tmp_path / "out", clips))
    ours = elocute.load(run).transcribe([example.audio for example in corpus])
    assert sum(a == b for a, b in zip(ours, theirs[0], strict=True)) >= 0.98 * len(corpus)
    assert jiwer.wer([example.text for example in corpus], theirs[1]) <= wer_on_an4(run) + 0.01


def test_an4_with_a_ctc_head(tmp_path):
    model = elocute.load(train_on_an4(tmp_path / "run", "model.head=ctc"))
    corpus = Corpus([real_data("an4/test.jsonl")])
    clips = [read_audio(example.audio, 16_000) for example in corpus]
    ours = model.transcribe(clips)
    assert jiwer.wer([example.text for example in corpus], ours) <= 0.10

    elocute.export(tmp_path / "run", "sherpa-onnx", tmp_path / "out")
    theirs = sherpa_transcripts(tmp_path / "out", clips)
    assert sum(a == b for a, b in zip(ours, theirs, strict=True)) >= 0.98 * len(corpus)


@pytest.fixture(scope="module")
def mboshi(tmp_path_factory):
    """A run, its training data, and a quarter of the sentences that the corpus has only once."""
    folder, entries = tmp_path_factory.mktemp("mboshi"), entries_of(real_data("mboshi/train.jsonl"))
    counts = Counter(entry["text"] for entry in entries)
    unseen = [entry for entry in entries if counts[entry["text"]] == 1][::4]
    train = write_manifest(folder / "train.jsonl", [x for x in entries if x not in unseen])
    settings = f"data.train={train}", "train.epochs=16"
    return elocute.train("conformer-mini", *settings, out=folder / "run"), train, unseen


def test_mboshi_from_scratch(mboshi):
    run, _, _ = mboshi
    assert elocute.evaluate(run, real_data("mboshi/test.jsonl")).metrics["cer"] <= 0.20


def test_a_language_model_lowers_its_wer_by_more_than_chance(mboshi, tmp_path):
    """The test set alone is too small to tell a gain of two points from none."""
    run, train, unseen = mboshi
    entries = entries_of(real_data("mboshi/test.jsonl")) + unseen
    test = write_manifest(tmp_path / "test.jsonl", entries)
    lm = elocute.lm(train, tmp_path / "lm.arpa", model=run).path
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


def test_digits(tmp_path):
    run = elocute.train("conformer-tiny", f"data.train={real_data('digits/train')}", out=tmp_path)
    assert elocute.evaluate(run, real_data("digits/test")).metrics["wer"] <= 0.10


def test_wav2vec2_beats_five_epochs_from_scratch(tmp_path):
    pretrained = ("model.init=facebook/wav2vec2-base-960h", "data.cache=true", "augment.speeds=1")
    tuned = train_on_an4(tmp_path / "tuned", "train.epochs=5", *pretrained)
    from_scratch = train_on_an4(tmp_path / "from-scratch", "train.epochs=5")
    assert wer_on_an4(tuned) < wer_on_an4(from_scratch)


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
