"""Writes safetensors from the tensors' own memory, beside a step that is running.

The library's writer would copy every tensor, and hold Python's lock while it did.
"""

import hashlib
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import torch
from torch import Tensor

from elocute.io.writing import write_synced

Blocks = Iterable[bytes | memoryview]
_DTYPES = {
    torch.int64: "I64",
    torch.float64: "F64",
    torch.complex64: "C64",
    torch.float32: "F32",
    torch.int32: "I32",
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.int16: "I16",
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.int8: "I8",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}  # the widest first, which keeps every tensor aligned
_ALIGNMENT = 8
_LENGTH_BYTES = 8  # before the header


def safetensors_blocks(
    tensors: dict[str, Tensor], vector_bytes: int = 1
) -> Iterator[bytes | memoryview]:
    """The tensors are contiguous, and on the CPU. Those of whole vectors are aligned to one."""

    def rank(name: str) -> tuple[bool, int, str]:
        tensor = tensors[name]
        return tensor.nbytes % vector_bytes != 0, list(_DTYPES).index(tensor.dtype), name

    names = sorted(tensors, key=rank)
    header = {}
    offset = 0
    for name in names:
        tensor = tensors[name]
        span = [offset, offset := offset + tensor.nbytes]
        header[name] = {"dtype": _DTYPES[tensor.dtype], "shape": tensor.shape, "data_offsets": span}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-(_LENGTH_BYTES + len(text)) % max(_ALIGNMENT, vector_bytes))
    yield len(text).to_bytes(_LENGTH_BYTES, "little") + text
    for name in names:
        if tensors[name].numel():
            yield tensors[name].detach().flatten().view(torch.uint8).numpy().data


def checksum(blocks: Blocks) -> str:
    digest = hashlib.sha256()
    for block in blocks:
        digest.update(block)
    return digest.hexdigest()


def write_summed(path: Path, blocks: Blocks) -> tuple[str, int]:
    """Returns the file's checksum and its size."""
    blocks = list(blocks)
    write_synced(path, blocks)
    return checksum(blocks), sum(map(len, blocks))
