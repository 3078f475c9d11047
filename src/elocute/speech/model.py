"""Samples -> features -> encoder frames: the start of every speech model."""

import contextlib
import copy
import math
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from elocute.data.audio.reading import non_silent_span
from elocute.data.loader.sampler import inference_batches
from elocute.nn.static_shapes import by_rows, needs_static_shapes
from elocute.runtime.devices import has_bfloat16, upload, without_cudnn_attention
from elocute.runtime.errors import ElocuteError
from elocute.speech.bandwidth import TrainingRates, warn_of_narrow_band
from elocute.speech.encoder import Encoder
from elocute.speech.frontend import Frontend

# The most in a batch for inference. A GPU's is for a large card, and `BatchLimit` cuts it to fit.
_BATCH_SECONDS = {"cpu": 100, "cuda": 1600}
_BATCH_WINDOWS = {"cpu": 8, "cuda": 64}
# Each step of a decoder reads all its weights, however few utterances share it.
_SEARCHED_TOGETHER = 16
_MOST_SEARCHED_SECONDS = 240
# The numbers that a block holds at once in inference, as a multiple of its input's.
_ACTIVATIONS = 32
_FEATURE_BYTES = 64  # for each sample: overlapping windows, and their complex spectra


@contextlib.contextmanager
def _on_gpu(dtype: torch.dtype) -> Iterator[None]:
    is_narrow = dtype != torch.float32
    autocast = torch.autocast("cuda", dtype) if is_narrow else contextlib.nullcontext()
    with without_cudnn_attention, autocast:
        yield


class SpeechModel(nn.Module):
    """A `frontend` and an `encoder`."""

    training_rates = TrainingRates()

    def __init__(self, frontend: Frontend, encoder: Encoder) -> None:
        super().__init__()
        self.frontend = frontend
        self.encoder = encoder
        self._dtype = torch.float32
        self._follows_device = False

    @property
    def sample_rate(self) -> int:
        """Of the audio that `forward` takes."""
        return self.frontend.sample_rate

    @property
    def frame_seconds(self) -> float:
        """The time from one encoder frame to the next."""
        return self.encoder.mean_stride * self.frontend.hop / self.sample_rate

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.encoder.normalizer.mean.device

    @property
    def feature_device(self) -> torch.device:
        # XLA would compile a filterbank anew for each length of audio.
        is_for_host = needs_static_shapes(self.device) and not list(self.frontend.parameters())
        return torch.device("cpu") if is_for_host else self.device

    def encoded_lengths(self, sample_counts: Tensor) -> Tensor:
        """How many encoder frames each utterance gives."""
        return self.encoder.output_lengths(self.frontend.frame_counts(sample_counts))

    def features(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Samples [B, N] -> features [B, frames, bins], and their lengths."""
        audio = audio if audio.shape[1] else audio.new_zeros(len(audio), 1)
        device = self.frontend.input_device(self.feature_device)
        lengths = lengths if self.frontend.takes_host_lengths else upload(lengths, device)
        features, counts = self.frontend(upload(audio, device), lengths)
        return upload(features, self.feature_device), upload(counts, self.feature_device)

    def encoder_lengths(self, frame_counts: Tensor, sample_counts: Tensor) -> Tensor:
        """`frame_counts`, on the device where the encoder wants them."""
        if self.encoder.takes_host_lengths and self.device.type == "cuda" and sample_counts.is_cpu:
            return self.frontend.frame_counts(sample_counts)
        return by_rows(frame_counts, self.device)

    def forward(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Samples [B, N] at `sample_rate` -> encoder frames [B, T, width], and their lengths."""
        with self.autocast():
            features, counts = self.features(audio, lengths)
            return self.encoder(features.to(self.device), self.encoder_lengths(counts, lengths))

    def at_latency(self, milliseconds: int | None) -> Self:
        """A view of the model, with the same weights, whose encoder has that latency."""
        encoder = self.encoder.at_latency(milliseconds) if milliseconds else self.encoder
        if encoder is self.encoder:
            return self
        view = copy.copy(self)
        view._modules = self._modules | {"encoder": encoder}
        return view

    def infer_in(self, dtype: torch.dtype) -> None:
        """Narrows the encoder's and the heads' matrices. Norms and features stay in float32."""
        self._dtype = dtype
        for name, module in self.named_modules():
            if isinstance(module, nn.Linear | nn.Embedding) and not name.startswith("frontend."):
                module.to(dtype)

    def infer_as_in_training(self) -> None:
        """In bfloat16 while it is on a GPU that has it. The weights stay in float32."""
        self._follows_device = True

    def autocast(self) -> contextlib.AbstractContextManager[object]:
        is_quick = self._follows_device and has_bfloat16(self.device)
        dtype = torch.bfloat16 if is_quick else self._dtype
        if self.device.type == "cuda":
            return _on_gpu(dtype)
        if dtype == torch.float32:
            return contextlib.nullcontext()
        return torch.autocast(self.device.type, dtype)

    def cached_layers(self) -> int:
        """How many keep keys and values during a search."""
        return 0

    def bytes_per_frame(self) -> int:
        """An estimate of what inference needs for each encoder frame of a batch."""
        # A cached layer has a key and a value for each frame, and as many again for its tokens.
        numbers = self.encoder.width * (_ACTIVATIONS + 4 * self.cached_layers())
        samples = self.encoder.stride * self.frontend.hop
        return numbers * self._dtype.itemsize + samples * _FEATURE_BYTES

    def inference_batches(
        self, seconds: np.ndarray, size: int | None = None, processes: int = 1
    ) -> list[np.ndarray]:
        """Indices, grouped by length. Several GPUs get smaller batches, if some would have none."""
        kind = "cuda" if self.device.type == "cuda" else "cpu"
        most_seconds: float = _BATCH_SECONDS[kind]
        most_windows = _BATCH_WINDOWS[kind]
        if kind == "cuda" and processes > 1:
            most_seconds = min(most_seconds, float(seconds.sum()) / processes)
            most_windows = min(most_windows, math.ceil(len(seconds) / processes))
        if kind == "cpu" and self.cached_layers() and len(seconds):
            wanted = _SEARCHED_TOGETHER * float(np.median(seconds))
            most_seconds = min(max(wanted, most_seconds), _MOST_SEARCHED_SECONDS)
        if self.frontend.is_padded:
            size = size or most_windows
        return inference_batches(seconds, size, most_seconds)

    def check_rates(self, rates: Iterable[int]) -> None:
        """Warns if audio at these sample rates is unlike all that it was trained on."""
        warn_of_narrow_band(self.training_rates, self.sample_rate, rates)

    def heard_part(self, samples: np.ndarray, name: str) -> slice:
        """The part of a clip that the model should be given. `name` is for the error."""
        if not np.isfinite(samples).all():
            raise ElocuteError(f"{name} holds samples that are not numbers; export it again")
        return non_silent_span(samples) if self.frontend.trims_silence else slice(0, None)
