"""Turns a speech model's large layers into int8. Features, norms and convolutions stay float.

The layers use two of torch's kernels: oneDNN's for many rows, and one that keeps the inputs in
bfloat16 for a decoder's few. torch's fbgemm kernels are quicker for a few rows, but are deprecated,
and slow to load. Weights have 7 bits, since 8 overflow on AVX2.
"""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor, nn

from elocute.nn.int8 import ROWS_IN_A_PART, Int8Embedding, Int8Linear
from elocute.nn.layers import weights_digest
from elocute.nn.tied_embedding import TiedEmbedding
from elocute.speech.model import SpeechModel

_DIGEST = "float_digest"


def int8_layers(model: SpeechModel) -> Iterator[tuple[str, nn.Linear | TiedEmbedding]]:
    """The linear layers of its repeated blocks, and a decoder's output layer."""
    parts = [model.encoder, *getattr(model, "heads", {}).values()]
    in_blocks = {x for part in parts for block in part.blocks_to_shard() for x in block.modules()}
    for name, module in list(model.named_modules()):
        is_linear = type(module) is nn.Linear and not getattr(module, "is_bypassed", False)
        if (is_linear and module in in_blocks) or isinstance(module, TiedEmbedding):
            yield name, module


@torch.no_grad()
def quantize(model: SpeechModel) -> None:
    digest = torch.tensor(list(bytes.fromhex(weights_digest(model))), dtype=torch.uint8)
    for name, layer in int8_layers(model):
        if isinstance(layer, TiedEmbedding):
            model.set_submodule(name, Int8Embedding.of(layer))
        else:
            bias = None if layer.bias is None else layer.bias.clone()
            model.set_submodule(name, Int8Linear.of(layer.weight, bias))
    model.register_buffer(_DIGEST, digest)
    model.requires_grad_(False).eval()


def restore(model: SpeechModel, tensors: Mapping[str, Tensor]) -> None:
    """Makes a model that has no weights yet into the quantised one whose state this is."""

    def linear(name: str) -> Int8Linear:
        bias = tensors.get(f"{name}.bias")
        return Int8Linear(tensors[f"{name}.codes"], tensors[f"{name}.scales"], bias)

    for name, layer in int8_layers(model):
        if isinstance(layer, TiedEmbedding):
            count = math.ceil(layer.num_embeddings / ROWS_IN_A_PART)
            parts = (linear(f"{name}.parts.{index}") for index in range(count))
            model.set_submodule(name, Int8Embedding(tensors[f"{name}.weight"], parts))
        else:
            model.set_submodule(name, linear(name))
    model.register_buffer(_DIGEST, tensors[_DIGEST])
    model.load_state_dict(tensors, assign=True)
    model.requires_grad_(False).eval()


def is_quantized(model: nn.Module) -> bool:
    return hasattr(model, _DIGEST)


def float_digest(model: nn.Module) -> str:
    """The `weights_digest` that it has, or had before it was quantised."""
    if is_quantized(model):
        return bytes(getattr(model, _DIGEST).tolist()).hex()
    return weights_digest(model)
