"""Kaldi's log-mel filterbank, batched, with the settings that sherpa-onnx uses by default."""

import torch
from torch import Tensor, nn

_PREEMPHASIS = 0.97
_LOW_HZ = 20
_HZ_BELOW_NYQUIST = 400


def _mel(hertz: Tensor) -> Tensor:
    return 1127 * torch.log1p(hertz / 700)


def _mel_filters(bins: int, fft_size: int, rate: int) -> Tensor:
    """[fft_size / 2 + 1, bins]: triangles that are straight on the mel scale."""
    band = torch.tensor([_LOW_HZ, rate / 2 - _HZ_BELOW_NYQUIST], dtype=torch.float64)
    low, high = _mel(band).tolist()
    edges = torch.linspace(low, high, bins + 2, dtype=torch.float64)
    mels = _mel(torch.fft.rfftfreq(fft_size, 1 / rate, dtype=torch.float64))
    return (1 - (mels[:, None] - edges[1:-1]).abs() / (edges[1] - edges[0])).clamp_min(0).float()


class Filterbank(nn.Module):
    """25 ms frames every 10 ms, from samples in [-1, 1], with mirrored edges and no dither."""

    window: Tensor
    filters: Tensor

    def __init__(self, sample_rate: int, mel_bins: int) -> None:
        super().__init__()
        self.sample_rate = sample_rate
        self.frame_size, self.hop = sample_rate * 25 // 1000, sample_rate // 100
        self.fft_size = 1 << (self.frame_size - 1).bit_length()
        povey = torch.hann_window(self.frame_size, periodic=False, dtype=torch.float64) ** 0.85
        filters = _mel_filters(mel_bins, self.fft_size, sample_rate)
        self.register_buffer("window", povey.float(), persistent=False)
        self.register_buffer("filters", filters, persistent=False)

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return (sample_counts + self.hop // 2) // self.hop

    def forward(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """[B, samples] -> [B, frames, bins], and each utterance's frames. Always in float32."""
        with torch.autocast(audio.device.type, enabled=False):
            frames = self._with_edges(audio.float(), lengths).unfold(1, self.frame_size, self.hop)
            padded = frames.new_zeros(*frames.shape[:2], self.fft_size)
            emphasised = padded[..., : self.frame_size]
            # The window's first value is 0, so the first sample needs no rule of its own.
            torch.add(
                frames[..., 1:], frames[..., :-1], alpha=-_PREEMPHASIS, out=emphasised[..., 1:]
            )
            emphasised.sub_(frames.mean(2, keepdim=True), alpha=1 - _PREEMPHASIS).mul_(self.window)
            spectrum = torch.fft.rfft(padded)
            power = spectrum.real.square().addcmul_(spectrum.imag, spectrum.imag)
            energies = (power @ self.filters).clamp_min_(torch.finfo(torch.float32).eps)
            return energies.log_(), self.frame_counts(lengths)

    def _with_edges(self, audio: Tensor, lengths: Tensor) -> Tensor:
        """Mirrors each utterance at its own two ends, so that its neighbours play no part."""
        before = self.frame_size // 2 - self.hop // 2
        frames = max((audio.shape[1] + self.hop // 2) // self.hop, 1)
        extended = nn.functional.pad(audio, (before, self.frame_size))
        reach = torch.arange(self.frame_size, device=audio.device)
        ends = lengths[:, None]
        outside = torch.cat([(reach[:before] - before).expand(len(audio), -1), ends + reach], 1)
        period = 2 * ends.clamp_min(1)
        mirrored = torch.minimum(outside % period, period - 1 - outside % period)
        extended.scatter_(1, outside + before, extended.gather(1, mirrored + before))
        return extended[:, : (frames - 1) * self.hop + self.frame_size]
