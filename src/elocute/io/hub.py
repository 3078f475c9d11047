"""A model or a dataset on the Hugging Face hub. The hub's client keeps its files in a cache."""

import contextlib
import functools
import hashlib
import importlib
import json
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, Literal, TypeVar

from elocute.io.rate_limits import patiently, status_of
from elocute.io.writing import write_atomically
from elocute.runtime.errors import ElocuteError, gist, import_extra

Result = TypeVar("Result")
Kind = Literal["model", "dataset"]
_COMMIT = re.compile(r"[0-9a-f]{40}")
_NAME = re.compile(
    r"(?:https://(?:huggingface|hf)\.co/|hf://)?(\w[\w.-]*(?:/\w[\w.-]*)?)/?(?:@([\w./-]+))?"
)
_FILE_NAME = re.compile(r"\.(nemo|pt|pth|bin|safetensors|ckpt|pdparams)$", re.I)
_NOTES_VERSION = "v1"
_TIMEOUT_SECONDS = 60
_CHECK_SECONDS = 3  # for the hub to say whether a cached copy is the latest
_TRUSTED_SECONDS = 3600
_DOWNLOADS_AT_ONCE = 8
_UNAUTHORIZED, _NOT_FOUND = 401, 404


def advice_on(error: BaseException) -> str:
    """Why the hub's client failed, and what to do."""
    from huggingface_hub import errors

    cause = error.__cause__ if type(error) is FileNotFoundError else error
    status = status_of(error)
    if isinstance(cause, errors.GatedRepoError):
        return (
            "it is gated on the hub. Accept its terms on its page there, and log in with "
            "`hf auth login` or HF_TOKEN"
        )
    if isinstance(cause, errors.RevisionNotFoundError):
        return "the hub has no such branch, tag or commit of it; check what follows the @"
    if isinstance(cause, errors.RemoteEntryNotFoundError):
        return "the hub has no such file in it"
    if "Invalid credentials" in str(cause):
        return "the hub does not accept your token; renew it with `hf auth login`"
    # So as not to give private names away, the hub answers 401 for a name that it does not have.
    if status in (_UNAUTHORIZED, _NOT_FOUND):
        return (
            "there is no such file or folder, and the hub shows no such name. Check the spelling; "
            "a private one needs `hf auth login`"
        )
    if status:
        return f"the hub answers {status} ({gist(error.__cause__ or error)})"
    if isinstance(error, OSError) and error.errno:
        return f"it cannot be downloaded ({gist(error)})"
    return (
        f"there is no such file or folder, and the hub cannot be reached ({gist(error, 80)}). "
        "Check the network, and HF_HUB_OFFLINE"
    )


def _client(name: str, kind: Kind) -> Any:
    """It imports its parts as they are used. All but `constants` take long."""
    extra = "hub" if kind == "model" else "datasets"
    client = import_extra("huggingface_hub", extra, f"{name} is not local, and the hub")
    importlib.import_module("huggingface_hub.constants")
    return client


def _cached_folder(client: Any, repo_id: str, revision: str | None, kind: Kind) -> Path | None:
    """By the layout that the client documents for its cache."""
    cache = Path(client.constants.HF_HUB_CACHE).expanduser().resolve()
    home = cache / f"{kind}s--{repo_id.replace('/', '--')}"
    commit = revision or "main"
    if not _COMMIT.fullmatch(commit):
        with contextlib.suppress(OSError, ValueError):
            commit = (home / "refs" / commit).read_text().strip()
    folder = home / "snapshots" / commit
    return folder if _COMMIT.fullmatch(commit) and folder.is_dir() else None


