"""Becomes one of `elocute launch`'s processes: python -m elocute.compat.ernie.launched JSON."""

import ctypes
import json
import os
import signal
import sys
from typing import Any

_SIGNAL_ON_PARENTS_DEATH = 1  # PR_SET_PDEATHSIG
_FIRST_PORT = 6170


def main(plan: dict[str, Any]) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SIGNAL_ON_PARENTS_DEATH, signal.SIGKILL)
    rank, local_rank, each = (
        int(os.environ[x]) for x in ("RANK", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
    )
    if plan["logs"]:
        log = os.open(f"{plan['logs']}{rank}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        for stream in (1, 2):
            os.dup2(log, stream)
    endpoints = [f"{node}:{_FIRST_PORT + index}" for node in plan["nodes"] for index in range(each)]
    paddles = {
        "PADDLE_TRAINER_ID": str(rank),
        "PADDLE_TRAINERS_NUM": str(len(endpoints)),
        "PADDLE_NODES_NUM": str(len(plan["nodes"])),
        "PADDLE_CURRENT_ENDPOINT": endpoints[int(os.environ["GROUP_RANK"]) * each + local_rank],
        "PADDLE_TRAINER_ENDPOINTS": ",".join(endpoints),
        "FLAGS_selected_gpus": plan["gpus"][local_rank],
    }
    os.execve(sys.executable, [sys.executable, "-u", *plan["command"]], {**os.environ, **paddles})


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
