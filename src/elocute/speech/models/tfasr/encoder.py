"""TensorFlowASR's Conformer: relative positions, BatchNorm and "same" padding.

Unlike the original it masks padding everywhere, and its relative positions run both ways.
"""

import math
from typing import Annotated, Any, Literal, Self, TypeVar

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.section import Positive, Size
from elocute.nn.attention import attention
from elocute.nn.layers import Dropout, glu, length_mask
from elocute.nn.packing import Packing
from elocute.nn.positions import sinusoids
from elocute.nn.relative_attention import RelativePositions, relative_attention
from elocute.runtime.devices import upload
from elocute.speech.encoder import Encoder, branch_output, over_time
from elocute.speech.frontend import Frontend
from elocute.speech.models.conformer.encoder import ConformerSizes

# Keras's defaults.
_EPSILON = 1e-3
_MOMENTUM = 0.01
Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


class TfasrEncoderConfig(ConformerSizes):
    head_width: Size = 36
    """Width of each attention head."""
    relative: bool = True
    """Attend by relative position. If not, positions are added to each attention's input."""
    positions: Literal["concatenated", "interleaved", "none"] = "concatenated"
    """The order of the sines and cosines."""
    vgg_channels: tuple[Size, Size] | None = None
    """If given, subsample with two VGG blocks of these widths."""
    subsampling_kernel: Annotated[Size, Field(ge=2)] = 3
    """Size of the subsampling's kernels."""
    subsampling_stride: Annotated[Size, Field(le=8)] = 2
    """Stride of each of its two stages."""
    depth_multiplier: Size = 1
    """Outputs of the depthwise convolution, for each of its inputs."""
    feed_forward_scale: Positive = 0.5
    """Weight of the feed-forward branches."""

    @model_validator(mode="after")
    def _width_is_even(self) -> Self:
        if self.width % 2:
            raise ValueError(f"width ({self.width}) must be even")
        return self

    def build(self, frontend: Frontend, dropout: float) -> Encoder:
        return TfasrEncoder(self, frontend, dropout)


def _glorot(layer: Layer) -> Layer:
    nn.init.xavier_uniform_(layer.weight)
    if layer.bias is not None:
        nn.init.zeros_(layer.bias)
    return layer


class _Stage(nn.Module):
    """One strided convolution; or two plain ones and a pooling, as in VGG."""

    def __init__(self, inputs: int, channels: int, kernel: int, stride: int, vgg: bool) -> None:
        super().__init__()
        self.kernel = kernel
        self.stride = stride
        self.vgg = vgg
        widths = (inputs, channels) if vgg else (inputs,)
        self.convolutions = nn.ModuleList(
            _glorot(nn.Conv2d(width, channels, kernel, 1 if vgg else stride)) for width in widths
        )

    def forward(self, image: Tensor, lengths: Tensor) -> Tensor:
        before = max(self.kernel - (1 if self.vgg else self.stride), 0) // 2
        margins = (before, self.kernel - 1 - before) * 2
        for convolution in self.convolutions:
            image = image * length_mask(lengths, image.shape[2])[:, None, :, None]
            image = convolution(functional.pad(image, margins)).relu_()
        if not self.vgg:
            return image
        image = image * length_mask(lengths, image.shape[2])[:, None, :, None]
        return functional.max_pool2d(image, self.stride, ceil_mode=True)


class _Attention(nn.Module):
    def __init__(self, config: TfasrEncoderConfig) -> None:
        super().__init__()
        self.config = config
        width, inner = config.width, config.heads * config.head_width
        self.shape = config.heads, config.head_width
        self.norm = nn.LayerNorm(width, _EPSILON)
        self.query = _glorot(nn.Linear(width, inner, bias=False))
        self.key = _glorot(nn.Linear(width, inner, bias=False))
        self.value = _glorot(nn.Linear(width, inner, bias=False))
        if config.relative:
            self.position = _glorot(nn.Linear(width, inner, bias=False))
            self.content_bias = nn.Parameter(torch.zeros(config.heads, 1, config.head_width))
            self.position_bias = nn.Parameter(torch.zeros(config.heads, 1, config.head_width))
        self.output = branch_output(inner, width)

    def _sinusoids(self, positions: Tensor) -> Tensor:
        order = self.config.positions
        table = sinusoids(positions, self.config.width, interleaved=order == "interleaved")
        return torch.zeros_like(table) if order == "none" else table

    def forward(self, x: Tensor, real: Tensor) -> Tensor:
        x = self.norm(x)
        if not self.config.relative:
            x = x + self._sinusoids(torch.arange(x.shape[1], device=x.device))
        q, k, v = (f(x).unflatten(2, self.shape) for f in (self.query, self.key, self.value))
        if not self.config.relative:
            return self.output(attention(q, k, v, real[:, None, None, :]).flatten(2))
        positions = RelativePositions.of(~real)
        embeddings = self.position(self._sinusoids(positions.distances)).unflatten(1, self.shape)
        biases = self.content_bias[:, 0], self.position_bias[:, 0]
        return self.output(relative_attention(q, k, v, embeddings, biases, positions).flatten(2))


