"""The review page's server.

The page's own files hold no data. Every other request must carry a secret, which the page takes
from its address. Another site in the same browser has no way to learn it, and nor has another
user of the machine. A request names an utterance only by its id, and never a file.
"""

import itertools
import secrets
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, FastAPI, HTTPException, Request, Response
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from pydantic import BaseModel, Field

from elocute.data.example import clean_text
from elocute.io.text import is_text
from elocute.runtime.credentials import redact
from elocute.runtime.errors import ElocuteError, explanation
from elocute.runtime.http import is_loopback
from elocute.runtime.messages import json_text
from elocute.speech.review.audio import Clips
from elocute.speech.review.decisions import Action, Decision, State, text_of
from elocute.speech.review.ranking import words_of
from elocute.speech.review.store import Store
from elocute.speech.review.utterances import Utterance

_PAGE = Path(__file__).with_name("page")
_BATCH = 50
_MOST_CHARACTERS = 100_000
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; media-src blob:; img-src data:; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_Group = Literal["unchecked", "checked", "rejected"]
_GROUPS: dict[State, _Group] = {
    "unchecked": "unchecked",
    "accepted": "checked",
    "corrected": "checked",
    "rejected": "rejected",
}


class _Json(JSONResponse):
    def render(self, content: Any) -> bytes:
        """A file's name may hold bytes that are no text."""
        return json_text(content).encode()


class _Edit(BaseModel):
    action: Action
    text: str = Field("", max_length=_MOST_CHARACTERS)
    revision: str
    """Of the line as the page last saw it."""


def _row(utterance: Utterance) -> dict[str, Any]:
    """All that the page needs to show an utterance, and to decide on it."""
    original = utterance.original
    facts = {key: original.get(key) for key in ("speaker", "channel", "language", "labelled_by")}
    doubts = original.get("doubts")
    return {
        "id": utterance.id,
        "revision": utterance.revision,
        "state": utterance.state,
        "text": utterance.text,
        "original": text_of(original),
        "words": [word._asdict() | {"doubtful": word.is_doubtful} for word in words_of(original)],
        "doubts": list(map(str, doubts)) if isinstance(doubts, list) else [],
        "recording": redact(utterance.recording),
        "offset": utterance.offset,
        **{key: str(value) for key, value in facts.items() if value is not None},
    }


def _counts(store: Store) -> dict[_Group, int]:
    counts = dict.fromkeys(_GROUPS.values(), 0)
    for state, count in Counter(utterance.state for utterance in store.ranked).items():
        counts[_GROUPS[state]] += count
    return counts


def _routes(store: Store, clips: Clips) -> APIRouter:
    routes = APIRouter(prefix="/api/utterances", default_response_class=_Json)

    def find(id_: str) -> Utterance:
        if utterance := store.find(id_):
            return utterance
        raise HTTPException(404, "this utterance is no longer in the manifest")

    @routes.get("")
    def some(group: _Group = "unchecked", search: str = "", after: str = "") -> _Json:
        wanted = clean_text(search).casefold()
        with store.current():
            last = store.rank_of(after) if after else None
            matches = (
                x
                for x in store.ranked[0 if last is None else last + 1 :]
                if _GROUPS[x.state] == group
                and (wanted in x.text.casefold() or wanted in x.recording.casefold())
            )
            rows = list(map(_row, itertools.islice(matches, _BATCH)))
            answer = {"rows": rows, "more": any(matches), "counts": _counts(store)}
        return _Json(answer | {"manifest": store.paths["kept"].name})

    @routes.get("/{id_}")
    def one(id_: str) -> _Json:
        with store.current():
            utterance = find(id_)
            before, after = (x.text if x else "" for x in store.neighbours(utterance))
            return _Json({"row": _row(utterance), "before": before, "after": after})

    @routes.get("/{id_}/audio")
    def audio(id_: str) -> Response:
        with store.current():
            entry = find(id_).entry
        return Response(clips.wav(entry), media_type="audio/wav")

    @routes.put("/{id_}")
    def decide(id_: str, edit: _Edit) -> _Json:
        if not is_text(edit.text) or "\0" in edit.text:
            raise HTTPException(422, "the text holds a NUL, or half of a character; remove it")
        if edit.action == "accept" and not clean_text(edit.text):
            raise HTTPException(422, "the text is empty; if nobody speaks, reject the utterance")
        with store.current():
            utterance = find(id_)
            is_stale = edit.revision != utterance.revision
            if not is_stale:
                store.decide({id_: Decision(edit.action, edit.text)})
            answer = {"row": _row(utterance), "counts": _counts(store)}
        return _Json(answer, 409 if is_stale else 200)

    return routes


def _refusal(request: Request, secret: str) -> str | None:
    if not is_loopback(request.url.hostname or ""):  # a site whose name now leads here
        return "open this page at 127.0.0.1"
    given = request.headers.get("Authorization", "").encode()
    is_known = secrets.compare_digest(given, f"Bearer {secret}".encode())
    if request.scope["path"].startswith("/api") and not is_known:
        return "open the whole address that `elocute review` printed when it started"
    return None


def review_app(store: Store, clips: Clips, secret: str) -> FastAPI:
    app = FastAPI(openapi_url=None)

    @app.middleware("http")
    async def guard(request: Request, answer: Callable[[Request], Awaitable[Response]]) -> Response:
        refusal = _refusal(request, secret)
        response = _Json({"detail": refusal}, 403) if refusal else await answer(request)
        response.headers.update(_HEADERS)
        return response

    @app.exception_handler(ElocuteError)
    @app.exception_handler(OSError)
    def explain(request: Request, error: Exception) -> Response:
        return _Json({"detail": explanation(error)}, 500)

    app.include_router(_routes(store, clips))
    app.mount("/", StaticFiles(directory=_PAGE, html=True))
    return app
