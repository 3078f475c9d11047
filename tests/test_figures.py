"""A figure is of the data, the weights and the decoding that it claims."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile
from seqeval.metrics.sequence_labeling import get_entities

import elocute
from elocute.config.section import replace_keys
from elocute.data.config import AudioDataConfig, DataConfig
from elocute.data.corpus.corpus import Corpus
from elocute.data.corpus.readers.entries import LABEL_KEYS, TEXT_KEYS
from elocute.data.loader.feature_cache import FeatureCache
from elocute.exporters.base import Findings
from elocute.runtime.errors import ElocuteError
from elocute.speech.asr.export_scores import Baseline, ScoredSample
from elocute.task.origin import origin_of
from elocute.text.tagging.spans import TagScheme
from tests.corpora import (
    copy_of_run,
    entries_of,
    sing,
    small_model,
    tone_corpus,
    write_manifest,
    write_shards,
)

TAGS = ["O", "B-PER", "I-PER", "O", "O", "B-LOC", "B-LOC", "I-LOC", "I-LOC", "O"]


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("outside", ["O", "0", "o", "-", "_", "Other", "NEG", "\u041e"])
@pytest.mark.parametrize("form", ["{R}-{label}", "{r}-{label}", "{r}_{label}", "{label}-{R}"])
def test_tags_in_any_spelling_mark_seqevals_entities(outside, form):
    tags = [outside if x == "O" else form.format(R=x[0], r=x[0].lower(), label=x[2:]) for x in TAGS]
    spans = TagScheme(sorted(set(tags))).spans(tags)
    assert [(label, start, end - 1) for label, start, end in spans] == get_entities(TAGS)


@pytest.mark.parametrize(
    ("tags", "spans"),
    [
        ("0 PER PER 0", [("PER", 1, 3)]),
        ("o per per o", [("per", 1, 3)]),
        ("o b i b", [("_", 1, 3), ("_", 3, 4)]),
        ("O B-LOC M-LOC E-LOC", [("LOC", 1, 4)]),
        ("O e-mail e-mail name", [("e-mail", 1, 3), ("name", 3, 4)]),
        ("n o v", [("n", 0, 1), ("o", 1, 2), ("v", 2, 3)]),
    ],
)
def test_other_schemes(tags, spans):
    assert TagScheme(sorted(set(tags.split()))).spans(tags.split()) == spans


def write_tree(names):
    """A recording for each name, whose transcript is that name."""
    for name in names.split():
        Path(f"tree/{name}").parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(f"tree/{name}.wav", sing("do"), 16_000)
        Path(f"tree/{name}.txt").write_text(name)


def texts(path, use="train", keys=TEXT_KEYS, **settings):
    return [x.text for x in Corpus([Path(path)], AudioDataConfig(**settings), keys, use)]


@pytest.mark.parametrize("path", ["tree", "tree/*", "tree/**/*.wav"])
@pytest.mark.parametrize(
    ("training", "held_out"),
    [
        ("train/a", "test/b dev/c"),
        ("TRAIN/dr1/a", "TEST/dr1/b"),
        ("train-clean-100/a train-other-500/b", "dev-clean/c test-other/d"),
        ("en/train/a fr/train/b", "en/test/c fr/valid/d"),
        ("extra/a an4_train/b", "an4_test/c"),
        ("dev/a val/b", ""),  # speakers
    ],
)
def test_only_a_trees_training_set_is_trained_on(path, training, held_out):
    write_tree(f"{training} {held_out}")
    assert sorted(texts(path)) == sorted(training.split())


def test_a_trees_other_uses():
    write_tree("train/a test/b dev/c")
    assert texts("tree", "valid") == ["dev/c"]
    assert len(texts("tree", "any")) == len(texts("tree", skip_other_splits=False)) == 3
    with pytest.raises(ElocuteError, match=r"(?s)name one:.*tree/test"):
        texts("tree", "test")


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("train/cat/a train/dog/b test/cat/c unlabelled/d", "cat dog"),
        ("cat/train/a cat/test/b dog/train/c dog/test/d", "cat dog"),
        ("test/a train/b yes/c", "test train yes"),  # spoken words
    ],
)
def test_a_classifier_is_not_trained_on_its_test_set(names, labels):
    write_tree(names)
    assert texts("tree", keys=LABEL_KEYS) == labels.split()


def test_shards_and_tables_that_are_named_after_splits():
    manifest = tone_corpus(Path("tones").absolute(), 4)
    shards = sorted(write_shards(manifest, Path("shards"), 2).iterdir())
    for shard, name in zip(shards, ("train-00.tar", "test-00.tar"), strict=True):
        shard.rename(shard.with_name(name))
    assert texts("shards") == texts("shards/*.tar") == [x["text"] for x in entries_of(manifest)[:2]]

    for name in ("wiki/wiki.train.txt", "wiki/wiki.test.txt", "wiki/README.md"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("text")
    assert [x.name for x in DataConfig(train="wiki/*.txt").training_paths()] == ["wiki.train.txt"]
    in_folder = DataConfig(train="wiki").training_paths(opens_folders=True)
    assert [x.name for x in in_folder] == ["README.md", "wiki.train.txt"]


def test_a_run_that_began_on_a_whole_tree_goes_on_with_it(capsys):
    write_tree("train/a train/b train/c test/d test/e")
    settings = small_model("model.head=ctc", "tokenizer.kind=characters", "data.train=tree")
    settings += "train.max_steps=2", "train.job_steps=1"
    run = elocute.train("conformer-tiny", *settings, "data.skip_other_splits=false", out="run")
    record = json.loads((run / "run.json").read_text())
    assert "data.skip_other_splits" not in record["began_with"]["defaults"]
    (run / "run.json").write_text(json.dumps(record | {"version": 2}))  # as before the key
    elocute.train("conformer-tiny", *settings, out="run")
    assert "Resuming after step 1" in capsys.readouterr().err


def replace_unseen(path, write):
    """As `rsync -t` or `touch -r` leaves it."""
    before = path.stat()
    write(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


@pytest.mark.parametrize("open_first", [0, 100])
def test_files_that_change_after_indexing_are_read_again(open_first):
    write_tree("a b")
    config = AudioDataConfig(open_first=open_first)
    before = Corpus([Path("tree")], config)
    features = FeatureCache("any", [1.0])
    slot = features.slot(before[0], None)
    samples, _ = soundfile.read("tree/a.wav")
    replace_unseen(Path("tree/a.wav"), lambda path: soundfile.write(path, samples, 8000))
    assert Corpus([Path("tree")], config).seconds[0] == pytest.approx(2 * before.seconds[0])
    assert features.slot(before[0], None) != slot
    replace_unseen(Path("tree/b.txt"), lambda path: path.write_text("c"))
    assert Corpus([Path("tree")], config)[1].text == "c"


@pytest.fixture
def run(tone_run):
    return copy_of_run(tone_run, Path("run"))


def test_one_long_recording_has_no_loss_and_no_interval(run, elocute_cli):
    soundfile.write("long.wav", np.concatenate([sing("do re"), np.zeros(70 * 16_000)]), 16_000)
    write_manifest(Path("long.jsonl"), [{"audio_filepath": "long.wav", "text": "do re mi"}])
    _, out, _ = elocute_cli("eval", run, "--data", "long.jsonl", "--report", "page.html")
    assert out.startswith("WER ")
    for text in (out, Path("page.html").read_text()):
        assert not any(word in text for word in ("loss", "interval"))
    scores = json.loads(elocute_cli("eval", run, "--data", "long.jsonl", "--json")[1])
    assert (scores["loss"], scores["wer_interval"]) == (None, None)


def test_an_exports_rates_are_decoded_and_normalised_as_evals(run, manifest):
    entries = entries_of(manifest)[:6]
    spoken = [x["text"] for x in entries]
    test = write_manifest(Path("test.jsonl"), [x | {"text": x["text"].upper()} for x in entries])
    model = elocute.load(run)
    config = origin_of(model).config
    config = replace_keys(config, decode=replace_keys(config.decode, hot_words=["re :30"]))
    findings = Findings()
    sample = ScoredSample(Corpus([test], config.data), 6, is_given=False)
    Baseline(model, config, sample).compare("sherpa-onnx", spoken, findings)
    scores = findings.facts["validation"]
    assert scores["sherpa-onnx"]["wer"] == 1  # this run's `eval` tells the cases apart
    # No export holds the run's hot words, so neither does the figure beside it.
    favouring = elocute.evaluate(run, test, hot_words=["re :30"]).metrics["wer"]
    assert scores["PyTorch"]["wer"] == elocute.evaluate(run, test).metrics["wer"] != favouring


def test_compare_counts_the_errors_of_corrected_texts(run, manifest):
    wrong = [x | {"text": f"{x['text']} fa"} for x in entries_of(manifest)[:6]]
    test = write_manifest(Path("test.jsonl"), wrong)
    result = elocute.evaluate(run, test, details="first.jsonl")
    write_manifest(Path("second.jsonl"), [{**x, "text": x["reference"]} for x in result.rows])
    comparison = elocute.compare("first.jsonl", "second.jsonl")
    assert comparison.first == result.metrics["wer"] > comparison.second == 0


def test_a_card_keeps_each_score_with_its_settings_and_head(run, manifest):
    entries = entries_of(manifest)[:4]
    for folder, text in (("a", "{}"), ("b", "{} fa")):
        Path(folder).mkdir()
        rows = [x | {"text": text.format(x["text"]), "other": "mi"} for x in entries]
        write_manifest(Path(folder, "test.jsonl"), rows)
    jobs = [("a", {}), ("b", {}), ("a", {"settings": ["data.columns.text=other"]})]
    rates = [
        elocute.evaluate(run, f"{folder}/test.jsonl", keep=True, **options).metrics["wer"]
        for folder, options in jobs
    ]
    elocute.evaluate(run, "a/test.jsonl", keep=True, head="ctc")

    def rows(**options):
        elocute.export(run, "elocute", "export", **options)
        return Path("export/README.md").read_text().partition("|---|---|---|")[2]

    card = rows()
    for option, wer in zip(("", "", "data.columns.text=other"), rates, strict=True):
        assert f"| test.jsonl | {option} | WER {wer:.1%}" in card
    assert "head=ctc" not in card
    card = rows(head="ctc")
    assert (card.count("WER"), card.count("head=ctc")) == (1, 1)
