"""The old programs' command lines. Each is parsed before anything heavy is imported."""

import pkgutil
from collections.abc import Sequence

from elocute.errors import ElocuteError
from elocute.plugins import load_plugin

# Each one's parser, and what runs its flags.
_PROGRAMS = {
    "mlperf-rnnt": ("mlperf:parser", "programs:run_mlperf"),
    "tfasr": ("tfasr:parser", "programs:run_tfasr"),
    "ernie": ("ernie:parser", "programs:run_ernie"),
    "launch": ("launcher:parser", "launching:launch"),
}


def run_old_program(name: str, arguments: Sequence[str]) -> None:
    """As `elocute NAME ARGUMENTS...`, for "mlperf-rnnt", "tfasr", "ernie" or "launch"."""
    if name not in _PROGRAMS:
        raise ElocuteError(f"there is no program {name}; there are {', '.join(_PROGRAMS)}")
    parser, runner = (f"elocute.compat.{target}" for target in _PROGRAMS[name])
    flags = pkgutil.resolve_name(parser)().parse_args(list(map(str, arguments)))
    for file in getattr(flags, "plugin", ()):
        load_plugin(file)
    pkgutil.resolve_name(runner)(flags)
