"""Checkpoints on disk: a folder each, of safetensors and JSON, with a checksum of every file."""

import hashlib
import itertools
import json
import re
import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
from torch import Tensor

from elocute.errors import ElocuteError
from elocute.files import sync_folder, write_atomically, write_synced
from elocute.shard import WHOLE, Shard
from elocute.store.adapters import merged
from elocute.store.migrations import migrate_state

FORMAT_VERSION = 2
FROZEN = "frozen"  # the key of the state that lists the files of weights that never change
_STATE = "state.json"
_SUMS = "SHA256SUMS"
_SUM_LINE = re.compile(rb"([0-9a-f]{64})  ([a-z]+(?:-\d+)?\.(?:json|safetensors))\n")


class DamagedCheckpoint(ElocuteError):
    pass


class Checkpoint(NamedTuple):
    state: dict[str, Any]
    tensors: dict[str, dict[str, Tensor]]


def _file_name(group: str, shard: Shard) -> str:
    return f"{group}.safetensors" if shard.count == 1 else f"{group}-{shard.index:05d}.safetensors"


def _frozen_file(store: Path, digest: str) -> Path:
    return store / f"{FROZEN}-{digest[:16]}.safetensors"


def _read_checked(path: Path, sums: dict[str, str]) -> bytes:
    data = path.read_bytes()
    if hashlib.sha256(data).hexdigest() != sums.get(path.name):
        raise DamagedCheckpoint(f"{path} is damaged: it does not match its checksum")
    return data


def read_checkpoint(folder: Path, first_of: Iterable[str] | None = None) -> Checkpoint:
    """Reads every group of tensors, or only the first that it has of those in `first_of`."""
    try:
        listed = (folder / _SUMS).read_bytes()
        sums = {name.decode(): digest.decode() for digest, name in _SUM_LINE.findall(listed)}
        if _SUM_LINE.sub(b"", listed):
            raise DamagedCheckpoint(f"{folder / _SUMS} is damaged")
        state = json.loads(_read_checked(folder / _STATE, sums))
        if state["version"] > FORMAT_VERSION:
            raise ElocuteError(f"{folder} was written by a newer elocute; upgrade to read it")
        groups = state["groups"]
        if first_of is not None:
            groups = [group for group in first_of if group in groups][:1]
        tensors: dict[str, dict[str, Tensor]] = {group: {} for group in groups}
        shards = state.get("shards", 1)
        for group, index in itertools.product(groups, range(shards)):
            data = _read_checked(folder / _file_name(group, Shard(index, shards)), sums)
            tensors[group] |= safetensors.torch.load(data)
        of_weights = [tensors[group] for group in ("model", "ema") if group in tensors]
        for digest in state.get(FROZEN, []) if of_weights else ():
            path = _frozen_file(folder.parent, digest)
            frozen = safetensors.torch.load(_read_checked(path, {path.name: digest}))
            for weights in of_weights:
                weights |= frozen
    except FileNotFoundError as error:
        raise DamagedCheckpoint(f"{error.filename} is missing") from None
    return Checkpoint(migrate_state(state), tensors)


def is_checkpoint(folder: Path) -> bool:
    return (folder / _STATE).exists()


def read_weights(folder: Path) -> dict[str, Tensor]:
    """The weights for inference: the moving average, if the run kept one."""
    return merged(next(iter(read_checkpoint(folder, ("ema", "model")).tensors.values())))


class CheckpointStore:
    """Only the holder of the run's lock may call the methods that write."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}"

    def steps(self) -> list[int]:
        matches = (re.fullmatch(r"step-(\d{8,})", path.name) for path in self.folder.glob("step-*"))
        return sorted(int(match[1]) for match in matches if match)

    def write(self, step: int, checkpoint: Checkpoint, shard: Shard = WHOLE) -> None:
        """Each process writes its own tensors. The folder gets its name last, from rank 0."""
        partial = self.folder / f".writing-{step}"
        outcome: str | OSError = ""
        try:
            partial.mkdir(parents=True, exist_ok=True)
            outcome = "".join(_write_summed(partial / n, x) for n, x in _files(checkpoint, shard))
        except OSError as error:
            outcome = error
        outcomes = shard.gather(outcome)
        failure = None
        try:
            if not shard.index:
                self._complete(step, partial, outcomes)
        except OSError as error:
            failure = error
        if failure := shard.gather(failure)[0]:
            raise failure

    def write_frozen(self, tensors: dict[str, Tensor], shard: Shard = WHOLE) -> list[str]:
        """Stores weights once for all checkpoints. Returns the checksums that name the files."""
        data = safetensors.torch.save(tensors)
        outcome: str | OSError = hashlib.sha256(data).hexdigest()
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            write_atomically(_frozen_file(self.folder, str(outcome)), data)
        except OSError as error:
            outcome = error
        outcomes = shard.gather(outcome)
        for failure in outcomes:
            if isinstance(failure, OSError):
                raise failure
        return list(map(str, outcomes))

    def _complete(self, step: int, partial: Path, outcomes: list[str | OSError]) -> None:
        try:
            for outcome in outcomes:
                if isinstance(outcome, OSError):
                    raise outcome
            write_synced(partial / _SUMS, "".join(map(str, outcomes)).encode())
            sync_folder(partial)
            if self.path(step).exists():
                self.path(step).rename(self.folder / f".deleting-{step}")
            partial.rename(self.path(step))
            sync_folder(self.folder)
        finally:
            self.sweep()

    def delete(self, step: int) -> None:
        self.path(step).rename(self.folder / f".deleting-{step}")
        self.sweep()

    def set_aside(self, step: int) -> Path:
        """Frees a damaged checkpoint's name, but keeps what is left of it."""
        aside = self.folder / f"damaged-{self.path(step).name}"
        shutil.rmtree(aside, ignore_errors=True)
        return self.path(step).rename(aside)

    def sweep(self) -> None:
        """Removes what was left half written or half deleted."""
        for pattern in (".writing-*", ".deleting-*"):
            for leftover in list(self.folder.glob(pattern)):
                shutil.rmtree(leftover, ignore_errors=True)


def _write_summed(path: Path, data: bytes) -> str:
    write_synced(path, data)
    return f"{hashlib.sha256(data).hexdigest()}  {path.name}\n"


def _files(checkpoint: Checkpoint, shard: Shard) -> Iterator[tuple[str, bytes]]:
    for group, tensors in checkpoint.tensors.items():
        yield _file_name(group, shard), safetensors.torch.save(tensors)
    if not shard.index:
        layout = {"version": FORMAT_VERSION, "groups": [*checkpoint.tensors], "shards": shard.count}
        yield _STATE, json.dumps(checkpoint.state | layout).encode()
