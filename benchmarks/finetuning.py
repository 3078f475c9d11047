"""What `finetune` reaches at its defaults in a given time, and what it keeps. It writes Markdown.

The corpora are under $ELOCUTE_TEST_DATA. Runs and transcripts stay in the folder, so the same
command goes on where it was stopped. Each model decodes at its own defaults and detects the
language; the other runtimes are told that English is English. Case and punctuation are ignored.
"""

import argparse
import contextlib
import json
import subprocess
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import jiwer

import elocute
from tests.corpora import real_data, write_manifest
from tests.pretrained import scores
from tests.pretrained.scores import ALL, ENGLISH, EVEN, LANGUAGES, LIBRISPEECH, TINY, lines

Entries = list[dict[str, str]]
SETS: dict[str, Callable[[], Entries]] = {
    "speechocean": lambda: lines("speechocean/test.jsonl", ALL),
    "english": lambda: lines(ENGLISH),
    "librispeech": lambda: lines(LIBRISPEECH),
    "chapter": scores.chapter,
    "languages": lambda: lines(LANGUAGES),
    "malayalam": lambda: lines("malayalam/test.jsonl", ALL),
    "mboshi": lambda: lines("mboshi/test.jsonl", ALL),
}
BY_CHARACTER = {"languages", "malayalam", "mboshi"}
TRANSFORMERS, FASTER_WHISPER = "transformers", "faster-whisper"


class Heard(NamedTuple):
    texts: list[str]
    languages: list[str | None]


def training_data(name: str) -> str:
    return f"data.train={real_data(f'{name}/train.jsonl')}"


def tuned(name: str, source: str, minutes: int, *settings: str) -> str:
    """The run's folder."""
    if not (done := Path(f"{name}.done")).exists():
        command = [sys.executable, "-m", "elocute", "train", "finetune", f"model.init={source}"]
        subprocess.run([*command, *settings, f"train.minutes={minutes}", "--out", name], check=True)
        done.touch()
    return name


def in_runtime(runtime: str, model: str, test_set: str) -> list[str]:
    if not (folder := Path(f"{model}-hf")).exists():
        elocute.export(model, "hf", folder)
    clips = scores.clips_of(SETS[test_set]())
    language = None if test_set == "languages" else "en"
    if runtime == FASTER_WHISPER:
        return scores.in_faster_whisper(folder, clips, language)
    return scores.in_pipeline(
        folder,
        clips,
        return_timestamps=test_set == "chapter",  # it takes no long file without
        generate_kwargs={"language": language},
    )


def heard(model: str, test_set: str, runtime: str = "elocute") -> Heard:
    path = Path(f"{Path(model).name}.{test_set}.{runtime}.json")
    if not path.exists():
        if runtime == "elocute":
            transcripts = scores.heard(model, SETS[test_set]())
            result = Heard([x.text for x in transcripts], [x.language for x in transcripts])
        else:
            result = Heard(in_runtime(runtime, model, test_set), [])
        path.write_text(json.dumps(result))
    return Heard(*json.loads(path.read_text()))


def row(title: str, *cells: object) -> None:
    shown = (f"{x:.1%}" if isinstance(x, float) else str(x) for x in cells)
    print(f"| {title} | {' | '.join(shown)} |", flush=True)


def error_rates(test_sets: str, columns: Mapping[str, tuple[str, str] | str]) -> None:
    """A column is a model, or a model and another runtime."""
    row("Test set", *columns)
    print("|---|" + "--:|" * len(columns))
    pairs = [(x, "elocute") if isinstance(x, str) else x for x in columns.values()]
    for name in test_sets.split():
        unit, rate = ("CER", jiwer.cer) if name in BY_CHARACTER else ("WER", jiwer.wer)
        texts = (heard(model, name, runtime).texts for model, runtime in pairs)
        row(f"{name}: {unit}", *(scores.error_rate(SETS[name](), x, rate) for x in texts))


