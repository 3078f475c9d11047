"""Chooses the kernels for a tensor. Ours must first reproduce the plain-torch path on a GPU."""

import atexit
import functools
import importlib
import os
import shutil
import tempfile
import warnings

import torch
from torch import Tensor

from elocute.loss import _portable
from elocute.loss._lattice import node_indices, node_mask, weighted_nodes
from elocute.loss._types import Backend, Joiner


def backend_for(tensor: Tensor) -> Backend:
    return _backend(tensor.device, tensor.dtype)


def _give_triton_a_cache() -> None:
    """It cannot compile without one, and keeps it in a home that a container may lack."""
    is_placed = "TRITON_CACHE_DIR" in os.environ or "TRITON_HOME" in os.environ
    if not is_placed and not os.access(os.path.expanduser("~"), os.W_OK):  # noqa: PTH111
        os.environ["TRITON_CACHE_DIR"] = folder = tempfile.mkdtemp(prefix="triton-")
        atexit.register(shutil.rmtree, folder, ignore_errors=True)


@functools.cache
def _backend(device: torch.device, dtype: torch.dtype) -> Backend:
    try:
        if device.type == "cpu" and dtype == torch.float32:
            return importlib.import_module("elocute.loss._cpu")
        if device.type == "cuda" and dtype != torch.float64:
            _give_triton_a_cache()
            backend = importlib.import_module("elocute.loss._gpu")
            with torch.autocast("cuda", enabled=False):
                self_check(backend, device, dtype)
            return backend
    except torch.OutOfMemoryError:
        raise  # says nothing about the kernels, and must not be remembered
    except Exception as error:
        warnings.warn(
            f"elocute's loss kernels do not work on {device} with {dtype} "
            f"({type(error).__name__}: {error}); using plain torch, which is exact but slower",
            RuntimeWarning,
            stacklevel=2,
        )
    return _portable


def self_check(backend: Backend, device: torch.device, dtype: torch.dtype) -> None:
    """Runs every kernel on a small ragged batch; raises if one disagrees with plain torch."""
    generator = torch.Generator().manual_seed(0)
    enc, pred, weight, bias, logits = (
        (torch.randn(shape, generator=generator, device="cpu") / 2).to(device, dtype)
        for shape in ((2, 9, 48), (2, 5, 48), (37, 48), (37,), (2, 9, 5, 37))
    )
    labels, seeds, frames, lengths = (
        torch.tensor(values, device=device)
        for values in ([[3, 36, 1, 9, 0], [7, 7, 0, 0, 0]], [1, 2], [9, 6], [4, 2])
    )
    joiner = Joiner(enc, pred, weight, bias, labels, seeds, blank=0, tanh=False, dropout=0.25)
    nodes = node_indices(node_mask(joiner.grid, frames, lengths))

    def results(kernels: Backend) -> list[Tensor]:
        scores = kernels.score_nodes(joiner, nodes)
        total, arcs = kernels.sum_paths(scores.blank, scores.label, frames, lengths, False)
        gradients = kernels.backpropagate(joiner, weighted_nodes(arcs), scores.norm, arcs)
        norm = kernels.score_logits(logits, labels, 0, nodes).norm
        return [total, *gradients, kernels.logits_gradient(logits, labels, 0, norm, arcs).float()]

    for actual, expected in zip(results(backend), results(_portable), strict=True):
        error = float((actual - expected).norm() / expected.norm())
        if not error < max(8 * torch.finfo(dtype).eps, 1e-2):  # TF32 may be on
            raise ArithmeticError(f"the self-check is off by {error:.1e}")
