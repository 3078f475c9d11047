import pytest

from tests.llm.models import language_model_folder, qwen3_asr_folder
from tests.pretrained.conftest import brief, wav2vec2, whisper  # noqa: F401


@pytest.fixture(scope="session")
def llama(made_once):
    return made_once("llama", language_model_folder)


@pytest.fixture(scope="session")
def qwen3_asr(made_once):
    return made_once("qwen3-asr", qwen3_asr_folder)
