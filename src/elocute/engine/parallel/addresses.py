"""Where a process listens, and through which network interface it talks to the others."""

import contextlib
import ipaddress
import os
import socket
import sys
from collections.abc import Iterator

import psutil

from elocute.runtime.errors import ElocuteError


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def listen(host: str, port: int) -> socket.socket:
    """Given a loopback address, only there; otherwise on every interface."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    address = host if is_loopback(host) else "", port
    try:
        return socket.create_server(address, family=family, backlog=socket.SOMAXCONN)
    except OSError as error:
        raise ElocuteError(
            f"port {port} cannot be used ({error.strerror}); choose another"
        ) from None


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


@contextlib.contextmanager
def through_interface(address: str) -> Iterator[None]:
    """Only for this run: the next one of this process, or of a child, may meet elsewhere."""
    variables = interface_variables(address)
    os.environ.update(variables)
    try:
        yield
    finally:
        for key in variables:
            os.environ.pop(key, None)
