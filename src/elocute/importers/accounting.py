"""Each tensor of a checkpoint is loaded, or is known to be needless. Otherwise it is refused."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor

from elocute.runtime.errors import ElocuteError

# Of compressed-tensors, bitsandbytes, GPTQ and the like; its older name; and MLX's.
_QUANTISED_KEYS = ("quantization_config", "compression_config", "quantization")
_SIZE_KEY = re.compile(
    r"d_model|dim|n_(layers|heads)|(hidden|intermediate|vocab)_size|num_mel_bins|"
    r"num_(hidden_layers|attention_heads)|(en|de)coder_(layers|attention_heads|ffn_dim)|"
    r"max_(target_positions|position_embeddings)"
)
_MOST_LAYERS = 1000  # so many would take for ever to build, before their tensors were missed
_UNQUANTISED = "give the model that it was made from, which `elocute export` can quantise"


def check_config(where: str, config: Mapping[str, Any]) -> None:
    """A Hugging Face model's `config.json`."""
    for key in _QUANTISED_KEYS:
        if config.get(key):
            raise ElocuteError(f"{where} is quantised (its config has {key}); {_UNQUANTISED}")
    encoder = config.get("encoder_config")
    sizes = {**config, **encoder} if isinstance(encoder, dict) else config
    for key, value in sizes.items():
        if type(value) is not int or not _SIZE_KEY.fullmatch(key):
            continue
        if value < 1 or (key.endswith("layers") and value > _MOST_LAYERS):
            raise ElocuteError(
                f"{where} has {key}: {value} in its config.json, which no model has; restore it"
            )


def check_unquantised(where: str, tensors: Mapping[str, Tensor]) -> None:
    """Numbers of one byte mean nothing without their scales."""
    for name, tensor in tensors.items():
        if tensor.element_size() == 1 and tensor.dtype != torch.bool:
            kind = str(tensor.dtype).removeprefix("torch.")
            raise ElocuteError(f"{where} is quantised ({name} is {kind}); {_UNQUANTISED}")


def refuse_strays(where: str, strays: list[str]) -> None:
    if strays:
        others = f" and {len(strays) - 1:,} more" if len(strays) > 1 else ""
        raise ElocuteError(
            f"{where} has the tensor {strays[0]}{others}, for which its config has no place. Give "
            "it the config that it was saved with; if it has that, it is of a variant that is not "
            "supported"
        )


def needless(where: str, stored: Iterable[str], used: Iterable[str], pattern: str) -> list[str]:
    """The names that are not used. Each must have a match of `pattern`."""
    known = set(used)
    unused = [name for name in stored if name not in known]
    refuse_strays(where, [name for name in unused if not re.search(pattern, name)])
    return unused
