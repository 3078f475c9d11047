"""What a speech encoder is, and the layers that most have."""

from typing import Annotated, ClassVar, Literal, NamedTuple, Self

import torch
from torch import Tensor, nn

from elocute.config.components import ENCODERS
from elocute.config.marks import FREE, Needs
from elocute.config.section import Component, Fraction
from elocute.nn.convolution import convolve
from elocute.nn.layers import length_mask
from elocute.runtime.devices import upload
from elocute.runtime.errors import ElocuteError
from elocute.speech.advice import Advice, Situation
from elocute.speech.frontend import Frontend

_MIN_DEVIATION = 1.0  # upsampled audio has bins that hold nothing but rounding noise


class Normalizer(nn.Module):
    """Brings features to zero mean and unit deviation, and their padding to zero."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, bins: int, mode: str) -> None:
        super().__init__()
        self.mode = mode
        self.register_buffer("mean", torch.zeros(bins))
        self.register_buffer("deviation", torch.ones(bins))

    def fit(self, utterances: list[Tensor]) -> None:
        """Takes the statistics from some utterances' features, each [T, F]."""
        frames = torch.cat([x - x.mean(0) if self.mode == "utterance" else x for x in utterances])
        frames = frames[frames.isfinite().all(1)]
        if len(frames) > 1 and self.mode != "none":
            self.mean.copy_(frames.mean(0))
            self.deviation.copy_(frames.std(0).clamp_min(_MIN_DEVIATION))

    def forward(self, features: Tensor, lengths: Tensor) -> Tensor:
        padding = ~length_mask(lengths, features.shape[1])[:, :, None]

        def utterance_mean(values: Tensor) -> Tensor:
            total = values.masked_fill(padding, 0).sum(1, keepdim=True)
            means = total / lengths.clamp_min(1)[:, None, None]
            return means.mean(2, keepdim=True) if self.mode == "utterance_all" else means

        if self.mode.startswith("utterance"):
            features = features - utterance_mean(features)
        if self.mode.startswith("utterance_"):
            features = features / (utterance_mean(features.square()) + 1e-10).sqrt()
        else:
            features = self.by_training_set(features)
        return features.masked_fill(padding, 0)

    def by_training_set(self, features: Tensor) -> Tensor:
        """For a stream, which has no statistics of its own yet."""
        return (features - self.mean) / self.deviation


def unfitted_statistics(bins: int) -> dict[str, Tensor]:
    """The tensors that every encoder has, for an imported one that does not use them."""
    return Normalizer(bins, "none").state_dict(prefix="encoder.normalizer.")


class EncoderConfig(Component):
    """The keys under `model.encoder`. Register a subclass to add an encoder.

    Unless a field is marked otherwise, a run cannot resume under a change to it.
    """

    registry = ENCODERS
    is_pretrained: ClassVar[bool] = False  # so that any recipe fine-tunes it as `finetune` does

    kind: str = "conformer"
    """Our Conformer, the MLPerf LSTM stack, TensorFlowASR's Conformer, NeMo's FastConformer,
    Nemotron's streaming one, or a pretrained one."""
    normalize: Literal["global", "utterance", "utterance_bins", "utterance_all", "none"] = "global"
    """By the training set's statistics; or by each utterance's mean, its mean and deviation in
    each bin, or those over all bins."""
    dropout: Annotated[Fraction | None, FREE, Needs("model.dropout")] = None
    """If null, `model.dropout`."""

    def build(self, frontend: Frontend, dropout: float) -> "Encoder":
        """An encoder of features with `frontend.bins` values to a frame."""
        raise NotImplementedError

    @property
    def suits_int8(self) -> bool:
        """Whether int8 makes it quicker at next to no cost in accuracy, and so is the default."""
        return False

    @property
    def suits_bfloat16(self) -> bool:
        """Whether it is wide enough to train more quickly so, on a CPU that has it."""
        return self.is_pretrained

    def advice(self, situation: Situation) -> Advice:
        """What `finetune` should choose for this kind, in place of its general choices."""
        return Advice()


