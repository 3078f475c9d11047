import shutil
from pathlib import Path

import pytest

import elocute
from tests.corpora import write_manifest


def heard(audio, text, *confidences, **more):
    """An entry as `label` writes it, with a tenth of a second for each word."""
    words = [
        {"word": word, "start": index / 10, "end": (index + 1) / 10, "confidence": confidence}
        for index, (word, confidence) in enumerate(zip(text.split(), confidences, strict=True))
    ]
    mean = sum(confidences) / len(confidences)
    entry = {"audio_filepath": audio, "text": text, **more, "labelled_by": "a model"}
    return entry | {"confidence": mean, "words": words}


@pytest.fixture
def here(manifest, tmp_path, monkeypatch):
    """`mon` has twelve recordings of one utterance each, and `tue` has two."""
    monkeypatch.chdir(tmp_path)
    for folder, numbers in (("mon", range(12)), ("tue", range(12, 14))):
        Path(folder).mkdir()
        for number in numbers:
            shutil.copy(manifest.parent / f"{number}.wav", folder)


@pytest.fixture
def labels(here):
    """From the most doubtful, the texts start with do, re, mi and fa."""
    kept = [
        heard("mon/0.wav", "fa fa", 0.99, 0.99),
        heard("mon/1.wav", "re do mi", 0.9, 0.4, 0.9),
        heard("mon/2.wav", "mi do", 0.9, 0.8),
    ]
    write_manifest(Path("m.doubtful.jsonl"), [heard("mon/3.wav", "do re", 0.1, 0.9)])
    return write_manifest(Path("m.jsonl"), kept)


@pytest.fixture(scope="session")
def model(tone_run):
    return elocute.load(tone_run)
