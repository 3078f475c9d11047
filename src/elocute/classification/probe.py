"""A new output layer, fitted to a pretrained encoder before any step is taken.

A random layer's first gradients would spoil the encoder (Kumar et al., 2022).
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_RIDGE = 0.1  # times the features' total variance
_MARGIN = 6.0  # the logit by which an example's class should lead


def class_by_class(labels: Sequence[str]) -> np.ndarray:
    """Indices that take one example of each class, then another of each, and so on."""
    turns: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
    return np.argsort([next(turns[label]) for label in labels], kind="stable")


@torch.no_grad()
def fit_probe(layer: nn.Linear, features: Tensor, labels: Tensor) -> None:
    """Ridge regression from features [N, width] to their classes [N]."""
    x = features.cpu().double()
    y = _MARGIN * functional.one_hot(labels.cpu(), layer.out_features).double()
    centred = x - x.mean(0)
    ridge = _RIDGE * centred.square().sum() / len(x)
    if not ridge > 0:
        return
    gram = centred @ centred.T + ridge * torch.eye(len(x))
    weight = torch.linalg.solve(gram, y - y.mean(0)).T @ centred
    layer.weight.copy_(weight)
    layer.bias.copy_(y.mean(0) - weight @ x.mean(0))
