"""What a tuned model has learnt and kept, on real speech: for the slow tests and the benchmark.

The defaults were chosen on the even lines of the general sets, so the odd ones are scored.
"""

from collections import Counter
from pathlib import Path

import jiwer
import transformers

import elocute
from elocute.data.audio.reading import read_audio
from elocute.data.normalizing import PLAIN
from tests.corpora import entries_of, real_data, write_manifest

TINY = "openai/whisper-tiny"
WAV2VEC2 = "facebook/wav2vec2-base-960h"
ENGLISH = "english/test.jsonl"
LIBRISPEECH = "librispeech/sample.jsonl"
LANGUAGES = "languages/test.jsonl"
ALL, ODD, EVEN = slice(None), slice(0, None, 2), slice(1, None, 2)
NAMES = "Carlini", "Cucumetto", "Pastrini", "Vampa", "Franz"  # of the chapter
SENTENCES_WITH_NAMES = Path(__file__).with_name("names.txt")


def lines(name, which=ODD):
    return entries_of(real_data(name))[which]


def chapter():
    audio, text = (real_data(f"librispeech/long/chapter.{x}") for x in ("opus", "txt"))
    return [{"audio_filepath": str(audio), "text": text.read_text()}]


def untranscribed_librispeech(folder):
    entries = [{"audio_filepath": x["audio_filepath"]} for x in lines(LIBRISPEECH, EVEN)]
    return write_manifest(folder / "general.jsonl", entries)


def heard(model, entries):
    return elocute.transcribe(model, [x["audio_filepath"] for x in entries])


def texts(model, entries):
    return [x.text for x in heard(model, entries)]


def clips_of(entries):
    return [read_audio(x["audio_filepath"], 16_000) for x in entries]


def wer(references, hypotheses):
    return jiwer.wer([*map(PLAIN, references)], [*map(PLAIN, hypotheses)])


def error_rate(entries, hypotheses, rate=jiwer.wer):
    return rate([PLAIN(x["text"]) for x in entries], [*map(PLAIN, hypotheses)])


def share_of_sentences(hypotheses):
    sentences = [x for x in hypotheses if x[:1].isupper() and x.endswith((".", "?", "!"))]
    return len(sentences) / len(hypotheses)


def share_of_languages_kept(entries, before, after):
    """Of the clips whose language was named rightly before."""
    rows = zip(entries, before, after, strict=True)
    kept = [new == old for x, old, new in rows if old == x["language"]]
    return sum(kept) / len(kept)


def missed_names(entries, hypotheses):
    def names_in(text):
        words = (word.removesuffix("'s") for word in PLAIN(text).split())
        return Counter(word for word in words if word.capitalize() in NAMES)

    pairs = zip(entries, hypotheses, strict=True)
    return sum((names_in(x["text"]) - names_in(text)).total() for x, text in pairs)


def in_pipeline(folder, audio, **options):
    pipeline = transformers.pipeline("automatic-speech-recognition", str(folder), device="cpu")
    return [pipeline(clip, **options)["text"] for clip in audio]


def in_faster_whisper(folder, audio, language="en"):
    import ctranslate2
    import faster_whisper

    files = ["tokenizer.json", "preprocessor_config.json"]
    converted = folder.with_name(f"{folder.name}-ctranslate2")
    ctranslate2.converters.TransformersConverter(str(folder), copy_files=files).convert(
        str(converted), force=True
    )
    model = faster_whisper.WhisperModel(str(converted), "cpu", compute_type="float32")
    return [" ".join(x.text for x in model.transcribe(y, language=language)[0]) for y in audio]
