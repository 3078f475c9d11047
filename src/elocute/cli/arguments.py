"""Finds the mistakes in a command's arguments that need no torch, which takes seconds to import.

A parameter is checked by its name, which therefore means the same in every command.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from elocute.config.components import EXPORTERS, IMPORTERS
from elocute.data.listing import refuse_if_all_missing
from elocute.io.hub import check_model_name
from elocute.io.paths import expand_home, expand_pattern, is_local_model
from elocute.io.urls import is_url
from elocute.runtime.device_names import check_device_name, check_precision
from elocute.runtime.errors import ElocuteError

if TYPE_CHECKING:
    from elocute.config.draft import Draft


def is_data_setting(argument: Path) -> bool:
    """Settings such as `data.suffix=.lab` may stand among a command's paths."""
    return bool(re.match(r"data\.[\w.]+=", str(argument))) and not argument.exists()


def _check_path(name: str | Path) -> None:
    if not is_url(str(name)):
        expand_pattern(expand_home(name))


def _check_paths(names: Iterable[str | Path]) -> None:
    for name in names:
        if not is_data_setting(Path(name)):
            _check_path(name)


def _check_model(name: str) -> None:
    if not (IMPORTERS.plugin_names() or is_local_model(expand_home(name))):
        check_model_name(name)


def _check_checkpoint(name: str) -> None:
    if name not in ("last", "best") and not name.isdecimal():
        raise ElocuteError(f"there is no checkpoint {name}; choose last, best or a step's number")


def _check_recordings(names: Iterable[str] | bool) -> None:
    if not isinstance(names, bool):  # a report's switch has this name too
        refuse_if_all_missing(list(names))


# Models are last, since the hub may have to be asked.
_CHECKS: dict[str, Callable[[Any], None]] = {
    "device": check_device_name,
    "precision": check_precision,
    "checkpoint": _check_checkpoint,
    "kind": EXPORTERS.check_name,
    "audio": _check_recordings,
    **dict.fromkeys(("data", "paths", "files"), _check_paths),
    **dict.fromkeys(("lm", "terms", "manifest"), _check_path),
    **dict.fromkeys(("run", "model", "first_model", "second_model", "source"), _check_model),
    **dict.fromkeys(("punctuate", "rescore"), _check_model),
}


def check_arguments(given: Mapping[str, Any]) -> None:
    for name, check in _CHECKS.items():
        is_awaited = name == "run" and given.get("follow")
        if given.get(name) and not is_awaited:
            check(given[name])


def check_corpora(draft: "Draft") -> None:
    """Those that a new run is to train and validate on."""
    for key in ("data.train", "data.valid"):
        latest = [setting for setting in draft.settings if setting.key == key][-1:]
        for setting in latest:
            if isinstance(setting.value, str) and not is_url(setting.value):
                _check_path(Path(setting.folder or "", expand_home(setting.value)).resolve())
