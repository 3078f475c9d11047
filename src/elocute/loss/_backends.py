"""Chooses the kernels for a tensor. Ours must first reproduce the plain-torch path on a GPU."""

import atexit
import functools
import importlib
import os
import re
import shutil
import tempfile
import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from elocute.loss import _portable
from elocute.loss._lattice import Lattice
from elocute.loss._types import ArcScores, Backend, Joiner, Moves, NodeScores

_NUMBA = "elocute.loss.cpu._backend"
_VOLTA, _AMPERE = (7, 0), (8, 0)  # compute capabilities
_NO_MEMORY = re.compile("out of memory|_ALLOC(ATION)?_FAILED")  # from torch, Triton or cuBLAS


def backend_for(tensor: Tensor, is_tdt: bool = False, tanh: bool = False) -> Backend:
    """Each variant of the kernels is checked when it is first needed, and fails alone."""
    return _backend(tensor.device, tensor.dtype, is_tdt, tanh)


def backend_of(joiner: Joiner) -> Backend:
    return backend_for(joiner.enc, bool(joiner.duration_rows), joiner.tanh)


def is_numba(tensor: Tensor) -> bool:
    return tensor.is_cpu and getattr(backend_for(tensor), "__name__", None) == _NUMBA


def _gpu_module(device: torch.device) -> str:
    capability = torch.cuda.get_device_capability(device)
    if torch.version.hip or capability >= _AMPERE:
        return "elocute.loss.triton._backend"
    if capability >= _VOLTA:
        return "elocute.loss.triton._before_ampere"
    raise RuntimeError(
        f"they need compute capability 7.0, and it has {capability[0]}.{capability[1]}"
    )


def _give_triton_a_cache() -> None:
    """It cannot compile without one, and keeps it in a home that a container may lack."""
    is_placed = "TRITON_CACHE_DIR" in os.environ or "TRITON_HOME" in os.environ
    if not is_placed and not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        os.environ["TRITON_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="triton-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)


@functools.cache
def _backend(
    device: torch.device, dtype: torch.dtype, is_tdt: bool = False, tanh: bool = False
) -> Backend:
    try:
        if device.type == "cpu" and dtype == torch.float32:
            return importlib.import_module(_NUMBA)
        if device.type == "cuda" and dtype != torch.float64:
            _give_triton_a_cache()
            backend = importlib.import_module(_gpu_module(device))
            with torch.autocast("cuda", enabled=False):
                self_check(backend, device, dtype, (0, 1, 3) if is_tdt else (), tanh)
            return backend
    except Exception as error:
        if isinstance(error, torch.OutOfMemoryError) or _NO_MEMORY.search(str(error)):
            raise  # says nothing about the kernels, and must not be remembered
        warnings.warn(
            f"elocute's loss kernels do not work on {device} with {dtype} "
            f"({type(error).__name__}: {error}); using plain torch, which is exact but slower",
            RuntimeWarning,
            stacklevel=2,
        )
    return _portable


def self_check(
    backend: Backend,
    device: torch.device,
    dtype: torch.dtype,
    durations: Sequence[int] = (),
    tanh: bool = False,
) -> None:
    """Runs the kernels on a small ragged batch; raises if one disagrees with plain torch.

    The layer is large enough for several of the widest tiles, so the check takes as many registers
    and as much shared memory as training will.
    """
    width, classes = 250, 500
    generator = torch.Generator().manual_seed(0)
    enc, pred, weight, bias, logits = (
        (torch.randn(shape, generator=generator, device="cpu") / 3).to(device, dtype)
        for shape in ((2, 9, width), (2, 5, width), (classes, width), (classes,), (2, 9, 5, 37))
    )
    labels, seeds = (
        torch.tensor(values, device=device)
        for values in ([[3, 36, 1, 9, 0], [7, 7, 0, 0, 0]], [1, 2])
    )
    joiner = Joiner(enc, pred, weight, bias, labels, seeds, 0, tanh, 0.25, len(durations))
    sizes = torch.tensor([9, 6], device="cpu"), torch.tensor([4, 2], device="cpu")
    lattice, padded = joiner.lattice(*sizes), Lattice(joiner.grid, *sizes, device, packed=False)

    def results(kernels: Backend) -> list[Tensor]:
        scores = NodeScores.unscored(lattice.size, enc, len(durations))
        kernels.score_nodes(joiner, lattice, lattice.nodes(), scores)
        total, arcs = kernels.sum_paths(scores.of_arcs, lattice, Moves(durations=durations))
        gradients = kernels.backpropagate(joiner, lattice, scores.norm, arcs, total.new_ones(()))
        bounds = NodeScores.unscored(lattice.size, enc, len(durations))
        kernels.bound_nodes(joiner, lattice, lattice.nodes(), bounds)
        by_frame = Moves(one_per_frame=True)
        bound, by_frame_arcs = kernels.sum_paths(ArcScores(*bounds.of_arcs[:2]), lattice, by_frame)
        scores = kernels.score_logits(logits, labels, 0, padded.nodes())
        _, arcs = kernels.sum_paths(scores.of_arcs, padded, Moves())
        grad_logits = kernels.logits_gradient(logits, labels, 0, scores.norm, arcs)
        return [total, *gradients, bound, *by_frame_arcs.of_tokens, grad_logits.float()]

    for actual, expected in zip(results(backend), results(_portable), strict=True):
        error = float((actual - expected).norm() / expected.norm())
        if not error < max(8 * torch.finfo(dtype).eps, 1e-2):  # TF32 may be on
            raise ArithmeticError(f"the self-check is off by {error:.1e}")
