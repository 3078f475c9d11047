"""How many of a large encoder's blocks a CPU has the time and the memory to train."""

import math
from collections.abc import Mapping
from time import perf_counter

import torch
from torch import Tensor

from elocute.config.section import replace_keys
from elocute.importers.source import BLOCKS, Source
from elocute.runtime.devices import multiplies_bfloat16
from elocute.runtime.machine import usable_memory
from elocute.speech.advice import RATE, Advice, Choice, round_for_display
from elocute.speech.stacked import StackedConfig

FROZEN_BLOCKS = "model.encoder.frozen_blocks"
_LARGE_BLOCK = 4e6  # parameters; a smaller encoder has too little knowledge to be worth freezing
_LEAST_TRAINED_SHARE = 1 / 6
_EPOCHS = 3
_SHORTENED_RATE = 2e-4  # of an encoder without its highest blocks
# A weight, its gradient and two moments; as much for a checkpoint's snapshot; a blend's copies.
_TRAINED_BYTES = 40
_FROZEN_BYTES = 7  # a weight, its int8 copy, and its snapshot in half precision
_MEMORY_SHARE = 0.7
# Of the run's time and of a bare product's speed together, the part that a step's products get.
_EFFICIENCY = 0.4
_PRODUCT = 512, 1024, 4096


def _peak_flops(dtype: torch.dtype) -> float:
    left, right = torch.ones(_PRODUCT[:2], dtype=dtype), torch.ones(_PRODUCT[1:], dtype=dtype)
    times = []
    for _ in range(8):
        start = perf_counter()
        torch.mm(left, right)
        times.append(perf_counter() - start)
    return 2 * math.prod(_PRODUCT) / min(times)


def _block_size(weights: Mapping[str, Tensor]) -> int:
    return sum(x.numel() for name, x in weights.items() if name.startswith("encoder.blocks.0."))


def encoding_seconds(config: StackedConfig, weights: Mapping[str, Tensor], audio: float) -> float:
    """An estimate, for so many seconds of `audio` in float32 on this CPU."""
    work = 2 * config.blocks * _block_size(weights) * config.block_frame_rate * audio
    return work / _peak_flops(torch.float32)


def _blocks_in_memory(blocks: int, size: int, memory: int) -> float:
    room = _MEMORY_SHARE * memory / size - _FROZEN_BYTES * blocks
    return room / (_TRAINED_BYTES - _FROZEN_BYTES)


def _blocks_in_time(blocks: int, size: int, frames: float, seconds: float) -> float:
    """A frozen block makes one forward pass. A trained one does three times that in each epoch."""
    dtype = torch.bfloat16 if multiplies_bfloat16(torch.device("cpu")) else torch.float32
    passes = _EFFICIENCY * seconds * _peak_flops(dtype) / (2 * size * frames)
    return (passes - blocks) / (3 * _EPOCHS - 1)


def choose_depth(
    config: StackedConfig,
    weights: Mapping[str, Tensor],
    hours: float,
    seconds: float | None,
    uses_lora: bool,
) -> Choice | None:
    """How many blocks to freeze, if any. `seconds` is the run's time, if it has a limit."""
    size = _block_size(weights)
    if size < _LARGE_BLOCK:
        return None
    limits = {}
    if not uses_lora:
        memory = usable_memory()
        room = f"{memory / 2**30:.0f} GiB of memory"
        limits[room] = _blocks_in_memory(config.blocks, size, memory)
    if seconds:
        frames = 3600 * hours * config.block_frame_rate
        time = f"{seconds / 60:g} minutes on this CPU"
        limits[time] = _blocks_in_time(config.blocks, size, frames, seconds)
    if min(limits.values(), default=math.inf) >= config.blocks:
        return None
    limit = min(limits, key=limits.__getitem__)
    trained = max(int(limits[limit]), math.ceil(_LEAST_TRAINED_SHARE * config.blocks))
    return Choice(config.blocks - trained, f"to fit {limit}")


def advise_on_depth(
    config: StackedConfig,
    source: Source,
    hours: float,
    seconds: float | None,
    uses_lora: bool,
    may_shorten: bool,
) -> Advice:
    """A bare encoder that is too large first loses its highest blocks. Others are then frozen."""
    advice = Advice()
    depth = choose_depth(config, source.weights, hours, seconds, uses_lora)
    if depth and may_shorten and source.useful_blocks:
        advice.add(BLOCKS, source.useful_blocks, "those above tell sounds apart less well")
        if not uses_lora:
            advice.add(RATE, _SHORTENED_RATE, "for the few steps that a CPU makes")
        shortened = replace_keys(config, blocks=source.useful_blocks)
        depth = choose_depth(shortened, source.weights, hours, seconds, uses_lora)
    if depth:
        advice[FROZEN_BLOCKS] = depth
    return advice


def advise_on_frozen_blocks(advice: Advice, config: StackedConfig) -> None:
    """On the rest of the run, if the config or the `advice` has any."""
    blocks = advice[BLOCKS].value if BLOCKS in advice else config.blocks
    frozen = advice[FROZEN_BLOCKS].value if FROZEN_BLOCKS in advice else config.frozen_blocks
    if not frozen:
        return
    advice.add("data.cache", True, "so that the frozen blocks hear each utterance once")
    advice.add("augment.speeds", [1.0], "another speed would cost another pass of those blocks")
    if frozen < blocks:
        rate = advice[RATE].value * math.sqrt(blocks / (blocks - frozen))
        advice.add(RATE, round_for_display(rate), f"{advice[RATE].reason}, raised for fewer blocks")
