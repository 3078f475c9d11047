"""AdamW (Loshchilov and Hutter, 2019)."""

import torch

from elocute.engine.optimizers.base import MomentsConfig, ParameterGroups, can_fuse


class AdamWConfig(MomentsConfig):
    skips_on_device = True

    def build(self, groups: ParameterGroups) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, self.lr, self.betas, self.eps, fused=can_fuse(groups))
