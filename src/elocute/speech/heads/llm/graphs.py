"""A language model as an exported graph, which takes a whole prompt or one more token."""

from typing import Any

import torch
from torch import Tensor

from elocute.nn.gated_block import RepeatedKeys
from elocute.nn.kv_cache import Cache
from elocute.nn.packing import PaddedLayout
from elocute.speech.heads import graphs
from elocute.speech.heads.autoregressive.decoder import PromptFormat
from elocute.task.graph import Axes, Function, Graph

_BY_TOKEN: Axes = {1: "tokens"}


class _GivenCache(Cache):
    """Is given the earlier keys and values, and keeps the new ones apart for the caller."""

    def append(self, keys: Tensor, values: Tensor) -> None:
        self.new = keys, values
        self.keys = torch.cat([self.keys, keys], 1)
        self.values = torch.cat([self.values, values], 1)


def encoder_graph(model: Any) -> Graph:
    plain = graphs.encoder_graph(model, "encoder", graphs.per_frame("audio"), lambda _, x: x)

    def project(encode: Any, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        return encode.model.projector(*encode(features, lengths))

    return plain._replace(module=Function(plain.module, project))


def decoder_graph(model: Any, prompt_format: PromptFormat, placeholder: int) -> Graph:
    """For one utterance, as sherpa-onnx has it. Each `placeholder` takes the next frame of `audio`.

    The caller writes the new keys and values into its caches, at `positions`.
    """
    sizes = model.llm.sizes
    names = [f"{x}_{block}" for block in range(len(model.llm.blocks)) for x in ("keys", "values")]
    is_end = torch.arange(prompt_format.rows) == prompt_format.end
    ends = torch.tensor([prompt_format.end, *prompt_format.other_ends])

    def step(llm: Any, *inputs: Tensor) -> tuple[Tensor, ...]:
        tokens, audio, mask, positions, *stored = inputs
        caches = list(map(_GivenCache, stored[::2], stored[1::2]))
        is_audio = tokens == placeholder
        frame_numbers = is_audio.long().cumsum(1).clamp_max(audio.shape[1])
        tokens = torch.where(is_audio, -frame_numbers, tokens)
        is_filled = torch.arange(stored[0].shape[1]) < positions[:1]
        sees_new = (positions <= positions[:, None]) & (mask != 0)
        sees = torch.cat([is_filled.expand(sees_new.shape[0], -1), sees_new], 1)
        layout = RepeatedKeys(PaddedLayout(sees[None, None]))
        logits = llm.logits(llm(tokens, positions, layout, audio[0], caches))
        logits = torch.where(is_end, logits[..., ends].amax(2, keepdim=True), logits)
        return logits, *(x for cache in caches for x in cache.new)

    def sample(batch: int, length: int) -> tuple[Tensor, ...]:
        count = 2 * batch - 1
        tokens = torch.randint(prompt_format.written_rows, (1, count))
        tokens[:, 1:batch] = placeholder
        audio = torch.randn(1, length + 1, sizes.width)
        caches = (torch.randn(1, length + 9, sizes.key_heads, sizes.head_width) for _ in names)
        return tokens, audio, torch.ones_like(tokens), batch + torch.arange(count), *caches

    inputs: dict[str, Axes] = {
        "tokens": _BY_TOKEN,
        "audio": {1: "encoded"},
        "mask": _BY_TOKEN,
        "positions": {0: "tokens"},
    }
    inputs |= {name: {1: "capacity"} for name in names}
    outputs = {"logits": _BY_TOKEN} | {f"new_{name}": _BY_TOKEN for name in names}
    return Graph("decoder", Function(model.llm, step), inputs, outputs, sample)
