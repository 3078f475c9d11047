"""What names an entry of the cache: a digest of its inputs, among them its files' stamps."""

import dataclasses
import hashlib
import json
import os
from pathlib import Path

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from elocute.io.urls import Url, is_url

Stamp = tuple[str, int, int]  # a file's path, size and version
_remote_stamps: dict[str, Stamp] = {}


def _for_json(value: object) -> object:
    if isinstance(value, os.PathLike):  # pydantic refuses a name that is not UTF-8
        return os.fspath(value)
    if dataclasses.is_dataclass(value):
        return vars(value)
    if isinstance(value, BaseModel):  # a default of 64 is 64.0 once a run has stored it
        return {key: int(x) if isinstance(x, float) and x.is_integer() else x for key, x in value}
    return to_jsonable_python(value, bytes_mode="hex")


_canonical_json = json.JSONEncoder(sort_keys=True, default=_for_json).encode


def cache_key(*inputs: object) -> str:
    """Depends only on the values, which may be JSON's, paths, bytes, configs or dataclasses."""
    return hashlib.sha256(_canonical_json(inputs).encode()).hexdigest()[:32]


def digest(*key: object) -> str:
    """For names that runs, journals and manifests store, so it must never change."""
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:32]


def stamp(path: Path | str) -> Stamp:
    """Changes when the file at this absolute path does."""
    name = str(path)
    if is_url(name):
        info = Url(name).object_info()
        return name, info.size, info.version
    status = os.stat(name)  # noqa: PTH116 (it is asked for at every example)
    return name, status.st_size, status.st_mtime_ns


def fresh_stamp(file: str) -> Stamp:
    """Changes whenever the file does, even if a tool such as `rsync -t` sets its time back."""
    if not is_url(file):
        status = os.stat(file)  # noqa: PTH116 (it is asked for at every example)
        return file, status.st_size, status.st_mtime_ns + status.st_ctime_ns
    _remote_stamps[file] = stamp(file)
    return _remote_stamps[file]


def known_stamp(file: str) -> Stamp:
    """As `fresh_stamp`, but an object store is asked only once."""
    return _remote_stamps.get(file) or fresh_stamp(file)
