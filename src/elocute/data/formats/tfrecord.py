"""TFRecord files and the `Example` messages in them, without TensorFlow."""

import contextlib
import itertools
import re
import struct
import zlib
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c

from elocute.data.formats.protobuf import delimited, fields, read_varint, repeated, single
from elocute.io.inflating import open_inflated
from elocute.io.writing import atomic_write
from elocute.runtime.errors import ElocuteError

MAX_RECORD_BYTES = 2**30
_HEAD = struct.Struct("<QI")


class Record(NamedTuple):
    origin: str
    is_compressed: bool  # its file
    start: int  # of `data`, once the file is unpacked
    data: bytes


def masked_crc(data: bytes) -> int:
    crc = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


def _is_head(head: bytes) -> bool:
    return len(head) == _HEAD.size and masked_crc(head[:8]) == _HEAD.unpack(head)[1]


def is_tfrecord(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2**12)
    with contextlib.suppress(zlib.error):
        start = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(start, _HEAD.size)
    return _is_head(start[: _HEAD.size]) or bool(re.search(r"\.tf_?records?\b", path.name))


def read_records(path: Path) -> Iterator[Record]:
    """The file may be compressed with zlib or gzip. Every checksum is checked."""
    with path.open("rb") as raw:
        head = raw.peek(_HEAD.size)[: _HEAD.size]
        is_compressed = head[:1] in (b"\x78", b"\x1f") and not _is_head(head)
        file = open_inflated(raw, path) if is_compressed else raw
        end = 0
        for number in itertools.count(1):
            origin = f"{path}: record {number}"
            head = file.read(_HEAD.size)
            if not head:
                return
            damaged = ElocuteError(f"{origin} is damaged or cut short; copy the file again")
            if not _is_head(head):
                raise damaged
            size = _HEAD.unpack(head)[0]
            start = end + _HEAD.size
            end = start + size + 4
            if size > MAX_RECORD_BYTES:
                raise ElocuteError(f"{origin} is over 1 GiB; write smaller records")
            data = file.read(size)
            if file.read(4) != struct.pack("<I", masked_crc(data)):
                raise damaged
            yield Record(origin, is_compressed, start, data)


def write_records(path: Path, records: Iterable[bytes]) -> None:
    """As one zlib stream."""
    deflater = zlib.compressobj(1)
    with atomic_write(path) as file:
        for data in records:
            head = _HEAD.pack(len(data), masked_crc(struct.pack("<Q", len(data))))
            file.write(deflater.compress(head + data + struct.pack("<I", masked_crc(data))))
        file.write(deflater.flush())


def _integers(value: int | bytes) -> Iterator[int]:
    """They may be packed or not."""
    if isinstance(value, int):
        yield value
        return
    at = 0
    while at < len(value):
        number, at = read_varint(value, at)
        yield number


def _feature(data: Any) -> list[Any]:
    if not isinstance(data, bytes):
        raise ValueError("a number stands where a feature should")
    kind, message = next(fields(data), (1, b""))
    values = repeated(message, 1)
    if kind == 3:
        return [x - (x >> 63 << 64) for value in values for x in _integers(value)]
    if not all(isinstance(value, bytes) and (kind == 1 or len(value) % 4 == 0) for value in values):
        raise ValueError("a feature's values are not of its kind")
    return values if kind == 1 else [x for (x,) in struct.iter_unpack("<f", b"".join(values))]


def _entries(message: bytes) -> Iterator[tuple[str, bytes]]:
    for entry in repeated(message, 1):
        key = single(entry, 1)
        value = single(entry, 2)
        if not isinstance(key, bytes) or not isinstance(value, bytes):
            raise ValueError("a feature has no name or no value")
        yield key.decode(), value


def parse_example(data: bytes) -> dict[str, list[Any]]:
    """Raises ValueError if `data` is no `tf.train.Example`."""
    return {key: _feature(value) for key, value in _entries(single(data, 1))}


def parse_feature_lists(data: bytes) -> dict[str, list[list[Any]]]:
    """Those of a `tf.train.SequenceExample`."""
    return {
        key: [_feature(feature) for feature in repeated(value, 1)]
        for key, value in _entries(single(data, 2))
    }


def bytes_example(features: Mapping[str, bytes]) -> bytes:
    entries = (
        delimited(1, delimited(1, key.encode()) + delimited(2, delimited(1, delimited(1, value))))
        for key, value in features.items()
    )
    return delimited(1, b"".join(entries))
