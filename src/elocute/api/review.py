"""Corrects a manifest's transcripts by ear, on a local page or in Label Studio."""

import contextlib
import secrets
import socket
import threading
from collections.abc import Callable
from pathlib import Path

from elocute.runtime.errors import ElocuteError, import_extra
from elocute.runtime.messages import log
from elocute.speech.review.audio import Clips
from elocute.speech.review.label_studio import take_decisions, write_tasks
from elocute.speech.review.store import Store

_HOST = "127.0.0.1"
_USUAL_PORT = 8765


def _listener(port: int | None) -> socket.socket:
    from elocute.runtime.http import listen

    if port is None:
        with contextlib.suppress(ElocuteError):
            return listen(_HOST, _USUAL_PORT)
    return listen(_HOST, port or 0)


def _root_of(root: str | Path | None) -> Path | None:
    return Path(root).absolute() if root else None


def review(
    manifest: str | Path,
    *,
    port: int | None = None,
    root: str | Path | None = None,
    on_ready: Callable[[str], object] | None = None,
    stop: threading.Event | None = None,
) -> None:
    """Serves a page for correcting a manifest and its doubtful lines, until Ctrl+C or SIGTERM.

    Each decision is written to the manifests at once.

    Args:
        port: 0 is any free one. By default 8765, if that is free.
        root: where relative audio paths start.
        on_ready: is called with the page's address, which holds its secret.
        stop: setting it ends the server, as a signal does.
    """
    for library in ("fastapi", "uvicorn"):
        import_extra(library, "serve", "The review page")
    from elocute.runtime.http import run_app, url_of
    from elocute.speech.review.app import review_app

    with _listener(port) as listener:
        store, secret = Store(Path(manifest)), secrets.token_urlsafe(16)
        app = review_app(store, Clips(Path(manifest), _root_of(root)), secret)
        address = f"{url_of(listener)}/#{secret}"
        log.info("Reviewing %s. Open this address; Ctrl+C ends it.\n%s", manifest, address)
        if on_ready:
            on_ready(address)
        run_app(app, listener, stop)


def to_label_studio(
    manifest: str | Path,
    out: str | Path,
    *,
    limit: int | None = None,
    root: str | Path | None = None,
    overwrite: bool = False,
) -> int:
    """Writes a manifest's unchecked utterances as tasks for Label Studio, the most doubtful first.

    Args:
        out: the folder for `tasks.json`, `interface.xml` and `clips/`.
        limit: the most tasks.
        root: where relative audio paths start.

    Returns:
        The number of tasks.
    """
    clips = Clips(Path(manifest), _root_of(root))
    return write_tasks(Store(Path(manifest)), clips, Path(out), limit, overwrite)


def from_label_studio(manifest: str | Path, export: str | Path) -> dict[str, int]:
    """Takes what was submitted for the tasks of `to_label_studio` into their manifest.

    Args:
        export: the project's export, as JSON, JSON-MIN, CSV or TSV.

    Returns:
        How many utterances it has `accepted`, `corrected` and `rejected`.
    """
    states = take_decisions(Store(Path(manifest)), Path(export))
    return {state: states[state] for state in ("accepted", "corrected", "rejected")}
