"""Becomes one of `elocute launch`'s processes: python -m MODULE LOG_PREFIX ARGUMENTS...

It adds what torch elastic lacks: a log that is appended to, and death with the launcher.
"""

import ctypes
import os
import signal
import sys

_PR_SET_PDEATHSIG = 1

if __name__ == "__main__":
    _, log_prefix, *arguments = sys.argv
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if log_prefix:
        path = log_prefix + os.environ["RANK"]
        log = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        os.dup2(log, 1)
        os.dup2(log, 2)
    os.execv(sys.executable, [sys.executable, "-u", *arguments])
