"""What comes first."""

from pathlib import Path

import pytest

import elocute
from elocute.data.words import join_words
from elocute.scoring.error_rates import plain_errors
from elocute.speech.review.store import Store
from tests.corpora import entries_of, real_data, write_manifest
from tests.pretrained.models import from_hub
from tests.review.conftest import heard


def test_the_most_wrong_words_to_expect_come_first(tmp_path):
    aligned = heard("as align writes it", "a b", 0.9, 0.3)
    del aligned["confidence"]
    entries = [
        heard("a loop", "a a a", 1, 1, 1, doubts=["loop"]),
        heard("several weak words", "a b c d", 0.5, 0.5, 0.5, 1),
        {"audio_filepath": "of release 0.2", "text": "你好吗", "confidence": 0.6},
        heard("one very weak word", "a b", 0.01, 1),
        aligned,
        {"audio_filepath": "a person's", "text": "a b", "confidence": "high", "words": 2},
    ]
    store = Store(write_manifest(tmp_path / "m.jsonl", entries[::-1]))
    assert [x.recording for x in store.ranked] == [x["audio_filepath"] for x in entries]


def share_of_errors_in_first_fifth(manifest, references):
    heard_in = {}  # in the order of each recording's first utterance on the page
    for utterance in Store(manifest).ranked:
        heard_in.setdefault(Path(utterance.recording).name, []).append(utterance)
    said = {Path(x["audio_filepath"]).name: x["text"] for x in references}
    errors = []
    for name in dict.fromkeys([*heard_in, *said]):
        parts = sorted(heard_in.get(name, ()), key=lambda utterance: utterance.offset)
        errors.append(plain_errors([said[name]], [join_words(x.text for x in parts)]).word_edits)
    return sum(errors[: round(len(errors) / 5)]) / sum(errors)


@pytest.mark.slow
def test_the_first_fifth_holds_much_of_whispers_errors(tmp_path):
    references = entries_of(real_data("english/test.jsonl"))
    audio = [entry["audio_filepath"] for entry in references]
    elocute.label(from_hub("openai/whisper-base"), audio, tmp_path / "m.jsonl", language="en")
    assert share_of_errors_in_first_fifth(tmp_path / "m.jsonl", references) >= 0.45
