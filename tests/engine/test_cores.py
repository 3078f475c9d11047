"""A container's quota, and sharing the cores with other processes."""

import math
import os
import queue
import sys
import threading

import psutil
import pytest
import torch

from elocute.runtime import machine, spinning

V1 = "4:cpu,cpuacct:/docker/abc\n3:cpuset:/other\n0::/\n"


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/\n", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/\n", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b\n", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        (V1, {"cpu/cpu.cfs_quota_us": "50000", "cpu/cpu.cfs_period_us": "100000"}, 0.5),
        (V1, {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, math.inf),
        (None, {}, math.inf),
    ],
)
def test_the_quota_is_the_least_of_the_groups(groups, files, expected, tmp_path):
    texts = {f"sys/fs/cgroup/{name}": f"{text}\n" for name, text in files.items()}
    for name, text in (texts | ({"proc/self/cgroup": groups} if groups else {})).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert machine.cpu_quota(tmp_path) == expected


def test_a_quota_limits_the_usable_cores(monkeypatch):
    monkeypatch.setattr(machine, "cpu_quota", lambda: 0.5)
    assert machine.usable_cores() == 1


def thread_ids():
    return {thread.id for thread in psutil.Process().threads()}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how long threads are queued")
def test_openmp_has_more_threads_than_cores_only_while_they_are_crowded(monkeypatch):
    answers, askers = queue.Queue(), queue.Queue()

    def watch_queue(is_over):
        askers.put(threading.current_thread())
        return answers.get(timeout=30)

    monkeypatch.setattr(spinning, "_watch_queue", watch_queue)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    with spinning.sharing_cores():
        watcher = askers.get(timeout=30)
        before = thread_ids()
        answers.put(True)
        holder = askers.get(timeout=30)
        idle = thread_ids() - before - {holder.native_id}
        answers.put(False)
        assert askers.get(timeout=30) is watcher and not holder.is_alive()
        monkeypatch.setattr(spinning, "_watch_queue", lambda is_over: False)
        answers.put(False)
    assert 2 + len(idle) > len(os.sched_getaffinity(0)) and not watcher.is_alive()
