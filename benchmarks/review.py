"""How long `elocute review` takes to open a large manifest, and to save a decision in it.

python -m benchmarks.review [LINES] [WORDS_IN_A_LINE]
"""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

from tests.review.servers import review_process


def write_labels(path: Path, lines: int, words: int) -> None:
    """As `label` writes them."""
    draw = random.Random(0).random
    word = {"word": "something", "start": 123.456, "end": 123.789, "confidence": 0.912345}
    ending = json.dumps({"words": [word] * words})[1:]
    with path.open("w") as file:
        for number in range(lines):
            span = {"audio_filepath": f"{number // 100}.wav", "offset": number % 100 * 15.0}
            text = {"duration": 14.5, "text": " ".join(["something"] * words)}
            entry = span | text | {"labelled_by": "a model", "confidence": round(draw(), 6)}
            file.write(f"{json.dumps(entry)[:-1]}, {ending}\n")


def main(lines: int = 100_000, words: int = 15) -> None:
    with tempfile.TemporaryDirectory() as folder:
        write_labels(manifest := Path(folder, "m.jsonl"), lines, words)
        print(f"{lines:,} lines, {manifest.stat().st_size / 1e6:.0f} MB")
        started = time.perf_counter()
        with review_process(manifest) as page:
            rows = page.rows()
            print(f"from the command to the first rows: {time.perf_counter() - started:.2f} s")
            started = time.perf_counter()
            for row in rows[:3]:
                page.decide(row, "accept", "something else")
            print(f"a decision: {(time.perf_counter() - started) / 3:.2f} s")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
