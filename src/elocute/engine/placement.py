"""How many processes a strategy needs, and which device each one takes."""

import torch

from elocute.engine.config import EngineConfig
from elocute.engine.parallel.chips import all_chips
from elocute.engine.parallel.environment import Launch, has_own_gpus
from elocute.runtime.devices import choose_device
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log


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
    return all_chips(parallel.tpu_device_order_mode)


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
    if device.type != "cuda":
        if (parallel.num_gpus or parallel.devices) and not (launch and launch.rank):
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
    device = device if device.index is not None else choose_device(f"cuda:{choices[index]}")
    torch.cuda.set_device(device)
    return device
