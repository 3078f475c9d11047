"""Whole training steps of one recogniser: elocute's, and a plain loop's with torchaudio's loss."""

import contextlib
import gc
import itertools
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.gpu.families import train_step
from elocute.data.audio.augment import spec_augment_mask
from elocute.data.loader.batching import SpeechBatch
from elocute.engine.step.step import TrainStep

PLAIN = "plain PyTorch"
# The settings of each contender. torchaudio has the standard topology only.
CONTENDERS = {
    PLAIN: (),
    "elocute": (),
    "elocute, skip_forward": ("model.head.loss.skip_forward=true",),
    "elocute, compiled": ("train.compile=true",),
}


class Measured(NamedTuple):
    audio_seconds_per_second: float
    peak_bytes: int
    flops_per_second: float
    warm_up_seconds: float


def wait_for(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


def peak_flops(device: torch.device, dtype: torch.dtype) -> float:
    """The rate of one large matrix product."""
    size = 8192 if device.type == "cuda" else 1024
    matrix = torch.randn(size, size, device=device, dtype=dtype)

    def seconds(products: int) -> float:
        wait_for(device)
        began = time.perf_counter()
        for _ in range(products):
            matrix @ matrix
        wait_for(device)
        return time.perf_counter() - began

    seconds(3)
    return 10 * 2 * size**3 / seconds(10)


def _plain_step(step: TrainStep, batch: SpeechBatch) -> None:
    """Padded throughout, with all the logits, and with the loss read at once."""
    from torchaudio.functional import rnnt_loss

    task: Any = step.task
    model, device = task.model, step.device
    audio, samples, tokens, lengths, draws = (x.to(device) for x in batch[1:6])
    with torch.autocast(device.type, step.dtype, enabled=step.dtype != torch.float32):
        features, counts = model.frontend(audio, samples)
        masked = spec_augment_mask(features.shape, counts, draws, task.config.augment)
        frames, counts = model.encoder(features, counts, masked)
        frames = frames[:, : int(counts.max())]
        enc = model.joiner.from_encoder(frames)
        pred = model.joiner.from_predictor(model.predictor(tokens))
        logits = model.joiner(enc[:, :, None], pred[:, None]).float()
        ctc = model.head("ctc")
        loss = ctc.loss_weight * ctc.loss(frames, counts, tokens, lengths).mean()
    loss = loss + rnnt_loss(logits, tokens.int(), counts.int(), lengths.int(), blank=0)
    del logits
    loss.backward()
    torch.nn.utils.clip_grad_norm_(step.parameters, 5)
    step.state.update()
    step.optimizer.zero_grad()
    loss.item()


def _model_flops(step: TrainStep, batch: SpeechBatch) -> int:
    """Three times those of a forward pass that skips nothing: the same for every contender."""
    model: Any = step.task.model
    with FlopCounterMode(display=False) as counter:
        _, frames = model(batch.audio, batch.audio_lengths.to(step.device))
    nodes = int((frames.cpu() * (batch.token_lengths + 1)).sum())
    return 3 * (counter.get_total_flops() + 2 * nodes * model.joiner.output.weight.numel())


def measure(name: str, recipe: Sequence[str], device: str, folder: Path, steps: int) -> Measured:
    """The batches are loaded first, and timed at their second pass, when all is compiled."""
    gc.collect()
    settings = (*recipe, "model.head.loss.topology=standard", "data.cache=false", *CONTENDERS[name])
    step = train_step(*settings, device=device, folder=folder)
    step.task.model.train()
    with contextlib.closing(step.batches(0)) as loaded:
        batches = list(itertools.islice(loaded, steps))
    take: Callable[[Any], Any] = (lambda x: _plain_step(step, x)) if name == PLAIN else step.run

    def seconds() -> float:
        began = time.perf_counter()
        for batch in batches:
            take(batch)
        wait_for(step.device)
        return time.perf_counter() - began

    warm_up = seconds()
    is_gpu = step.device.type == "cuda"
    if is_gpu:
        torch.cuda.reset_peak_memory_stats()
    timed = seconds()
    peak = torch.cuda.max_memory_allocated() if is_gpu else 0
    with torch.compiler.set_stance("force_eager"):
        flops = sum(_model_flops(step, batch) for batch in batches)
    return Measured(sum(map(step.task.work, batches)) / timed, peak, flops / timed, warm_up)
