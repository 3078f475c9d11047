"""What `model.init` decides, and what it may not."""

import pytest

import elocute
from elocute.store.folder import RunFolder


@pytest.fixture
def start_from(tmp_path, manifest):
    def train(recipe, source, *more, out="run"):
        settings = f"model.init={source}", f"data.train={manifest}", "train.max_steps=1"
        return elocute.train(recipe, *settings, *more, out=tmp_path / out)

    return train


def chunk_frames(run):
    return RunFolder(run).draft().values()["model.encoder.chunk_frames"]


def test_streaming_is_the_sources_only_if_nothing_else_says(tone_run, start_from):
    streaming = start_from("conformer-streaming", tone_run, out="streaming")
    assert chunk_frames(streaming) == 16
    assert elocute.load(streaming).encoder.chunking
    assert chunk_frames(start_from("conformer-tiny", streaming, out="kept")) == 16
    offline = start_from("conformer-tiny", streaming, "model.encoder.chunk_frames=null")
    assert chunk_frames(offline) is None


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("model.encoder.width=64", "command line: model.encoder.width is 64, and theirs 32"),
        ("model.encoder=lstm", 'model.encoder.kind is "lstm", and theirs "conformer"'),
        ("features.sample_rate=8000", "is 8000, and theirs 16000"),
    ],
)
def test_a_setting_that_the_weights_do_not_fit_is_refused(tone_run, start_from, setting, message):
    with pytest.raises(elocute.ElocuteError, match=message):
        start_from("conformer-tiny", tone_run, setting)


def test_settings_that_agree_and_a_new_config_file_are_fine(tmp_path, tone_run, start_from):
    (tmp_path / "mine.yaml").write_text(elocute.init("conformer-tiny"))
    run = start_from(tmp_path / "mine.yaml", tone_run, "model.encoder.width=32")
    assert elocute.load(run).encoder.config.blocks == 1
