"""What the engine adds to a step: conformer-tiny under the trainer and under a bare PyTorch loop.

The two take turns step by step, on the same batches held in memory, so that drift in the machine's
speed falls on both. Validation and saving, which come once in hundreds of steps, are off.
"""

import argparse
import copy
import statistics
import tempfile
import time
from pathlib import Path

import torch

from elocute.engine.optimizers.base import build_optimizer
from elocute.engine.optimizers.schedule import learning_rate
from elocute.engine.trainer import Trainer
from elocute.run.building import build_task
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.store.folder import RunFolder

WARM_UP = 10


def measure(manifest: Path, steps: int, ema_decay: float, folder: RunFolder) -> str:
    settings = [f"data.train={manifest}", f"train.max_steps={steps + 1}", "train.eval_every=0"]
    settings.append("data.cache=false")  # or whichever goes first would fill it for the other
    settings.append("optim.name=adamw")  # whose step is shorter, and so shows more of the engine
    config = build_config(draft_of("conformer-tiny", [*settings, f"train.ema_decay={ema_decay}"]))
    optim = config.engine.optim
    device = torch.device("cpu")
    task = build_task(config, folder, device, sources={})
    model = copy.deepcopy(task.model)
    optimizer = build_optimizer(optim, model)
    average = torch.optim.swa_utils.AveragedModel(
        model, multi_avg_fn=torch.optim.swa_utils.get_ema_multi_avg_fn(ema_decay)
    )
    ctc_weight = config.task.model.aux_heads["ctc"].weight
    source = task.batches(0)
    bare = []
    engine = []

    def bare_step(step, batch):
        start = time.perf_counter()
        for group in optimizer.param_groups:
            group["lr"] = learning_rate(optim, step, steps + 1)
        sums = task.loss_sums(batch)
        ((sums["transducer"] + ctc_weight * sums["ctc"]) / len(batch.audio)).backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), optim.clip_norm)
        optimizer.step()
        optimizer.zero_grad()
        if ema_decay:
            average.update_parameters(model)
        bare.append(time.perf_counter() - start)

    def taking_turns(_):
        for step, batch in enumerate(source, 1):
            if step % 2:  # going second finds the batch's kernels prepared, so each has its turn
                bare_step(step, batch)
            start = time.perf_counter()
            yield batch
            engine.append(time.perf_counter() - start)
            if not step % 2:
                bare_step(step, batch)

    task.batches = taking_turns
    Trainer(task, config.engine, folder, device).run()
    ours, theirs = (statistics.mean(times[WARM_UP:steps]) for times in (engine, bare))
    return (
        f"EMA {'on' if ema_decay else 'off'}: engine {ours * 1e3:.1f} ms a step, "
        f"bare loop {theirs * 1e3:.1f} ms, ratio {ours / theirs:.3f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("manifest", type=Path)
    parser.add_argument("--steps", type=int, default=310)
    options = parser.parse_args()
    for decay in (0.0, 0.999):
        with tempfile.TemporaryDirectory() as scratch:
            print(measure(options.manifest, options.steps, decay, RunFolder(scratch)))
