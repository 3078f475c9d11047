"""Protocol buffers' wire format, which is all that TensorFlow's files need."""

from collections.abc import Iterator
from typing import Any

_FIXED_SIZES = {1: 8, 5: 4}


def read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The value, and where it ends."""
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value & (2**64 - 1), at + count + 1
    raise ValueError("a number does not end")


def fields(data: bytes) -> Iterator[tuple[int, Any]]:
    """Each field's number and value: an int for a varint, and bytes for the rest."""
    at = 0
    while at < len(data):
        tag, at = read_varint(data, at)
        number, wire = divmod(tag, 8)
        if wire == 0:
            value, at = read_varint(data, at)
            yield number, value
            continue
        size, at = read_varint(data, at) if wire == 2 else (_FIXED_SIZES.get(wire, -1), at)
        if not 0 <= size <= len(data) - at:
            raise ValueError("a field does not fit its message")
        yield number, data[at : at + size]
        at += size


def repeated(data: Any, number: int) -> list[Any]:
    if not isinstance(data, bytes):
        raise ValueError("a number stands where a message should")
    return [value for field_number, value in fields(data) if field_number == number]


def single(data: Any, number: int, default: Any = b"") -> Any:
    return (repeated(data, number) or [default])[-1]


def varint(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])


def delimited(number: int, payload: bytes) -> bytes:
    return varint(number * 8 + 2) + varint(len(payload)) + payload
