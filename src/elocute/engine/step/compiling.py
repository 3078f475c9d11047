"""`train.compile`: each repeated block is compiled apart, once for all lengths."""

import contextlib
from collections.abc import Sequence

import torch
from torch import nn

from elocute.runtime.errors import ElocuteError, gist
from elocute.runtime.messages import log

# Inductor's own choice of layouts beside a convolution fixes the first batch's length in a stride.
_OPTIONS = {"layout_optimization": False}


def compile_blocks(blocks: Sequence[nn.Module], device: torch.device) -> None:
    """Blocks of one class share their program, so a deep model compiles as soon as a shallow."""
    if not blocks or device.type == "xla":
        reason = "XLA compiles every step anyway" if blocks else "the model has no repeated blocks"
        log.warning("train.compile has no effect: %s", reason)
        return
    try:
        torch.compile(lambda x: x + 1)(torch.zeros(2, device=device))
    except Exception as error:  # each missing tool fails in its own way
        raise ElocuteError(
            f"torch.compile does not work here ({gist(error)}); install a C++ compiler, or set "
            "train.compile=false"
        ) from None
    for block in blocks:
        block.forward = torch.compile(block.forward, dynamic=True, options=dict(_OPTIONS))


def eager_mode(is_compiled: bool) -> contextlib.AbstractContextManager[object]:
    """For validation, whose searches would need programs of their own."""
    return torch.compiler.set_stance("force_eager") if is_compiled else contextlib.nullcontext()
