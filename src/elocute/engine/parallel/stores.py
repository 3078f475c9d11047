"""The key-value store through which torch's processes exchange their addresses."""

import datetime
import functools
import socket

from torch import distributed

from elocute.engine.parallel.addresses import listen
from elocute.engine.parallel.environment import Launch

_PROBE_SECONDS = 3


def serve(host: str, port: int, timeout: datetime.timedelta) -> distributed.TCPStore:
    """On a socket of ours, since torch's would listen on every interface."""
    listener = listen(host, port)
    port = listener.getsockname()[1]
    descriptor = listener.detach()
    return distributed.TCPStore(
        host, port, None, True, timeout, wait_for_workers=False, master_listen_fd=descriptor
    )


@functools.cache
def _served(host: str, port: int) -> distributed.TCPStore:
    """Kept open, since a launched script may train several times."""
    return serve(host, port, datetime.timedelta(minutes=5))


def connect(launch: Launch, timeout: datetime.timedelta) -> distributed.Store:
    if launch.rank == 0 and not launch.store_exists:
        _served(launch.host, launch.port)
    return distributed.TCPStore(launch.host, launch.port, None, False, timeout)


def connect_if_open(launch: Launch, timeout: datetime.timedelta) -> distributed.Store:
    """Raises OSError at once if it is not, where torch would wait and then print a C++ stack."""
    socket.create_connection((launch.host, launch.port), _PROBE_SECONDS).close()
    return connect(launch, timeout)
