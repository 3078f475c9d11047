"""The source as a teacher: a frozen copy beside the tuned model, which is held to its outputs."""

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple, cast

import safetensors
import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from elocute.io.writing import atomic_write
from elocute.nn.frozen import FrozenModel
from elocute.nn.layers import length_mask
from elocute.nn.meta_device import build_without_weights
from elocute.runtime.devices import preserve_random_state, upload
from elocute.runtime.errors import ElocuteError
from elocute.speech.keep.config import FOLDER
from elocute.speech.model import SpeechModel
from elocute.store.tensor_files import safetensors_blocks

_TEMPERATURE = 2  # so that the tokens which it nearly wrote count too
_WEIGHT = 4  # since few utterances are rehearsed


class Response(NamedTuple):
    """What a model makes of some utterances."""

    frames: Tensor  # [B, T, width]
    logits: Sequence[Tensor]  # each utterance's [labels, V]

    def select(self, rows: Tensor) -> "Response":
        """`rows` are on the host."""
        frames = self.frames.index_select(0, upload(rows, self.frames.device))
        return Response(frames, [self.logits[row] for row in rows.tolist()])


def distillation_loss(student: Response, teacher: Response, lengths: Tensor) -> Tensor:
    """Summed over the frames, by their relative squared error, and over the tokens, by KL."""
    wanted = teacher.frames.float()
    is_real = length_mask(upload(lengths, wanted.device), wanted.shape[1])

    def energies(frames: Tensor) -> Tensor:
        return frames.where(is_real[:, :, None], 0).square().sum((1, 2))

    errors = energies(student.frames[:, : wanted.shape[1]] - wanted)
    of_frames = (is_real.sum(1) * errors / energies(wanted)).sum()
    found, taught = (
        (torch.cat(list(x.logits)) / _TEMPERATURE).log_softmax(1) for x in (student, teacher)
    )
    divergence = functional.kl_div(found, taught, reduction="sum", log_target=True)
    return _WEIGHT * (of_frames + _TEMPERATURE**2 * divergence)


class Teacher:
    """The run keeps its weights, so that resuming does not need the source."""

    def __init__(
        self, build: Callable[[], SpeechModel], folder: Path, device: torch.device
    ) -> None:
        """`build` makes a model of the tuned one's shape, and `folder` is the task's."""
        self._build = build
        self._path = folder / FOLDER / "teacher.safetensors"
        self._device = device

    def record(self, source: SpeechModel) -> None:
        """Its parameters go to half precision, in which Whisper is published."""
        halved = {
            name: x.detach().to("cpu", torch.float16) for name, x in source.named_parameters()
        }
        weights = {name: x.cpu().contiguous() for name, x in (source.state_dict() | halved).items()}
        with atomic_write(self._path) as file:
            file.writelines(safetensors_blocks(weights))

    @functools.cached_property
    def frozen(self) -> FrozenModel:
        """Loaded in the first step, in whose precision it then stays."""
        with preserve_random_state():
            model = cast(SpeechModel, build_without_weights(self._build, torch.device("cpu")))
        try:
            weights = safetensors.torch.load_file(self._path)
            model.load_state_dict({x: weights[x].float() for x in model.state_dict()}, assign=True)
        except (OSError, KeyError, safetensors.SafetensorError):
            raise ElocuteError(f"{self._path} is missing or damaged; restore it") from None
        if torch.is_autocast_enabled(self._device.type):
            model.infer_in(torch.get_autocast_dtype(self._device.type))
        frozen = FrozenModel(model, self._device)
        model.frontend.to(model.feature_device)
        return frozen
