"""Recordings that lie within another file, such as a shard. Their paths say where."""

import re
from typing import NamedTuple

from elocute.data.cache.contents import PLAIN, contents_of

_MEMBER = re.compile(r"(.*?)#(z|\d{1,9},\d{1,9}:|)(\d{1,18})\+(\d{1,18})/(.*)", re.DOTALL)


class Member(NamedTuple):
    file: str
    start: int
    size: int
    name: str
    packing: str = PLAIN  # `start` and `size` are those after unpacking

    @property
    def path(self) -> str:
        return f"{self.file}#{self.packing}{self.start}+{self.size}/{self.name}"

    def read(self) -> bytes:
        return contents_of(self.file, self.packing).read(self.start, self.size)


def member_at(path: str) -> Member | None:
    if "#" not in path or not (match := _MEMBER.fullmatch(path)):
        return None
    return Member(match[1], int(match[3]), int(match[4]), match[5], match[2])


def file_of(path: str) -> str:
    return member.file if (member := member_at(path)) else path


def as_member(path: str) -> Member:
    """A whole file is a member of itself."""
    return member_at(path) or Member(path, 0, contents_of(path).size(), path)
