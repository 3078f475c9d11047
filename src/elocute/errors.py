"""Faults that the user can mend, and the wording that their messages share."""

import contextlib
import difflib
import importlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from types import ModuleType


class ElocuteError(Exception):
    """A fault in a file, a flag or a config. The message says where it is and what to do."""


def suggestion(word: str, choices: Iterable[str]) -> str:
    spellings = {choice.casefold(): choice for choice in choices}
    nearest = difflib.get_close_matches(word.casefold(), list(spellings), n=1)
    return f" Did you mean {spellings[nearest[0]]}?" if nearest else ""


def listing(items: Sequence[str], total: int | None = None, most: int = 10) -> str:
    """The first few items, each on an indented line of its own."""
    rest = (total or len(items)) - len(items[:most])
    lines = [*items[:most], *([f"... and {rest:,} more"] if rest else [])]
    return "".join(f"\n  {line}" for line in lines)


def gist(error: BaseException, most: int = 150) -> str:
    """The start of another library's message."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:most]


def is_out_of_memory(error: BaseException) -> bool:
    """torch has a class for it on CUDA only, so the message has to tell."""
    signs = ("can't allocate memory", "out of memory", "size calculation overflowed")
    return isinstance(error, MemoryError) or (
        isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    )


def is_lost_contact(error: RuntimeError) -> bool:
    """gloo has no class for it either."""
    signs = ("by peer", "Timed out", "Broken pipe", "closed", "pair closure")
    return type(error).__name__.startswith("Dist") or (
        "gloo" in str(error) and any(sign in str(error) for sign in signs)
    )


@contextlib.contextmanager
def exiting_on_error() -> Iterator[None]:
    """Turns the faults that a user can mend into one line and a failing status."""
    try:
        yield
        return
    except ElocuteError as error:
        message = str(error)
    except FileExistsError as error:
        message = f"{error.filename} is a file, where a folder is needed; choose another path"
    except OSError as error:
        message = (f"{error.filename}: " if error.filename else "") + str(error.strerror or error)
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        message = (
            "out of memory; cut long recordings into utterances, raise "
            "train.gradient_accumulation_steps, or make the model smaller"
        )
    print(f"error: {message}", file=sys.stderr)
    sys.exit(1)


def import_extra(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ElocuteError(
            f"{purpose} needs the {extra} extra: pip install 'elocute[{extra}]' "
            f"(in a clone: pip install '.[{extra}]')"
        ) from error
