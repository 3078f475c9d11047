"""Trains a run while killing it again and again; prints where each kill landed.

Each attempt is forked from this process, which has torch imported and nothing else done, so that
an attempt costs no start-up time.
"""

import importlib
import os
import random
import signal
import sys
import threading
from pathlib import Path

import elocute
from elocute.engine.step.step import TrainStep

KILLS = 20


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def on_call(owner, name, count, action):
    original = getattr(owner, name)

    def counting(*arguments, **options):
        nonlocal count
        count -= 1
        if count == 0:
            action()
        return original(*arguments, **options)

    setattr(owner, name, counting)


def arm(draw):
    """Sets a kill for a moment in a step, or in the writing, renaming or deleting of files."""
    kind = draw.choice(["step", "step", "fsync", "fsync", "rename", "unlink"])
    if kind == "step":
        on_call(
            TrainStep, "run", draw.randint(1, 6), threading.Timer(draw.random() / 40, die).start
        )
    else:
        on_call(os, kind, draw.randint(1, {"fsync": 24, "rename": 3, "unlink": 5}[kind]), die)


def attempt(seed, out, settings):
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if seed is not None:
        arm(random.Random(seed))
    elocute.train("conformer-tiny", *settings, out=out)
    os._exit(0)


def main():
    out, *settings = sys.argv[1:]
    for module in ("elocute.api.train", "elocute.loss.cpu._backend", "torch._dynamo"):
        importlib.import_module(module)
    for seed in range(KILLS):
        assert attempt(seed, f"{out}/killed", settings) == -signal.SIGKILL
        half_done = any(Path(out).glob("killed/checkpoints/.*"))
        print("in a save" if half_done else "elsewhere", flush=True)
    assert attempt(None, f"{out}/killed", settings) == attempt(None, f"{out}/whole", settings) == 0


if __name__ == "__main__":
    main()
