"""Which of the kernels that have a self-check are in use, and what Adafactor's step takes."""

import time

import torch

from benchmarks.gpu import random_whisper
from benchmarks.gpu.steps import wait_for
from elocute.engine.optimizers.adafactor import AdafactorConfig
from elocute.engine.step.precision import choose_dtype
from elocute.loss import _backends, _portable
from elocute.nn.gpu_attention import packed_kernel

_HEAD_WIDTHS = 36, 64, 65  # `conformer-s`'s, Whisper's, and a tuned Whisper's
_LOSSES = {"transducer": (False, False), "with tanh": (False, True), "TDT": (True, False)}
_STEPS = 3
_TOLERANCE = 1e-4


def self_checks(device: torch.device) -> bool:
    """Whether all have passed. A CPU has no such kernels."""
    print("| | precision | kernel |\n|---|---|---|")
    all_passed = True
    half = choose_dtype("auto", device)
    for dtype in dict.fromkeys([half, torch.float32]):
        for width in _HEAD_WIDTHS:
            with torch.autocast(device.type, dtype, enabled=dtype != torch.float32):
                kernel = packed_kernel(device, width)
            all_passed &= kernel is not None or device.type == "cpu"
            name = kernel.__name__ if kernel else "a loop over utterances"
            print(f"| attention, heads of {width} | {dtype} | {name} |", flush=True)
    for name, variant in _LOSSES.items():
        backend = _backends.backend_for(torch.zeros(1, dtype=half, device=device), *variant)
        all_passed &= backend is not _portable
        print(f"| the loss: {name} | {half} | {backend.__name__} |", flush=True)
    return all_passed


def adafactor(device: torch.device, sizes: random_whisper.Sizes) -> bool:
    """Times it beside torch's, on a Whisper's tensors. Returns whether the two agree."""
    builders = {
        "elocute": AdafactorConfig().build,
        "torch": lambda groups: torch.optim.Adafactor(groups, foreach=False),
    }
    print("| Adafactor | ms a step |\n|---|--:|")
    changes = []
    for name, build in builders.items():
        torch.manual_seed(0)
        weights = [torch.randn(shape, device=device) for _, shape in random_whisper.shapes(sizes)]
        first = torch.cat([x.flatten()[:100] for x in weights])
        for weight in weights:
            weight.grad = torch.randn_like(weight)
        optimizer = build([{"params": weights, "lr": 0.01, "weight_decay": 0.01}])
        optimizer.step()
        wait_for(device)
        began = time.perf_counter()
        for _ in range(_STEPS):
            optimizer.step()
        wait_for(device)
        print(f"| {name} | {1000 * (time.perf_counter() - began) / _STEPS:.1f} |", flush=True)
        changes.append(torch.cat([x.flatten()[:100] for x in weights]) - first)
    ours, theirs = changes
    return bool((ours - theirs).norm() < _TOLERANCE * theirs.norm())
