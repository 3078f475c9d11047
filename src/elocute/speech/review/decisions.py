"""What a person's decision makes of a manifest's entry.

The entry itself keeps all that the decision replaced, so any decision can be taken back later.
"""

from typing import Literal, NamedTuple

from elocute.data.corpus.readers.entries import TEXT_KEYS
from elocute.data.example import clean_text
from elocute.speech.tools.journal import Place
from elocute.speech.tools.manifests import REVIEW_KEY, Entry

Action = Literal["accept", "reject", "reset"]
State = Literal["unchecked", "accepted", "corrected", "rejected"]
_CHECKED: tuple[State, ...] = ("accepted", "corrected", "rejected")
_BEFORE = "before_review"
_TOOL = "reviewed_in"
_SKIP = "_skipme"  # NeMo's mark, which our readers also heed
_OF_THE_TEXT = ("labelled_by", "confidence", "words")  # untrue of a corrected text


class Decision(NamedTuple):
    action: Action
    text: str = ""
    tool: str | None = None  # if it was not made on our page


def text_key(entry: Entry) -> str:
    if "text" in entry:
        return "text"
    keys = {key.strip().lower(): key for key in entry}
    return next((keys[name] for name in TEXT_KEYS if name in keys), "text")


def text_of(entry: Entry) -> str:
    text = entry.get(text_key(entry))
    return "" if text is None else str(text)


def state_of(entry: Entry) -> State:
    state: State = entry.get(REVIEW_KEY, "unchecked")
    return state if state in _CHECKED else "unchecked"


def tool_of(entry: Entry) -> str | None:
    return entry.get(_TOOL)


def unreviewed(entry: Entry, place: Place) -> tuple[Entry, Place]:
    """The entry as it was before any decision, and the manifest that it was in."""
    if state_of(entry) == "unchecked":
        return entry, place
    before = dict(entry[_BEFORE]) if isinstance(entry.get(_BEFORE), dict) else {}
    was_doubtful = before.pop("doubtful", False)
    added = (REVIEW_KEY, _BEFORE, _TOOL, _SKIP)
    original = {key: value for key, value in entry.items() if key not in added} | before
    if original.get(text_key(original)) is None:  # it had no transcript
        original.pop(text_key(original), None)
    return original, "doubtful" if was_doubtful else "kept"


def decided(entry: Entry, place: Place, decision: Decision) -> tuple[Entry, Place]:
    """The entry after a decision, which replaces any earlier one, and the manifest for it."""
    original, place = unreviewed(entry, place)
    if decision.action == "reset":
        return original, place
    entry, key, text = dict(original), text_key(original), clean_text(decision.text)
    is_changed = bool(text) and text != clean_text(text_of(original))
    replaced = (key, _SKIP, REVIEW_KEY, *_OF_THE_TEXT) if is_changed else (_SKIP, REVIEW_KEY)
    before = {name: value for name, value in original.items() if name in replaced}
    for name in before.keys() - {key}:
        del entry[name]
    if is_changed:
        before[key], entry[key] = original.get(key), text
    if decision.action == "reject":
        entry |= {REVIEW_KEY: "rejected", _SKIP: True}
    else:
        entry[REVIEW_KEY] = "corrected" if is_changed else "accepted"
    if decision.tool:
        entry[_TOOL] = decision.tool
    entry[_BEFORE] = before | {"doubtful": place == "doubtful"}
    return entry, "doubtful" if decision.action == "reject" else "kept"
