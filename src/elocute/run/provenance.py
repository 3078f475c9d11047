"""Where a job's config came from, and what it ran on."""

import hashlib
import platform
import subprocess
import sys
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib import metadata
from pathlib import Path
from typing import Any

from elocute import __version__
from elocute.config.draft import Draft
from elocute.config.plugins import plugin_files

_PACKAGES = ("torch", "numpy", "numba", "triton", "sentencepiece", "soundfile", "soxr")


def _git(*arguments: str) -> str | None:
    # A repository's own settings can name a file monitor, which git would run.
    command = ["git", "--no-optional-locks", "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=10, check=True)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.strip()


def _version(package: str) -> str | None:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _digest(files: Iterable[Path]) -> str:
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:12]


def code_versions() -> dict[str, Any]:
    """Two checkouts can have one version number, so the source itself is digested too."""
    source = sorted(Path(__file__).parents[1].rglob("*.py"))
    return {
        "elocute's version": __version__,
        "elocute's code": _digest(source),
        "the plugins' code": _digest(plugin_files()),
        "torch's version": _version("torch"),
    }


def provenance(draft: Draft) -> dict[str, Any]:
    commit = _git("rev-parse", "HEAD")
    modified = bool(commit and _git("status", "--porcelain", "--untracked-files=no"))
    return {
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "command": sys.argv,
        "working_directory": str(Path.cwd()),
        "config_files": draft.files,
        "overrides": draft.overrides,
        "plugins": list(map(str, plugin_files())),
        "git": commit and {"commit": commit, "modified": modified},
        "platform": platform.platform(),
        "versions": {
            "elocute": __version__,
            "python": platform.python_version(),
            **{package: _version(package) for package in _PACKAGES},
        },
        **draft.notes,
    }
