"""The old programs' command lines. Each is parsed before anything heavy is imported."""

import pkgutil
from collections.abc import Sequence

from elocute.config.plugins import load_plugin
from elocute.runtime.errors import ElocuteError

# Each one's parser, and what runs its flags.
_PROGRAMS = {
    "mlperf-rnnt": ("mlperf.flags:parser", "programs:run_mlperf"),
    "tfasr": ("tfasr.flags:parser", "programs:run_tfasr"),
    "ernie": ("ernie.flags:parser", "programs:run_ernie"),
    "launch": ("launch.flags:parser", "launch.launching:launch"),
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
