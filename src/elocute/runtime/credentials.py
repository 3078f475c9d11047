"""Keeps the passwords and tokens in URLs out of all that is stored or shown.

Where a URL comes in, `hide` swaps it for a stand-in such as `https://hidden@host/train.jsonl`.
Only this process's memory has the rest, and `addresses` puts it back for a request.
"""

import hashlib
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote

Value = TypeVar("Value")

_MARK = "hidden"
_STAND_IN = re.compile(rf"{_MARK}(-[0-9a-f]{{16}})?")
_SCHEME = r"[a-zA-Z][a-zA-Z0-9+.-]{1,30}"
# pathlib makes one slash of two.
_START = rf"{_SCHEME}://|(?:https?|s3|gs|gcs|az|abfs|hf):/(?!/)"
# After a colon that no port follows comes a password, which people paste with a raw / or # in it.
_USER = r"[^/\s?#:@\[]+:(?!\d*(?:[/?#\s]|$))[^\s@]*(?:@[^/\s?#]*)?|[^/\s?#]*"
_WHOLE_URL = re.compile(rf"({_START})(?:({_USER})@)?([^?#]*)(?:\?([^#]*))?(#.*)?", re.DOTALL)
_URL_IN_TEXT = re.compile(
    rf"(?:{_START})(?:(?:{_USER})@)?(?:(?!{_START})[^\s?\"<>])*"
    r"(?:\?[^\s\"<>]*[^\s\"<>'\]),.:;])?"
)
# A URL with a space in it leaves its query behind.
_URL_OR_QUERY = re.compile(rf"{_URL_IN_TEXT.pattern}|\?[\w.-]+=[^\s\"<>]+")
# Any other parameter may be a secret, whatever it is called.
_HARMLESS = re.compile(r"(dl|raw|download|format|rev|revision|ref|version|versionid)=[^;]*", re.I)
_PASSWORD = re.compile(r"(pass|password|passwd|pwd)=", re.I)
_RENEWED = re.compile(
    r"(\w*token|sig|signature|api_?key|auth|jwt|expires|policy|x-(amz|goog)-[\w-]+|awsaccesskeyid"
    r"|googleaccessid|key-pair-id|s[eprtv]|spr|sip|srt|ss|sk[estv]|sk[ot]id)=",
    re.I,
)
_FILE_NAME = re.compile(r"/[^/]+\.(?!php$|aspx?$|ashx$|jsp$|cgi$|do$)\w+$", re.I)
_MOST_TRIED = 6
_CONTAINER_FIRST = ("az:", "abfs:")  # container@account


class _Credentials(NamedTuple):
    user: str  # with the password
    query: str


_of_urls: dict[str, _Credentials] = {}  # by stand-in
_of_folders: dict[str, list[_Credentials]] = {}  # of the URLs under each, the likeliest first


class _Parts(NamedTuple):
    start: str  # the scheme and its slashes
    user: str
    place: str  # the host and the path
    query: str
    fragment: str

    def __str__(self) -> str:
        user = f"{self.user}@" if self.user else ""
        query = f"?{self.query}" if self.query else ""
        return f"{self.start}{user}{self.place}{query}{self.fragment}"

    @property
    def is_stand_in(self) -> bool:
        return bool(_STAND_IN.fullmatch(self.user)) and not self.query

    @property
    def has_credentials(self) -> bool:
        if self.is_stand_in or self.place.startswith("/"):  # as in sqlite:///runs.db
            return False
        is_container = self.start.startswith(_CONTAINER_FIRST) and ":" not in self.user
        if self.user and not is_container:
            return True
        return not all(map(_HARMLESS.fullmatch, filter(None, self.query.split("&"))))

    @property
    def key(self) -> str:
        """The same for each way that pathlib may spell it."""
        names = (name for name in self.place.split("/") if name not in ("", "."))
        return f"{self.start.rstrip('/')}//{self.user}@{'/'.join(names)}"


def _parts_of(url: str) -> _Parts:
    """What is no URL has only a place."""
    if not (match := _WHOLE_URL.fullmatch(url)):
        return _Parts("", "", url, "", "")
    parts = _Parts(*match.groups(""))
    if parts.query and "=" not in parts.query and not parts.start.lower().startswith("http"):
        return parts._replace(place=f"{parts.place}?{parts.query}", query="")  # it is a pattern
    return parts


def _stand_in(parts: _Parts, mark: str = _MARK) -> _Parts:
    fragment = "" if re.match(r"#\w+=", parts.fragment) else parts.fragment
    return _Parts(parts.start.rstrip("/") + "//", mark, parts.place, "", fragment)


