"""The precision of training, and whether its algorithms are repeatable."""

import contextlib
import os
from collections.abc import Iterator

import torch
from torch import nn

from elocute.runtime.devices import PRECISIONS, has_bfloat16
from elocute.runtime.messages import log

_DTYPES = PRECISIONS | {"amp": torch.float16, "tf32": torch.float32}


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "amp" and device.type != "cuda":
        log.warning("fp16 is asked for where there is a GPU; with none, training is in fp32")
    elif precision == "tf32" and device.type != "cuda":
        log.warning("train.precision=tf32 needs a GPU; with none, training is in fp32")
    elif precision != "auto":
        return _DTYPES[precision]
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if has_bfloat16(device) else torch.float16


def needs_loss_scale(model: nn.Module, dtype: torch.dtype, device: torch.device) -> bool:
    """Under any autocast, cuDNN runs torch's recurrent layers in fp16. A plugin may have some."""
    if dtype != torch.bfloat16 or device.type != "cuda":
        return dtype == torch.float16
    recurrent = (module for module in model.modules() if isinstance(module, nn.RNNBase))
    return not all(getattr(module, "avoids_fp16", False) for module in recurrent)


@contextlib.contextmanager
def tf32_products(enabled: bool) -> Iterator[None]:
    products = torch.backends.cuda.matmul
    before = products.fp32_precision
    if not enabled or before == "tf32":
        yield
        return
    # This sets `fp32_precision` too. The reverse does not hold, and the compiler reads both.
    products.allow_tf32 = True
    try:
        yield
    finally:
        products.allow_tf32 = False
        products.fp32_precision = before


@contextlib.contextmanager
def deterministic_algorithms(enabled: bool) -> Iterator[None]:
    if not enabled or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
