"""Audio in memory gives what the same audio gives from a file."""

import io

import numpy as np
import pytest
import soundfile
import torch

import elocute
from tests.corpora import recital_file, sing, sound_run

# Each gives an input from a file's int16 samples and its rate.
FORMS = {
    "float32": lambda pcm, _: (pcm / 32768).astype(np.float32),
    "float64": lambda pcm, _: pcm / 32768,
    "int16": lambda pcm, _: pcm,
    "torch": lambda pcm, _: torch.tensor(pcm / 32768, requires_grad=True),
    "torch int16": lambda pcm, _: torch.tensor(pcm),
    "one channel": lambda pcm, _: torch.tensor(pcm / 32768)[None],
    "channels last": lambda pcm, _: np.stack([2 * pcm, 0 * pcm], 1),
    "channels first": lambda pcm, _: np.stack([0 * pcm, 2 * pcm]),
    "strided": lambda pcm, _: (pcm[::-1] / 32768).astype(np.float32)[::-1],
    "pair": lambda pcm, rate: (pcm, rate),
    "pair of tensors": lambda pcm, rate: (torch.tensor(pcm), torch.tensor(rate)),
    "hugging face": lambda pcm, rate: {"array": pcm / 32768, "sampling_rate": rate, "path": None},
}
CLIP = sing("do")


@pytest.fixture(scope="module")
def recognizer(tone_run):
    return elocute.load(tone_run)


@pytest.fixture(scope="module")
def classifier(made_once):
    return elocute.load(sound_run(made_once))


def stored(path, text, rate=16_000):
    soundfile.write(path, sing(text, rate), rate)
    return soundfile.read(path, dtype="int16")[0]


@pytest.mark.parametrize("rate", [16_000, 44_100])
@pytest.mark.parametrize("form", FORMS)
def test_an_array_gives_its_files_result(tmp_path, recognizer, classifier, form, rate):
    audio = FORMS[form](stored(path := tmp_path / "a.wav", "re fa", rate), rate)
    options = {} if rate == 16_000 or isinstance(audio, tuple | dict) else {"sample_rate": rate}
    assert recognizer.transcribe([audio], **options) == ["re fa"]
    # A beam's scores and the classes' probabilities would show any change to the samples.
    assert recognizer.recognize([audio], beam=2, **options) == recognizer.recognize([path], beam=2)
    assert classifier.classify([audio], **options) == classifier.classify([path])


def test_arrays_and_paths_mix_and_keep_their_order(tmp_path, tone_run, recognizer, classifier):
    rates = {"do re mi": 8000, "fa": 22_050, "mi do": 44_100, "re": 16_000}
    paths = [tmp_path / f"{text}.wav" for text in rates]
    clips = [stored(path, *pair) for path, pair in zip(paths, rates.items(), strict=True)]
    mixed = [str(paths[0]), clips[1], (clips[2], 44_100), paths[3]]
    expected = recognizer.recognize(paths)
    assert recognizer.recognize(iter(mixed), sample_rate=22_050) == expected
    assert elocute.transcribe(tone_run, mixed, sample_rate=22_050) == expected
    assert [transcript.text for transcript in expected[1:]] == list(rates)[1:]
    assert classifier.classify(mixed, sample_rate=22_050) == classifier.classify(paths)


@pytest.mark.parametrize("rate", [16_000, 16_400])
def test_a_long_array_is_cut_as_its_file_is(tmp_path, recognizer, rate):
    phrases = recital_file(path := tmp_path / "recital.wav", 45)
    samples = soundfile.read(path, dtype="int16")[0]
    soundfile.write(path, samples, rate)
    of_array, short, of_file = recognizer.recognize([(samples, rate), CLIP, path])
    assert (of_array, short.text) == (of_file, "do")
    assert len(of_array.words) > 2 * len(phrases)


def test_the_callers_array_is_left_alone(recognizer, classifier):
    samples = CLIP.copy()
    samples.flags.writeable = False
    assert recognizer.transcribe([samples]) == [classifier.classify([samples])[0].label]


def test_an_empty_array_has_no_text_and_no_class(recognizer, classifier):
    assert recognizer.transcribe([CLIP[:0], (CLIP[:0], 8000), CLIP[:100]]) == [""] * 3
    assert recognizer.transcribe([]) == classifier.classify([]) == []
    with pytest.raises(elocute.ElocuteError, match="index 1 is too short"):
        classifier.classify([CLIP, CLIP[:0]])


@pytest.mark.parametrize(
    ("audio", "message"),
    [
        (32768 * CLIP, "divide them by 32768"),
        (CLIP.astype(np.int64), "int64"),
        (np.full(9000, np.nan), "NaN"),
        (np.zeros((2, 2, 9000)), "shape"),
        ((16_000, CLIP), r"give \(samples, sample_rate\)"),
        ((CLIP, 16), "a rate such as 16000"),
        ((CLIP, 16_000.5), "a rate such as 16000"),
        ((CLIP, "16000"), "a rate such as 16000"),
        ((CLIP, None), "a rate such as 16000"),
        ({"array": CLIP}, '"array" and "sampling_rate"'),
        (None, "NoneType; give a path"),
        (io.StringIO("RIFF"), "open as text"),
    ],
)
def test_a_bad_array_gets_a_plain_error(recognizer, classifier, audio, message):
    for method in (recognizer.transcribe, classifier.classify):
        with pytest.raises(elocute.ElocuteError, match=f"index 1: .*{message}"):
            method([CLIP, audio])


@pytest.mark.parametrize(
    "audio", ["a.wav", b"RIFF", io.BytesIO(), CLIP, torch.tensor(CLIP), (CLIP, 16_000)]
)
def test_one_recording_must_be_in_a_list(recognizer, classifier, audio):
    for method in (recognizer.transcribe, classifier.classify):
        with pytest.raises(TypeError, match="give a list"):
            method(audio)
