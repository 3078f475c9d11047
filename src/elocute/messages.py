"""The `elocute` logger. It writes to stderr, so that stdout holds nothing but results."""

import logging
import sys


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        try:
            # Looked up each time: the progress bar swaps the stream to keep lines above itself.
            print(prefix + record.getMessage(), file=sys.stderr, flush=True)
        except OSError:  # a closed terminal is no reason to lose a run
            self.handleError(record)


log = logging.getLogger("elocute")
log.addHandler(_Stderr())
log.setLevel(logging.INFO)
log.propagate = False
