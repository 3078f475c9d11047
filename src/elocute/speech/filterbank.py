"""What the log-mel filterbanks have in common."""

import copy
import math
from typing import Annotated, Any, Self

import torch
from pydantic import Field, model_validator
from torch import Tensor
from torch.nn import functional

from elocute.config.marks import FREE
from elocute.config.section import Fraction, Size
from elocute.nn.layers import length_mask
from elocute.speech.frontend import FeaturesConfig, FeatureStream, Frontend

_CACHED_FRAMES = 512  # frames transformed at a time, so that their spectra fit a CPU's cache


class FilterbankConfig(FeaturesConfig):
    mel_bins: Annotated[int, Field(ge=7, le=256)] = 80
    """Bins of the filterbank."""
    on_cpu: Annotated[bool, FREE] = False
    """Compute the filterbank on the CPU, even beside a GPU."""


class FramedFilterbankConfig(FilterbankConfig):
    """Of a filterbank whose frames can be chosen."""

    window_ms: Annotated[float, Field(ge=1, le=1000)] = 25
    """A frame's length."""
    hop_ms: Annotated[float, Field(ge=1, le=1000)] = 10
    """The distance between frames."""
    fft_size: Size | None = None
    """If null, the least power of two that holds a frame."""
    preemphasis: Fraction = 0.97
    """How much of the previous sample is subtracted from each."""

    @model_validator(mode="after")
    def _frame_fits(self) -> Self:
        if self.fft_size and self.fft_size < int(self.sample_rate * self.window_ms / 1000):
            raise ValueError(f"fft_size ({self.fft_size}) is less than a frame; raise it")
        return self


def _mel(hertz: Tensor) -> Tensor:
    return 1127 * torch.log1p(hertz / 700)


def mel_filters(bins: int, fft_size: int, rate: int, band: tuple[float, float]) -> Tensor:
    """[fft_size / 2 + 1, bins]: triangles that are straight on the mel scale."""
    low, high = _mel(torch.tensor(band, dtype=torch.float64)).tolist()
    edges = torch.linspace(low, high, bins + 2, dtype=torch.float64)
    mels = _mel(torch.fft.rfftfreq(fft_size, 1 / rate, dtype=torch.float64))
    return (1 - (mels[:, None] - edges[1:-1]).abs() / (edges[1] - edges[0])).clamp_min(0).float()


def slaney_filters(bins: int, fft_size: int, rate: int, top_hertz: float | None = None) -> Tensor:
    """Triangles of equal area, on a scale that is linear up to 1 kHz, which is 15 on it."""
    step = math.log(6.4) / 27
    top = 15 + math.log((top_hertz or rate / 2) / 1000) / step
    scale = torch.linspace(0, top, bins + 2, dtype=torch.float64)
    edges = torch.where(scale < 15, scale * 1000 / 15, 1000 * torch.exp((scale - 15) * step))
    return (_triangles(edges, fft_size, rate) * 2 / (edges[2:] - edges[:-2])).float()


def htk_filters(bins: int, fft_size: int, rate: int) -> Tensor:
    """Triangles of equal height, that are straight in hertz."""
    top = _mel(torch.tensor(rate / 2, dtype=torch.float64)).item()
    edges = 700 * torch.expm1(torch.linspace(0, top, bins + 2, dtype=torch.float64) / 1127)
    return _triangles(edges, fft_size, rate).float()


def _triangles(edges: Tensor, fft_size: int, rate: int) -> Tensor:
    hertz = torch.fft.rfftfreq(fft_size, 1 / rate, dtype=torch.float64)[:, None]
    rising = (hertz - edges[:-2]) / edges.diff()[:-1]
    falling = (edges[2:] - hertz) / edges.diff()[1:]
    return rising.minimum(falling).clamp_min(0)


