"""RMSprop."""

import torch

from elocute.engine.optimizers.base import MomentsConfig, ParameterGroups


class RMSpropConfig(MomentsConfig):
    state_slots = frozenset({"square_avg"})

    def build(self, groups: ParameterGroups) -> torch.optim.Optimizer:
        return torch.optim.RMSprop(groups, self.lr, self.betas[1], self.eps)
