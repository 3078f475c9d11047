"""Times the Triton kernels under other tile sizes, on the `gpu` shape."""

from collections import Counter

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.loss import contenders, shapes
from elocute.loss.triton import _backend as _gpu
from elocute.loss.triton._backend import Tile

PRODUCT_TILES = [
    Tile(128, 256, 64, 8, 3),
    Tile(128, 256, 32, 8, 6),
    Tile(128, 256, 128, 8, 2),
    Tile(128, 128, 64, 4, 3),
    Tile(128, 128, 128, 8, 3),
]
PASS_TILES = [Tile(m, 128, 0, warps, 1) for m, warps in [(8, 1), (16, 2), (4, 1), (32, 4), (8, 2)]]


def kernel_milliseconds(step: contenders.Step, repeats: int = 5) -> Counter[str]:
    step()
    with profile(activities=[ProfilerActivity.CUDA]) as profiler:
        for _ in range(repeats):
            step()
        torch.cuda.synchronize()
    events = profiler.key_averages()
    return Counter({event.key: event.device_time_total / repeats / 1e3 for event in events})


def main() -> None:
    step = contenders.elocute(shapes.build("gpu"))
    times = kernel_milliseconds(step)
    print(f"{times.total():7.2f} ms on the device")
    for name, milliseconds in times.most_common(12):
        print(f"{milliseconds:7.2f} {name[:100]}")
    for product, other in zip(PRODUCT_TILES, PASS_TILES, strict=True):
        _gpu.HOPPER_TILE = _gpu.HALF_TILE = product
        _gpu.PASS_TILES = dict.fromkeys(_gpu.PASS_TILES, other)
        times = kernel_milliseconds(step)
        for tile, names in ((product, ("score", "differentiate")), (other, _gpu.PASS_TILES)):
            print(tuple(tile), *(f"{name} {times[name]:.2f}" for name in names), end="; ")
        print(flush=True)


if __name__ == "__main__":
    main()
