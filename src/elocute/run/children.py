"""Calls a function in a new process that has this one's plugins.

The child does not run the user's script again, so a script needs no `__main__` guard. The classes
that the script has registered are sent to it by value, through a pipe that only these two hold.
"""

import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Mapping
from typing import Any

import cloudpickle

from elocute.config.plugins import load_plugin, plugin_files
from elocute.config.registry import register, registrations
from elocute.runtime.errors import ElocuteError, exiting_on_error, gist


def start_child(
    function: Callable[[], object], environment: Mapping[str, str] | None = None
) -> "subprocess.Popen[bytes]":
    """The child ends when this process does."""
    try:
        # First what the child needs in order to unpickle the rest.
        message = pickle.dumps((sys.path, plugin_files()))
        message += cloudpickle.dumps((registrations(), function))
    except Exception as error:  # whatever a class holds may refuse in its own way
        raise ElocuteError(
            f"the registered components cannot be sent to another process ({gist(error)}); put "
            "them in a file of their own, and load it with --plugin or elocute.load_plugin"
        ) from error
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        env=environment,
        start_new_session=True,  # Ctrl-C is for the parent, which tells its children
    )
    if child.stdin:
        child.stdin.write(message)
        child.stdin.flush()
    return child


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _receive() -> Any:
    sys.path[:], files = pickle.load(sys.stdin.buffer)
    for file in files:
        load_plugin(file)
    components, function = pickle.load(sys.stdin.buffer)
    for name, kind in components:
        register(name)(kind)
    return function


if __name__ == "__main__":
    with exiting_on_error():
        work = _receive()
        threading.Thread(target=_end_with_parent, daemon=True).start()
        work()
