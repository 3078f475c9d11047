"""A whole rnnt-mlperf step: elocute's, and the same model's in a plain loop with torchaudio's loss.

Both compute the same features, and have the same LAMB and moving average. Each has its own process,
and they take turns.
"""

import json
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import soundfile
import torch
from torch.nn import functional

from benchmarks.memory import with_peak_bytes
from elocute.engine.position import Position
from elocute.engine.step.step import TrainStep
from elocute.run.building import build_task
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.runtime.messages import only_errors
from elocute.speech.train.encoding import encode
from elocute.store.folder import RunFolder

FRAMES, LABELS = (250, 240, 225, 210, 200, 190, 170, 150), (68, 55, 62, 50, 58, 44, 47, 36)
ALPHABET, ROUNDS = "".join(map(chr, range(0x4E00, 0x4E00 + 1023))), 3
_step: Callable[[], float]


def write_corpus(folder: Path) -> None:
    draw, lines = np.random.default_rng(0), []
    for frames, labels in zip(FRAMES, LABELS, strict=True):
        soundfile.write(folder / f"{frames}.wav", draw.normal(0, 0.1, frames * 960 - 160), 16_000)
        text = "".join(draw.choice(list(ALPHABET), labels))
        lines.append(json.dumps({"audio_filepath": f"{frames}.wav", "text": text}) + "\n")
    (folder / "m.jsonl").write_text("".join(lines))


def plain_step(train_step: TrainStep, batch) -> float:
    import torchaudio

    model = train_step.task.model
    encoded, frames = encode(model, batch, train_step.task.config.augment)
    enc = model.joiner.from_encoder(encoded)
    pred = model.joiner.from_predictor(model.predictor(batch.tokens))
    logits = model.joiner.output(functional.dropout((enc[:, :, None] + pred[:, None]).relu(), 0.3))
    counts = (x.int() for x in (batch.tokens, frames, batch.token_lengths))
    loss = torchaudio.functional.rnnt_loss(logits, *counts, blank=0)
    del logits
    loss.backward()
    torch.nn.utils.clip_grad_norm_(train_step.parameters, 1)
    train_step.state.update()
    train_step.optimizer.zero_grad()
    return loss.item()


def start(folder: Path, name: str) -> float:
    """Takes a first step, which makes the optimizer's state, and returns its loss."""
    global _step
    settings = [f"data.train={folder / 'm.jsonl'}", "data.batch_size=8", "data.valid_fraction=0"]
    settings += [f"tokenizer.alphabet={ALPHABET}", "augment.stretch=null"]
    config = build_config(draft_of("rnnt-mlperf", settings))
    device = torch.device("cpu")
    with only_errors():
        task = build_task(config, RunFolder(folder / name), device, sources={})
    train_step = TrainStep(task, config.engine, Position(10**6, 10**4), device)
    batch = next(task.batches(0))

    def _step() -> float:
        return (
            train_step.run(batch).values["loss"]
            if name == "elocute"
            else plain_step(train_step, batch)
        )

    return _step()


def measure() -> tuple[float, int]:
    began = time.perf_counter()
    peak = with_peak_bytes(_step)[1]
    return time.perf_counter() - began, peak


def main(folder: Path) -> None:
    write_corpus(folder)
    context = multiprocessing.get_context("spawn")
    pools = {name: ProcessPoolExecutor(1, context) for name in ("elocute", "plain")}
    losses = {name: pool.submit(start, folder, name).result() for name, pool in pools.items()}
    rounds = [[pool.submit(measure).result() for pool in pools.values()] for _ in range(ROUNDS)]
    seconds = {}
    peaks = {}
    for name, measurements in zip(pools, zip(*rounds, strict=True), strict=True):
        seconds[name], peaks[name] = map(statistics.median, zip(*measurements, strict=True))
        print(
            f"{name}: {seconds[name]:.2f} s, {peaks[name] / 2**20:,.0f} MiB, "
            f"first loss {losses[name]:.1f}"
        )
    speed = seconds["plain"] / seconds["elocute"]
    print(f"speed x {speed:.2f}, memory x {peaks['elocute'] / peaks['plain']:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
