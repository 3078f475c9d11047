"""How many processes a strategy needs, and which device each one takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from elocute.engine.config import EngineConfig
from elocute.engine.parallel.environment import Launch, has_own_gpus
from elocute.nn.static_shapes import ROWS_AXIS, xla_module
from elocute.runtime.devices import choose_device
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log


def chip_order(chips: Sequence[Mapping[str, Any]], mode: str) -> list[int]:
    """`chips` are the runtime's attributes of each core. `mesh` goes row by row.

    `ring` goes up the first column, and winds back down through the others, so that the last chip
    is beside the first if the rows are even in number.
    """

    def in_mesh(index: int) -> tuple[int, ...]:
        x, y, z = chips[index]["coords"]
        return z, y, x, chips[index].get("core_on_chip", 0)

    def in_ring(index: int) -> tuple[int, ...]:
        z, y, x, core = in_mesh(index)
        return (z, 0, y, 0, core) if x == 0 else (z, 1, -y, x if y % 2 else -x, core)

    order = list(range(len(chips)))
    if mode == "auto":
        return order
    if not all("coords" in chip for chip in chips):
        log.warning("parallel.tpu_device_order_mode has no effect: these devices have no places")
        return order
    return sorted(order, key=in_ring if mode == "ring" else in_mesh)


def _all_chips(order_mode: str) -> torch.device:
    """The machine's XLA chips as one device, over which the compiler spreads each batch."""
    runtime = xla_module(".runtime")
    count = runtime.global_runtime_device_count()
    if runtime.process_count() > 1:
        raise ElocuteError(
            "this TPU spans several machines, and elocute drives one machine's chips"
        )
    if count > 1:
        if not runtime.is_spmd():
            runtime.use_spmd()
        spmd = xla_module(".distributed.spmd")
        order = chip_order(runtime.global_runtime_device_attributes(), order_mode)
        spmd.set_global_mesh(spmd.Mesh(order, (count,), (ROWS_AXIS,)))
    return xla_module().device()


def check_launch(config: EngineConfig, launch: Launch) -> None:
    strategy = config.parallel.strategy
    if strategy in ("single", "tpu"):
        raise ElocuteError(
            f"parallel.strategy={strategy} is for one process, and {launch.processes} were "
            "launched; use ddp"
        )
    most_servers = 1 if strategy == "parameter_server" else 0
    if launch.servers > most_servers:
        raise ElocuteError(
            "TF_CONFIG may have one `ps` task, with parallel.strategy=parameter_server"
        )


def processes_to_start(config: EngineConfig) -> int:
    """How many processes the run has, when no launcher has started them."""
    parallel = config.parallel
    if parallel.strategy in ("single", "tpu"):
        return 1
    gpus = len(parallel.devices) or parallel.num_gpus
    if gpus is None and parallel.strategy != "auto" and config.train.device != "cpu":
        gpus = torch.cuda.device_count()
    if parallel.strategy == "parameter_server":
        return 1 + (parallel.dp or gpus or 1)
    needed = (parallel.dp or 1) * parallel.model_processes
    if parallel.dp and not parallel.shards_over_the_rest:
        return needed
    return max(gpus or 1, needed)


def _tpu(config: EngineConfig) -> torch.device:
    parallel = config.parallel
    if parallel.tpu not in ("", "local"):
        raise ElocuteError(
            f"parallel.tpu is {parallel.tpu}, but XLA reaches only its own machine's chips; run "
            "this command on that TPU VM, without parallel.tpu"
        )
    if config.train.precision in ("fp16", "amp"):
        raise ElocuteError("a TPU has no fp16; set train.precision=bf16")
    return _all_chips(parallel.tpu_device_order_mode)


def device_for(config: EngineConfig, launch: Launch | None) -> torch.device:
    parallel = config.parallel
    name = config.train.device
    if parallel.strategy == "tpu":
        return _tpu(config)
    is_server = parallel.strategy == "parameter_server" and launch and not launch.rank
    wants_no_gpu = parallel.num_gpus == 0 and parallel.strategy in ("single", "ddp", "fsdp")
    if name == "auto" and (is_server or wants_no_gpu):
        return torch.device("cpu")
    device = choose_device(name)
    # A Mac's GPU has no collectives and few repeatable algorithms, and its compiler is a prototype.
    is_beyond_mps = launch or config.train.deterministic or config.train.compile
    if name == "auto" and device.type == "mps" and is_beyond_mps:
        device = torch.device("cpu")
    if device.type != "cuda":
        wants_gpus = parallel.num_gpus or parallel.devices
        if wants_gpus and device.type == "cpu" and not (launch and launch.rank):
            log.warning("GPUs are asked for, but there are none; each process uses the CPU")
        return device
    if device.index is not None and launch:
        raise ElocuteError(
            f"train.device={name} would put every process there; use parallel.devices"
        )
    index = launch.local_rank if launch else 0
    if parallel.strategy == "parameter_server":
        index = max(index - 1, 0)  # the server, which comes first, has no GPU to itself
    choices = parallel.devices or range(torch.cuda.device_count())
    if launch and not parallel.devices and has_own_gpus(launch, len(choices)):
        index %= len(choices)
    if index >= len(choices):
        raise ElocuteError(
            f"there are more processes on this machine than its {len(choices)} GPU(s)"
        )
    is_left_open = name == "auto" and parallel.strategy == "auto" and not parallel.num_gpus
    if is_left_open and not launch and len(choices) > 1:
        log.info("This run takes one of %d GPUs; parallel.strategy=ddp takes all.", len(choices))
    device = device if device.index is not None else choose_device(f"cuda:{choices[index]}")
    torch.cuda.set_device(device)
    return device
