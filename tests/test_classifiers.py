import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import sklearn.metrics
import torch

import elocute
from elocute.data.loader.padding import pad
from elocute.model_maker import BaseHParams, audio_classifier, text_classifier
from elocute.model_maker._hparams import settings_of
from elocute.task.origin import origin_of
from tests.corpora import SMALL_MODEL, sing, sound_folder, topic_table
from tests.engine.toy import logged
from tests.text.corpora import read_labelled


@pytest.fixture(scope="module")
def topics(tmp_path_factory):
    return topic_table(tmp_path_factory.mktemp("topics") / "t.csv")


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    return sound_folder(tmp_path_factory.mktemp("sounds"))


@pytest.mark.parametrize("gamma", [0, 2])
@pytest.mark.parametrize(
    ("given", "weights"),
    [("null", [1, 1]), ("{0: 5, 1.5: 0.5}", [5, 0.5]), ("balanced", [2, 2 / 3])],
)
def test_the_loss_is_the_weighted_sum_over_the_batch_size(tmp_path, given, weights, gamma):
    texts, labels = ["a b", "b c c", "c", "d a"], [0, 1, 1, 1]
    rows = (
        json.dumps({"text": text, "label": ["0", "1.5"][x]})
        for text, x in zip(texts, labels, strict=True)
    )
    (tmp_path / "t.jsonl").write_text("\n".join(rows))
    settings = [
        f"data.train={tmp_path / 't.jsonl'}",
        "data.valid_fraction=0",
        "model.dropout=0",
        "optim.lr=1e-12",
    ]
    settings += [
        f"classify.class_weights={given}",
        f"classify.focal_gamma={gamma}",
        "train.gradient_accumulation_steps=3",
    ]
    run = elocute.train("text-classifier", *settings, "train.max_steps=1", out=tmp_path / "run")
    predictions = elocute.load(run).classify(texts)
    right = np.array(
        [[*x.scores.values()][label] for x, label in zip(predictions, labels, strict=True)]
    )
    expected = np.sum(np.take(weights, labels) * (1 - right) ** gamma * -np.log(right)) / 4
    assert logged(run)[0]["loss"] == pytest.approx(expected, rel=1e-5)


def test_figures_equal_scikit_learns(topics, tmp_path, elocute_cli):
    run = elocute.train(
        "text-classifier", f"data.train={topics}", "train.max_steps=6", out=tmp_path / "run"
    )
    scores = json.loads(
        elocute_cli("eval", run, "--data", topics, "--json", "--details", tmp_path / "rows")[1]
    )
    rows = [json.loads(line) for line in (tmp_path / "rows").read_text().splitlines()]
    pairs = [[row[key] for row in rows] for key in ("reference", "label")]
    assert 0.4 < scores["accuracy"] == sklearn.metrics.accuracy_score(*pairs) < 1
    assert scores["confusion"] == sklearn.metrics.confusion_matrix(*pairs).tolist()
    expected = np.transpose(
        sklearn.metrics.precision_recall_fscore_support(*pairs, zero_division=0)
    )
    np.testing.assert_allclose([[*row.values()] for row in scores["classes"].values()], expected)
    assert "precision" in elocute_cli("eval", run)[1]
    elocute_cli("report", run)
    assert "Taken for &lt;b&gt;pets" in (run / "report.html").read_text()

    (tmp_path / "bad.tsv").write_text("sentence\tlabel\nfine\tmusic\nodd\tmusik\n")
    assert (
        "bad.tsv:3: 'musik' is not one of"
        in elocute_cli("eval", run, "--data", tmp_path / "bad.tsv")[2]
    )


def test_a_pretrained_run_is_fine_tuned(topics, bert_run, tmp_path, elocute_cli):
    settings = (
        f"data.train={topics}",
        f"model.init={bert_run}",
        "train.epochs=15",
        "optim.lr=3e-3",
    )
    run = elocute.train("text-classifier", *settings, out=tmp_path)
    lines = elocute_cli("classify", run, "the cat sat down", "rain fell all night " * 50, "--json")[
        1
    ].splitlines()
    assert [json.loads(line)["label"] for line in lines] == ["<b>pets", "weather"]
    assert sum(json.loads(lines[0])["scores"].values()) == pytest.approx(1)


@pytest.mark.parametrize("pretrained", [False, True])
def test_audio_is_classified_whatever_is_beside_it(sounds, tone_run, tmp_path, pretrained):
    start = [f"model.init={tone_run}", "train.freeze=encoder"] if pretrained else SMALL_MODEL[:3]
    settings = (f"data.train={sounds}", *start, "train.max_steps=60", "optim.lr=1e-2")
    model = elocute.load(elocute.train("audio-classifier", *settings, out=tmp_path))
    paths = sorted(sounds.glob("*/*.wav"))
    assert [x.label for x in model.classify(paths)] == [path.parent.name for path in paths]
    clips = [sing("do"), sing("mi re fa")]
    together, alone = (model.logits(*pad(batch, torch.float32))[0] for batch in (clips, clips[:1]))
    torch.testing.assert_close(together, alone, atol=1e-4, rtol=0)
    if pretrained:
        torch.testing.assert_close(
            model.encoder.state_dict(), elocute.load(tone_run).encoder.state_dict()
        )


