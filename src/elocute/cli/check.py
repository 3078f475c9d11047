import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Exit

from elocute.cli import options
from elocute.messages import show


def command(
    paths: Annotated[list[Path], Argument(metavar="PATH...", help="A corpus, in any format.")],
    as_json: options.Json = False,
    root: options.Root = None,
    allow_commands: options.AllowCommands = False,
    plugins: options.Plugins = None,
) -> None:
    """Decode a whole corpus, and report its size and every problem. Fails if there is one."""
    from elocute.run.checking import check, describe

    findings = check(paths, root=root, allow_commands=allow_commands)
    show(json.dumps(findings) if as_json else describe(findings))
    raise Exit(1 if findings["problems"] else 0)
