"""Log-mel filterbanks, batched: Kaldi's, and those of the programs that elocute replaces."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.data import FeaturesConfig

_PREEMPHASIS = 0.97
_LOW_HZ = 20
_HZ_BELOW_NYQUIST = 400
_DITHER_PERIOD = 2**16
_CACHED_FRAMES = 512  # whose spectra stay in a CPU's cache


def _mel(hertz: Tensor) -> Tensor:
    return 1127 * torch.log1p(hertz / 700)


def _mel_filters(bins: int, fft_size: int, rate: int, band: tuple[float, float]) -> Tensor:
    """[fft_size / 2 + 1, bins]: triangles that are straight on the mel scale."""
    low, high = _mel(torch.tensor(band, dtype=torch.float64)).tolist()
    edges = torch.linspace(low, high, bins + 2, dtype=torch.float64)
    mels = _mel(torch.fft.rfftfreq(fft_size, 1 / rate, dtype=torch.float64))
    return (1 - (mels[:, None] - edges[1:-1]).abs() / (edges[1] - edges[0])).clamp_min(0).float()


def _slaney_filters(bins: int, fft_size: int, rate: int) -> Tensor:
    """Triangles of equal area, on a scale that is linear up to 1 kHz, which is 15 on it."""
    step = math.log(6.4) / 27
    top = 15 + math.log(rate / 2000) / step
    scale = torch.linspace(0, top, bins + 2, dtype=torch.float64)
    edges = torch.where(scale < 15, scale * 1000 / 15, 1000 * torch.exp((scale - 15) * step))
    hertz = torch.fft.rfftfreq(fft_size, 1 / rate, dtype=torch.float64)[:, None]
    rising = (hertz - edges[:-2]) / edges.diff()[:-1]
    falling = (edges[2:] - hertz) / edges.diff()[1:]
    return (rising.minimum(falling).clamp_min(0) * 2 / (edges[2:] - edges[:-2])).float()


class Frontend(nn.Module):
    """Samples [B, N] and their lengths -> features [B, frames, bins] and theirs."""

    sample_rate: int
    bins: int
    hop: int
    frame_size: int

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        raise NotImplementedError


class Filterbank(Frontend):
    """An utterance's features do not depend on its batch, and are always float32."""

    window: Tensor
    filters: Tensor
    basis: Tensor | None

    def __init__(self, config: FeaturesConfig) -> None:
        super().__init__()
        self.config = config
        self.sample_rate = config.sample_rate
        self.bins = config.mel_bins
        own_sizes = config.kind == "kaldi"
        self.frame_size = int(config.sample_rate * (25 if own_sizes else config.window_ms) / 1000)
        self.hop = int(config.sample_rate * (10 if own_sizes else config.hop_ms) / 1000)
        self.fft_size = 1 << (self.frame_size - 1).bit_length()
        if config.fft_size and not own_sizes:
            self.fft_size = config.fft_size
        self.register_buffer("basis", None, persistent=False)

    def use_plain_operations(self) -> None:
        """For runtimes with no FFT and no scatter: all before the square is one matrix."""
        spectra = torch.fft.rfft(self._windowed(torch.eye(self.frame_size)), self.fft_size)
        self.basis = torch.cat([spectra.real, spectra.imag], 1)

    def _windowed(self, frames: Tensor) -> Tensor:
        return frames * self.window

    def _fft_energies(self, frames: Tensor) -> Tensor:
        spectrum = torch.fft.rfft(self._windowed(frames), self.fft_size)
        return spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag) @ self.filters

    def _energies(self, frames: Tensor) -> Tensor:
        if self.basis is None:
            rows = max(_CACHED_FRAMES // frames.shape[1], 1) if frames.is_cpu else len(frames)
            return torch.cat([self._fft_energies(part) for part in frames.split(rows)])
        squares = (frames @ self.basis).square()
        half = len(self.filters)
        return (squares[..., :half] + squares[..., half:]) @ self.filters

    def _hold(self, **tensors: Tensor) -> None:
        for name, tensor in tensors.items():
            self.register_buffer(name, tensor.float(), persistent=False)

    def forward(self, audio: Tensor, lengths: Tensor, first: int = 0) -> tuple[Tensor, Tensor]:
        """`first` is the place of the first sample, in a stream."""
        with torch.autocast(audio.device.type, enabled=False):
            return self._features(audio.float(), lengths, first), self.frame_counts(lengths)

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        raise NotImplementedError

    def _mirrored_frames(self, audio: Tensor, lengths: Tensor, before: int, repeat: bool) -> Tensor:
        """Mirrors each utterance at its own two ends, with or without repeating the end sample."""
        frames = (audio.shape[1] + (self.hop // 2 if repeat else self.hop)) // self.hop
        if self.basis is not None:
            return self._gathered_frames(audio, lengths, frames, before, repeat)
        extended = functional.pad(audio, (before, self.frame_size))
        reach = torch.arange(self.frame_size, device=audio.device)
        ends = lengths[:, None]
        outside = torch.cat([(reach[:before] - before).expand(len(audio), -1), ends + reach], 1)
        period = 2 * (ends - int(not repeat)).clamp_min(1)
        mirrored = torch.minimum(outside % period, period - int(repeat) - outside % period)
        extended.scatter_(1, outside + before, extended.gather(1, mirrored + before))
        return extended.unfold(1, self.frame_size, self.hop)[:, : max(frames, 1)]

    def _gathered_frames(
        self, audio: Tensor, lengths: Tensor, frames: int, before: int, repeat: bool
    ) -> Tensor:
        """Mirrors once only, which is enough for anything longer than a frame."""
        starts = torch.arange(frames, dtype=lengths.dtype) * self.hop - before
        places = (starts[:, None] + torch.arange(self.frame_size, dtype=lengths.dtype)).reshape(
            1, -1
        )
        places = places.maximum(-places - int(repeat))
        places = places.minimum(2 * lengths[:, None] - 2 + int(repeat) - places).clamp_min(0)
        return audio.gather(1, places.long()).reshape(audio.shape[0], -1, self.frame_size)


class KaldiFilterbank(Filterbank):
    """With sherpa-onnx's defaults: 25 ms frames every 10 ms, mirrored edges and no dither."""

    def __init__(self, config: FeaturesConfig) -> None:
        super().__init__(config)
        band = _LOW_HZ, self.sample_rate / 2 - _HZ_BELOW_NYQUIST
        self._hold(
            window=torch.hann_window(self.frame_size, periodic=False, dtype=torch.float64) ** 0.85,
            filters=_mel_filters(self.bins, self.fft_size, self.sample_rate, band),
        )

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return (sample_counts + self.hop // 2) // self.hop

    def _windowed(self, frames: Tensor) -> Tensor:
        padded = frames.new_zeros(*frames.shape[:-1], self.fft_size)
        emphasised = padded[..., : self.frame_size]
        # The window's first value is 0, so the first sample needs no rule of its own.
        torch.add(frames[..., 1:], frames[..., :-1], alpha=-_PREEMPHASIS, out=emphasised[..., 1:])
        emphasised.sub_(frames.mean(-1, keepdim=True), alpha=1 - _PREEMPHASIS).mul_(self.window)
        return padded

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        before = self.frame_size // 2 - self.hop // 2
        energies = self._energies(self._mirrored_frames(audio, lengths, before, repeat=True))
        return energies.clamp_min_(torch.finfo(torch.float32).eps).log_()


class MlperfFilterbank(Filterbank):
    """DALI's: centred frames and Slaney's filters. The dither is the same noise each time."""

    noise: Tensor

    def __init__(self, config: FeaturesConfig) -> None:
        super().__init__(config)
        phases = (torch.arange(self.frame_size, dtype=torch.float64) + 0.5) / self.frame_size
        noise = torch.randn(_DITHER_PERIOD, generator=torch.Generator().manual_seed(0))
        self._hold(
            window=torch.sin(math.pi * phases) ** 2,
            filters=_slaney_filters(self.bins, self.fft_size, self.sample_rate),
            noise=config.dither * noise,
        )

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return (sample_counts // self.hop + 1) * (sample_counts > 0)

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        places = torch.arange(first, first + audio.shape[1], device=audio.device)
        audio = audio + self.noise[places % _DITHER_PERIOD]
        audio = audio - self.config.preemphasis * torch.cat([audio[:, :1], audio[:, :-1]], 1)
        frames = self._mirrored_frames(audio, lengths, self.frame_size // 2, repeat=False)
        return self._energies(frames).clamp_min_(1e-20).log_()


class TfasrFilterbank(Filterbank):
    """Whole frames only, in decibels, down to 80 below the utterance's loudest."""

    cosines: Tensor

    def __init__(self, config: FeaturesConfig) -> None:
        super().__init__(config)
        filters = _mel_filters(
            self.bins, self.fft_size, self.sample_rate, (0, self.sample_rate / 2)
        )
        order = torch.arange(self.bins, dtype=torch.float64)
        cosines = torch.cos(math.pi * (order[:, None] + 0.5) * order / self.bins)
        self._hold(
            window=torch.hann_window(self.frame_size, dtype=torch.float64),
            filters=torch.eye(len(filters)) if config.spectrum == "spectrogram" else filters,
            cosines=cosines * math.sqrt(2 / self.bins),
        )

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return ((sample_counts - self.frame_size) // self.hop + 1).clamp_min(0)

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        if self.basis is None:
            audio = functional.pad(audio, (0, max(self.frame_size - audio.shape[1], 0)))
        audio = audio * (torch.arange(audio.shape[1], device=audio.device) < lengths[:, None])
        if self.config.normalize_peak:
            audio = audio / (audio.abs().amax(1, keepdim=True) + 1e-9)
        audio = audio - self.config.preemphasis * functional.pad(audio[:, :-1], (1, 0))
        if self.basis is None:
            frames = audio.unfold(1, self.frame_size, self.hop)
        else:
            count = (audio.shape[1] - self.frame_size) // self.hop + 1
            frames = self._gathered_frames(audio, lengths, count, 0, repeat=True)
        decibels = 10 * self._energies(frames).clamp_min_(1e-10).log10_()
        places = torch.arange(frames.shape[1], device=audio.device)
        padding = (places >= self.frame_counts(lengths)[:, None])[..., None]
        decibels = decibels.maximum(decibels.masked_fill(padding, -100).amax((1, 2), True) - 80)
        return (
            decibels @ self.cosines
            if self.config.spectrum == "mfcc"
            else decibels[..., : self.bins]
        )


FILTERBANKS: dict[str, type[Filterbank]] = {
    "kaldi": KaldiFilterbank,
    "mlperf": MlperfFilterbank,
    "tfasr": TfasrFilterbank,
}