def test_model_makers_calls(topics, tmp_path):
    data = text_classifier.Dataset.from_csv(topics, text_classifier.CSVParams("text", "label"))
    train, test = data.split(0.8)
    assert (len(train), test.size, test.label_names) == (96, 24, ["<b>pets", "music", "weather"])
    hparams = text_classifier.AverageWordEmbeddingHParams(
        batch_size=10, epochs=20, class_weights={1: 2.0}, export_dir=str(tmp_path / "out")
    )
    kind = text_classifier.SupportedModels.AVERAGE_WORD_EMBEDDING_CLASSIFIER
    model = text_classifier.TextClassifier.create(
        train, test, text_classifier.TextClassifierOptions(kind, hparams)
    )
    assert model.evaluate(test)[1] == 1
    assert hparams.steps_per_epoch == 9
    assert logged(model.run)[-1]["step"] == 180
    assert origin_of(elocute.load(model.run)).config.classify.class_weights == {"music": 2}
    assert model.export_model("topics.onnx").exists()
    assert (tmp_path / "out/labels.txt").read_text().split() == data.label_names
    with pytest.raises(ValueError, match="are 6 training examples, but batch_size is 10"):
        text_classifier.TextClassifier.create(
            data.split(0.05)[0], test, text_classifier.TextClassifierOptions(kind, hparams)
        )


def test_model_makers_bert_and_audio(topics, sounds, bert_run, tone_run):
    texts = text_classifier.Dataset.from_csv(topics, text_classifier.CSVParams("text", "label"))
    hparams = text_classifier.BertHParams(
        steps_per_epoch=2, optimizer=text_classifier.BertOptimizer.LAMB
    )
    options = text_classifier.BertModelOptions(init=str(bert_run), do_fine_tuning=False)
    kind = text_classifier.SupportedModels.BERT_CLASSIFIER
    model = text_classifier.TextClassifier.create(
        texts, None, text_classifier.TextClassifierOptions(kind, hparams, options)
    )
    torch.testing.assert_close(
        elocute.load(model.run).bert.state_dict(), elocute.load(bert_run).bert.state_dict()
    )

    clips = audio_classifier.Dataset.from_folder(sounds)
    audio_options = audio_classifier.AudioClassifierOptions(
        audio_classifier.HParams(5e-3, 6, 8), init=str(tone_run)
    )
    assert (
        audio_classifier.AudioClassifier.create(clips, clips, audio_options).confusion_matrix(clips)
        == (8 * np.eye(3)).tolist()
    )
    for folder in (hparams.export_dir, audio_options.hparams.export_dir):
        shutil.rmtree(folder)


def test_hparams():
    first = BaseHParams(0.1, 2, 3)
    second = BaseHParams(0.1, 2, 3, distribution_strategy="Mirrored", num_gpus=2)
    assert first.export_dir != second.export_dir
    assert not Path(first.export_dir).exists()
    assert (first.get_strategy().strategy, second.get_strategy().strategy) == ("off", "mirrored")
    for name, gpus, message in (
        ("off", 2, "is 2"),
        ("tpu", -1, "negative"),
        (False, 0, "YAML"),
        ("X", 0, "'x'"),
    ):
        with pytest.raises(ValueError, match=message):
            BaseHParams(0.1, 2, 3, distribution_strategy=name, num_gpus=gpus)


@pytest.mark.parametrize(
    ("name", "gpus", "strategy", "num_gpus"),
    [
        ("off", 0, "single", None),
        ("one_device", 0, "single", 0),
        ("Mirrored", 0, "ddp", 0),
        ("mirrored", 2, "ddp", 2),
        ("multi_worker_mirrored", 0, "ddp", None),
        ("tpu", 0, "tpu", None),
    ],
)
def test_model_makers_strategies(name, gpus, strategy, num_gpus):
    hparams = BaseHParams(0.1, 2, 3, distribution_strategy=name, num_gpus=gpus)
    settings = settings_of(hparams, ["a", "b"], 10)
    assert (settings["parallel.strategy"], settings["parallel.num_gpus"]) == (strategy, num_gpus)


def test_model_maker_reaches_no_other_machines_tpu():
    hparams = BaseHParams(0.1, 2, 3, distribution_strategy="tpu", tpu="grpc://pod:8470")
    with pytest.raises(elocute.ElocuteError, match="run this on that TPU VM"):
        settings_of(hparams, ["a", "b"], 10)


def test_likely_slips_in_a_table_are_pointed_out(tmp_path, capsys):
    (tmp_path / "t.csv").write_text("text,label\na,ham\nb,spam\n,Spam.\n")
    elocute.train(
        "text-classifier",
        f"data.train={tmp_path / 't.csv'}",
        "train.max_steps=1",
        out=tmp_path / "run",
    )
    warnings = capsys.readouterr().err
    assert "'Spam.' and 'spam' are two classes" in warnings
    assert "only one example each:\n  " in warnings
    assert f"1 text(s) are empty:\n  {tmp_path / 't.csv'}:4" in warnings


def test_a_label_that_pandas_made_a_float(tmp_path):
    (tmp_path / "t.jsonl").write_text('{"text": "a", "label": 1.0}\n{"text": "b", "label": 1}')
    assert [x.label for x in read_labelled([tmp_path / "t.jsonl"])] == ["1", "1"]
