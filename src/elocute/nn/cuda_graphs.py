"""A CUDA graph launches all of a function's kernels at once, so a GPU need not wait for Python."""

import functools
import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from elocute.runtime.errors import gist, is_out_of_memory
from elocute.runtime.messages import log

_capturing = threading.Lock()  # torch allows one capture at a time


def can_capture(module: nn.Module, device: torch.device) -> bool:
    """A replay would skip a module's hooks, such as those that gather a sharded block."""
    if device.type != "cuda" or torch.version.hip:
        return False
    return not any(x._forward_hooks or x._forward_pre_hooks for x in module.modules())


class _Recorder:
    """One thread's graphs share their memory, since they run one after another."""

    def __init__(self, device: torch.device) -> None:
        self._stream = torch.cuda.Stream(device)
        self._latest: torch.cuda.CUDAGraph | None = None  # keeps that memory

    def capture(self, work: Callable[[], Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        """`torch.cuda.graph` would also wait for the GPU, and empty the allocator's cache."""
        graph = torch.cuda.CUDAGraph()
        pool = self._latest.pool() if self._latest else None
        with _capturing, torch.cuda.stream(self._stream):
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                output = work()
            finally:
                graph.capture_end()
        self._latest = graph
        return graph, output


class _Recorders(threading.local):
    def __init__(self) -> None:
        self.of = functools.cache(_Recorder)


_recorders = _Recorders()


@functools.cache
def _warn_once(reason: str) -> None:
    log.warning("CUDA graphs do not work here (%s); decoding is slower", reason)


def captured(
    function: Callable[..., Tensor], examples: Sequence[Tensor]
) -> Callable[..., Tensor] | None:
    """`function` as a graph, for arguments shaped like `examples`; None if capturing fails.

    It must have run before. Any other tensor that it uses must stay where it is.
    """
    inputs = [x.clone() for x in examples]
    try:
        graph, output = _recorders.of(inputs[0].device).capture(lambda: function(*inputs))
    except RuntimeError as error:
        # The allocator cannot free its cache during a capture, so memory may run out only then.
        if not is_out_of_memory(error):
            _warn_once(gist(error))
        return None

    def replay(*arguments: Tensor) -> Tensor:
        for kept, argument in zip(inputs, arguments, strict=True):
            kept.copy_(argument)
        graph.replay()
        return output.clone()

    return replay
