"""Two hosts on one machine: network namespaces that a test makes, joined by a cable.

As on Debian, each maps its own name to 127.0.1.1.
"""

import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest

ELOCUTE = [sys.executable, "-m", "elocute"]
ADDRESSES = {"alpha": "10.77.0.1", "beta": "10.77.0.2"}
LONGEST_WAIT = 60


def call(command):
    subprocess.run(shlex.split(command), check=True, capture_output=True)


def need_namespaces():
    if not (shutil.which("ip") and shutil.which("unshare")):
        pytest.skip("needs iproute2 and util-linux")
    if subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True).returncode:
        pytest.skip("needs the right to make namespaces; run it as root")


def wait_until(condition, describe=lambda: ""):
    """Returns how long it took."""
    began = time.monotonic()
    while not condition():
        assert time.monotonic() - began < LONGEST_WAIT, describe()
        time.sleep(0.02)
    return time.monotonic() - began


class Host:
    def __init__(self, name, folder):
        self.name = name
        self.namespace = f"elocute-test-{os.getpid()}-{name}"
        self.cache = folder / f"{name}-cache"
        self.log = folder / f"{name}.log"
        self.mounts = {"/etc/hosts": folder / f"{name}-hosts"}
        known = ADDRESSES | {name: "127.0.1.1", "localhost": "127.0.0.1"}
        self.mounts["/etc/hosts"].write_text("".join(f"{ip} {x}\n" for x, ip in known.items()))
        self.job = None

    def start(self, *command, **variables):
        steps = [["hostname", self.name]]
        steps += [["mount", "--bind", str(own), str(place)] for place, own in self.mounts.items()]
        script = " && ".join([*map(shlex.join, steps), 'exec "$@"'])
        entering = ["ip", "netns", "exec", self.namespace, "unshare", "--uts", "sh", "-c", script]
        variables |= {"OMP_NUM_THREADS": 1, "ELOCUTE_CACHE": self.cache}
        environment = os.environ | {key: str(x) for key, x in variables.items()}
        with self.log.open("a") as log:
            self.job = psutil.Popen(
                [*entering, "sh", *map(str, command)], stdout=log, stderr=log, env=environment
            )
        return self.job

    def start_rank(self, *command, **variables):
        """As Slurm would, with no launcher to help."""
        rank = list(ADDRESSES).index(self.name)
        launch = {"RANK": rank, "WORLD_SIZE": 2, "MASTER_ADDR": "alpha", "MASTER_PORT": 6170}
        return self.start(*command, **launch | variables)

    def output(self):
        return self.log.read_text()

    def cable(self, state):
        call(f"ip -n {self.namespace} link set cable {state}")

    def processes(self):
        listed = subprocess.check_output(["ip", "netns", "pids", self.namespace])
        return list(map(int, listed.split()))

    def crash(self):
        for pid in self.processes():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if self.job:
            self.job.wait()


@contextlib.contextmanager
def two_hosts(folder):
    need_namespaces()
    alpha, beta = hosts = [Host(name, folder) for name in ADDRESSES]
    with contextlib.ExitStack() as stack:
        for host in hosts:
            call(f"ip netns add {host.namespace}")
            stack.callback(call, f"ip netns delete {host.namespace}")
            stack.callback(host.crash)
        call(f"ip -n {alpha.namespace} link add cable type veth peer cable netns {beta.namespace}")
        for host in hosts:
            call(f"ip -n {host.namespace} address add {ADDRESSES[host.name]}/24 dev cable")
            call(f"ip -n {host.namespace} link set lo up")
            host.cable("up")
        yield hosts


@contextlib.contextmanager
def small_disk(folder, megabytes):
    need_namespaces()
    folder.mkdir()
    call(f"mount -t tmpfs -o size={megabytes}m tmpfs {shlex.quote(str(folder))}")
    try:
        yield folder
    finally:
        call(f"umount --lazy {shlex.quote(str(folder))}")


@contextlib.contextmanager
def filled(disk):
    ballast = disk / "ballast"
    with ballast.open("wb", buffering=0) as file:
        size = 2**20
        while size:
            try:
                file.write(bytes(size))
            except OSError:
                size //= 16
    try:
        yield
    finally:
        ballast.unlink()
