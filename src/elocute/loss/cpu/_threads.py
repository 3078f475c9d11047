"""Runs Python functions side by side on torch's own OpenMP threads.

A second pool, numba's or Python's, would compete with torch's spinning workers, ignore
`torch.set_num_threads`, and need its own care around `fork`. On torch's threads a matrix product
also runs on the one core that called it, so each tile stays in one cache from start to end.
"""

import ctypes
import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch

Result = TypeVar("Result")
_Callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@functools.cache
def _parallel_region() -> Any:
    """OpenMP's entry point in the runtime that torch loaded, or None if it has no such thing."""
    if not torch.backends.openmp.is_available():
        return None
    try:
        function = ctypes.CDLL(torch._C.__file__).GOMP_parallel
    except (OSError, AttributeError):
        return None
    function.argtypes = [_Callback, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint]
    function.restype = None
    return function


def map_ranges(work: Callable[[int, int], Result], count: int, grain: int) -> list[Result]:
    """Calls `work(start, stop)` on even parts of `range(count)`, each at least `grain` long.

    The cut depends only on the arguments and the thread count, so sums over the results repeat.
    """
    region = _parallel_region()
    threads = torch.get_num_threads()
    parts = min(threads, count // max(grain, 1)) if region else 1
    if parts <= 1:
        return [work(0, count)] if count else []

    waiting = iter(range(parts))
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def take_parts(_: object) -> None:
        try:
            for part in waiting:
                results[part] = work(count * part // parts, count * (part + 1) // parts)
        except BaseException as error:  # ctypes would only print it
            errors.append(error)

    region(_Callback(take_parts), None, threads, 0)
    if errors:
        raise errors[0]
    return [results[part] for part in range(parts)]
