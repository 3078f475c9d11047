"""Two data-parallel processes against two independent ones, each with one thread and 32 rows."""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from elocute.store.metrics_log import read_records

ROUNDS = 3


def tokens_per_second(text: str, *runs: list[str]) -> float:
    command = [sys.executable, "-m", "elocute", "train", "bert-tiny", f"data.train={text}"]
    command += ["train.max_steps=70", "train.log_every=10", "data.valid_fraction=0"]
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch) / str(index) for index in range(len(runs))]
        options = {"env": os.environ | {"OMP_NUM_THREADS": "1"}, "stderr": subprocess.DEVNULL}
        jobs = [
            subprocess.Popen([*command, *settings, "--out", out], **options)
            for settings, out in zip(runs, folders, strict=True)
        ]
        if any([job.wait() for job in jobs]):  # noqa: C419
            sys.exit(f"this failed: {' '.join(command)}")
        logs = (read_records(folder / "metrics.jsonl")[1:-1] for folder in folders)
        return sum(statistics.harmonic_mean(x["tokens_per_second"] for x in log) for log in logs)


if __name__ == "__main__":
    together = ["parallel.dp=2", "data.batch_size=64"]
    rounds = [
        (tokens_per_second(sys.argv[1], [], []), tokens_per_second(sys.argv[1], together))
        for _ in range(ROUNDS)
    ]
    apart, joint = map(statistics.mean, zip(*rounds, strict=True))
    print(f"apart: {apart:,.0f} tokens/s, together: {joint:,.0f}, ratio {joint / apart:.2f}")
