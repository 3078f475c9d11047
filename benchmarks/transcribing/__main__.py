"""Times `elocute transcribe MODEL` at its defaults, and each peer on the model's int8 export.

Each is a whole process, from its start to its last line. They take turns, and each one's quickest
round counts, so ours has its cache. All are told the language. Error rates are without case and
punctuation.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import jiwer
import soundfile

from benchmarks.transcribing import peers
from elocute.data.normalizing import PLAIN

ELOCUTE = [sys.executable, "-m", "elocute"]
OURS = {"elocute": [], "elocute-fp32": ["--precision", "fp32"], "elocute-greedy": ["--beam", "1"]}
LONG_SECONDS = 300


class Audio(NamedTuple):
    paths: list[str]
    references: list[str]


class Outcome(NamedTuple):
    seconds: float
    megabytes: float
    wer: float


def _entries(manifest: Path) -> list[dict]:
    return [json.loads(line) for line in manifest.read_text().splitlines()]


def _utterances(manifest: Path, rows: slice) -> Audio:
    entries = _entries(manifest)[rows]
    paths = [str(manifest.parent / x["audio_filepath"]) for x in entries]
    return Audio(paths, [x["text"] for x in entries])


def _long_file(data: Path, scratch: Path) -> Audio:
    entries = _entries(data / "librispeech/chapter-utterances.jsonl")
    entries = [x for x in entries if x["offset"] < LONG_SECONDS]
    samples = round((entries[-1]["offset"] + entries[-1]["duration"]) * peers.RATE)
    chapter = data / "librispeech" / entries[0]["audio_filepath"]
    soundfile.write(scratch / "long.wav", *soundfile.read(chapter, samples))
    return Audio([str(scratch / "long.wav")], [" ".join(x["text"] for x in entries)])


AUDIO = {
    "clip": lambda data, _: _utterances(data / "librispeech/sample.jsonl", slice(1, 2)),
    "short": lambda data, _: _utterances(data / "speechocean/test.jsonl", slice(0, None, 2)),
    "medium": lambda data, _: _utterances(data / "librispeech/sample.jsonl", slice(0, None, 8)),
    "long": _long_file,
}


def command_of(name: str, flags: argparse.Namespace) -> list[str]:
    """All but the files. A peer's export is made if it is not there yet."""
    if name in OURS:
        language = ["--language", "en"] if flags.language else []
        return [*ELOCUTE, "transcribe", flags.model, "--plain", *language, *OURS[name]]
    _, format = peers.PEERS[name]
    folder = flags.exports / format
    if not folder.exists():
        export = ["export", flags.model, "--format", format, "--quantize", "int8", "--out", folder]
        subprocess.run([*ELOCUTE, *export], check=True, stdout=sys.stderr)
    return [sys.executable, "-P", peers.__file__, name, str(folder)]


def measure(command: list[str], audio: Audio) -> Outcome:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as messages:
        began = time.perf_counter()
        process = subprocess.Popen([*command, *audio.paths], stdout=output, stderr=messages)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        if status:
            messages.seek(0)
            sys.exit(f"this failed: {' '.join(command)}\n{messages.read()[-2000:]}")
        output.seek(0)
        lines = zip(audio.paths, output.read().splitlines(), strict=True)
    texts = [PLAIN(line.removeprefix(path)) for path, line in lines]
    wer = jiwer.wer(list(map(PLAIN, audio.references)), texts)
    return Outcome(seconds, usage.ru_maxrss * 1024 / 1e6, wer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", type=Path, help="a folder that has librispeech and speechocean")
    parser.add_argument("exports", type=Path, help="a folder to keep this model's exports in")
    parser.add_argument("--audio", nargs="+", choices=AUDIO, default=list(AUDIO))
    names = [*OURS, *peers.PEERS]
    parser.add_argument("--only", nargs="+", choices=names, default=names)
    parser.add_argument("--rounds", type=int, default=2)
    parser.add_argument("--no-language", dest="language", action="store_false", help="for Parakeet")
    flags = parser.parse_args()
    commands = {name: command_of(name, flags) for name in flags.only}
    for kind in flags.audio:
        with tempfile.TemporaryDirectory() as scratch:
            audio = AUDIO[kind](flags.data, Path(scratch))
            rounds = [[measure(x, audio) for x in commands.values()] for _ in range(flags.rounds)]
            heard = sum(soundfile.info(path).duration for path in audio.paths)
        print(f"{kind}: {len(audio.paths)} file(s), {heard:.0f} s")
        quickest = [min(outcomes) for outcomes in zip(*rounds, strict=True)]
        for name, (seconds, megabytes, wer) in zip(commands, quickest, strict=True):
            ratio = seconds / quickest[0].seconds
            print(f"  {name:28}{seconds:7.2f} s{ratio:6.2f}x{megabytes:7.0f} MB  WER {wer:.1%}")
        sys.stdout.flush()


if __name__ == "__main__":
    main()
