"""An encoder's frozen lower blocks, which run outside the training step, in reduced precision."""

import contextlib
import copy
import functools
import itertools
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.nn.int8 import Int8Linear, has_int8
from elocute.nn.layers import weights_digest
from elocute.nn.static_shapes import needs_static_shapes
from elocute.runtime.devices import has_bfloat16, without_cudnn_attention
from elocute.runtime.errors import ElocuteError
from elocute.speech.config import SpeechTaskConfig
from elocute.speech.model import SpeechModel
from elocute.speech.stacked import LARGE_WIDTH, StackedConfig, StackedEncoder
from elocute.task.training import Context


class FrozenBlocks:
    def __init__(self, encoder: StackedEncoder, depth: int) -> None:
        self.depth = depth
        self.blocks = list(encoder.blocks[:depth])
        self._encoder = encoder
        self._is_large = encoder.width >= LARGE_WIDTH
        self._modules = nn.ModuleList([encoder.normalizer, *encoder.stem(), *self.blocks])
        self._modules.requires_grad_(False)

    @staticmethod
    def of(config: SpeechTaskConfig, context: Context, model: SpeechModel) -> "FrozenBlocks | None":
        """Freezes them, if the config has any."""
        encoder = config.model.encoder
        if not (isinstance(encoder, StackedConfig) and encoder.frozen_blocks):
            return None
        features_learn = any(x.requires_grad for x in model.frontend.parameters())
        if context.is_sharded or needs_static_shapes(context.device) or features_learn:
            raise ElocuteError(
                "model.encoder.frozen_blocks does not work with a sharded model, a TPU or "
                "features that are trained; use train.freeze"
            )
        return FrozenBlocks(cast(StackedEncoder, model.encoder), encoder.frozen_blocks)

    def parameters(self) -> list[nn.Parameter]:
        return list(self._modules.parameters())

    def _layers(self) -> list[nn.Linear]:
        return [x for block in self.blocks for x in block.modules() if type(x) is nn.Linear]

    @torch.no_grad()
    def round_weights(self) -> None:
        """To float16, which is finer than what they run in, and halves what the run stores."""
        for layer in self._layers() if self._is_large else []:
            rounded = layer.weight.half()
            layer.weight.copy_(torch.where(rounded.isfinite(), rounded, layer.weight))

    @functools.cached_property
    def _dtype(self) -> torch.dtype:
        device = self._encoder.normalizer.mean.device
        if self._is_large and device.type == "cpu" and has_int8():
            return torch.int8
        return torch.bfloat16 if self._is_large and has_bfloat16(device) else torch.float32

    def identity(self) -> object:
        """Stands for all that `frames` depends on, but the encoder's config."""
        return weights_digest(self._modules), str(self._dtype)

    @functools.cached_property
    def _runner(self) -> StackedEncoder:
        """A copy in eval mode that shares the tensors. Made on first use, once they are loaded."""
        encoder = self._encoder
        tensors = itertools.chain(encoder.parameters(), encoder.buffers())
        replacements: dict[int, Any] = {id(x): x for x in tensors}
        replacements |= {id(x): nn.Identity() for x in encoder.blocks[self.depth :]}
        if self._dtype == torch.int8:
            replacements |= {id(x): Int8Linear.of(x.weight, x.bias) for x in self._layers()}
        return copy.deepcopy(encoder, replacements).eval()

    @torch.no_grad()
    def frames(self, features: Tensor, count: int) -> Tensor:
        """Of one utterance's first `count` features, so that no batch can change them."""
        features = functional.pad(features[:count], (0, 0, 0, 0 if count else 1))
        length = torch.full((1,), len(features), device=features.device)
        with contextlib.ExitStack() as stack:
            stack.enter_context(without_cudnn_attention)
            if self._dtype == torch.bfloat16:
                stack.enter_context(torch.autocast(features.device.type, torch.bfloat16))
            (normalized,) = self._runner.normalizer(features[None], length)
            return self._runner.lower(normalized, self.depth).float()
