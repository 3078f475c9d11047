import threading

import pytest

import elocute
from elocute.speech.serving import batching
from tests.corpora import streaming_tone_run
from tests.pretrained.models import whisper_folder
from tests.serving.servers import serving

# Random weights never stop writing, and the guards would take their text for a hallucination.
BRIEFLY = {"max_tokens": 8, "guards": False}


@pytest.fixture(autouse=True)
def no_key_from_outside(monkeypatch):
    monkeypatch.delenv("ELOCUTE_API_KEY", raising=False)


@pytest.fixture(scope="session")
def tones_run(made_once, manifest):
    return streaming_tone_run(made_once, manifest)


@pytest.fixture(scope="session")
def tones(tones_run):
    return elocute.load(tones_run)


@pytest.fixture(scope="session")
def whisper(made_once):
    return elocute.load(made_once("whisper", whisper_folder), precision="fp32")


@pytest.fixture(scope="module")
def server(tones):
    """It takes a recording of over 3 s for a long one."""
    limits = {"max_upload_mb": 1, "max_seconds": 30, "max_requests": 4}
    with serving(tones, vad=False, whole_seconds=3, **limits) as server:
        yield server


@pytest.fixture(scope="module")
def whisper_server(whisper):
    with serving(whisper, **BRIEFLY) as server:
        yield server


class Gate:
    """Holds the batcher up before each batch, and notes the batch's size."""

    def __init__(self):
        self.sizes = []
        self.submitted = 0
        self._passes = threading.Semaphore(0)

    def let_pass(self, batches=1000):
        self._passes.release(batches)

    def wait(self, size):
        self.sizes.append(size)
        assert self._passes.acquire(timeout=60)


@pytest.fixture
def gate(monkeypatch):
    gate, decode, submit = Gate(), batching.decode_together, batching.Batcher.submit

    def held(decoders, clips):
        gate.wait(len(clips))
        return decode(decoders, clips)

    def counted(*arguments):
        results = submit(*arguments)
        gate.submitted += 1
        return results

    monkeypatch.setattr(batching, "decode_together", held)
    monkeypatch.setattr(batching.Batcher, "submit", counted)
    yield gate
    gate.let_pass()
