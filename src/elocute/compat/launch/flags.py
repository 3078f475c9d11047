"""The flags of ERNIE's `launch.py`, and of Paddle's `fleet.launch`."""

import argparse

from elocute.compat.ernie.flags import truth
from elocute.compat.flags import explain_flags

_DIFFERENCES = {
    "nproc_per_node": "The original defaults to 8",
    "split_log_path": "Each appends to job.log.RANK there. A failure shows its last lines",
    "random_seed": (
        "It may stand before or after the command. A Python file gets it unasked only if its text "
        "has random_seed, and the log folder then keeps it"
    ),
    "max_restarts": "The original has no such flag",
}


def _names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(
        "elocute launch",
        description="Runs a command in several processes, with the flags of ERNIE's launcher.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = flags.add_argument
    add(
        "--node_ips",
        "--ips",
        type=_names,
        default="127.0.0.1",
        help="every node; they meet at the first",
    )
    add("--node_id", type=int, help="this node's place in that list, if not --current_node_ip's")
    add("--current_node_ip", help="this node's address")
    add("--nproc_per_node", type=int, help="if not given, one for each GPU, or else one")
    add("--selected_gpus", "--gpus", type=_names, help="if not given, all that are visible")
    add(
        "--split_log_path",
        "--log_dir",
        default="./log",
        help="a folder for each process's output; '' for none",
    )
    add("--run_mode", choices=["collective"], help="as fleet.launch takes it; there is no other")
    add("--log_prefix", default="", help="starts those files' names")
    add("--print_config", type=truth, default=True, help="print these flags")
    add(
        "--random_seed", type=int, help="for every process; drawn and kept if -1, or if none is set"
    )
    add("--master_port", type=int, help="where the nodes meet; 6170, or for one node any free port")
    add("--max_restarts", type=int, default=0, help="restart all after a failure, this many times")
    add("training_script", help="train, ernie, mlperf-rnnt or tfasr; or a Python file")
    add("arguments", nargs=argparse.REMAINDER, help="its own")
    return explain_flags(flags, {}, _DIFFERENCES)
