"""Adafactor (Shazeer and Stern, 2018), whose state is a row and a column for each matrix."""

import torch

from elocute.engine.optimizers.base import OptimizerConfig, ParameterGroups
from elocute.engine.parallel.dtensors import mesh_of
from elocute.runtime.errors import ElocuteError


class AdafactorConfig(OptimizerConfig):
    """Its `lr` is relative: a step moves each tensor by about that fraction of its own size."""

    state_size = 0

    def build(self, groups: ParameterGroups) -> torch.optim.Optimizer:
        if any(mesh_of(group["params"][0]) for group in groups):
            raise ElocuteError(
                "Adafactor needs whole matrices; under FSDP or tensor parallelism, use adamw"
            )
        # One tensor at a time, since a copy of all the gradients would undo the saving.
        return torch.optim.Adafactor(groups, self.lr, foreach=False)
