"""The names of devices and precisions, which a command checks before it imports torch."""

import re
from importlib import metadata

from elocute.runtime.errors import ElocuteError

PRECISION_NAMES = ("auto", "fp32", "bf16", "fp16", "int8")
_DEVICE = re.compile(r"auto|(cpu|cuda|mps|xla|xpu|hpu|mtia)(:\d+)?")


def check_precision(name: str) -> None:
    if name not in PRECISION_NAMES:
        raise ElocuteError(f"precision is {name!r}; choose {', '.join(PRECISION_NAMES)}")


def check_device_name(name: str) -> None:
    """A package that extends torch may bring any name, which only torch can judge."""
    if not _DEVICE.fullmatch(name) and not metadata.entry_points(group="torch.backends"):
        raise ElocuteError(
            f"device {name!r} cannot be used (there is no such kind); try auto, cpu, cuda or cuda:1"
        )
