"""The README's first claim, in brief: a tuned whisper-tiny learns, and keeps what it knew.

The steps are counted, so the machine's speed does not matter. Both models decode alike.
"""

import pytest

import elocute
from tests.corpora import entries_of, real_data, write_manifest
from tests.pretrained.models import from_hub
from tests.pretrained.scores import (
    TINY,
    clips_of,
    error_rate,
    in_faster_whisper,
    in_pipeline,
    share_of_sentences,
)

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
    audio = [x["audio_filepath"] for x in entries]
    for model in models:
        texts = [x.text for x in elocute.transcribe(model, audio, language="en")]
        yield error_rate(entries, texts), texts


def test_its_wer_falls_on_new_speakers(models):
    entries = entries_of(real_data("speechocean/test.jsonl"))[::21]
    (before, _), (after, _) = before_and_after(models, entries)
    assert after < 0.85 * before


def test_it_keeps_general_english_and_its_punctuation(models):
    entries = entries_of(real_data("english/test.jsonl"))[::9]
    (before, _), (after, texts) = before_and_after(models, entries)
    assert after < before + 0.05
    assert share_of_sentences(texts) >= 0.9


def test_its_export_is_as_good_in_transformers_and_faster_whisper(models, tmp_path):
    entries = entries_of(real_data("librispeech/sample.jsonl"))[::41]
    ((ours, _),) = before_and_after(models[1:], entries)
    elocute.export(models[1], "hf", tmp_path / "hf")
    for runtime in (in_pipeline, in_faster_whisper):
        assert error_rate(entries, runtime(tmp_path / "hf", clips_of(entries))) <= ours + 0.03
