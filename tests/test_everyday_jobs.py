"""Language models, confidence, alignment and finding speech, on real data and published weights."""

import numpy as np
import pytest
import soundfile
import torch
from rapidfuzz.distance import Levenshtein
from sklearn.metrics import roc_auc_score

import elocute
from elocute.data.audio.reading import read_audio
from elocute.data.normalizing import PLAIN
from elocute.runtime.devices import multiplies_bfloat16
from elocute.scoring.error_rates import Errors
from tests.corpora import entries_of, real_data, write_manifest
from tests.pretrained.models import from_hub

pytestmark = pytest.mark.slow
WAV2VEC2 = "facebook/wav2vec2-base-960h"
RATE = 16_000


def published(name):
    is_quicker = multiplies_bfloat16(torch.device("cpu"))
    return elocute.load(from_hub(name), precision="bf16" if is_quicker else "fp32")


def test_a_language_model_takes_a_fifth_off_wav2vec2s_errors(tmp_path):
    model = published(WAV2VEC2)
    lm = elocute.lm(real_data("speechocean/train.jsonl"), tmp_path / "lm.arpa", model=model).path
    test = real_data("speechocean/test.jsonl")
    result = elocute.compare(model, model, test, second_options={"lm": lm})
    assert result.second <= 0.8 * result.first


@pytest.mark.parametrize("name", [WAV2VEC2, "openai/whisper-base"])
def test_confidence_tells_right_words_from_wrong(name):
    entries = entries_of(real_data("speechocean/test.jsonl"))[::2]
    options = {} if name == WAV2VEC2 else {"language": "en"}
    transcripts = published(name).recognize([x["audio_filepath"] for x in entries], **options)
    are_right, confidences = [], []
    for entry, transcript in zip(entries, transcripts, strict=True):
        heard = [PLAIN(word.text) for word in transcript.words]
        edits = Levenshtein.editops(PLAIN(entry["text"]).split(), heard)
        wrong = {edit.dest_pos for edit in edits if edit.tag != "delete"}
        are_right += [index not in wrong for index in range(len(heard))]
        confidences += [word.confidence for word in transcript.words]
    assert roc_auc_score(are_right, confidences) >= 0.8


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_chapter_is_aligned(tmp_path, is_edited):
    utterances = entries_of(real_data("librispeech/chapter-utterances.jsonl"))
    if is_edited:
        others = entries_of(real_data("librispeech/sample.jsonl"))[1:5]
        utterances[30:70] = utterances[34:70] + [{"text": x["text"]} for x in others]
    written = [(word, x) for x in utterances for word in x["text"].capitalize().split()]
    entry = {
        "audio_filepath": utterances[0]["audio_filepath"],
        "text": " ".join(x for x, _ in written),
    }
    data = write_manifest(tmp_path / "long.jsonl", [entry])
    manifests = elocute.align(published(WAV2VEC2), data, tmp_path / "m.jsonl")
    kept, doubtful = (entries_of(manifest.path) for manifest in manifests)
    times = []
    for x in sorted(kept + doubtful, key=lambda x: (x["offset"], x["duration"])):
        times += x["words"] if x in kept else [None] * len(x["text"].split())
    timed = [(word, x) for word, (_, x) in zip(times, written, strict=True) if word]
    inside = sum(
        "offset" in x and x["offset"] <= word["start"] <= word["end"] <= x["offset"] + x["duration"]
        for word, x in timed
    )
    spoken = sum("offset" in x for _, x in written)
    assert len(timed) >= 0.97 * spoken
    assert inside >= 0.99 * len(timed)


def test_swapped_transcripts_are_found(tmp_path):
    entries = entries_of(real_data("an4/train.jsonl"))
    swapped = np.random.default_rng(0).choice(len(entries), len(entries) // 20, replace=False)
    texts = [entries[index]["text"] for index in np.roll(swapped, 1)]
    for index, text in zip(swapped, texts, strict=True):
        entries[index]["text"] = text
    data = write_manifest(tmp_path / "m.jsonl", entries)
    suspects = elocute.check(data, model=published(WAV2VEC2))["suspects"]
    first = {x["path"] for x in suspects[: len(entries) // 10]}
    found = [entries[index]["audio_filepath"] in first for index in swapped]
    assert np.mean(found) >= 0.9


def test_whisper_writes_nothing_for_a_minute_of_noise(tmp_path):
    utterances = entries_of(real_data("librispeech/chapter-utterances.jsonl"))
    speech, gap = read_audio(utterances[0]["audio_filepath"], RATE), utterances[60]["offset"]
    samples = np.insert(speech, round(gap * RATE), np.zeros(60 * RATE))
    sounds = [read_audio(str(x), RATE) for x in sorted(real_data("esc10/test").glob("*/*.opus"))]
    order = np.random.default_rng(0).integers(len(sounds), size=len(samples) // (4 * RATE))
    noise = np.concatenate([sounds[index] for index in order])[: len(samples)]
    samples += noise * (speech.std() / noise.std() / 10**0.5)
    soundfile.write(path := tmp_path / "noisy.wav", samples, RATE, "FLOAT")
    cuts = [
        x | {"audio_filepath": str(path), "offset": x["offset"] + 60 * (x["offset"] >= gap)}
        for x in utterances
    ]
    model = published("openai/whisper-base")
    (whole,) = model.recognize([path], language="en")
    wer = Errors.between(PLAIN(" ".join(x["text"] for x in cuts)), PLAIN(whole.text)).wer
    data = write_manifest(tmp_path / "cuts.jsonl", cuts)
    on_cuts = elocute.evaluate(model, data, normalize=True, language="en").metrics["wer"]
    invented = [word for word in whole.words if gap < word.start < word.end < gap + 60]
    assert not invented
    assert wer <= on_cuts + 0.02
