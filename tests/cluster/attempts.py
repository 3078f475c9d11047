"""A launched script that tries several runs, and prints how each ends."""

import ctypes
import errno
import json
import os
import sys
from unittest import mock

import elocute


class HoldsPythonsLock(elocute.Callback):
    """As training a large tokenizer does."""

    def on_start(self, state):
        ctypes.PyDLL(None).sleep(6)


def fails_once(count):
    """Gives an `os.fsync` that fails at that call."""
    calls = iter(range(1, 10**6))

    def fsync(descriptor, real=os.fsync):
        if next(calls) == count:
            raise OSError(errno.EIO, os.strerror(errno.EIO))
        real(descriptor)

    return fsync


def attempt(arguments, out, busy=False, failing_fsync=0, variables=()):
    callbacks = [HoldsPythonsLock()] if busy else []
    with mock.patch("os.fsync", fails_once(failing_fsync)), mock.patch.dict(os.environ, variables):
        try:
            elocute.train(*arguments, out=out, callbacks=callbacks)
        except elocute.ElocuteError as error:
            return str(error)
    return "complete"


if __name__ == "__main__":
    for name, options in json.loads(sys.argv[1]).items():
        print("outcome", json.dumps([name, attempt(**options)]), flush=True)
