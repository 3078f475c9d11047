"""The backend for older GPUs, such as a T4, whose tensor cores Triton does not use.

The joiner's products are plain torch's. Paths are summed by our kernels, which have no products;
plain torch would launch several for each diagonal of the lattice.
"""

from elocute.loss._portable import (
    backpropagate,
    bound_nodes,
    logits_gradient,
    score_logits,
    score_nodes,
)
from elocute.loss.triton._backend import sum_paths

__all__ = [
    "backpropagate",
    "bound_nodes",
    "logits_gradient",
    "score_logits",
    "score_nodes",
    "sum_paths",
]
