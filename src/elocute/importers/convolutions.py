"""Other toolkits store a Conformer's convolutions as `Conv1d`. Names here are elocute's.

Our pointwise ones are linear layers, and our depthwise ones are `Conv2d`.
"""

from torch import Tensor

_POINTWISE = ("convolution.gated.weight", "convolution.output.weight")
_DEPTHWISE = "convolution.depthwise.weight"


def in_our_shape(name: str, tensor: Tensor) -> Tensor:
    if tensor.dim() != 3:
        return tensor
    return tensor[:, :, None] if name.endswith(_DEPTHWISE) else tensor.squeeze(2)


def in_their_shape(name: str, tensor: Tensor) -> Tensor:
    if name.endswith(_POINTWISE):
        return tensor[..., None]
    return tensor.squeeze(2) if name.endswith(_DEPTHWISE) else tensor
