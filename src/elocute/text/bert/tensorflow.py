"""TensorFlow's checkpoints, read without TensorFlow. Every checksum is checked."""

import functools
import re
import struct
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from elocute.data.formats.protobuf import read_varint, repeated, single
from elocute.data.formats.tfrecord import masked_crc
from elocute.importers.base import Importer, ModelPath
from elocute.importers.source import Source
from elocute.io.text import read_text
from elocute.runtime.errors import ElocuteError
from elocute.text.bert.importer import LazyTensors, from_bert
from elocute.text.bert.names import TF

_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER = 48
_DTYPES = {1: torch.float32, 2: torch.float64, 3: torch.int32, 9: torch.int64}
_DTYPES |= {14: torch.bfloat16, 19: torch.float16}


def checkpoint_prefix(path: Path) -> Path | None:
    """From the prefix itself, one of its files, or its folder."""
    if not path.is_dir():
        prefix = path.with_name(re.sub(r"\.(index|meta|data-\d+-of-\d+)$", "", path.name))
        return prefix if Path(f"{prefix}.index").is_file() else None
    listing = read_text(path / "checkpoint") if (path / "checkpoint").is_file() else ""
    named = re.findall(r'^model_checkpoint_path: "(?:.*/)?(.+)"', listing, re.MULTILINE)
    listed = [path / f"{name}.index" for name in named]
    indexes = [file for file in listed if file.is_file()] or list(path.glob("*.index"))
    if len(indexes) > 1:
        raise ElocuteError(
            f"{path} holds several checkpoints; name one, as {indexes[0].with_suffix('')}"
        )
    return indexes[0].with_suffix("") if indexes else None


def unsnappy(data: bytes) -> bytes:
    size, at = read_varint(data, 0)
    out = bytearray()
    while at < len(data):
        kind = data[at] & 3
        length = data[at] >> 2
        extra = (max(length - 59, 0), 1, 2, 4)[kind]
        operand = int.from_bytes(data[at + 1 : at + 1 + extra], "little")
        at += 1 + extra
        if kind == 0:
            length = (operand if extra else length) + 1
            out += data[at : at + length]
            at += length
            continue
        if kind == 1:
            back = length >> 3 << 8 | operand
            length = 4 + length % 8
        else:
            back = operand
            length += 1
        if not 0 < back <= len(out):
            raise ValueError("a copy reaches outside the block")
        out += (out[len(out) - back :][:length] * length)[:length]  # it may overlap itself
    if len(out) != size:
        raise ValueError("a block is not as long as it says")
    return bytes(out)


def _block(table: bytes, handle: bytes) -> Iterator[tuple[bytes, bytes]]:
    start, at = read_varint(handle, 0)
    end = start + read_varint(handle, at)[0]
    if table[end + 1 : end + 5] != struct.pack("<I", masked_crc(table[start : end + 1])):
        raise ValueError("a block does not match its checksum")
    data = unsnappy(table[start:end]) if table[end] else table[start:end]
    key = b""
    at = 0
    end = len(data) - 4 - 4 * int.from_bytes(data[-4:], "little")
    while at < end:
        shared, at = read_varint(data, at)
        fresh, at = read_varint(data, at)
        size, at = read_varint(data, at)
        key = key[:shared] + data[at : at + fresh]
        yield key, data[at + fresh : at + fresh + size]
        at += fresh + size


class Bundle(LazyTensors):
    """The tensors of a checkpoint, given the prefix of its files."""

    def __init__(self, prefix: Path) -> None:
        self._prefix = prefix
        table = Path(f"{prefix}.index").read_bytes()
        try:
            if len(table) < _FOOTER or not table.endswith(_MAGIC):
                raise ValueError("it lacks the table's ending")
            footer = table[-_FOOTER:]
            _, at = read_varint(footer, 0)  # past the metaindex's offset and size
            _, at = read_varint(footer, at)
            index = footer[at:]
            pairs = (pair for _, handle in _block(table, index) for pair in _block(table, handle))
            entries = {key.decode(errors="replace"): value for key, value in pairs}
            header = entries.pop("")
            self._shards = single(header, 1, 1)
            if single(header, 2, 0):
                raise ValueError("it is big-endian")
        except (ValueError, KeyError, IndexError) as error:
            raise ElocuteError(f"{prefix}.index is damaged ({error}); copy it again") from None
        super().__init__({x: functools.partial(self._read, x, entries[x]) for x in entries})

    def __getitem__(self, name: str) -> Tensor:
        try:
            return super().__getitem__(name)
        except (ValueError, TypeError, RuntimeError, OverflowError, MemoryError):
            raise ElocuteError(
                f"{self._prefix}.index is damaged at {name}; copy it again"
            ) from None

    def _read(self, name: str, entry: bytes) -> Tensor:
        if repeated(entry, 7) or single(entry, 1, 0) not in _DTYPES:
            raise ElocuteError(f"{self._prefix}: {name} is partitioned, or is not numbers")
        shard, offset, size = (single(entry, number, 0) for number in (3, 4, 5))
        path = Path(f"{self._prefix}.data-{shard:05d}-of-{self._shards:05d}")
        with path.open("rb") as file:
            file.seek(min(offset, path.stat().st_size))
            data = file.read(min(size, path.stat().st_size))
        if struct.pack("<I", masked_crc(data)) != single(entry, 6):
            raise ElocuteError(f"{path} is damaged or cut short at {name}; copy it again")
        shape = [single(dimension, 1, 0) for dimension in repeated(single(entry, 2), 2)]
        return torch.frombuffer(bytearray(data), dtype=_DTYPES[single(entry, 1)]).reshape(shape)


class TensorFlowImporter(Importer):
    """Google's BERT, as TensorFlow 1 saves it."""

    def recognizes(self, model: ModelPath) -> bool:
        return not model.model_type and checkpoint_prefix(model.path) is not None

    def read(self, model: ModelPath) -> Source:
        prefix = checkpoint_prefix(model.path) or model.path
        return from_bert(str(prefix), TF, Bundle(prefix), prefix.parent)