def share_named_rightly(model: str, test_set: str) -> float:
    pairs = zip(SETS[test_set](), heard(model, test_set).languages, strict=True)
    is_right = [entry["language"] == language for entry, language in pairs]
    return sum(is_right) / len(is_right)


def on_accent() -> str:
    return tuned("accent", TINY, 20, training_data("speechocean"))


def accent() -> None:
    models = {"source": TINY, "tuned": on_accent()}
    error_rates("speechocean english librispeech chapter languages", models)
    sentences = (scores.share_of_sentences(heard(x, "english").texts) for x in models.values())
    row("english: a capital and a final mark", *sentences)
    commas = ("".join(heard(x, "english").texts).count(",") for x in models.values())
    row("english: commas", *commas)
    row("languages: named rightly", *(share_named_rightly(x, "languages") for x in models.values()))
    named = (heard(x, "languages").languages for x in models.values())
    row("The source's that it keeps", "", scores.share_of_languages_kept(lines(LANGUAGES), *named))


def exports() -> None:
    run = on_accent()
    runtimes = {x: (run, x) for x in ("elocute", TRANSFORMERS, FASTER_WHISPER)}
    error_rates("english librispeech chapter languages speechocean", runtimes)


def general() -> None:
    held = f"data.general={scores.untranscribed_librispeech(Path())}"
    run = tuned("general", TINY, 20, training_data("speechocean"), held)
    error_rates("librispeech speechocean", {"source": TINY, "tuned": run})


def wav2vec2() -> None:
    run = tuned("wav2vec2", scores.WAV2VEC2, 20, training_data("speechocean"))
    error_rates("speechocean english", {"source": scores.WAV2VEC2, "tuned": run})


def two_languages() -> None:
    english = write_manifest(Path("english-even.jsonl"), lines(ENGLISH, EVEN))
    data = f"data.train=[{real_data('malayalam/train.jsonl')},{english}]"
    models = {
        "Malayalam alone": tuned("malayalam", TINY, 20, training_data("malayalam")),
        "with English": tuned("both", TINY, 20, data),
    }
    error_rates("malayalam english", models)
    for name in ("malayalam", "english"):
        row(f"{name}: named rightly", *(share_named_rightly(x, name) for x in models.values()))


def names() -> None:
    manifest = elocute.synthesize(scores.SENTENCES_WITH_NAMES, "names.jsonl").path
    run = tuned("names", TINY, 10, f"data.train={manifest}")
    columns = {"source": (TINY, "elocute"), "tuned": (run, "elocute")}
    columns[f"tuned, in {FASTER_WHISPER}"] = run, FASTER_WHISPER
    error_rates("chapter", columns)
    texts = (heard(model, "chapter", runtime).texts for model, runtime in columns.values())
    row("Names missed", *(scores.missed_names(scores.chapter(), x) for x in texts))


def mboshi() -> None:
    error_rates("mboshi", {"tuned": tuned("mboshi", TINY, 30, training_data("mboshi"))})


def parakeet() -> None:
    source = "nvidia/parakeet-ctc-0.6b"
    run = tuned("parakeet", source, 60, training_data("speechocean"))
    error_rates("speechocean english", {"source": source, "tuned": run})


def w2v_bert() -> None:
    data = training_data("malayalam")
    sources = {"whisper-tiny": TINY, "w2v-bert": "facebook/w2v-bert-2.0"}
    error_rates("malayalam", {x: tuned(f"{x}-hour", sources[x], 60, data) for x in sources})


JOBS = {
    job.__name__: job
    for job in (
        *(accent, exports, general, wav2vec2, two_languages),
        *(names, mboshi, parakeet, w2v_bert),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.finetuning", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--jobs", nargs="+", choices=list(JOBS), default=list(JOBS))
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    with contextlib.chdir(options.folder):
        for job in options.jobs:
            print(f"\n## {job}\n", flush=True)
            JOBS[job]()
