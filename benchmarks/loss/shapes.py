"""The inputs that the losses are measured on.

`early`, `half-way` and `late` are a small Conformer's, after 10%, 50% and all of its training on a
fifth of Mboshi. Their lattices are of training utterances, with SpecAugment and dropout, joined to
the length of LibriSpeech's.
"""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

_FRAMES = [250, 240, 225, 210, 200, 190, 170, 150]
_LABELS = [68, 55, 62, 50, 58, 44, 47, 36]
TRAINED_SHAPES = ["early", "half-way", "late"]
CPU_SHAPES = [*TRAINED_SHAPES, "random", "characters", "tiny", "long", "ragged"]
GPU_SHAPES = ["gpu"]


@dataclass(frozen=True)
class Inputs:
    enc: Tensor
    pred: Tensor
    weight: Tensor
    bias: Tensor
    targets: Tensor
    frames: Tensor
    lengths: Tensor
    dropout: float = 0.0

    @property
    def parameters(self) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        return self.enc, self.pred, self.weight, self.bias

    @property
    def arguments(self) -> tuple[Tensor, ...]:
        return *self.parameters, self.targets, self.frames, self.lengths

    @property
    def nodes(self) -> int:
        return int((self.frames * (self.lengths + 1)).sum())

    def to(self, device: str | torch.device, dtype: torch.dtype) -> "Inputs":
        floats = (x.detach().to(device, dtype).requires_grad_() for x in self.parameters)
        integers = (x.to(device, torch.int32) for x in self.arguments[4:])
        return Inputs(*floats, *integers, self.dropout)

    def utterance(self, b: int, frames: int | None = None, length: int | None = None) -> "Inputs":
        """One utterance without its padding, or the start of it."""
        frames, length = frames or int(self.frames[b]), length or int(self.lengths[b])
        return replace(
            self,
            enc=self.enc[b : b + 1, :frames],
            pred=self.pred[b : b + 1, : length + 1],
            targets=self.targets[b : b + 1, :length].contiguous(),
            frames=self.frames.new_tensor([frames]),
            lengths=self.lengths.new_tensor([length]),
        )


def random_inputs(frames: list[int], labels: list[int], width: int, classes: int) -> Inputs:
    """Unit normal activations under a freshly initialised output layer."""
    output = torch.nn.Linear(width, classes)
    return Inputs(
        torch.randn(len(frames), max(frames), width),
        torch.randn(len(frames), max(labels) + 1, width),
        output.weight,
        output.bias,
        torch.randint(1, classes, (len(frames), max(labels))),
        torch.tensor(frames),
        torch.tensor(labels),
    )


def build(name: str, trained: Path | None = None) -> Inputs:
    """`trained` is the folder that `benchmarks.loss.trained` wrote."""
    torch.manual_seed(0)
    if name == "gpu":
        frames, labels = (torch.randint(*ends, (128,)).tolist() for ends in ((227, 245), (40, 97)))
        return replace(random_inputs(frames, labels, 640, 1024), dropout=0.1).to(
            "cuda", torch.float16
        )
    if name == "long":
        return build("ragged").utterance(0).to("cpu", torch.float32)
    if name in TRAINED_SHAPES:
        assert trained is not None
        arrays = np.load(trained / f"{name}.npz")
        inputs = Inputs(**{key: torch.from_numpy(x) for key, x in arrays.items()})
    else:
        inputs = random_inputs(
            *{
                "random": (_FRAMES, _LABELS, 512, 1024),
                "characters": (_FRAMES, [3 * count for count in _LABELS], 320, 29),
                "tiny": ([30, 24], [6, 4], 128, 64),
                "ragged": ([1500] + [20] * 127, [300] + [3] * 127, 512, 1024),
            }[name]
        )
    return inputs.to("cpu", torch.float32)
