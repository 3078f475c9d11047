"""Checkpoints on disk: a folder each, of safetensors and JSON, with a checksum of every file."""

import contextlib
import errno
import functools
import hashlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from elocute.io.writing import atomic_write, sync_folder, write_synced
from elocute.runtime.errors import ElocuteError
from elocute.runtime.shard import WHOLE, Shard
from elocute.store.migrations.configs import VERSION
from elocute.store.migrations.runs import migrate_state
from elocute.store.tensor_files import Blocks, checksum, safetensors_blocks, write_summed

# Keys of the state, each of which lists files that all the checkpoints share.
FROZEN = "frozen"  # the weights that never change
FIRST = "first"  # the others as the run began with them, for a blend
INFERENCE_GROUPS = ("blend", "ema", "model")  # the first that a checkpoint has is used
_STATE = "state.json"
_SUMS = "SHA256SUMS"
_SCALE = ".lora_scale"
_NARROWED = ".of_float32"  # ends the name of a tensor that is stored in half precision
_SUM_LINE = re.compile(rb"([0-9a-f]{64})  ([a-z]+(?:-\d+)?\.(?:json|safetensors))\n")
Tensors = dict[str, Tensor]


class DamagedCheckpoint(ElocuteError):
    pass


class Checkpoint(NamedTuple):
    state: dict[str, Any]
    tensors: dict[str, Tensors]


def _file_name(group: str, shard: Shard) -> str:
    return f"{group}.safetensors" if shard.count == 1 else f"{group}-{shard.index:05d}.safetensors"


def _frozen_file(store: Path, digest: str) -> Path:
    return store / f"{FROZEN}-{digest[:16]}.safetensors"


class _File(NamedTuple):
    path: Path
    checksum: str | None

    def _expect(self, checksum: str) -> None:
        if checksum != self.checksum:
            raise DamagedCheckpoint(f"{self.path} is damaged: it does not match its checksum")

    def read(self) -> bytes:
        data = self.path.read_bytes()
        self._expect(hashlib.sha256(data).hexdigest())
        return data

    def check(self) -> None:
        with self.path.open("rb") as file:
            self._expect(hashlib.file_digest(file, "sha256").hexdigest())


@contextlib.contextmanager
def _missing_as_damage() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError as error:
        raise DamagedCheckpoint(f"{error.filename} is missing") from None


def _checksums(folder: Path) -> dict[str, str]:
    listed = (folder / _SUMS).read_bytes()
    if not listed or _SUM_LINE.sub(b"", listed):
        raise DamagedCheckpoint(f"{folder / _SUMS} is damaged")
    return {name.decode(): digest.decode() for digest, name in _SUM_LINE.findall(listed)}


def _contents(folder: Path) -> tuple[dict[str, Any], dict[str, list[_File]]]:
    """The state, and the files of each group of tensors."""
    sums = _checksums(folder)
    state = json.loads(_File(folder / _STATE, sums.get(_STATE)).read())
    if state["version"] > VERSION:
        raise ElocuteError(f"{folder} was written by a newer elocute; upgrade to read it")
    shards = state.get("shards", 1)

    def shared(key: str) -> list[_File]:
        return [_File(_frozen_file(folder.parent, x), x) for x in state.get(key, [])]

    files = {FIRST: shared(FIRST)} if FIRST in state else {}
    for group in state["groups"]:
        names = (_file_name(group, Shard(index, shards)) for index in range(shards))
        files[group] = [_File(folder / name, sums.get(name)) for name in names]
        files[group] += shared(FROZEN) if group in INFERENCE_GROUPS else []
    return migrate_state(state, str(folder)), files


def _tensors(files: dict[str, list[_File]], load: Callable[[_File], Tensors]) -> dict[str, Tensors]:
    load = functools.cache(load)  # two groups may share the frozen weights
    return {
        group: {name: x for file in members for name, x in load(file).items()}
        for group, members in files.items()
    }


def _narrowed(name: str, tensor: Tensor) -> tuple[str, Tensor]:
    """In half precision, if that holds it exactly, as it does many published weights."""
    for dtype in (torch.float16, torch.bfloat16) if tensor.dtype == torch.float32 else ():
        if (narrow := tensor.to(dtype)).float().equal(tensor):
            return name + _NARROWED, narrow
    return name, tensor


def _read(file: _File) -> Tensors:
    stored = safetensors.torch.load(file.read()).items()
    return {k.removesuffix(_NARROWED): x.float() if k.endswith(_NARROWED) else x for k, x in stored}


def _map(file: _File) -> Tensors:
    """What is narrowed stays so until it is copied, since widening it would read all of it."""
    stored = safetensors.torch.load_file(file.path).items()
    return {name.removesuffix(_NARROWED): x for name, x in stored}


