"""A classifier's loss."""

from collections import Counter
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from elocute.classification.classes import NO_LABEL, ClassifyConfig, check_labels, respeller
from elocute.runtime.errors import listing
from elocute.runtime.messages import log


class ClassLoss:
    """The sum of `weight * (1 - p) ** gamma * -log(p)` over the examples."""

    def __init__(
        self, config: ClassifyConfig, labels: list[str], seen: Sequence[str], device: torch.device
    ) -> None:
        counts = Counter(seen)
        given = config.class_weights or {}
        log.info("Classes: %s.", ", ".join(f"{name} {counts[name]:,}" for name in labels[:30]))
        if lone := [name for name in labels if counts[name] == 1]:
            log.warning("these classes have only one example each:%s", listing(lone))
        if isinstance(given, str):
            given = {name: len(seen) / (len(counts) * count) for name, count in counts.items()}
        check_labels(((name, "classify.class_weights") for name in given), labels)
        respelt = respeller(labels)
        given = {respelt(name): weight for name, weight in given.items()}
        weights = [float(given.get(name, 1)) for name in labels]
        self._weights = torch.tensor(weights, device=device)
        self._gamma = config.focal_gamma

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = functional.cross_entropy(
            logits.float(), targets, ignore_index=NO_LABEL, reduction="none"
        )
        return (self._focused(losses) * self._weights[targets]).sum()

    def binary(self, logits: Tensor, targets: Tensor) -> Tensor:
        """[B, labels]: the loss of saying yes or no to each label."""
        losses = functional.binary_cross_entropy_with_logits(
            logits.float(), targets, reduction="none"
        )
        return self._focused(losses) * self._weights

    def _focused(self, losses: Tensor) -> Tensor:
        if not self._gamma:
            return losses
        return losses * (-torch.expm1(-losses)).clamp_min(1e-7) ** self._gamma
