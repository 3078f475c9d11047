"""Real data through the real MediaPipe Tasks, in the environments that `make test-slow` makes."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile

import elocute
from elocute.model_maker import audio_classifier, text_classifier
from elocute.model_maker.quantization import QuantizationConfig
from tests.corpora import real_data, topic_table
from tests.text.corpora import read_labelled
from tests.text.families import saved

pytestmark = pytest.mark.slow
MODELS = text_classifier.SupportedModels


@pytest.fixture
def agreement(tmp_path):
    pytest.importorskip("litert_torch")
    if not (python := os.environ.get("MEDIAPIPE_PYTHON")):
        pytest.skip("needs $MEDIAPIPE_PYTHON, a Python that has mediapipe")

    def fraction_of_equal_labels(file, model, given):
        if isinstance(given[0], str):
            (inputs := tmp_path / "texts.json").write_text(json.dumps(given))
        else:
            clips, rates = zip(*(soundfile.read(x, dtype="float32") for x in given), strict=True)
            np.savez(inputs := tmp_path / "clips.npz", *clips, rate=rates[0])
        runner = Path(__file__).with_name("mediapipe_runner.py")
        command = ["unshare", "--map-root-user", "--net", python, runner, file, inputs]
        theirs = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout)
        return np.mean([a == b.label for a, b in zip(theirs, model.classify(given), strict=True)])

    return fraction_of_equal_labels


def for_each_quantization(agreement, model, data, given):
    configs = {"float32": None, "float16": QuantizationConfig.for_float16()}
    configs |= {"int8": QuantizationConfig.for_dynamic()}
    configs |= {"int8-static": QuantizationConfig.for_int8(data, 200)}
    files = {name: model.export_model(f"{name}.tflite", x) for name, x in configs.items()}
    sizes = {name: file.stat().st_size for name, file in files.items()}
    figures = {name: agreement(file, model, given) for name, file in files.items()}
    print(figures, sizes)
    assert max(sizes["int8"], sizes["int8-static"]) < sizes["float16"] < sizes["float32"]
    assert min(figures["float32"], figures["float16"]) >= 0.99
    assert min(figures.values()) >= 0.97


@pytest.mark.parametrize("is_bert", [False, True])
def test_sentiment(tmp_path, agreement, is_bert):
    columns = text_classifier.CSVParams("sentence", "label", delimiter="\t")
    data = text_classifier.Dataset.from_csv(real_data("sst2/train.tsv"), columns)
    options = text_classifier.TextClassifierOptions(
        MODELS.BERT_CLASSIFIER if is_bert else MODELS.AVERAGE_WORD_EMBEDDING_CLASSIFIER,
        text_classifier.HParams(0, 32, 1 if is_bert else 8, export_dir=str(tmp_path)),
        text_classifier.BertModelOptions(init="google/bert_uncased_L-2_H-128_A-2")
        if is_bert
        else None,
    )
    model = text_classifier.TextClassifier.create(data, None, options)
    texts = [x.text for x in read_labelled([real_data("sst2/dev.tsv")])]
    for_each_quantization(agreement, model, data, texts)
    for cased in (str.upper, str.capitalize):
        assert agreement(tmp_path / "float32.tflite", model, list(map(cased, texts))) >= 0.99


def test_digits(tmp_path, agreement):
    data = audio_classifier.Dataset.from_folder(real_data("digits/train"))
    hparams = audio_classifier.HParams(epochs=15, export_dir=str(tmp_path))
    options = audio_classifier.AudioClassifierOptions(hparams)
    model = audio_classifier.AudioClassifier.create(data, None, options)
    for_each_quantization(agreement, model, data, sorted(real_data("digits/test").glob("*/*.flac")))


@pytest.mark.parametrize("family", ["MobileBert", "DistilBert"])
def test_other_families(tmp_path, agreement, family):
    saved(tmp_path / "hf", family, "ForMaskedLM")
    settings = f"data.train={topic_table(tmp_path / 't.csv')}", f"model.init={tmp_path / 'hf'}"
    run = elocute.train(
        "text-classifier", *settings, "train.max_steps=200", "optim.lr=5e-3", out=tmp_path / "run"
    )
    elocute.export(run, "mediapipe", tmp_path / "out", quantize="int8-static")
    elocute.export(run, "mediapipe", tmp_path / "out")
    texts = [x.text for x in read_labelled([tmp_path / "t.csv"])]
    assert len({x.label for x in elocute.load(run).classify(texts)}) > 1
    assert agreement(tmp_path / "out/model.tflite", elocute.load(run), texts) == 1
