"""The `elocute` logger. It writes to stderr, so that stdout holds nothing but results."""

import contextlib
import json
import logging
import re
import sys
from collections.abc import Iterator

from elocute.runtime.credentials import redact

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_UNFIT_FOR_JSON = re.compile(r"[\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def harmless(text: str) -> str:
    """With the characters that a terminal would act on spelt out. Tabs and newlines stay."""
    return _CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def counted(count: float, things: str) -> str:
    """`1 utterance`, or `1,200 utterances`."""
    one = re.sub("ies$", "y", things).removesuffix("s")
    return f"{count:,.15g} {one if count == 1 else things}"


def size_text(size: int) -> str:
    """Of so many bytes."""
    scale, unit = (1e9, "GB") if size >= 1e9 else (1e6, "MB") if size >= 1e6 else (1e3, "kB")
    return f"{size / scale:,.1f} {unit}"


def show(result: object) -> None:
    """Prints a result that may hold users' text."""
    print(harmless(str(result)), flush=True)


def json_text(value: object) -> str:
    """Letters stand as they are. What a terminal would act on, or is no text, is escaped."""
    text = json.dumps(value, ensure_ascii=False)
    return _UNFIT_FOR_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def show_json(value: object) -> None:
    is_unicode = (sys.stdout.encoding or "utf").lower().startswith("utf")
    print(json_text(value) if is_unicode else json.dumps(value), flush=True)


# For a record's `extra`.
ONCE = {"is_said_once": True}
PASSING = {"is_passing": True}  # it is of this moment, and not to be kept with an index
_said_once: set[str] = set()


class _Stderr(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        try:
            # Looked up each time: the progress bar swaps the stream to keep lines above itself.
            print(prefix + harmless(record.getMessage()), file=sys.stderr, flush=True)
        except OSError:  # a closed terminal is no reason to lose a run
            self.handleError(record)


def _filter(record: logging.LogRecord) -> bool:
    """On the logger itself, so that a user's handlers get no credentials or repeats either."""
    message = record.getMessage()
    if (clean := redact(message)) != message:
        record.msg, record.args = clean, ()
    if hasattr(record, "is_said_once"):
        if clean in _said_once:
            return False
        _said_once.add(clean)
    return True


log = logging.getLogger("elocute")
log.addFilter(_filter)
log.addHandler(_Stderr())
log.setLevel(logging.INFO)
log.propagate = False


@contextlib.contextmanager
def only_errors() -> Iterator[None]:
    """For a process that would only repeat what rank 0 says."""
    level = log.level
    log.setLevel(logging.ERROR)
    try:
        yield
    finally:
        log.setLevel(level)


def printable(text: str) -> str:
    """As `harmless`, for what must stay on one line and have nothing unseen."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in text)
