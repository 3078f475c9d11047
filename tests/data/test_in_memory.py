import dataclasses
import datetime
import io
import json
import multiprocessing
import subprocess
import sys
import weakref
from pathlib import Path
from typing import NamedTuple

import datasets
import numpy as np
import pandas as pd
import pytest
import soundfile
import torch

from elocute.data.audio.reading import read_audio
from elocute.data.audio.samples import as_mono
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus
from elocute.data.corpus.in_memory import as_corpus
from elocute.runtime.errors import ElocuteError
from elocute.text.data.sources import lines_of, text_files
from tests.text.corpora import read_labelled

RATE = 8000
# It ends in silence, so that its WAV file ends in NULs.
PCM = np.r_[np.random.default_rng(0).integers(-9000, 9000, 3990), np.zeros(10)].astype(np.int16)
WAVE = PCM.astype(np.float32) / 32768


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path / "datasets")
    return tmp_path / "cache"


def encoded(kind="WAV"):
    file = io.BytesIO()
    soundfile.write(file, PCM, RATE, format=kind)
    return file.getvalue()


def entries(examples):
    return [json.loads(line) for line in as_corpus(examples).read_bytes().splitlines()]


def labelled(examples):
    return [item[:2] for item in read_labelled([as_corpus(examples)])]


def assert_holds_the_wave(examples):
    (example,) = Corpus([as_corpus(examples)])
    assert example.text == "hello"
    np.testing.assert_array_equal(read_audio(example.audio, RATE), WAVE)


@pytest.mark.parametrize(
    "samples",
    [
        WAVE,
        WAVE.astype(np.float64),
        WAVE.tolist(),
        PCM,
        PCM.astype(">i2"),
        PCM.astype(np.int32) << 16,
        torch.tensor(PCM),
        torch.tensor(WAVE, requires_grad=True),
        WAVE[None],
        np.stack([2 * WAVE, 0 * WAVE]),
        np.stack([PCM, PCM], axis=1),
    ],
)
def test_samples_become_mono_float32(samples):
    mono = as_mono(samples)
    assert mono.dtype == np.float32
    np.testing.assert_array_equal(mono, WAVE)


def test_unusual_samples_that_are_still_audio():
    assert as_mono(torch.ones(3, dtype=torch.bfloat16)).tolist() == [1, 1, 1]
    assert as_mono([0.0, 1.5]).tolist() == [0, 1.5]
    assert as_mono(np.zeros((2, 0))).shape == (0,)


@pytest.mark.parametrize(
    ("samples", "message"),
    [
        (PCM.astype(np.int64), "int64"),
        (PCM.astype(np.uint8), "uint8"),
        (PCM.astype(np.float32), "divide them by 32768"),
        (np.zeros((2, 2, 9)), "shape"),
        (0.5, "shape"),
        ([0.0, np.nan], "NaN"),
        ([[0.0], [0.0, 0.1]], "one length"),
        ("a.wav", "real numbers"),
        (np.zeros(4, complex), "real numbers"),
    ],
)
def test_what_is_not_samples_is_refused(samples, message):
    with pytest.raises(ValueError, match=message):
        as_mono(samples)


@pytest.mark.parametrize(
    "audio",
    [
        {"audio": WAVE, "sample_rate": RATE},
        {"audio": torch.tensor(WAVE)[None], "sampling_rate": torch.tensor(RATE)},
        {"Audio": PCM, "Sample_Rate": float(RATE)},
        {"audio": [WAVE, WAVE], "sample_rate": RATE},
        {"audio": (WAVE, np.int64(RATE))},
        {"audio": {"array": WAVE, "sampling_rate": RATE, "path": "gone.mp3"}, "sample_rate": 48000},
        {"speech": {"array": WAVE.tolist(), "sampling_rate": RATE}},
        {"audio": encoded()},
        {"audio": {"bytes": encoded("FLAC"), "path": "gone.flac"}},
    ],
)
def test_each_form_of_audio_is_lossless_and_beats_stale_paths(audio):
    stale = dict.fromkeys(("audio_filepath", "Audio_Path", "path", "file"), "gone.wav")
    assert_holds_the_wave([{**audio, "text": "hello"}])
    assert_holds_the_wave([{**audio, **stale, "text": "hello"}])


