"""Runs a command in every process of a launch, with one seed."""

import argparse
import json
import os
import secrets
from pathlib import Path

import torch

from elocute.compat.ernie import flags as ernie
from elocute.compat.launch.agent import Node, run_node
from elocute.compat.mlperf import flags as mlperf
from elocute.compat.tfasr import flags as tfasr
from elocute.config.plugins import load_plugin
from elocute.engine.parallel.environment import PORTS
from elocute.engine.parallel.stores import LOOPBACK, is_loopback
from elocute.io.json_files import read_stored
from elocute.io.writing import write_atomically
from elocute.run.resolve.config import build_config
from elocute.run.resolve.drafting import draft_of
from elocute.run.resolve.resolving import LARGEST_DRAWN_SEED
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.machine import threads_per_process
from elocute.runtime.messages import log

_PORT = 6170
_TAIL_BYTES = 2000
_PARSERS = {"ernie": ernie.parser, "mlperf-rnnt": mlperf.parser, "tfasr": tfasr.parser}


def _without_seed(arguments: list[str]) -> tuple[list[str], int | None]:
    parser = argparse.ArgumentParser("elocute launch", add_help=False, allow_abbrev=False)
    parser.add_argument("--random_seed", type=int)
    flags, rest = parser.parse_known_args(arguments)
    return rest, flags.random_seed


def _our_command(name: str, arguments: list[str], seed: int | None) -> list[str]:
    """Checks the arguments once, before any process starts. The run draws a missing seed."""
    if name == "train":
        parser = argparse.ArgumentParser("elocute launch train")
        parser.add_argument("--out", required=True)
        parser.add_argument("settings", nargs="+")
        parser.add_argument("--plugin", action="append", default=[])
        parser.add_argument("--overwrite", action="store_true")
        flags = parser.parse_intermixed_args(arguments)
        for file in flags.plugin:
            load_plugin(file)
        recipe, *overrides = flags.settings
        draft = draft_of(recipe, overrides)
        build_config(draft)
        has_seed = "train.seed" in draft.values()
        setter = []
    else:
        _PARSERS[name]().parse_args(arguments)
        has_seed = any(x.startswith(("--seed", "train.seed")) for x in arguments)
        setter = ["--set"]
    seeding = []
    if seed is not None or not has_seed:
        seeding = [*setter, f"train.seed={-1 if seed is None else seed}"]
    return ["-m", "elocute", name, *arguments, *seeding]


def _scripts_seed(script: Path, seed: int | None, kept: Path | None) -> int | None:
    """ERNIE's fine-tuning scripts take a seed, and its pretraining scripts would die of one."""
    if seed is None and b"random_seed" not in script.read_bytes():
        return None
    if seed not in (None, -1):
        return seed
    if kept and kept.exists():
        return read_stored(kept, int)
    drawn = secrets.randbelow(LARGEST_DRAWN_SEED + 1)
    if kept:
        write_atomically(kept, json.dumps(drawn))
    return drawn


def _node(flags: argparse.Namespace) -> int:
    nodes = flags.node_ips
    address = flags.current_node_ip
    node = flags.node_id
    if node is None:
        node = nodes.index(address) if address in nodes else 0
    if not 0 <= node < len(nodes) or address not in (None, nodes[node]):
        raise ElocuteError(f"--node_id and --current_node_ip must name one of --node_ips {nodes}")
    return node


def _gpus(flags: argparse.Namespace) -> list[str]:
    """The GPUs of each local process, joined by commas."""
    selected = flags.selected_gpus or [str(index) for index in range(torch.cuda.device_count())]
    processes = max(len(selected), 1) if flags.nproc_per_node is None else flags.nproc_per_node
    if processes < 1 or (selected and processes > len(selected)):
        raise ElocuteError(
            f"--nproc_per_node must be 1 or more, and at most the {len(selected)} GPUs"
        )
    each = len(selected) // processes
    return [",".join(selected[index * each : (index + 1) * each]) for index in range(processes)]


def _environments(flags: argparse.Namespace, node: int, gpus: list[str]) -> list[dict[str, str]]:
    """What each local process gets beside torchrun's variables."""
    endpoints = [f"{ip}:{_PORT + index}" for ip in flags.node_ips for index in range(len(gpus))]
    common = {
        "OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(threads_per_process(len(gpus)))),
        "PADDLE_TRAINERS_NUM": str(len(endpoints)),
        "PADDLE_NODES_NUM": str(len(flags.node_ips)),
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
    }
    if flags.selected_gpus:
        common["CUDA_VISIBLE_DEVICES"] = ",".join(group.split(",")[0] for group in gpus)
    return [
        common | {"PADDLE_CURRENT_ENDPOINT": endpoints[index], "FLAGS_selected_gpus": own}
        for index, own in enumerate(gpus, node * len(gpus))
    ]


def _log_tail(logs: str, rank: int) -> list[str]:
    if not logs or not (path := Path(f"{logs}{rank}")).exists():
        return []
    with path.open("rb") as file:
        file.seek(max(path.stat().st_size - _TAIL_BYTES, 0))
        return file.read().decode(errors="replace").splitlines()[-10:]


def launch(flags: argparse.Namespace) -> None:
    if (flags.master_port or 0) not in PORTS or flags.max_restarts < 0:
        raise ElocuteError("--master_port must be below 65536, and --max_restarts 0 or more")
    name = flags.training_script
    arguments = flags.arguments
    if name == "elocute" and arguments:
        name, *arguments = arguments
    arguments, seed = _without_seed(arguments)
    seed = flags.random_seed if seed is None else seed
    node = _node(flags)
    gpus = _gpus(flags)
    if name in ("train", *_PARSERS):
        command = _our_command(name, arguments, seed)
    elif Path(name).is_file():
        command = [name, *arguments]
    else:
        raise ElocuteError(f"{name} is no file, and is not train, {', '.join(_PARSERS)}")
    if flags.print_config:
        print(ernie.arguments_text(flags), flush=True)
    logs = flags.split_log_path and str(Path(flags.split_log_path) / f"{flags.log_prefix}job.log.")
    if logs:
        Path(logs).parent.mkdir(parents=True, exist_ok=True)
        log.info("The processes write to %s*; the first shows the progress.", logs)
    scripts_seed = None
    if node == 0 and command[0] != "-m":
        kept = Path(logs).with_name(f"{flags.log_prefix}random_seed") if logs else None
        scripts_seed = _scripts_seed(Path(name), seed, kept)

    def describe_failure(rank: int, status: int) -> str:
        return f"process {rank} ended with status {status}{listing(_log_tail(logs, rank))}"

    host, *others = flags.node_ips
    run_node(
        Node(
            number=node,
            world_size=len(flags.node_ips),
            host=host if others or is_loopback(host) else LOOPBACK,
            port=flags.master_port or (_PORT if others else 0),
            max_restarts=flags.max_restarts,
            arguments=command,
            seed=scripts_seed,
            environments=_environments(flags, node, gpus),
            log_prefix=logs,
            describe_failure=describe_failure,
        )
    )
