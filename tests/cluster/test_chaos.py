"""Seeded faults on two hosts. The run must end at an unbroken run's bits."""

import collections
import contextlib
import random
import signal
import time

import psutil
import pytest

from tests.cluster.hosts import ELOCUTE, filled, small_disk, two_hosts, wait_until
from tests.corpora import SMALL_MODEL
from tests.engine.toy import final_files, logged, saved_steps

SILENCE_SECONDS = 4
SETTINGS = (
    *("data.cache=true", "data.workers=1", "train.seed=7", "train.max_steps=1000000"),
    *("optim.warmup_steps=20", "train.log_every=2", "train.eval_every=25"),
    *("checkpoint.every_steps=4", f"parallel.silence_seconds={SILENCE_SECONDS}"),
)


def zero_a_block(path, draw):
    with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
        size = file.seek(0, 2)
        start = file.seek(draw.randrange(size))
        file.write(bytes(min(4096, size - start)))


class Chaos:
    def __init__(self, hosts, run, settings, seed):
        self.hosts, self.run, self.settings = hosts, run, settings
        self.draw = random.Random(seed)

    def start(self, host):
        flags = "--node_ips=alpha,beta", f"--node_id={self.hosts.index(host)}", "--max_restarts=3"
        flags += "--split_log_path=", "--print_config=false"
        host.start(*ELOCUTE, "launch", *flags, "train", *self.settings, "--out", self.run)

    def outputs(self):
        return "\n".join(f"{host.name}:\n{host.output()[-2500:]}" for host in self.hosts)

    def keep_running(self, condition):
        """Gives the same command again to any host whose job has ended, as a scheduler would."""

        def holds():
            for host in self.hosts:
                if not host.job or host.job.poll() is not None:
                    self.start(host)
            return condition()

        return wait_until(holds, self.outputs)

    def newest(self):
        return max(saved_steps(self.run), default=0)

    def wait_for_progress(self):
        """Two saves, since one may have been on its way."""
        before = self.newest()
        return self.keep_running(lambda: self.newest() > before + 4)

    def rank_on(self, host):
        return host.job.children()[0]

    def kill_a_rank(self, host):
        self.rank_on(host).kill()

    def kill_a_node(self, host):
        host.crash()

    def kill_a_worker(self, host):
        self.rank_on(host).children()[0].kill()

    def kill_a_rank_as_it_restarts(self, host):
        first = self.rank_on(host)
        first.kill()
        self.keep_running(lambda: set(host.job.children()) - {first})
        time.sleep(4 * self.draw.random())
        with contextlib.suppress(IndexError, psutil.NoSuchProcess):
            self.kill_a_rank(host)

    def stop_a_rank(self, host):
        self.rank_on(host).suspend()

    def cut_the_link(self, host):
        ranks = list(map(self.rank_on, self.hosts))
        host.cable("down")
        if self.draw.random() < 0.5:
            time.sleep(1)  # which the run should outlast
        else:
            wait_until(lambda: not any(rank.is_running() for rank in ranks), self.outputs)
        host.cable("up")

    def fill_the_disk(self, host):
        with filled(self.run.parent):
            time.sleep(1.5)

    def damage_the_cache(self, host):
        for entry in self.draw.sample(sorted(host.cache.glob("features/*/*/*")), 5):
            zero_a_block(entry, self.draw)

    def damage_a_checkpoint(self, host):
        self.kill_a_rank(host)
        time.sleep(0.3)  # for a save that was under way
        files = sorted((self.run / f"checkpoints/step-{self.newest():08d}").iterdir())
        zero_a_block(self.draw.choice(files), self.draw)

    # A short test takes the first few.
    FAULTS = (
        *(kill_a_node, cut_the_link, fill_the_disk, damage_the_cache, damage_a_checkpoint),
        *(kill_a_rank, kill_a_worker, kill_a_rank_as_it_restarts, stop_a_rank),
    )

    def strike(self, count):
        """Returns the seconds from each fault to new checkpoints, by its kind."""
        waits = collections.defaultdict(list)
        kinds = self.FAULTS[:count]
        rounds = range(0, count, len(kinds))
        faults = [x for _ in rounds for x in self.draw.sample(kinds, len(kinds))]
        self.wait_for_progress()
        for fault in faults[:count]:
            time.sleep(self.draw.random() / 10)
            began = time.monotonic()
            fault(self, self.draw.choice(self.hosts))
            self.wait_for_progress()
            waits[fault.__name__].append(time.monotonic() - began)
        return waits


@pytest.mark.parametrize(
    "faults",
    [pytest.param(5, marks=pytest.mark.thorough), pytest.param(100, marks=pytest.mark.slow)],
)
def test_faults_leave_an_unbroken_runs_bits(tmp_path, manifest, faults):
    settings = ["conformer-tiny", f"data.train={manifest}", *SMALL_MODEL, *SETTINGS]
    with small_disk(tmp_path / "disk", 64) as disk, two_hosts(tmp_path) as hosts:
        chaos = Chaos(hosts, disk / "run", settings, seed=faults)
        waits = chaos.strike(faults)
        print(*(f"{x}: {len(w)} times, {max(w):.1f} s at most" for x, w in waits.items()), sep="\n")
        assert max(map(max, waits.values())) < 60
        hosts[0].job.send_signal(signal.SIGTERM)
        assert [host.job.wait(60) for host in hosts] == [128 + signal.SIGTERM, 0], chaos.outputs()
        for host in hosts:
            assert "Traceback" not in host.output() and "frame #" not in host.output()
            wait_until(lambda host=host: not host.processes())

        whole = tmp_path / "whole"
        unbroken = [*settings, f"train.job_steps={chaos.newest()}", "--out", whole]
        jobs = [host.start_rank(*ELOCUTE, "train", *unbroken) for host in hosts]
        assert [job.wait(600) for job in jobs] == [0, 0], chaos.outputs()
        assert len(final_files(whole)) == 6
        assert final_files(chaos.run) == final_files(whole)
        assert logged(chaos.run) == logged(whole)
        assert {path.name for path in chaos.run.rglob(".*")} == {".index", ".lock"}
