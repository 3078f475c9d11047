"""Checks that the ranks of a run have been given the same things."""

import json
import time
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

from elocute.engine.parallel.mesh import Mesh
from elocute.runtime.errors import ElocuteError, listing
from elocute.store.folder import RunFolder

_APPEARING_SECONDS = 5  # that a network file system gets to show a new file
_LONGEST_VALUE = 200


def _ranks(ranks: Sequence[int]) -> str:
    others = f" and {len(ranks) - 1} more" if len(ranks) > 1 else ""
    return f"rank {ranks[0]}{others}"


def expect_agreement(facts: Sequence[Mapping[str, Any]]) -> None:
    """`facts` has a mapping for each rank. The error names each one that differs, and where."""
    differences = []
    for name in dict.fromkeys(name for of_rank in facts for name in of_rank):
        holders: dict[str, list[int]] = {}
        for rank, of_rank in enumerate(facts):
            holders.setdefault(json.dumps(of_rank.get(name), ensure_ascii=False), []).append(rank)
        if len(holders) > 1:
            views = (f"{x[:_LONGEST_VALUE]} on {_ranks(ranks)}" for x, ranks in holders.items())
            differences.append(f"{name}: {', but '.join(list(views)[:3])}")
    if differences:
        raise ElocuteError(
            f"the ranks differ; give all the same command, code and data:{listing(differences)}"
        )


def _unseen_ranks(folder: RunFolder, job: str, count: int) -> list[int]:
    deadline = time.monotonic() + _APPEARING_SECONDS
    while True:
        unseen = [rank for rank in range(count) if not folder.rank_mark(job, rank).exists()]
        if not unseen or time.monotonic() > deadline:
            return unseen
        time.sleep(0.2)


def expect_shared_folder(folder: RunFolder, mesh: Mesh) -> None:
    """Otherwise each checkpoint would lack some ranks' files."""
    job = mesh.from_rank_zero(uuid.uuid4().hex)
    own = folder.rank_mark(job, mesh.world.index)
    try:
        with mesh.world.together():
            if folder.path.is_dir():
                own.touch()
        unseen = _unseen_ranks(folder, job, mesh.world.count) if mesh.is_rank_zero else []
        if unseen := mesh.from_rank_zero(unseen):
            raise ElocuteError(
                f"{folder} is not the same folder for {_ranks(unseen)} as for rank 0; put the run "
                "on a file system that all the machines share, at the same path"
            )
    finally:
        own.unlink(missing_ok=True)