class _Convolution(nn.Module):
    def __init__(self, width: int, kernel_size: int, multiplier: int) -> None:
        super().__init__()
        self.margins = (kernel_size - 1) // 2, kernel_size // 2
        self.norm = nn.LayerNorm(width, _EPSILON)
        self.gated = _glorot(nn.Linear(width, 2 * width))
        inner = multiplier * width
        self.depthwise = _glorot(nn.Conv2d(width, inner, (1, kernel_size), groups=width))
        self.batch_norm = nn.BatchNorm1d(inner, _EPSILON, _MOMENTUM)
        self.output = branch_output(inner, width)

    def forward(self, x: Tensor, real: Tensor, packing: Packing | None) -> Tensor:
        """In training, `packing` keeps the padding out of the batch's statistics."""
        x = glu(self.gated(self.norm(x))) * real[:, :, None]
        x = over_time(self.depthwise, functional.pad(x, (0, 0, *self.margins)))
        if packing:
            frames = packing.pack(x)
            normed = self.batch_norm(frames.repeat(2, 1) if len(frames) == 1 else frames)
            x = packing.pad(normed[: len(frames)].to(x.dtype))
        else:
            x = self.batch_norm(x.mT).mT
        return self.output(functional.silu(x))


def _feed_forward(config: TfasrEncoderConfig, dropout: float) -> nn.Module:
    wide = config.expansion * config.width
    return nn.Sequential(
        nn.LayerNorm(config.width, _EPSILON),
        _glorot(nn.Linear(config.width, wide)),
        nn.SiLU(),
        Dropout(dropout),
        branch_output(wide, config.width),
    )


class _Block(nn.Module):
    def __init__(self, config: TfasrEncoderConfig, dropout: float) -> None:
        super().__init__()
        self.scale = config.feed_forward_scale
        self.first_feed_forward = _feed_forward(config, dropout)
        self.attention = _Attention(config)
        self.convolution = _Convolution(config.width, config.kernel_size, config.depth_multiplier)
        self.second_feed_forward = _feed_forward(config, dropout)
        self.norm = nn.LayerNorm(config.width, _EPSILON)
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, real: Tensor, packing: Packing | None) -> Tensor:
        x = x + self.scale * self.dropout(self.first_feed_forward(x))
        x = x + self.dropout(self.attention(x, real))
        x = x + self.dropout(self.convolution(x, real, packing))
        return self.norm(x + self.scale * self.dropout(self.second_feed_forward(x)))


class TfasrEncoder(Encoder):
    takes_host_lengths = True

    def __init__(self, config: TfasrEncoderConfig, frontend: Frontend, dropout: float) -> None:
        super().__init__(config, frontend)
        self.width = config.width
        self.stride = config.subsampling_stride**2
        first, second = config.vgg_channels or (config.subsampling_channels,) * 2
        sizes = config.subsampling_kernel, config.subsampling_stride, bool(config.vgg_channels)
        self.stages: Any = nn.ModuleList([_Stage(1, first, *sizes), _Stage(first, second, *sizes)])
        bins = math.ceil(frontend.bins / self.stride)
        self.input = _glorot(nn.Linear(second * bins, config.width))
        self.dropout = Dropout(dropout)
        self.blocks = nn.ModuleList(_Block(config, dropout) for _ in range(config.blocks))

    def encode(self, normalized: Tensor, lengths: Tensor) -> Tensor:
        image = normalized[..., None].permute(0, 3, 1, 2)
        for stage in self.stages:
            image = stage(image, upload(lengths, image.device))
            lengths = (lengths + stage.stride - 1) // stage.stride
        x = self.dropout(self.input(image.permute(0, 2, 3, 1).flatten(2)))
        lengths = lengths.clamp_min(1)
        real = length_mask(upload(lengths, x.device), x.shape[1])
        packing = Packing(lengths.tolist(), x.device, x.shape[1]) if self.training else None
        for block in self.blocks:
            x = block(x, real, packing)
        return x
