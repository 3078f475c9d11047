"""A Whisper of any size with random weights, in Hugging Face's layout. It needs no network."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import tokenizers
import torch

_LANGUAGES = ("en", "fr", "sw")
_SPECIALS = (
    *("endoftext", "startoftranscript", *_LANGUAGES, "translate", "transcribe"),
    *("startoflm", "startofprev", "nospeech", "notimestamps"),
)
_TIMESTAMPS = [f"{tick / 50:.2f}" for tick in range(1501)]
_POSITIONS = 448
Shapes = Iterator[tuple[str, tuple[int, ...]]]


class Sizes(NamedTuple):
    width: int
    blocks: int
    heads: int
    mel_bins: int
    vocabulary: int


LARGE_V3 = Sizes(1280, 32, 20, 128, 51_866)
SMALL = Sizes(768, 12, 12, 80, 51_865)
SMALLEST = Sizes(32, 2, 2, 80, 2_000)


def _tokenizer(size: int) -> tokenizers.Tokenizer:
    """Of bytes, and of as many pairs of them as make up the size."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    count = size - len(alphabet) - len(_SPECIALS) - len(_TIMESTAMPS)
    merges = list(itertools.islice(itertools.product(alphabet, repeat=2), count))
    vocabulary = {piece: id_ for id_, piece in enumerate([*alphabet, *map("".join, merges)])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(vocabulary, merges))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens([f"<|{name}|>" for name in _SPECIALS])
    tokenizer.add_tokens([f"<|{name}|>" for name in _TIMESTAMPS])
    return tokenizer


def _layer(name: str, *shape: int) -> Shapes:
    yield f"{name}.weight", shape
    if not name.endswith("k_proj"):
        yield f"{name}.bias", shape[:1]


def shapes(sizes: Sizes) -> Shapes:
    width = sizes.width
    yield from _layer("encoder.conv1", width, sizes.mel_bins, 3)
    yield from _layer("encoder.conv2", width, width, 3)
    yield "encoder.embed_positions.weight", (1500, width)
    yield "decoder.embed_positions.weight", (_POSITIONS, width)
    yield "decoder.embed_tokens.weight", (sizes.vocabulary, width)
    for part, attentions in (("encoder", ["self"]), ("decoder", ["self", "encoder"])):
        yield from _layer(f"{part}.layer_norm", width)
        for block in (f"{part}.layers.{index}" for index in range(sizes.blocks)):
            for attention in attentions:
                yield from _layer(f"{block}.{attention}_attn_layer_norm", width)
                for use in ("q", "k", "v", "out"):
                    yield from _layer(f"{block}.{attention}_attn.{use}_proj", width, width)
            yield from _layer(f"{block}.final_layer_norm", width)
            yield from _layer(f"{block}.fc1", 4 * width, width)
            yield from _layer(f"{block}.fc2", width, 4 * width)


def write_whisper(folder: Path, sizes: Sizes, device: str = "cpu") -> Path:
    """The weights are drawn on `device`, since a GPU is much quicker at it."""
    folder.mkdir(parents=True, exist_ok=True)
    generator = torch.Generator(device).manual_seed(0)
    tensors = {}
    for name, shape in shapes(sizes):
        mean = 1.0 if name.endswith("layer_norm.weight") else 0.0
        drawn = torch.normal(mean, 0.02, shape, generator=generator, device=device)
        tensors[f"model.{name}"] = drawn.half().cpu()
    safetensors.torch.save_file(tensors, folder / "model.safetensors")
    tokenizer = _tokenizer(sizes.vocabulary)
    tokenizer.save(str(folder / "tokenizer.json"))
    end = tokenizer.token_to_id("<|endoftext|>")
    config = {
        **{f"{use}_token_id": end for use in ("bos", "eos", "pad")},
        "decoder_start_token_id": tokenizer.token_to_id("<|startoftranscript|>"),
        "model_type": "whisper",
        "d_model": sizes.width,
        "num_mel_bins": sizes.mel_bins,
        "vocab_size": sizes.vocabulary,
        "max_target_positions": _POSITIONS,
    }
    for part in ("encoder", "decoder"):
        config[f"{part}_layers"] = sizes.blocks
        config[f"{part}_attention_heads"] = sizes.heads
        config[f"{part}_ffn_dim"] = 4 * sizes.width
    (folder / "config.json").write_text(json.dumps(config))
    # Like a published model, it takes word times from a few heads only.
    heads = [[sizes.blocks - 1, head] for head in range(sizes.heads // 2)]
    generation = {"is_multilingual": True, "alignment_heads": heads}
    generation |= {"suppress_tokens": [], "begin_suppress_tokens": [end]}
    (folder / "generation_config.json").write_text(json.dumps(generation))
    return folder
