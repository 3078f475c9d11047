"""AdamW (Loshchilov and Hutter, 2019)."""

import torch

from elocute.engine.optimizers.base import MomentsConfig, ParameterGroups


class AdamWConfig(MomentsConfig):
    skips_on_device = True

    def build(self, groups: ParameterGroups) -> torch.optim.Optimizer:
        fused = groups[0]["params"][0].device.type in ("cpu", "cuda")
        return torch.optim.AdamW(groups, self.lr, self.betas, self.eps, fused=fused)