def test_mp3_bytes_need_no_name():
    corpus = Corpus([as_corpus([{"audio": encoded("MP3"), "text": "hello"}])])
    assert corpus.seconds[0] == pytest.approx(0.5, abs=0.2)


@pytest.mark.parametrize("audio", ["a.wav", Path("a.wav"), {"bytes": None, "path": "a.wav"}])
def test_a_file_is_not_copied_and_outlasts_a_change_of_folder(audio, tmp_path, monkeypatch, cache):
    (tmp_path / "a.wav").write_bytes(encoded())
    monkeypatch.chdir(tmp_path)
    manifest = as_corpus([{"audio": audio, "text": "hello", "offset": 0.25, "speaker": 7}])
    monkeypatch.chdir(cache)
    (example,) = Corpus([manifest])
    assert (example.audio, example.offset, example.speaker) == (str(tmp_path / "a.wav"), 0.25, "7")
    assert list(manifest.parent.iterdir()) == [manifest]


def test_a_path_may_lie_under_the_root(tmp_path):
    (tmp_path / "a.wav").write_bytes(encoded())
    manifest = as_corpus([{"path": "a.wav", "text": "hello"}])
    assert len(Corpus([manifest], AudioDataConfig(root=tmp_path))) == 1


def test_examples_may_be_dataclasses_named_tuples_and_strings():
    @dataclasses.dataclass
    class Review:
        text: str
        label: object

    class Row(NamedTuple):
        text: str
        label: object

    examples = [Review("fine", np.int64(1)), Row("poor", torch.tensor(0))]
    assert labelled(examples) == [("fine", "1"), ("poor", "0")]
    (file,) = text_files([as_corpus(["one\ntwo", "三\u2028四"])])
    assert list(lines_of(file)) == ["one", "two", "", "三\u2028四", ""]


def test_other_keys_are_kept():
    extra = {"ids": np.arange(2), "deep": {"x": torch.ones(1), "at": Path("b")}, "file": 3}
    assert entries([extra]) == [{"ids": [0, 1], "deep": {"x": [1.0], "at": "b"}, "file": 3}]


