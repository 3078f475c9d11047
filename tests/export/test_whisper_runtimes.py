"""Whisper in whisper.cpp and in faster-whisper. The slow tests use published weights."""

import json

import faster_whisper
import pytest
from pywhispercpp.model import Model

import elocute
from elocute.speech.models.whisper import ggml_exporter
from tests.corpora import real_data, sing
from tests.export.whispers import ENGLISH_ONLY, LARGE_V3, WORDS, full_whisper
from tests.pretrained.models import from_hub, wav2vec2_folder, whisper_folder

SUNG = [{"audio": sing("do re"), "sample_rate": 16_000, "text": "Do, re!"}]
PERFECT = {"wer": 0, "cer": 0}


@pytest.fixture(scope="module")
def reciter(tmp_path_factory):
    return elocute.load(full_whisper(tmp_path_factory.mktemp("private"), recites=True))


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.thorough
@pytest.mark.parametrize(("size", "bins"), [(ENGLISH_ONLY, 80), (LARGE_V3, 128)])
def test_whisper_cpp_computes_what_the_model_does(tmp_path, size, bins):
    source = full_whisper(tmp_path / "source", size, bins)
    record = elocute.export(source, "ggml", tmp_path / "out").record
    assert record["differences"]["ggml-model.bin"] < 0.1  # its attention is not quite the same
    assert record["options"] == ({} if size == ENGLISH_ONLY else {"language": "auto"})


@pytest.mark.thorough
def test_a_quantised_ggml_file_is_scored_and_a_much_worse_one_changes_nothing(
    reciter, tmp_path, monkeypatch
):
    export = elocute.export(reciter, "ggml", tmp_path, quantize="q5_0", data=SUNG)
    assert export.record["validation"]["whisper.cpp"] == PERFECT
    assert "For mboshi, ask the runtime for the language sw" in str(export)
    (file,) = tmp_path.glob("*.bin")
    segments = Model(str(file), n_threads=1).transcribe(sing("do re"), **export.record["options"])
    assert [segment.text for segment in segments] == ["do re"]
    before = contents(tmp_path)
    assert not [name for name, data in before.items() if str(tmp_path.parent).encode() in data]

    def write_misspelt(model, config, head, path, matrix_type, write=ggml_exporter.write_ggml):
        write(model, config, head, path, matrix_type)
        right, wrong = (b"\3\0\0\0 " + word[1:].encode() for word in WORDS[1:])
        path.write_bytes(path.read_bytes().replace(right, wrong))

    monkeypatch.setattr(ggml_exporter, "write_ggml", write_misspelt)
    with pytest.raises(elocute.ElocuteError, match=r"much worse.*cpp: WER 50.0%.*--allow-worse"):
        elocute.export(reciter, "ggml", tmp_path, data=SUNG)
    assert contents(tmp_path) == before


@pytest.mark.thorough
def test_faster_whisper_takes_the_folder_as_it_is(reciter, tmp_path):
    export = elocute.export(reciter, "ctranslate2", tmp_path, data=SUNG)
    assert export.record["validation"]["faster-whisper"] == PERFECT
    assert export.record["options"] == {"language": "sw", "suppress_tokens": []}
    assert json.loads((tmp_path / "config.json").read_text())["alignment_heads"] == [[0, 1]]
    files = contents(tmp_path)
    assert not [name for name, data in files.items() if str(tmp_path.parent).encode() in data]
    segments, info = faster_whisper.WhisperModel(str(tmp_path)).transcribe(sing("do re"))
    assert ([segment.text for segment in segments], info.language) == ([" do re"], "sw")


def test_what_a_runtime_would_misread_is_refused(made_once, tmp_path):
    few_tokens = elocute.load(made_once("whisper", whisper_folder))
    for model, kind, quantize, reason in (
        (few_tokens, "ggml", None, "vocabulary is not one of OpenAI's"),
        (few_tokens, "ctranslate2", None, "vocabulary is not one of OpenAI's"),
        (few_tokens, "ctranslate2", "q4_0", "choose int8, float16"),
        (made_once("wav2vec2", wav2vec2_folder), "ggml", None, "takes only Whisper"),
    ):
        with pytest.raises(elocute.ElocuteError, match=reason):
            elocute.export(model, kind, tmp_path / "out", quantize=quantize)
    few_tokens.tokenizer.added = [{"content": "[laughs]"}]
    with pytest.raises(elocute.ElocuteError, match=r"'\[laughs\]', for timestamps"):
        elocute.export(few_tokens, "ctranslate2", tmp_path / "out")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize("name", ["openai/whisper-tiny", "openai/whisper-tiny.en"])
@pytest.mark.parametrize("kind", ["ggml", "ctranslate2"])
def test_published_weights_in_int8_are_within_two_points(tmp_path, name, kind):
    data = real_data("librispeech/sample.jsonl")
    export = elocute.export(from_hub(name), kind, tmp_path, quantize="int8", data=data)
    _, theirs, ours = export.record["validation"].values()
    assert theirs["wer"] <= ours["wer"] + 0.02
