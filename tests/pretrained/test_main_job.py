"""The README's first claim, in brief: a tuned whisper-tiny learns, and keeps what it knew.

The steps are counted, so the machine's speed does not matter. Both models decode alike.
"""

import pytest

import elocute
from tests.corpora import entries_of, real_data, write_manifest
from tests.pretrained.models import from_hub
from tests.pretrained.test_published import TINY, wer

pytestmark = pytest.mark.thorough
BRIEFLY = "train.max_steps=40", "data.batch_seconds=16", "data.languages=en", "decode.beam=1"


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("main-job")
    train = entries_of(real_data("speechocean/train.jsonl"))[::12]
    data = f"data.train={write_manifest(folder / 'train.jsonl', train)}", "data.valid_fraction=0"
    settings = f"model.init={from_hub(TINY)}", *data, *BRIEFLY
    return TINY, elocute.train("finetune", *settings, out=folder / "run")


def before_and_after(models, entries):
    """Each model's WER, and its texts."""
    audio, references = [x["audio_filepath"] for x in entries], [x["text"] for x in entries]
    for model in models:
        texts = [x.text for x in elocute.transcribe(model, audio, language="en")]
        yield wer(references, texts), texts


def test_its_wer_falls_on_new_speakers(models):
    entries = entries_of(real_data("speechocean/test.jsonl"))[::21]
    (before, _), (after, _) = before_and_after(models, entries)
    assert after < 0.85 * before


def test_it_keeps_general_english_and_its_punctuation(models):
    entries = entries_of(real_data("english/test.jsonl"))[::9]
    (before, _), (after, texts) = before_and_after(models, entries)
    assert after < before + 0.05
    sentences = [x for x in texts if x[:1].isupper() and x.endswith((".", "?", "!"))]
    assert len(sentences) >= 0.9 * len(texts)
