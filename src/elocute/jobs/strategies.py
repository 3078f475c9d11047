"""A strategy and its surroundings -> the processes, and each one's device."""

import torch

from elocute.config.schema import Config
from elocute.engine.devices import choose_device
from elocute.engine.xla import torch_xla
from elocute.errors import ElocuteError
from elocute.messages import log
from elocute.parallel.environment import Launch


def check_launch(config: Config, launch: Launch) -> None:
    strategy = config.parallel.strategy
    if strategy in ("off", "one_device", "tpu"):
        raise ElocuteError(
            f"parallel.strategy={strategy} is for one process, and {launch.processes} were "
            "launched; use multi_worker_mirrored"
        )
    if launch.servers > (strategy == "parameter_server"):
        raise ElocuteError(
            "TF_CONFIG may have one `ps` task, with parallel.strategy=parameter_server"
        )


def processes_to_start(config: Config) -> int:
    """Where there is no launch to join."""
    own = config.parallel
    if own.strategy in ("off", "one_device", "tpu"):
        return 1
    gpus = len(own.devices) or own.num_gpus
    if gpus is None and own.strategy != "auto" and config.train.device != "cpu":
        gpus = torch.cuda.device_count()
    if own.strategy == "parameter_server":
        return 1 + (own.dp or gpus or 1)
    return own.dp * own.model_processes if own.dp else max(gpus or 1, own.model_processes)


def _tpu(config: Config) -> torch.device:
    own = config.parallel
    if own.tpu not in ("", "local"):
        raise ElocuteError(
            f"parallel.tpu is {own.tpu}, but XLA reaches only its own machine's chips; run this "
            "command on that TPU VM, without parallel.tpu"
        )
    if own.tpu_device_order_mode != "auto":
        log.warning("parallel.tpu_device_order_mode has no effect: one chip is used")
    if config.train.precision in ("fp16", "amp"):
        raise ElocuteError("a TPU has no fp16; set train.precision=bf16")
    return torch_xla().device()


def device_for(config: Config, launch: Launch | None) -> torch.device:
    own = config.parallel
    name = config.train.device
    if own.strategy == "tpu":
        return _tpu(config)
    is_server = own.strategy == "parameter_server" and launch and not launch.rank
    if name == "auto" and (
        is_server or (own.num_gpus == 0 and own.strategy in ("one_device", "mirrored"))
    ):
        return torch.device("cpu")
    device = choose_device(name)
    if device.type != "cuda":
        if (own.num_gpus or own.devices) and not (launch and launch.rank):
            log.warning("GPUs are asked for, but there are none; each process uses the CPU")
        return device
    if device.index is not None and launch:
        raise ElocuteError(
            f"train.device={name} would put every process there; use parallel.devices"
        )
    index = launch.local_rank if launch else 0
    index = max(index - (own.strategy == "parameter_server"), 0)
    choices = own.devices or range(torch.cuda.device_count())
    if index >= len(choices):
        raise ElocuteError(
            f"there are more processes on this machine than its {len(choices)} GPU(s)"
        )
    device = device if device.index is not None else choose_device(f"cuda:{choices[index]}")
    torch.cuda.set_device(device)
    return device
