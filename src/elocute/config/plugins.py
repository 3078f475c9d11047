"""Runs the code in which users register their own components.

Only the user chooses what runs: by naming a file, or by installing a package. A stored config holds
nothing but names.
"""

import functools
import hashlib
import importlib.util
import sys
import traceback
from importlib import metadata
from pathlib import Path

from elocute.io.paths import expand_home
from elocute.runtime.errors import ElocuteError, gist

ENTRY_POINT_GROUP = "elocute.plugins"
_loaded_files: list[Path] = []
_loaded_packages: list[str] = []


def load_plugin(file: str | Path) -> None:
    """Runs a Python file that registers components, as `--plugin` does. A file runs only once."""
    path = expand_home(file).resolve()
    if path in _loaded_files:
        return
    # The same name in every process, so that its classes can be sent between them.
    name = f"elocute_plugin_{hashlib.sha256(bytes(path)).hexdigest()[:12]}"
    spec = importlib.util.spec_from_file_location(name, path)
    if not (path.is_file() and spec and spec.loader):
        raise ElocuteError(f"the plugin {file} is not a Python file; give the path of a .py file")
    if str(path.parent) not in sys.path:  # it may import its neighbours, as a script may
        sys.path.append(str(path.parent))
    sys.modules[name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(sys.modules[name])
    except Exception as error:
        del sys.modules[name]
        raise ElocuteError(
            f"{path}:{_failing_line(error, path)}: the plugin fails with "
            f"{type(error).__name__}: {gist(error, 300)}"
        ) from error
    _loaded_files.append(path)


def _failing_line(error: Exception, path: Path) -> int:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == str(path)]
    return (lines[-1] if lines else getattr(error, "lineno", None)) or 1


def plugin_files() -> list[Path]:
    """Those that this process has run."""
    return list(_loaded_files)


def has_run_plugins() -> bool:
    return bool(_loaded_files or _loaded_packages)


@functools.cache
def load_installed_plugins() -> None:
    """Imports every installed plugin, so that no name in a config picks what is imported."""
    for entry_point in metadata.entry_points(group=ENTRY_POINT_GROUP):
        try:
            entry_point.load()
            _loaded_packages.append(entry_point.name)
        except Exception as error:
            raise ElocuteError(
                f"the installed plugin {entry_point.name} ({entry_point.value}) fails with "
                f"{type(error).__name__}: {gist(error, 300)}; repair it, or uninstall it"
            ) from error
