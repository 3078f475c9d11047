"""How long a save of ernie-base holds training up, beside a save that training waits for.

The peer is what a plain loop does: it copies the state, and then serialises, writes, syncs and
checksums it. The delay is counted over the steps that run beside the write too.
"""

import argparse
import hashlib
import statistics
import tempfile
import time
from pathlib import Path

import safetensors.torch
import torch

from elocute.engine.trainer import Trainer
from elocute.io.writing import write_synced
from elocute.run.building import build_task
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.store.folder import RunFolder

SAVE_EVERY = 12
SAVES = 5


def waited_for(trainer: Trainer, folder: Path) -> float:
    start = time.perf_counter()
    for group, tensors in trainer.train_step.state.tensors().items():
        data = safetensors.torch.save(tensors)
        write_synced(folder / group, [data])
        hashlib.sha256(data).hexdigest()
    return time.perf_counter() - start


def measure(text: Path, folder: RunFolder) -> str:
    torch.set_num_threads(max(torch.get_num_threads() - 1, 1))  # a GPU would leave a core free
    settings = [f"data.train={text}", "data.batch_size=1", "data.max_length=32"]
    settings += ["data.valid_fraction=0", "train.gradient_accumulation_steps=1"]
    settings += [f"train.max_steps={SAVE_EVERY * (SAVES + 1)}"]
    settings += [f"checkpoint.every_steps={SAVE_EVERY}", "checkpoint.keep_last=1"]
    config = build_config(draft_of("ernie-base", settings))
    device = torch.device("cpu")
    task = build_task(config, folder, device, sources={})
    (batch, *_) = task.hardest_batches()
    pauses, steps = [], []

    def the_same_batch(_):
        while True:
            steps.append(time.perf_counter())
            yield batch

    task.batches = the_same_batch
    trainer = Trainer(task, config.engine, folder, device)
    save = trainer._save

    def timed_save(stop):
        start = time.perf_counter()
        save(stop)
        pauses.append(time.perf_counter() - start)

    trainer._save = timed_save
    trainer.run()
    seconds = torch.tensor(steps, dtype=torch.float64).diff()
    cycles = seconds[SAVE_EVERY - 1 :][: SAVE_EVERY * SAVES].view(SAVES, SAVE_EVERY)
    undisturbed = cycles[:, -3:].median()
    delay = float((cycles.sum(1) - SAVE_EVERY * undisturbed).median())
    peer = statistics.median(waited_for(trainer, folder.path) for _ in range(3))
    size = sum(x.stat().st_size for x in folder.checkpoints.folder.rglob("*.safetensors"))
    pause = statistics.median(pauses[:SAVES])
    return (
        f"{size / 1e9:.2f} GB: the loop pauses for {pause:.2f} s and loses {delay:.2f} s in all; "
        f"a save that is waited for takes {peer:.2f} s; ratios {pause / peer:.2f} and "
        f"{delay / peer:.2f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        print(measure(parser.parse_args().text, RunFolder(scratch)))
