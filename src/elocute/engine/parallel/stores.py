"""torch's key-value store, and the network interface that the processes talk through."""

import contextlib
import datetime
import ipaddress
import os
import socket
import sys

import psutil
from torch.distributed import TCPStore

from elocute.runtime.environment import default_variables
from elocute.runtime.errors import ElocuteError

LOOPBACK = "127.0.0.1"
CONNECT_TIMEOUT = datetime.timedelta(minutes=5)
_PROBE_SECONDS = 3


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def serve_store(host: str, port: int = 0) -> TCPStore:
    """Listens only at `host` if that is a loopback address. torch would listen everywhere."""
    family, own_host = (socket.AF_INET6, "::1") if ":" in host else (socket.AF_INET, LOOPBACK)
    interface = host if is_loopback(host) else ""
    try:
        listener = socket.create_server((interface, port), family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise ElocuteError(
            f"port {port} cannot be used ({error.strerror}); choose another"
        ) from None
    port = listener.getsockname()[1]
    return TCPStore(interface or own_host, port, is_master=True, master_listen_fd=listener.detach())


def route_to(host: str, port: int) -> tuple[str, str]:
    """This machine's address and the host's, on the network between them.

    Raises OSError at once if nothing listens there, where torch would wait and print a C++ stack.
    """
    with socket.create_connection((host, port), _PROBE_SECONDS) as probe:
        return probe.getsockname()[0], probe.getpeername()[0]


def interface_variables(address: str) -> dict[str, str]:
    """Settings that make gloo use the interface with this address, unless the user has chosen.

    Left alone it goes by the machine's name, which Debian maps to a loopback address. NCCL finds
    the fastest network by itself, and needs telling only when there is no need for any.
    """
    if is_loopback(address):
        name = "lo0" if sys.platform == "darwin" else "lo"
        variables = dict.fromkeys(("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"), name)
    else:
        interfaces = psutil.net_if_addrs().items()
        names = [name for name, own in interfaces if any(x.address == address for x in own)]
        variables = {"GLOO_SOCKET_IFNAME": names[0]} if names else {}
    return {key: value for key, value in variables.items() if key not in os.environ}


def through_interface(address: str) -> contextlib.AbstractContextManager[None]:
    """Only for this run: the next one of this process, or of a child, may meet elsewhere."""
    return default_variables(interface_variables(address))
