"""The key-value store at which processes find one another."""

import datetime
import ipaddress
import itertools
import os
import socket
import sys

from torch import distributed

from elocute.engine.parallel.environment import Launch
from elocute.errors import ElocuteError

_RUNS = itertools.count()  # a launched script may train several times


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def loopback_variables() -> dict[str, str]:
    interface = "lo0" if sys.platform == "darwin" else "lo"
    return dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), interface)


def serve(host: str, port: int, timeout: datetime.timedelta) -> distributed.TCPStore:
    """Given a loopback address, it listens only there. torch would listen on every interface."""
    try:
        listener = socket.create_server((host if is_loopback(host) else "", port))
    except OSError as error:
        raise ElocuteError(
            f"port {port} cannot be used ({error.strerror}); choose another"
        ) from None
    port = listener.getsockname()[1]
    descriptor = listener.detach()
    return distributed.TCPStore(
        host, port, None, True, timeout, wait_for_workers=False, master_listen_fd=descriptor
    )


def connect(launch: Launch, timeout: datetime.timedelta) -> distributed.Store:
    if is_loopback(launch.host):
        os.environ.update(loopback_variables() | dict(os.environ))
    if launch.rank == 0 and not launch.store_exists:
        store = serve(launch.host, launch.port, timeout)
    else:
        store = distributed.TCPStore(launch.host, launch.port, None, False, timeout)
    # torchrun's store outlives a restart, with the addresses of the processes that died.
    run = 0 if launch.is_for_one_run else next(_RUNS)
    return distributed.PrefixStore(f"attempt {launch.attempt}, run {run}", store)
