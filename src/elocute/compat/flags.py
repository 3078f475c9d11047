"""What the old programs' command lines have in common."""

import argparse
import importlib.util
from collections.abc import Mapping

from elocute.config.draft import Draft
from elocute.runtime.messages import log


def new_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"elocute {command}",
        description=description,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    ours = parser.add_argument_group("elocute's own")
    ours.add_argument(
        "--print_config",
        "--print-config",
        action="store_true",
        help="print the config for `elocute train`, and stop",
    )
    ours.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="override a config key"
    )
    ours.add_argument(
        "--plugin", action="append", default=[], metavar="FILE", help="a file of components to run"
    )
    ours.add_argument(
        "--overwrite",
        action="store_true",
        help="replace files that elocute did not write, or that were changed; never an input",
    )
    return parser


def copy_flags(draft: Draft, flags: argparse.Namespace, keys: Mapping[str, str]) -> None:
    for flag, key in keys.items():
        draft.set(key, getattr(flags, flag), f"--{flag}")


def want_summaries(draft: Draft, every: int, origin: str) -> None:
    """The old programs write them unasked, so a missing extra is no reason to stop."""
    if importlib.util.find_spec("tensorboard"):
        draft.set("train.summary_interval_steps", every, origin)
    else:
        log.info("For TensorBoard summaries: pip install 'elocute[tensorboard]'")
