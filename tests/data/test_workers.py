import itertools
import os
import signal

import pytest
import torch

from elocute.runtime.errors import ElocuteError
from elocute.runtime.workers import map_in_workers

CPU = torch.device("cpu")


def test_results_of_any_size_come_in_order():
    def work(size):
        return {"values": torch.arange(size * 2.0).view(size, 2).T, "size": size}

    sizes = [0, 3, 2**20, 1, 2**15]
    for actual, size in zip(map_in_workers(work, sizes, 2, CPU), sizes, strict=True):
        torch.testing.assert_close(actual, work(size), rtol=0, atol=0)


def test_a_killed_worker_is_replaced_and_no_job_is_lost(capsys):
    results = map_in_workers(lambda job: (job, os.getpid()), itertools.count(), 2, CPU)
    _, victim = next(results)
    os.kill(victim, signal.SIGKILL)
    jobs, workers = zip(*itertools.islice(results, 30), strict=True)
    results.close()
    assert jobs == tuple(range(1, 31))
    assert victim not in workers[-4:]
    assert "a data worker has died (status -9)" in capsys.readouterr().err


def test_a_batch_that_kills_every_worker_is_an_error():
    with pytest.raises(ElocuteError, match="died 4 times on one batch"):
        list(map_in_workers(lambda job: job == 2 and os._exit(3), range(5), 1, CPU))


def test_an_error_arrives_as_itself_and_in_its_turn():
    results = map_in_workers(lambda job: 1 / job, [2, 0], 2, CPU)
    assert next(results) == 0.5
    with pytest.raises(ZeroDivisionError):
        next(results)