class Filterbank(Frontend):
    """An utterance's features do not depend on its batch, and are always float32."""

    can_stream = True
    window: Tensor
    filters: Tensor
    basis: Tensor | None  # for export: the window and the FFT as one matrix

    def __init__(
        self, config: FilterbankConfig, window_ms: float, hop_ms: float, fft_size: int | None = None
    ) -> None:
        super().__init__(config)
        self.bins = config.mel_bins
        self.frame_size = int(config.sample_rate * window_ms / 1000)
        self.hop = int(config.sample_rate * hop_ms / 1000)
        self.fft_size = fft_size or 1 << (self.frame_size - 1).bit_length()
        self._stays_on_cpu = config.on_cpu
        self.register_buffer("basis", None, persistent=False)

    def _apply(self, *arguments: Any, **options: Any) -> Self:
        """How torch moves a module to another device."""
        return self if self._stays_on_cpu else super()._apply(*arguments, **options)

    def input_device(self, model_device: torch.device) -> torch.device:
        return self.window.device

    def for_export(self) -> Self:
        """For runtimes with no FFT and no scatter."""
        plain = copy.deepcopy(self)
        spectra = torch.fft.rfft(self._windowed(torch.eye(self.frame_size)), self.fft_size)
        plain.basis = torch.cat([spectra.real, spectra.imag], 1).float()
        return plain

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        """By default a frame is centred on the first sample, and on every `hop`-th after it."""
        return torch.where(sample_counts > 0, sample_counts // self.hop + 1, 0)

    def stream(self) -> FeatureStream | None:
        return _Stream(self) if self.can_stream else None

    def _windowed(self, frames: Tensor) -> Tensor:
        return frames * self.window

    def _fft_energies(self, frames: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(self._windowed(frames), self.fft_size)
        powers = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
        return powers.float() @ self.filters

    def _energies(self, frames: Tensor) -> Tensor:
        if self.basis is None:
            rows = max(_CACHED_FRAMES // frames.shape[1], 1) if frames.is_cpu else len(frames)
            return torch.cat([self._fft_energies(part) for part in frames.split(rows)])
        squares = (frames @ self.basis).square()
        half = len(self.filters)
        return (squares[..., :half] + squares[..., half:]) @ self.filters

    def _decibels(self, frames: Tensor, lengths: Tensor, depth: float) -> Tensor:
        """Down to `depth` below each utterance's loudest."""
        decibels = 10 * self._energies(frames).clamp_min_(1e-10).log10_()
        padding = ~length_mask(self.frame_counts(lengths), frames.shape[1])[..., None]
        return decibels.maximum(decibels.masked_fill(padding, -100).amax((1, 2), True) - depth)

    def _centred(self, levels: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Less each bin's mean over the utterance, with zeros for padding; and their variances."""
        counts = self.frame_counts(lengths)
        is_real, counts = length_mask(counts, levels.shape[1])[..., None], counts[:, None, None]
        levels = levels - levels[:, 0, None]  # so that a bin that never changes comes out as just 0
        levels = (levels - (levels * is_real).sum(1, True) / counts.clamp_min(1)) * is_real
        return levels, levels.square().sum(1, True) / (counts - 1).clamp_min(1)

    def _register(self, **tensors: Tensor) -> None:
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.float(), persistent=False)

    def forward(self, audio: Tensor, lengths: Tensor, first: int = 0) -> tuple[Tensor, Tensor]:
        """`first` is the index of the first sample, in a stream."""
        with torch.autocast(audio.device.type, enabled=False):
            return self._features(audio.float(), lengths, first), self.frame_counts(lengths)

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        raise NotImplementedError

    def _leading_frames(self, padded: Tensor, lengths: Tensor, count: int) -> Tensor:
        """The first `count`, of samples that are padded far enough to hold them."""
        if self.basis is None:
            return padded.unfold(1, self.frame_size, self.hop)[:, : max(count, 1)]
        whole = torch.full_like(lengths, padded.shape[1])
        return self._gathered_frames(padded, whole, count, 0, repeat=True)

    def _mirrored_frames(self, audio: Tensor, lengths: Tensor, before: int, repeat: bool) -> Tensor:
        """Mirrors each utterance at its own two ends, with or without repeating the end sample."""
        frames = (audio.shape[1] + (self.hop // 2 if repeat else self.hop)) // self.hop
        if self.basis is not None:
            return self._gathered_frames(audio, lengths, frames, before, repeat)
        extended = functional.pad(audio, (before, self.frame_size))
        reach = torch.arange(self.frame_size, device=audio.device)
        ends = lengths[:, None]
        outside = torch.cat([(reach[:before] - before).expand(len(audio), -1), ends + reach], 1)
        shift = 1 if repeat else 0
        period = 2 * (ends - 1 + shift).clamp_min(1)
        mirrored = torch.minimum(outside % period, period - shift - outside % period)
        extended.scatter_(1, outside + before, extended.gather(1, mirrored + before))
        return extended.unfold(1, self.frame_size, self.hop)[:, : max(frames, 1)]

    def _gathered_frames(
        self, audio: Tensor, lengths: Tensor, frames: int, before: int, repeat: bool
    ) -> Tensor:
        """Mirrors once only, which is enough for anything longer than a frame."""
        starts = torch.arange(frames, dtype=lengths.dtype) * self.hop - before
        offsets = torch.arange(self.frame_size, dtype=lengths.dtype)
        indices = (starts[:, None] + offsets).reshape(1, -1)
        shift = 1 if repeat else 0
        indices = indices.maximum(-indices - shift)
        indices = indices.minimum(2 * lengths[:, None] - 2 + shift - indices).clamp_min(0)
        return audio.gather(1, indices.long()).reshape(audio.shape[0], -1, self.frame_size)


class _Stream:
    """Gives the whole file's frames, by computing a few more at each end and dropping them."""

    def __init__(self, filterbank: Filterbank) -> None:
        self._filterbank = filterbank
        self._hop = filterbank.hop
        self._margin = filterbank.frame_size // filterbank.hop + 1
        self._held = filterbank.window.new_zeros(0)
        self._first_frame = 0
        self._frames_done = 0

    def accept(self, samples: Tensor, is_last: bool) -> Tensor:
        self._held = torch.cat([self._held, samples.to(self._held)])
        if len(self._held) < (1 if is_last else 2 * self._margin * self._hop):
            return self._held.new_zeros(0, self._filterbank.bins)
        length = torch.tensor([len(self._held)], device=self._held.device)
        features, count = self._filterbank(self._held[None], length, self._first_frame * self._hop)
        end = int(count) - (0 if is_last else self._margin)
        ready = features[0, self._frames_done - self._first_frame : end]
        self._frames_done += len(ready)
        passed = max(self._frames_done - self._margin - self._first_frame, 0)
        self._held = self._held[passed * self._hop :]
        self._first_frame += passed
        return ready
