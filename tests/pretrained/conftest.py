import pytest

from tests.pretrained.models import wav2vec2_folder, whisper_folder


@pytest.fixture(scope="session")
def whisper(made_once):
    return made_once("whisper", whisper_folder)


@pytest.fixture(scope="session")
def light_whisper(made_once):
    """For tests of whole runs, whose time goes on attention over 30 s of padding."""
    return made_once("light-whisper", lambda folder: whisper_folder(folder, encoder_heads=1))


@pytest.fixture(scope="session")
def wav2vec2(made_once):
    return made_once("wav2vec2", wav2vec2_folder)


@pytest.fixture(scope="session")
def brief(manifest):
    """Settings for a few steps of fine-tuning."""
    return (f"data.train={manifest}", "train.max_steps=6", "data.batch_size=4", "train.device=cpu")
