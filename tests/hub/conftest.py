import threading

import datasets
import huggingface_hub
import pytest
from huggingface_hub import constants, hf_api

from elocute.io import urls
from tests.hub.mock_hub import MockHub
from tests.pretrained.conftest import wav2vec2, whisper  # noqa: F401 (fixtures)


def _forget_file_systems():
    urls._file_system.cache_clear()
    huggingface_hub.HfFileSystem.clear_instance_cache()


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """The clients read their variables when they are imported, so each copy is set."""
    with MockHub() as server:
        home = tmp_path / "hf"
        template = server.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        monkeypatch.setenv("HF_HOME", str(home))
        monkeypatch.setenv("ELOCUTE_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(home / "hub"))
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(hf_api.api, "endpoint", server.url)
        monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(home / "assets"))
        monkeypatch.setattr(datasets.config, "HF_ENDPOINT", server.url)
        monkeypatch.setattr(datasets.config, "EXTRACTED_DATASETS_PATH", home / "extracted")
        _forget_file_systems()
        thread = threading.Thread(target=server.serve_forever, args=(0.005,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()
        _forget_file_systems()