def _mark_of(parts: _Parts) -> str:
    """A query may also say which file is meant, and then two files need two stand-ins."""
    telling = [x for x in parts.query.split("&") if not _PASSWORD.match(x)]
    if _FILE_NAME.search(parts.place):  # then a token that is renewed names no other file
        telling = [x for x in telling if not _RENEWED.match(x)]
    if not any(telling):
        return _MARK
    return f"{_MARK}-{hashlib.blake2b(ascii(telling).encode(), digest_size=8).hexdigest()}"


def _folders_of(key: str) -> list[str]:
    """It, and those above it, the nearest first."""
    names = key.split("/")
    return ["/".join(names[:count]) for count in range(len(names), 2, -1)]


def has_credentials(url: str) -> bool:
    return _parts_of(url).has_credentials


def is_stand_in(url: str) -> bool:
    return _parts_of(url).is_stand_in


def hide(url: str, covers_neighbours: bool = True) -> str:
    """The stand-in for a URL that has credentials. Any other string comes back as it is.

    With `covers_neighbours`, they are also tried for the files beside it, which it may list.
    """
    parts = _parts_of(url)
    if not parts.has_credentials:
        return url
    stand_in = _stand_in(parts, _mark_of(parts))
    credentials = _of_urls[stand_in.key] = _Credentials(parts.user, parts.query)
    if covers_neighbours:
        choices = credentials, credentials._replace(query="")  # a signature may be for one file
        for folder in _folders_of(stand_in.key):
            _of_folders[folder] = [*dict.fromkeys([*choices, *_of_folders.get(folder, ())])]
            del _of_folders[folder][_MOST_TRIED:]
    return str(stand_in)


def _choices(stand_in: _Parts) -> list[_Credentials]:
    if own := _of_urls.get(stand_in.key):
        return [own]
    return next(filter(None, map(_of_folders.get, _folders_of(stand_in.key))), [])


def _address(stand_in: _Parts, credentials: _Credentials) -> str:
    user = quote(credentials.user, safe=":%!$&'()*+,;=")
    return str(stand_in._replace(user=user, query=credentials.query))


def addresses(url: str) -> list[str]:
    """What to request, in order of trial. Empty for a stand-in whose URL was not given."""
    parts = _parts_of(url)
    if not parts.is_stand_in:
        return [url]
    return [_address(parts, credentials) for credentials in _choices(parts)]


def note_accepted(url: str, address: str) -> None:
    """What the server took for this file is tried first for its neighbours."""
    parts = _parts_of(url)
    choices = _choices(parts)
    # Not `sort`, which would show other threads an empty list.
    choices[:] = sorted(choices, key=lambda x: _address(parts, x) != address)


def reveal(url: str) -> str:
    """Undoes `hide`, if this process can."""
    parts = _parts_of(url)
    return addresses(url)[0] if parts.is_stand_in and parts.key in _of_urls else url


def without_mark(text: str) -> str:
    """With stand-ins that do not tell one query from another."""
    return re.sub(rf"(?<=://){_STAND_IN.pattern}@", f"{_MARK}@", text)


def _redacted_url(match: re.Match[str]) -> str:
    if match[0].startswith("?"):
        return "" if has_credentials(f"https://host/{match[0]}") else match[0]
    parts = _parts_of(match[0])
    return str(_stand_in(parts)) if parts.has_credentials else match[0]


def redact(text: str) -> str:
    """Any text, without the credentials of the URLs in it. They are not remembered."""
    if ":/" not in text or not (first := _URL_IN_TEXT.search(text)):
        return text
    return text[: first.start()] + _URL_OR_QUERY.sub(_redacted_url, text[first.start() :])


def each_string(change: Callable[[str], str], value: Value) -> Value:
    """A value such as JSON holds, with each string in it changed, keys too."""
    changed: Any = value
    if isinstance(value, str):
        changed = change(value)
    elif isinstance(value, Mapping):
        changed = {each_string(change, key): each_string(change, x) for key, x in value.items()}
    elif isinstance(value, list):
        changed = [each_string(change, x) for x in value]
    elif isinstance(value, tuple):
        changed = tuple(each_string(change, x) for x in value)
    return changed


def hide_in_text(text: str) -> str:
    """As `hide`, for a setting that may be a URL, or may have some in it."""
    if _WHOLE_URL.fullmatch(text) and text.count("://") == 1:
        return hide(text)
    return _URL_IN_TEXT.sub(lambda url: hide(url[0]), text) if ":/" in text else text


def reveal_in_text(text: str) -> str:
    if f"//{_MARK}" not in text:
        return text
    if (whole := reveal(text)) != text:
        return whole
    return _URL_IN_TEXT.sub(lambda url: reveal(url[0]), text)
