"""A CUDA graph launches all of a function's kernels at once, so a GPU need not wait for Python."""

import functools
import threading
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from elocute.runtime.errors import gist, is_out_of_memory
from elocute.runtime.messages import log

_TOLERANCE = 0.01
_capturing = threading.Lock()  # torch allows one capture at a time


def can_capture(module: nn.Module, device: torch.device) -> bool:
    """A replay would skip a module's hooks, such as those that gather a sharded block."""
    if device.type != "cuda" or torch.version.hip:
        return False
    return not any(x._forward_hooks or x._forward_pre_hooks for x in module.modules())


class _Recorder:
    """One thread's graphs share their memory, since they run one after another."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device)
        self._owner: torch.cuda.CUDAGraph | None = None  # of that memory, which outlives the others
        self._has_passed = self._has_failed = False

    def record(self, work: Callable[[], Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor] | None:
        """The graph, and where it leaves its result. The first must pass a self-check."""
        if self._has_failed:
            return None
        try:
            if not self._owner:
                self._owner, _ = self._capture(lambda: torch.ones(1, device=self._device))
            expected = None if self._has_passed else work()
            graph, output = self._capture(work)
            if expected is not None:
                _self_check(graph, output, expected)
        except (RuntimeError, ArithmeticError) as error:
            # The allocator cannot free its cache during a capture, so memory may run out only then.
            if not is_out_of_memory(error):
                self._has_failed = True
                log.warning("CUDA graphs do not work here (%s); decoding is slower", gist(error))
            return None
        self._has_passed = True
        return graph, output

    def _capture(self, work: Callable[[], Tensor]) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        """`torch.cuda.graph` would also wait for the GPU, and empty the allocator's cache."""
        graph = torch.cuda.CUDAGraph()
        pool = self._owner.pool() if self._owner else None
        with _capturing, torch.cuda.stream(self._stream):
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                return graph, work()
            finally:
                graph.capture_end()


def _self_check(graph: torch.cuda.CUDAGraph, output: Tensor, expected: Tensor) -> None:
    output.zero_()
    graph.replay()
    error = float((output - expected).norm() / expected.norm())
    if not error < _TOLERANCE:
        raise ArithmeticError(f"their self-check is off by {error:.1e}")


class _Recorders(threading.local):
    def __init__(self) -> None:
        self.of = functools.cache(_Recorder)


_recorders = _Recorders()


def captured(
    function: Callable[..., Tensor], examples: Sequence[Tensor]
) -> Callable[..., Tensor] | None:
    """`function` as a graph, for arguments shaped like `examples`; None if capturing fails.

    Calling it twice must do what calling it once does. Its other tensors must stay where they are.
    """
    inputs = [x.clone() for x in examples]
    recorded = _recorders.of(inputs[0].device).record(lambda: function(*inputs))
    if not recorded:
        return None
    graph, output = recorded

    def replay(*arguments: Tensor) -> Tensor:
        for kept, argument in zip(inputs, arguments, strict=True):
            kept.copy_(argument)
        graph.replay()
        return output.clone()

    return replay