def read_checkpoint(folder: Path, first_of: Iterable[str] | None = None) -> Checkpoint:
    """Reads every group of tensors, or only the first that it has of those in `first_of`."""
    with _missing_as_damage():
        state, files = _contents(folder)
        if first_of is not None:
            present = [group for group in first_of if group in files]
            files = {group: files[group] for group in present[:1]}
        return Checkpoint(state, _tensors(files, _read))


def map_checkpoint(folder: Path, shard: Shard = WHOLE) -> Checkpoint:
    """The processes share the checking. Each then reads only the slices that it copies."""
    with shard.together(), _missing_as_damage():
        state, files = _contents(folder)
        for file in shard.of(list(dict.fromkeys(itertools.chain(*files.values())))):
            file.check()
    return Checkpoint(state, _tensors(files, _map))


def is_checkpoint(folder: Path) -> bool:
    return (folder / _STATE).exists()


def merge_adapters(weights: Tensors) -> Tensors:
    """The weights of the plain model that computes the same as one with LoRA's adapters."""
    weights = dict(weights)
    for layer in [name.removesuffix(_SCALE) for name in weights if name.endswith(_SCALE)]:
        up, down, scale = (weights.pop(f"{layer}.lora_{x}") for x in ("up", "down", "scale"))
        weights[f"{layer}.weight"] = weights[f"{layer}.weight"].addmm(up, down, alpha=float(scale))
    return weights


def read_weights(folder: Path) -> dict[str, Tensor]:
    """The weights for inference: the blend or the moving average, if the run kept one."""
    (weights,) = read_checkpoint(folder, INFERENCE_GROUPS).tensors.values()
    return merge_adapters(weights)


class CheckpointStore:
    """Only the holder of the run's lock may call the methods that write."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:08d}"

    def steps(self) -> list[int]:
        matches = (re.fullmatch(r"step-(\d{8,})", path.name) for path in self.folder.glob("step-*"))
        return sorted(int(match[1]) for match in matches if match)

    def has_its_files(self, step: int) -> bool:
        try:
            return _checksums(self.path(step)).keys() <= {x.name for x in self.path(step).iterdir()}
        except (OSError, DamagedCheckpoint):
            return False

    def write(self, step: int, checkpoint: Checkpoint, shard: Shard = WHOLE) -> None:
        """Each process writes its own tensors. The folder gets its name last, from rank 0."""
        partial = self.folder / f".writing-{step}"
        try:
            with shard.together():
                partial.mkdir(parents=True, exist_ok=True)
                files = _files(checkpoint, shard)
                written = {name: write_summed(partial / name, blocks) for name, blocks in files}
            everyones = {name: x for part in shard.gather(written) for name, x in part.items()}
            with shard.together():
                if not shard.index:
                    self._complete(step, partial, everyones)
        finally:
            if not shard.index:
                shutil.rmtree(partial, ignore_errors=True)

    def write_frozen(self, tensors: Tensors, shard: Shard = WHOLE) -> list[str]:
        """Stores weights once for all checkpoints. Returns the checksums that name the files."""
        tensors = dict(itertools.starmap(_narrowed, tensors.items()))
        digest = checksum(safetensors_blocks(tensors))
        with shard.together():
            with atomic_write(_frozen_file(self.folder, digest), self.folder) as file:
                file.writelines(safetensors_blocks(tensors))
            sync_folder(self.folder)
        return shard.gather(digest)

    def _complete(self, step: int, partial: Path, written: dict[str, tuple[str, int]]) -> None:
        for name, (_, size) in written.items():
            # Opened, since a network file system may remember an older size.
            with (partial / name).open("rb") as file:
                if file.seek(0, os.SEEK_END) != size:
                    raise OSError(errno.EIO, "rank 0 does not see all of it", file.name)
        lines = (f"{digest}  {name}\n".encode() for name, (digest, _) in written.items())
        write_synced(partial / _SUMS, lines)
        sync_folder(partial)
        replaced = self._doomed(step) if self.path(step).exists() else None
        partial.rename(self.path(step))
        sync_folder(self.folder)
        if replaced:
            shutil.rmtree(replaced, ignore_errors=True)

    def _doomed(self, step: int) -> Path:
        return self.path(step).rename(self.folder / f".deleting-{step}")

    def delete(self, step: int) -> None:
        shutil.rmtree(self._doomed(step), ignore_errors=True)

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


def _files(checkpoint: Checkpoint, shard: Shard) -> Iterator[tuple[str, Blocks]]:
    for group, tensors in checkpoint.tensors.items():
        yield _file_name(group, shard), safetensors_blocks(tensors)
    if not shard.index:
        layout = {"version": VERSION, "groups": [*checkpoint.tensors], "shards": shard.count}
        yield _STATE, [json.dumps(checkpoint.state | layout).encode()]