class Repository:
    """One commit of it. A file is downloaded when it is first fetched.

    The hub is asked which commit a name stands for, and if it does not answer, the cached one is
    used. It is not asked about a commit, nor twice in an hour about a model with no revision.
    """

    def __init__(self, repo_id: str, revision: str | None = None, kind: Kind = "model") -> None:
        self.name = f"{repo_id}@{revision}" if revision else repo_id
        self._hub = _client(self.name, kind)
        self.id, self.kind = repo_id, kind
        self._revision = revision
        self._address = {"repo_id": repo_id, "repo_type": kind}
        self.folder = _cached_folder(self._hub, repo_id, revision, kind)
        """Where its files are. None until there is one."""
        self.commit = self.folder.name if self.folder else ""
        known = self._note("files") if self._is_settled() else None
        self.files: list[str] = known or self._listed()

    @property
    def pinned(self) -> str:
        """The name that will always give these files."""
        return f"{self.id}@{self.commit}"

    @property
    def url(self) -> str:
        """Where fsspec reads parts of its files."""
        return f"hf://{'datasets/' if self.kind == 'dataset' else ''}{self.pinned}"

    def ask(self, request: Callable[[], Result]) -> Result:
        """Runs a call to the hub within its rate limit, and explains a failure."""
        try:
            return patiently(self.name, request)
        except ElocuteError:
            raise
        except Exception as error:  # the client has many kinds
            raise ElocuteError(f"{self.name}: {advice_on(error)}") from None

    def _is_settled(self) -> bool:
        if self._revision or self.kind == "dataset":
            return bool(_COMMIT.fullmatch(self._revision or ""))
        with contextlib.suppress(OSError):
            return time.time() - self._note_path("files").stat().st_mtime < _TRUSTED_SECONDS
        return False

    def _listed(self) -> list[str]:
        if self.folder and self._hub.constants.HF_HUB_OFFLINE:
            return self._cached_files(self.folder)
        address = {**self._address, "revision": self._revision}
        look_up = functools.partial(self._hub.repo_info, **address)
        if not self.folder:
            latest = self.ask(lambda: look_up(timeout=_TIMEOUT_SECONDS)).sha
        else:
            try:
                latest = look_up(timeout=_CHECK_SECONDS).sha
            except Exception:  # whatever keeps the hub from answering, the cache has a copy
                if known := self._note("files"):
                    self._keep_note("files", known)  # so that the next command does not wait too
                return self._cached_files(self.folder)
        if latest != self.commit:
            self.folder, self.commit = None, latest
        files = self._note("files") or self.ask(lambda: self._hub.list_repo_files(**address))
        self._keep_note("files", files)  # again, for its time
        return files

    def _cached_files(self, folder: Path) -> list[str]:
        cached = (x.relative_to(folder) for x in folder.rglob("*") if x.is_file())
        return self._note("files") or sorted(map(str, cached))

    def _note_path(self, key: str) -> Path:
        name = hashlib.sha256(f"{self.kind} {self.pinned} {key}".encode()).hexdigest()[:32]
        assets = Path(self._hub.constants.HF_ASSETS_CACHE).expanduser()
        return assets / "elocute" / "listings" / _NOTES_VERSION / f"{name}.json"

    def _note(self, key: str) -> Any:
        """What was kept about the cached commit, if anything."""
        with contextlib.suppress(OSError, ValueError):
            return json.loads(self._note_path(key).read_bytes()) if self.folder else None
        return None

    def _keep_note(self, key: str, names: list[str]) -> None:
        with contextlib.suppress(OSError):  # a shared cache may be read-only
            path = self._note_path(key)
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, json.dumps(names))

    def remembered(self, key: str, request: Callable[[], list[str]]) -> list[str]:
        """Names that the hub is asked for only once for each commit."""
        names = self._note(key)
        if names is None:
            names = self.ask(request)
            self._keep_note(key, names)
        return names

    def has_cached(self, file: str) -> bool:
        return bool(self.folder and (self.folder / file).is_file())

    def fetch(self, file: str) -> Path:
        if self.folder and self.has_cached(file):
            return self.folder / file
        # The first is asked for by the revision's name, so that the cache learns its commit.
        revision = self.commit if self.folder else self._revision
        address = {**self._address, "filename": file, "revision": revision}
        path = Path(self.ask(lambda: self._hub.hf_hub_download(**address)))
        if not self.folder:
            self.folder = path.parents[file.count("/")]
            if self.folder.name != self.commit:  # a mirror may serve another than it lists
                self.commit = self.folder.name
                self._keep_note("files", self.files)
        return path

    def fetch_all(self, files: Iterable[str]) -> list[Path]:
        wanted = list(files)
        first = list(map(self.fetch, wanted[:1]))
        with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
            return [*first, *pool.map(self.fetch, wanted[1:])]


def _id_and_revision(name: str) -> tuple[str, str | None]:
    match = _NAME.fullmatch(name)
    if not match or (_FILE_NAME.search(name) and Path(name).parent.is_dir()):
        raise ElocuteError(f"{name}: there is no such file or folder")
    return match[1], match[2]


def repository_named(name: str) -> Repository:
    """A model's name, which may be its page's address, and may end in `@revision`."""
    return Repository(*_id_and_revision(name))


def check_model_name(name: str) -> None:
    """Refuses one that neither the cache nor the hub has."""
    repo_id, revision = _id_and_revision(name)
    if not _cached_folder(_client(name, "model"), repo_id, revision, "model"):
        Repository(repo_id, revision)
