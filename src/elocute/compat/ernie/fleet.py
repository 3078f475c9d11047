"""The checkpoints of ERNIE on Paddle Fleet -> the variables of one unsplit model.

Tensor parallelism puts its rank in a variable's name, as in `word_embedding_1`. Each process may
save in a folder of its own. Later runs hold queries, keys and values in one matrix.
"""

import functools
import re
from collections.abc import Mapping
from pathlib import Path

import torch
from torch import Tensor

from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.text.bert.importer import LazyTensors

_STEP_FOLDER = re.compile(r"(?:final_)?step_(\d+)")
_SLOT = r"(_moment[12]_0)?"
_SPLIT_LAYER = r"(?:multi_head_att_)?(?:query|key|value|qkv|output)_fc|ffn_fc_[01]"
_PIECE = re.compile(
    rf"(word_embedding|encoder_layer_\d+_(?:{_SPLIT_LAYER}))_(\d+)(\.[wb]_0)?{_SLOT}"
)
_FUSED = re.compile(rf"(encoder_layer_\d+_)(?:multi_head_att_)?qkv_fc(\.[wb]_0){_SLOT}")
_ROW_PARALLEL = ("output_fc", "ffn_fc_1")
_PROJECTIONS = ("query", "key", "value")
_CLEARLY_SMALLER = 4


def _newest_step(folder: Path) -> Path | None:
    matches = ((x, _STEP_FOLDER.fullmatch(x.name)) for x in folder.iterdir() if x.is_dir())
    steps = [(int(match[1]), path) for path, match in matches if match]
    return max(steps)[1] if steps else None


def step_folders(path: Path) -> list[Path]:
    """Every process's folder of one step, given one of them, or `saved_model_pp2mp2` above them."""
    if (path / "rank_0").is_dir():
        path = _newest_step(path / "rank_0") or path / "rank_0"
    is_step = _STEP_FOLDER.fullmatch(path.name)
    process = path.absolute().parent if is_step else path.absolute()
    match = re.fullmatch(r"(.+_)\d+", process.name)
    if not match or not (is_step or match[1] == "rank_"):
        return [path]
    folders = [path]
    for other in sorted(process.parent.iterdir()):
        if other != process and re.fullmatch(rf"{re.escape(match[1])}\d+", other.name):
            folders.append(other / path.name if is_step else other)
    return [folder for folder in folders if folder.is_dir()]


class Unsplit(LazyTensors):
    """Each variable is put together when it is asked for."""

    def __init__(self, stored: Mapping[str, Tensor], where: str, tokens: int, heads: int) -> None:
        super().__init__()
        self._stored = stored
        self._where = where
        self._tokens = tokens
        self._heads = heads
        self._pieces: dict[str, dict[int, str]] = {}  # by the whole's name, and then by rank
        for name in stored:
            match = _PIECE.fullmatch(name)
            whole = f"{match[1]}{match[3] or ''}{match[4] or ''}" if match else name
            self._pieces.setdefault(whole, {})[int(match[2]) if match else -1] = name
        self._ranks = max(max(pieces) for pieces in self._pieces.values()) + 1
        for name in self._pieces:
            if match := _FUSED.fullmatch(name):
                for place, role in enumerate(_PROJECTIONS):
                    usual = f"{match[1]}multi_head_att_{role}_fc{match[2]}{match[3] or ''}"
                    self[usual] = functools.partial(self._unfused, name, place)
            else:
                usual = re.sub(r"(layer_\d+_)(output_fc)", r"\1multi_head_att_\2", name)
                self[usual] = functools.partial(self._joined, name)

    def __getitem__(self, name: str) -> Tensor:
        try:
            return super().__getitem__(name)
        except RuntimeError:
            raise ElocuteError(f"{self._where}: the pieces of {name} do not fit together") from None

    def _parts(self, name: str) -> list[Tensor]:
        pieces = self._pieces[name]
        if -1 in pieces:
            return [self._stored[pieces[-1]]]
        if lacking := [rank for rank in range(self._ranks) if rank not in pieces]:
            raise ElocuteError(
                f"{self._where} lacks the piece of {name} that rank {lacking[0]} saved; bring "
                "every process's folder together"
            )
        return [self._stored[pieces[rank]] for rank in range(self._ranks)]

    @functools.cached_property
    def _is_of_paddle_2_0(self) -> bool:
        """Its embedding has a row for padding on each rank, and each rank added its own bias."""
        rows = sum(map(len, self._parts("word_embedding")))
        ends_in_zeros = not any(x[-1].any() for x in self._parts("word_embedding"))
        return rows == self._tokens + self._ranks if self._tokens else ends_in_zeros

    def _joined(self, name: str) -> Tensor:
        parts = self._parts(name)
        if len(parts) == 1:
            return parts[0]
        if name.startswith("word_embedding"):
            return torch.cat([x[:-1] if self._is_of_paddle_2_0 else x for x in parts])
        if not name.partition(".")[0].endswith(_ROW_PARALLEL):
            return torch.cat(parts, -1)
        if ".w_0" in name:
            return torch.cat(parts)
        if self._is_of_paddle_2_0 and name.endswith(".b_0"):
            return torch.stack(parts).sum(0)
        return parts[0]

    def _projections(self, name: str, by_head: bool) -> Tensor:
        """[3, ..., width]."""
        parts = self._parts(name)
        if not self._heads:
            raise ElocuteError(f"there is no ernie_config.json beside {self._where}; put it there")
        groups = self._heads // len(parts) if by_head else 1
        split = (x.unflatten(-1, (groups, 3, -1)).movedim(-2, 0).flatten(-2) for x in parts)
        return torch.cat(list(split), -1)

    @functools.cached_property
    def _is_fused_by_head(self) -> bool:
        """The keys' bias changes no output, so it stays near 0, which shows where the keys lie."""
        biases = [name for name in self._pieces if re.search(r"qkv_fc\.b_0_moment2_0$", name)]
        biases = biases or [name for name in self._pieces if name.endswith("qkv_fc.b_0")]
        in_thirds, by_head = (
            sum(self._projections(name, way)[1].double().abs().sum() for name in biases)
            for way in (False, True)
        )
        if _CLEARLY_SMALLER * by_head < in_thirds:
            return True
        if not _CLEARLY_SMALLER * in_thirds < by_head and self._heads > max(self._ranks, 1):
            log.warning(
                "%s does not show how qkv_fc is laid out; it is taken to hold all the queries, "
                "then the keys, then the values. Check the model with `elocute eval`",
                self._where,
            )
        return False

    def _unfused(self, name: str, place: int) -> Tensor:
        return self._projections(name, self._is_fused_by_head)[place]
