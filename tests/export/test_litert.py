"""Real data through the real interpreter, in the environment that `make test-slow` makes for it."""

import json

import numpy as np
import pytest

import elocute
from elocute.data.audio.reading import read_audio
from tests.corpora import real_data, sound_folder
from tests.pretrained.models import whisper_folder
from tests.speech.test_transducer import ENCODERS
from tests.text.corpora import read_labelled

pytestmark = pytest.mark.slow
BERT = "model.init=google/bert_uncased_L-2_H-128_A-2"


@pytest.fixture
def agreement(tmp_path, elocute_cli):
    interpreter = pytest.importorskip("ai_edge_litert.interpreter").Interpreter

    def fraction_of_equal_labels(run, given, inputs_of, *flags):
        command = "export", run, "--format", "litert", "--out", tmp_path / "out"
        status, _, said = elocute_cli(*command, *flags)
        assert status == 0, said
        size = json.loads((tmp_path / "out/export.json").read_text())["input_length"]
        runner = interpreter(model_path=str(tmp_path / "out/model.tflite")).get_signature_runner()
        labels = (tmp_path / "out/labels.txt").read_text().split()
        theirs = [labels[runner(**inputs_of(x, size))["scores"].argmax()] for x in given]
        return np.mean(
            [a == b.label for a, b in zip(theirs, elocute.load(run).classify(given), strict=True)]
        )

    return fraction_of_equal_labels


def accuracy(elocute_cli, run, data):
    return json.loads(elocute_cli("eval", run, "--data", real_data(data), "--json")[1])


def audio_inputs(path, size):
    clip = read_audio(str(path), 16_000)
    return {"audio": np.pad(clip, (0, size - len(clip)))[None], "audio_lens": np.int32([len(clip)])}


def test_digits(tmp_path, agreement, elocute_cli):
    run = elocute.train(
        "audio-classifier", f"data.train={real_data('digits/train')}", out=tmp_path / "run"
    )
    paths = sorted(real_data("digits/test").glob("*/*.flac"))
    figures = [
        agreement(run, paths, audio_inputs, *flags) for flags in ([], ["--quantize", "int8"])
    ]
    print(figures, scores := accuracy(elocute_cli, run, "digits/test")["accuracy"])
    assert (min(figures) >= 0.99, scores >= 0.97) == (True, True)


@pytest.mark.parametrize("encoder", [*ENCODERS, "whisper"])
def test_a_classifier_on_each_encoder(tmp_path, agreement, made_once, encoder):
    settings = ENCODERS.get(encoder)
    if encoder == "whisper":
        settings = (f"model.init={made_once('whisper', whisper_folder)}",)
    data = f"data.train={sound_folder(tmp_path / 'sounds')}"
    run = elocute.train(
        "audio-classifier", data, *settings, "train.max_steps=3", out=tmp_path / "run"
    )
    assert (
        agreement(run, sorted(tmp_path.glob("sounds/*/0.wav")), audio_inputs, "--seconds", 1) == 1
    )


@pytest.mark.parametrize(("start", "least"), [([BERT], 0.8), ([], 0.75)])
def test_sentiment(tmp_path, agreement, elocute_cli, start, least):
    run = elocute.train(
        "text-classifier", f"data.train={real_data('sst2/train.tsv')}", *start, out=tmp_path / "run"
    )
    vocabulary = elocute.load(run).vocabulary

    def inputs_of(text, size):
        ids = vocabulary.row(text, size)
        return {
            "input_ids": np.pad(np.int32([ids]), ((0, 0), (0, size - len(ids)))),
            "attention_mask": np.int32([np.arange(size) < len(ids)]),
        }

    texts = [x.text for x in read_labelled([real_data("sst2/dev.tsv")])]
    figures = [agreement(run, texts, inputs_of, *flags) for flags in ([], ["--quantize", "int8"])]
    print(figures, scores := accuracy(elocute_cli, run, "sst2/dev.tsv")["accuracy"])
    assert (figures[0] >= 0.99, figures[1] >= 0.98, scores >= least) == (True, True, True)


def test_spam(tmp_path, elocute_cli):
    run = elocute.train(
        "text-classifier", f"data.train={real_data('sms/train.csv')}", BERT, out=tmp_path
    )
    print(f1 := accuracy(elocute_cli, run, "sms/test.csv")["classes"]["spam"]["f1"])
    assert f1 >= 0.93
