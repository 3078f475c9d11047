"""Time and peak memory of a run of one step, by the length of its manifest: the first time, for
another run on the same data, and on resuming that.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import soundfile

FILES = 1000


def write_manifest(folder: Path, lines: int) -> None:
    draw = random.Random(0)
    words = ["".join(draw.choices("abcdefghijklmnopqrstuvwxyz", k=5)) for _ in range(2000)]
    with (folder / "m.jsonl").open("w") as manifest:
        for index in range(lines):
            entry = {
                "audio_filepath": f"{index % FILES}.wav",
                "duration": 3.0,
                "speaker": index // 50,
            }
            manifest.write(json.dumps(entry | {"text": " ".join(draw.choices(words, k=8))}) + "\n")


def measure(folder: Path, run: str) -> str:
    command = [sys.executable, "-m", "elocute", "train", "conformer-tiny", "train.job_steps=1"]
    command += [f"data.train={folder / 'm.jsonl'}", "--out", str(folder / run)]
    began = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stderr=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"this failed: {' '.join(command)}")
    return f"{time.perf_counter() - began:.1f} s, {usage.ru_maxrss / 1024:,.0f} MiB"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["ELOCUTE_CACHE"] = f"{scratch}/cache"
        noise = np.random.default_rng(0).normal(0, 0.1, 48_000)
        for name in range(FILES):
            soundfile.write(Path(scratch) / f"{name}.wav", noise, 16_000)
        for size in map(int, sys.argv[1:] or (1000, 3_000_000)):
            write_manifest(Path(scratch), size)
            for name, run in (("first", "a"), ("another run", "b"), ("resumed", "b")):
                result = measure(Path(scratch), f"{run}{size}")
                print(f"{size:,} lines, {name}: {result}", flush=True)
