"""The rendezvous and the heartbeat, with a thread in place of each process."""

import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from elocute.engine.parallel import heartbeat
from elocute.engine.parallel.rendezvous import Rendezvous
from elocute.engine.parallel.stores import LOOPBACK, serve_store
from elocute.runtime.errors import ElocuteError


@pytest.fixture
def join(monkeypatch):
    """Joins these ranks of a world, always in the same store."""
    monkeypatch.setattr(heartbeat, "_TICK_SECONDS", 0.02)
    store = serve_store(LOOPBACK)
    groups = []

    def join(ranks, world_size, seconds=60, **details):
        def one(rank):
            rendezvous = Rendezvous("rank", rank, world_size, LOOPBACK, store.port, seconds)
            return rendezvous.join(details, silence_seconds=60)

        with ThreadPoolExecutor(len(ranks)) as pool:
            groups.extend(pool.map(one, ranks))
        return groups[-len(ranks) :]

    yield join
    for group in groups:
        group.heartbeat.has_ended.set()
    time.sleep(0.2)  # for what is on its way to their stores


def test_a_round_sees_nothing_of_one_that_was_abandoned(join):
    with pytest.raises(ElocuteError, match="rank 2 has not come"):
        join([0, 1], 3, seconds=0.3, attempt=1)
    for attempt in (2, 3):
        for group in join([2, 1, 0], 3, attempt=attempt):
            assert [peer.details for peer in group.peers] == [{"attempt": attempt}] * 3


@pytest.mark.parametrize("has_died", [False, True])
def test_a_failure_crosses_the_whole_tree(join, monkeypatch, has_died):
    monkeypatch.setattr(heartbeat, "_FAN_OUT", 2)
    *others, last = (group.heartbeat for group in join(range(7), 7))
    if has_died:
        last.close()
    else:
        last.report("rank 6 cannot read \udce9.wav")
    for other in others:
        assert other.has_ended.wait(30)
        expected = r"\(on .*\) was killed" if has_died else r"cannot read \\udce9"
        assert re.match(f"rank 6 {expected}", other.failure)
