"""The models that go into a MediaPipe export, fed as MediaPipe feeds them."""

import pytest
import soundfile
import torch
from torch.nn import functional

import elocute
from elocute.task.origin import origin_of
from tests.corpora import SMALL_MODEL, WORDS, sing
from tests.text.families import saved


def adapted(model, seconds=None):
    return origin_of(model).config.mediapipe_model(model, seconds)


@pytest.mark.parametrize(("recorded", "asked"), [(8000, 8000), (11_025, 16_000), (44_100, 16_000)])
def test_a_window_at_the_recordings_rate_gives_the_clips_scores(tmp_path, recorded, asked):
    for word in list(WORDS)[:2]:
        (tmp_path / "clips" / word).mkdir(parents=True)
        soundfile.write(clip := tmp_path / "clips" / word / "a.wav", sing(word, recorded), recorded)
    settings = f"data.train={tmp_path / 'clips'}", "data.valid_fraction=0", *SMALL_MODEL[:3]
    model = elocute.load(
        elocute.train("audio-classifier", *settings, "train.max_steps=2", out=tmp_path / "run")
    )
    window = adapted(model, seconds=1)
    assert (window.sample_rate, window.length) == (asked, asked)
    audio = window.graph.feed(clip)["audio"]
    (scores,) = window.graph.module(functional.pad(audio, (0, asked - audio.shape[1])))
    assert scores[0].tolist() == pytest.approx(
        [*model.classify([clip])[0].scores.values()], abs=1e-3
    )
    assert window.graph.module(torch.zeros(1, asked))[0].isfinite().all()


def test_a_tokenizer_that_mediapipe_lacks_is_refused(tmp_path):
    saved(tmp_path, "Roberta", "ForSequenceClassification")
    with pytest.raises(elocute.ElocuteError, match="needs an uncased BERT"):
        adapted(elocute.load(tmp_path))
