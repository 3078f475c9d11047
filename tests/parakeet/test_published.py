"""parakeet-ctc-0.6b, as published and after tuning."""

import pytest

import elocute
from tests.corpora import real_data
from tests.parakeet.models import their_texts
from tests.pretrained.models import from_hub
from tests.pretrained.test_published import utterances

pytestmark = pytest.mark.slow
PUBLISHED = "nvidia/parakeet-ctc-0.6b"


def test_it_gives_the_texts_of_transformers():
    clips, _ = utterances("librispeech/sample.jsonl", 4)
    assert elocute.load(from_hub(PUBLISHED)).transcribe(clips) == their_texts(PUBLISHED, clips)


def test_it_learns_an_accent_and_keeps_general_english(tmp_path):
    settings = f"model.init={from_hub(PUBLISHED)}", "train.lora.rank=16"
    settings += f"data.train={real_data('speechocean/train.jsonl')}", "train.max_steps=120"
    run = elocute.train("finetune", *settings, out=tmp_path)
    accented, general = (
        elocute.compare(PUBLISHED, run, real_data(f"{name}/test.jsonl"), normalize=True)
        for name in ("speechocean", "english")
    )
    assert accented.significant and accented.second < 0.8 * accented.first
    assert general.difference <= 0.02