class Chunking(NamedTuple):
    """A streaming encoder takes `window` feature frames at a time, and moves on by `shift`."""

    window: int
    shift: int
    lead: int = 0  # frames of zeros that go before a stream's first


class ConformerCaches(NamedTuple):
    """Says that a stream's state is laid out as sherpa-onnx has a Conformer's."""

    layers: int
    left_frames: int
    kernel_size: int


class Encoder(nn.Module):
    """A subclass sets `width` and `stride`, and defines `encode`.

    An utterance's frames should not depend on what is padded beside it. One that can stream also
    sets `chunking`, and defines `initial_state` and `step`.
    """

    width: int
    """Values in each of its frames."""
    stride: int = 1
    """Feature frames for each of its own."""
    chunking: Chunking | None = None
    """None if it cannot stream."""
    caches: ConformerCaches | None = None
    takes_host_lengths = False  # `encode` can use lengths that are on the host, beside a GPU

    def __init__(self, config: EncoderConfig, frontend: Frontend) -> None:
        super().__init__()
        self.normalizer = Normalizer(frontend.bins, config.normalize)

    def forward(
        self, features: Tensor, lengths: Tensor, masked: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """[B, T, F] -> [B, T / stride, width], and its lengths. SpecAugment hides `masked`."""
        device_lengths = upload(lengths, features.device)
        features = self.normalizer(features, device_lengths)
        if masked is not None:
            features = features.masked_fill(masked, 0)
        return self.encode(features, lengths), self.output_lengths(device_lengths)

    def encode(self, normalized: Tensor, lengths: Tensor) -> Tensor:
        """Features [B, T, F], which are zero past each length -> frames [B, T / stride, width]."""
        raise NotImplementedError

    def output_lengths(self, lengths: Tensor) -> Tensor:
        """How many frames `encode` makes of each length. By default, it is rounded up."""
        return (lengths + self.stride - 1) // self.stride

    @property
    def mean_stride(self) -> float:
        """For one whose frames are not all `stride` apart."""
        return self.stride

    def blocks_to_shard(self) -> list[nn.Module]:
        """The units of FSDP and of activation checkpointing: by default, those in `self.blocks`."""
        return list(getattr(self, "blocks", []))

    def advice(self, frontend: Frontend) -> Advice:
        """What `finetune` should choose so that its source's head finds these frames unchanged."""
        return Advice()

    @property
    def is_recurrent(self) -> bool:
        """Such an encoder is traced in another way for export."""
        return any(isinstance(module, nn.RNNBase) for module in self.modules())

    def at_latency(self, milliseconds: int) -> Self:
        """One that has the same weights, and takes its audio in chunks of that length."""
        raise ElocuteError("this model has no latencies to choose from; leave out latency_ms")

    def initial_state(self, batch: int) -> tuple[Tensor, ...]:
        """What `step` is given at the start of a stream."""
        raise NotImplementedError

    def step(self, normalized: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        """The frames of one window, or of a shorter last one, followed by the next state."""
        raise NotImplementedError


def branch_output(inputs: int, width: int, bias: bool = True) -> nn.Linear:
    """Starts at zero, so that each block starts as the identity.

    Otherwise attention's averages drown what tells one frame from the next, and on a small corpus
    the model can sit for thousands of steps without finding any alignment.
    """
    layer = nn.Linear(inputs, width, bias)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def feed_forward(width: int, inner_width: int, bias: bool = True) -> nn.Module:
    return nn.Sequential(
        nn.LayerNorm(width),
        nn.Linear(width, inner_width, bias),
        nn.SiLU(),
        branch_output(inner_width, width, bias),
    )


def over_time(convolution: nn.Conv2d, x: Tensor) -> Tensor:
    """As an image with channels last, [B, T, C] needs no copy in either direction."""
    return convolve(convolution, x[:, None].permute(0, 3, 1, 2)).permute(0, 2, 3, 1).squeeze(1)