def test_a_torch_dataset_and_a_data_frame():
    class Endless(torch.utils.data.Dataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return f"text {index}"

    assert entries(Endless()) == [{"text": "text 0"}, {"text": "text 1"}]
    frame = pd.DataFrame({"text": ["a", "b"], "label": [1, 0], "a note": [np.nan, 2.0]})
    assert labelled(frame) == [("a", "1"), ("b", "0")]
    assert [entry["a note"] for entry in entries(frame)] == [None, 2.0]
    assert_holds_the_wave(pd.DataFrame([{"audio": WAVE, "sample_rate": RATE, "text": "hello"}]))


def clips(count=20):
    return ({"audio": (WAVE / (n + 1), RATE), "text": f"clip {n}"} for n in range(count))


def test_the_same_examples_are_written_once(cache):
    def files():
        return {x: (x.stat().st_ino, x.stat().st_mtime_ns) for x in cache.rglob("*.*")}

    manifest = as_corpus(clips())
    before = files()
    assert as_corpus(clips()) == manifest
    assert files() == before
    assert as_corpus(clips(19)) != manifest
    assert [x.origin for x in Corpus([manifest])] == [f"{manifest}:{n + 1}" for n in range(20)]

    wav = next(cache.rglob("*.wav"))
    assert b"PEAK" not in wav.read_bytes()
    wav.unlink()
    assert as_corpus(clips()) == manifest
    assert wav.exists()


@pytest.mark.thorough
def test_processes_may_race(cache):
    with multiprocessing.get_context("fork").Pool(3) as pool:
        (manifest,) = set(pool.map(as_corpus, [list(clips())] * 3))
    assert len(Corpus([manifest])) == 20
    assert not list(cache.rglob("*.partial"))


def test_examples_are_not_held():
    references = []

    def stream():
        for _ in range(5):
            assert sum(reference() is not None for reference in references) <= 1
            samples = WAVE.copy()
            references.append(weakref.ref(samples))
            yield {"audio": (samples, RATE), "text": ""}

    as_corpus(stream())


@pytest.mark.parametrize(
    ("example", "message"),
    [
        ({"audio": WAVE}, 'no rate.*"sample_rate": 16000'),
        ({"audio": {"array": WAVE}}, "no rate"),
        ({"audio": (WAVE, 0)}, "whole hertz"),
        ({"audio": (WAVE, 22.05)}, "whole hertz"),
        ({"audio": (RATE, WAVE)}, r"\(samples, rate\)"),
        ({"audio": WAVE, "sample_rate": 8000, "sampling_rate": 16000}, "differ"),
        ({"audio": (PCM.astype(float), RATE)}, '"audio".*32768'),
        ({"audio": {"bytes": None, "path": None}}, "no audio"),
        ({"audio": {"bytes": None, "path": "zip://a.wav::b.zip"}}, "streaming"),
        (dict.fromkeys("ab", {"array": WAVE, "sampling_rate": RATE}), "a and b each"),  # noqa: RUF024
        ({"when": datetime.date(2020, 1, 1)}, '"when".*date'),
        ({"score": np.float32("nan")}, '"score"'),
        ({"speech": np.full(300_000, 1 / 3)}, '"speech".*name it "audio"'),
        ({1: "a"}, "key 1"),
        (("text", "label"), "tuple"),
    ],
)
def test_a_bad_example_is_named(example, message, cache):
    with pytest.raises(ElocuteError, match=f"index 1: .*{message}"):
        as_corpus(["fine", example])
    assert not list(cache.rglob("*.jsonl*"))


@pytest.mark.parametrize(
    ("examples", "message"),
    [
        ([], "no examples"),
        ("some text", "single str"),
        ({"text": ["a", "b"]}, "single dict"),
        ({"a", "b"}, "order"),
        (None, "NoneType"),
        (datasets.DatasetDict(train=datasets.Dataset.from_dict({"a": [1]})), "choose a split"),
    ],
)
def test_what_is_not_a_sequence_of_examples_is_refused(examples, message):
    with pytest.raises(ElocuteError, match=message):
        as_corpus(examples)


VIEWS = {
    "plain": lambda dataset: dataset,
    "torch": lambda dataset: dataset.with_format("torch"),
    "numpy": lambda dataset: dataset.with_format("numpy"),
    "pandas": lambda dataset: dataset.with_format("pandas"),
    "transformed": lambda dataset: dataset.with_transform(lambda batch: batch),
    "stream": lambda dataset: dataset.to_iterable_dataset(),
    "torch stream": lambda dataset: dataset.to_iterable_dataset().with_format("torch"),
}
each_view = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


@each_view
@pytest.mark.parametrize("is_embedded", [True, False])
def test_a_datasets_audio_is_read_undecoded(view, is_embedded, tmp_path):
    (tmp_path / "a.wav").write_bytes(encoded())
    cell = {"bytes": encoded(), "path": "gone.wav"}
    cell = cell if is_embedded else {"bytes": None, "path": str(tmp_path / "a.wav")}
    dataset = datasets.Dataset.from_list([{"clip": cell, "path": "gone.wav", "sentence": "hello"}])
    dataset = view(dataset.cast_column("clip", datasets.Audio(sampling_rate=16000)))
    assert_holds_the_wave(dataset)
    assert dataset.features["clip"].decode


@each_view
@pytest.mark.parametrize("samples", [PCM, WAVE])
def test_a_datasets_arrays_keep_their_scale(view, samples):
    columns = {"audio": [samples], "sampling_rate": [RATE], "text": ["hello"]}
    assert_holds_the_wave(view(datasets.Dataset.from_dict(columns)))


@each_view
def test_class_labels_become_names(view):
    features = datasets.Features(
        text=datasets.Value("string"), label=datasets.ClassLabel(names=["bad", "good"])
    )
    dataset = datasets.Dataset.from_dict({"text": [*"abc"], "label": [1, 0, -1]}, features)
    assert labelled(view(dataset.select([1, 0]))) == [("b", "bad"), ("a", "good")]
    with pytest.raises(ElocuteError, match=r'index 2: "label" is -1.*unlabelled'):
        as_corpus(view(dataset))


def test_a_stream_need_not_know_its_features():
    stream = datasets.Dataset.from_dict({"text": ["a"]}).to_iterable_dataset()
    assert labelled(stream.map(lambda row: {"label": "x"})) == [("a", "x")]


@pytest.mark.thorough
def test_other_libraries_are_not_imported():
    script = (
        "import sys; from elocute.data.corpus.in_memory import as_corpus; as_corpus(['a']); "
        "assert not {'datasets', 'pandas'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
