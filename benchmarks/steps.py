"""Whole training steps on a CPU: their share of its peak FLOPs, and their time on shared cores.

`peak`. The peak is the best rate of a large float32 matrix product, which is timed before each
step. A step's time includes loading its batch, with the features cached if the recipe caches them.
Its FLOPs are those of the products, convolutions and attention that torch runs for it. Those in
elocute's own kernels, such as the transducer loss, are not counted.

`shared`. The same `conformer-mini` steps are timed in turns: on an idle machine, with and without
the watch on spinning threads, beside a busy process, and beside a second run.
"""

import argparse
import contextlib
import itertools
import math
import multiprocessing
import tempfile
import time
from collections.abc import Iterator
from multiprocessing.synchronize import Event
from pathlib import Path

import psutil
import torch
from torch.utils import flop_counter

from benchmarks.gpu.families import train_step
from elocute.engine.step.step import TrainStep
from elocute.runtime.machine import reusing_freed_memory
from elocute.runtime.spinning import sharing_cores

# Each model's corpus, its number of steps, its recipe and its settings.
MODELS = {
    "conformer-mini": ("mboshi/train.jsonl", 12, "conformer-mini"),
    "whisper-tiny": (
        "speechocean/train.jsonl",
        4,
        "finetune",
        "model.init=openai/whisper-tiny",
        "data.batch_seconds=41",
        "data.languages=en",
        "keep.knowledge=false",
        "data.valid_fraction=0",  # or the source would be scored first
    ),
    "Parakeet, 115 M": (
        "librispeech/sample.jsonl",
        2,
        "fastconformer",
        "data.batch_seconds=30",
        "tokenizer.vocab_size=256",
    ),
}
_PEAK_SIZE = 1536
_SHARED_STEPS = 8


def _attention_flops(queries: list[int], keys: list[int], *_: object, **__: object) -> int:
    return 4 * math.prod(queries) * keys[2]


def _attention_backward_flops(_: object, *shapes: list[int], **__: object) -> int:
    """The scores are computed again, which is not counted."""
    return 2 * _attention_flops(*shapes)


def _convolution_backward_flops(
    grad: list[int], _: object, weight: list[int], *rest: list[bool], **__: object
) -> int:
    """torch's own formula takes a depthwise convolution for a full one."""
    of_input, of_weight, _ = rest[-1]
    return 2 * math.prod(grad) * math.prod(weight[1:]) * (of_input + of_weight)


_FORMULAS = {
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: _attention_flops,
    torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward: _attention_backward_flops,
    torch.ops.aten.convolution_backward: _convolution_backward_flops,
}


@contextlib.contextmanager
def training(name: str, data: Path) -> Iterator[TrainStep]:
    corpus, _, recipe, *settings = MODELS[name]
    settings += [f"data.train={data / corpus}", "train.precision=fp32"]
    with tempfile.TemporaryDirectory() as folder, reusing_freed_memory():
        step = train_step(recipe, *settings, device="cpu", folder=Path(folder))
        step.task.model.train()
        yield step


def timed_steps(step: TrainStep, count: int) -> Iterator[tuple[float, float]]:
    """The seconds of loading and of all, for each of a run's first batches."""
    with contextlib.closing(step.batches(0)) as batches:
        for _ in range(count):
            began = time.perf_counter()
            batch = next(batches)
            loaded = time.perf_counter()
            step.run(batch)
            yield loaded - began, time.perf_counter() - began


def product_rate() -> float:
    matrix = torch.ones(_PEAK_SIZE, _PEAK_SIZE)
    began = time.perf_counter()
    matrix @ matrix
    return 2 * _PEAK_SIZE**3 / (time.perf_counter() - began)


def share_of_peak(name: str, data: Path) -> str:
    count = MODELS[name][1]
    with training(name, data) as step, sharing_cores():
        list(timed_steps(step, count))  # fills the cache of features
        rows = [(*times, product_rate()) for times in timed_steps(step, count)]
        with flop_counter.FlopCounterMode(display=False, custom_mapping=_FORMULAS) as counter:
            list(timed_steps(step, count))
    loading, seconds, rates = zip(*rows, strict=True)
    rate = counter.get_total_flops() / sum(seconds)
    cells = f"{1e3 * sum(seconds) / count:,.0f}", f"{sum(loading) / sum(seconds):.0%}"
    cells += f"{rate / 1e9:.0f}", f"{max(rates) / 1e9:.0f}", f"{rate / max(rates):.0%}"
    return f"| {name} | {' | '.join(cells)} |"


def _keep_busy(_: Path, is_ready: Event) -> None:
    is_ready.set()
    for _turn in itertools.count():
        pass


def _keep_training(data: Path, is_ready: Event) -> None:
    with training("conformer-mini", data) as step, sharing_cores():
        while True:
            for _ in timed_steps(step, _SHARED_STEPS):
                is_ready.set()


@contextlib.contextmanager
def _rivals(data: Path) -> Iterator[dict[str, psutil.Process]]:
    """Each is suspended until it is wanted."""
    context = multiprocessing.get_context("spawn")
    rivals = {}
    with contextlib.ExitStack() as stack:
        for name, work in {"a second run": _keep_training, "a busy process": _keep_busy}.items():
            is_ready = context.Event()
            process = context.Process(target=work, args=(data, is_ready))
            process.start()
            stack.callback(process.kill)
            while not is_ready.wait(1):
                if not process.is_alive():
                    raise SystemExit(f"{name} did not start")
            rivals[name] = psutil.Process(process.pid)
            rivals[name].suspend()
        yield rivals


def shared(data: Path, rounds: int) -> None:
    totals: dict[str, float] = {}
    with _rivals(data) as rivals, training("conformer-mini", data) as step:

        def measure(name: str) -> None:
            seconds = sum(seconds for _, seconds in timed_steps(step, _SHARED_STEPS))
            totals[name] = totals.get(name, 0) + seconds

        list(timed_steps(step, _SHARED_STEPS))
        for _ in range(rounds):
            with sharing_cores():
                measure("idle")
            measure("idle, unwatched")
            for name, rival in rivals.items():
                rival.resume()
                with sharing_cores():
                    measure(f"beside {name}")
                rival.suspend()
    print("| conformer-mini | ms a step | Ratio |\n|---|--:|--:|")
    for name, seconds in totals.items():
        step_ms = 1e3 * seconds / (rounds * _SHARED_STEPS)
        print(f"| {name} | {step_ms:,.0f} | {seconds / totals['idle']:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.steps", description=__doc__)
    parser.add_argument("part", choices=["peak", "shared"])
    parser.add_argument("data", type=Path, help="a folder with mboshi, speechocean and librispeech")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS, help="for peak")
    parser.add_argument("--rounds", type=int, default=3, help="for shared")
    options = parser.parse_args()
    if options.part == "shared":
        shared(options.data, options.rounds)
        return
    print("| A step | ms | Loading | GFLOP/s | Peak | Share |\n|---|--:|--:|--:|--:|--:|")
    for name in options.models:
        print(share_of_peak(name, options.data), flush=True)


if __name__ == "__main__":
    main()
