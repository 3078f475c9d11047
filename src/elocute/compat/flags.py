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


def explain_flags(
    parser: argparse.ArgumentParser, keys: Mapping[str, str], differences: Mapping[str, str]
) -> argparse.ArgumentParser:
    """Adds to each flag's help the key that it sets, and how it differs from the original."""
    actions = {x.option_strings[0].lstrip("-"): x for x in parser._actions if x.option_strings}
    for flag, key in keys.items():
        actions[flag].help = f"{actions[flag].help} ({key})"
    for flag, difference in differences.items():
        actions[flag].help = f"{actions[flag].help}. {difference}"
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
