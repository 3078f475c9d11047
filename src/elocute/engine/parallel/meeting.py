"""How processes find one another: the first is the host, and each of the others brings it a card.

A meeting keeps nothing for the next, so after a failure anyone may come back, in any order.
"""

import contextlib
import selectors
import socket
import time
from collections.abc import Callable
from typing import NamedTuple

from elocute.engine.parallel.addresses import is_loopback
from elocute.engine.parallel.lines import Line, Message
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

_POLL_SECONDS = 0.2
_CONNECT_SECONDS = 3
_QUIET_SECONDS = 30  # before a wait is worth a word


class Seat(NamedTuple):
    noun: str  # "rank" or "node"
    number: int
    of: int
    timeout_seconds: float


class Meeting(NamedTuple):
    lines: dict[int, Line]  # the host has one to each guest, and a guest one to the host
    terms: Message  # which the host has set
    address: str  # of this machine, on the network that joins them


class _Wait:
    def __init__(self, seat: Seat) -> None:
        self._seat = seat
        self._began = time.monotonic()
        self._has_spoken = False

    def check(self, absent: list[int]) -> None:
        names = f"{self._seat.noun} {', '.join(map(str, absent[:20]))}"
        waited = time.monotonic() - self._began
        if waited > self._seat.timeout_seconds:
            raise ElocuteError(
                f"{names} has not come in {self._seat.timeout_seconds:g} s; see that it has "
                "started, with the same address and port"
            )
        if waited > _QUIET_SECONDS and not self._has_spoken:
            self._has_spoken = True
            log.info("Waiting for %s.", names)


def _admit(listener: socket.socket, seat: Seat, guests: dict[int, tuple[Line, Message]]) -> None:
    wait = _Wait(seat)
    with selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        while absent := [number for number in range(1, seat.of) if number not in guests]:
            wait.check(absent)
            for key, _ in selector.select(_POLL_SECONDS):
                if key.fileobj is listener:
                    line = Line(listener.accept()[0])
                    selector.register(line, selectors.EVENT_READ, line)
                    continue
                try:
                    card = key.data.read()
                except OSError:
                    selector.unregister(key.data)
                    key.data.close()
                    for number in [n for n, (line, _) in guests.items() if line is key.data]:
                        del guests[number]
                    continue
                if isinstance(number := card.get("number"), int):
                    if number in guests:  # usually one that died without a word
                        guests[number][0].send(
                            {"refusal": f"another {seat.noun} {number} has come"}
                        )
                    guests[number] = key.data, card
                    _check_seat(seat, card)


def _check_seat(seat: Seat, card: Message) -> None:
    if card["of"] != seat.of:
        raise ElocuteError(
            f"{seat.noun} 0 was started as one of {seat.of}, and {seat.noun} {card['number']} as "
            f"one of {card['of']}; give all the same world size"
        )


def turn_away(listener: socket.socket) -> None:
    """Whoever has queued since the last meeting may have died since. The living will try again."""
    with selectors.DefaultSelector() as selector:
        selector.register(listener, selectors.EVENT_READ)
        while selector.select(0):
            listener.accept()[0].close()


def host(
    listener: socket.socket, seat: Seat, settle: Callable[[dict[int, Message]], Message]
) -> Meeting:
    """`settle` makes the terms from the guests' cards. If it raises, so does every guest."""
    guests: dict[int, tuple[Line, Message]] = {}
    try:
        _admit(listener, seat, guests)
        terms = settle({number: card for number, (_, card) in sorted(guests.items())})
    except ElocuteError as error:
        for line, _ in guests.values():
            line.send({"refusal": str(error)})
            line.close()
        raise
    lines = {number: line for number, (line, _) in guests.items()}
    addresses = (line.end.getsockname()[0] for line in lines.values())
    address = next((x for x in addresses if not is_loopback(x)), "127.0.0.1")
    for line in lines.values():
        line.send({"terms": terms, "address": address})
    return Meeting(lines, terms, address)


def _answer(line: Line, wait: _Wait) -> Message:
    with selectors.DefaultSelector() as selector:
        selector.register(line, selectors.EVENT_READ)
        while not (selector.select(1) and (answer := line.read())):
            wait.check([0])
            line.send({})  # a host that has restarted would otherwise go unnoticed
    return answer


def visit(find_host: Callable[[], tuple[str, int]], seat: Seat, card: Message) -> Meeting:
    """Tries until the host answers. `find_host` raises OSError while it is not there."""
    wait = _Wait(seat)
    while True:
        wait.check([0])
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            end = stack.enter_context(socket.create_connection(find_host(), _CONNECT_SECONDS))
            line = Line(end)
            line.send({**card, "number": seat.number, "of": seat.of})
            answer = _answer(line, wait)
            if "refusal" in answer:
                raise ElocuteError(answer["refusal"])
            if "terms" in answer:
                stack.pop_all()
                address = end.getsockname()[0]
                # One that reached the host by loopback is on its machine, and shares its address.
                address = answer["address"] if is_loopback(address) else address
                return Meeting({0: line}, answer["terms"], address)
        time.sleep(_POLL_SECONDS)
