"""How much memory fine-tuning a model needs, and the settings that suit the GPUs."""

import math
from collections.abc import Collection
from typing import NamedTuple

import torch

from elocute.engine.config import EngineConfig
from elocute.engine.parallel.mesh import mesh_shape
from elocute.runtime.devices import gpu_memory
from elocute.speech.advice import ADAPTER_RANK, LORA_RANK, Advice

_VALUE_BYTES = 4  # and as many for a gradient, and for each of AdamW's moments
_HALF_COPY_BYTES = 2
_FOR_PARAMETERS = 0.75  # of a GPU's memory; the rest is for activations
_FOR_SHARDS = 0.9  # whoever shards a model means to train all of it, if that can be done at all
_ROOMY = 0.4
# By estimate, this much audio keeps an A100 busy for as long as the host takes to launch the
# kernels of a model of this size.
_BUSY_SECONDS, _BUSY_PARAMETERS = 64, 750e6
_MOST_BUSY_SECONDS = 480
_BUSY_BYTES = 4 * 2**30  # of activations, which comes to about the same for a model of any size
_ADAMWS_KEYS = {"optim.name", "optim.betas", "optim.eps"}


class Size(NamedTuple):
    """In parameters."""

    total: int
    trained: int  # those that the user has not frozen
    of_teacher: int = 0  # of which each process has a whole copy, in half precision


class Gpus(NamedTuple):
    processes: int
    bytes_each: int


def _gpu_bytes(device: torch.device) -> int | None:
    """What other programs have left of it. The source model will have gone when training starts."""
    memory = gpu_memory(device)
    return memory.free + memory.allocated if memory else None


def gpus_of(device: torch.device, processes: int) -> Gpus | None:
    memory = _gpu_bytes(device)
    return Gpus(processes, memory) if memory else None


def _bytes_in_each_gpu(size: Size, state_size: int, engine: EngineConfig, gpus: Gpus) -> float:
    """`state_size` is the optimizer's."""
    replicas, *splits = mesh_shape(engine.parallel, gpus.processes)
    shards = math.prod(splits)
    copies = 1 + state_size  # the gradient, and that state
    if engine.train.ema_decay > 0:
        copies += 1
    teacher = _HALF_COPY_BYTES * size.of_teacher
    if shards > 1:  # only the block that is running has a copy in half precision
        return teacher + _VALUE_BYTES * (size.total + copies * size.trained) / shards
    if replicas > 1:
        copies += 1  # DDP's buckets
    weights = (_VALUE_BYTES + _HALF_COPY_BYTES) * size.total
    return teacher + weights + _VALUE_BYTES * copies * size.trained


def advise_on_memory(
    size: Size, gpus: Gpus, engine: EngineConfig, users: Collection[str]
) -> Advice:
    """The first of the run's optimizer, Adafactor and LoRA that fits, and that the layout allows.

    `users` are the keys that the user has set.
    """
    parallel = engine.parallel
    if parallel.strategy == "parameter_server":  # the server has the optimizer, and no GPU
        worker_bytes = 2 * _VALUE_BYTES * size.total
        worker_bytes += _HALF_COPY_BYTES * (size.total + size.of_teacher)
        return _checkpointing(worker_bytes / gpus.bytes_each, size, gpus)
    if engine.train.lora.rank:  # its adapters are too small to count
        size = size._replace(trained=0)
    share = _bytes_in_each_gpu(size, engine.optim.state_size, engine, gpus) / gpus.bytes_each
    advice = _checkpointing(share, size, gpus)
    is_sharded = parallel.strategy == "fsdp" or parallel.model_processes > 1
    if engine.train.lora.rank or share <= (_FOR_SHARDS if is_sharded else _FOR_PARAMETERS):
        return advice
    # A rate of the user's is AdamW's, and only a factor can make it suit Adafactor.
    keeps_rates = "optim.lr" in users and "optim.lr_factors" in users
    may_change_optimizer = not (is_sharded or keeps_rates or _ADAMWS_KEYS.intersection(users))
    may_adapt = LORA_RANK not in users and parallel.tp * parallel.pp == 1
    adafactor_fits = _bytes_in_each_gpu(size, 0, engine, gpus) <= _FOR_PARAMETERS * gpus.bytes_each
    if may_change_optimizer and (adafactor_fits or not may_adapt):
        advice.add("optim.name", "adafactor", _reason(size, gpus))
    elif may_adapt:
        advice.add(LORA_RANK, ADAPTER_RANK, _reason(size, gpus))
    return advice


def busy_seconds(parameters: int, gpus: Gpus, engine: EngineConfig) -> float:
    """The audio in a global batch that keeps every GPU busy, as far as its memory allows."""
    # A kernel's work grows with the square of the model's width, and the model with its cube.
    each = _BUSY_SECONDS * (_BUSY_PARAMETERS / max(parameters, 1)) ** (2 / 3)
    room = (1 - _FOR_PARAMETERS) * gpus.bytes_each / _BUSY_BYTES
    sharers = 1 if engine.parallel.strategy == "parameter_server" else gpus.processes
    return min(each, _MOST_BUSY_SECONDS) * min(room, 1) * sharers


def _reason(size: Size, gpus: Gpus) -> str:
    each = f" on each of {gpus.processes} GPUs" if gpus.processes > 1 else ""
    memory = f"{gpus.bytes_each / 2**30:.0f} GiB{each}"
    return f"to fit {size.total / 1e9:.2g} billion parameters in {memory}"


def _checkpointing(share: float, size: Size, gpus: Gpus) -> Advice:
    advice = Advice()
    if share > _ROOMY:
        advice.add("train.activation_checkpointing", True, _reason(size, gpus))
    return advice
