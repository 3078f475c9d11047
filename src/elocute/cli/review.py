import os
import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, launch

from elocute.cli import options
from elocute.runtime.errors import ElocuteError
from elocute.runtime.lifetime import importing
from elocute.runtime.messages import counted, show


def _is_at_a_desktop() -> bool:
    has_screen = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    return bool(has_screen) and sys.stderr.isatty() and "SSH_CONNECTION" not in os.environ


def command(
    manifest: Annotated[
        Path, Argument(metavar="MANIFEST", help="JSON lines. It is corrected in place.")
    ],
    port: Annotated[
        int | None, Option(min=0, max=65535, help="0 is any free one. [default: 8765, if free]")
    ] = None,
    no_browser: Annotated[
        bool, Option("--no-browser", help="Only print the page's address.")
    ] = False,
    to_label_studio: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write the unchecked utterances as tasks for Label Studio."),
    ] = None,
    limit: Annotated[
        int | None, Option(min=1, metavar="N", help="Write only the N most doubtful as tasks.")
    ] = None,
    from_label_studio: Annotated[
        Path | None, Option(metavar="EXPORT", help="Take in what was submitted for those tasks.")
    ] = None,
    root: options.Root = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Correct a manifest's transcripts by ear, the most doubtful first.

    It takes any JSON-lines manifest, with its doubtful lines. Each decision is written at once, as
    the line's `review`: accepted, corrected or rejected. A rejected line goes to the doubtful
    manifest, and is never trained on. The line keeps what was replaced under `before_review`, and
    the page's Reset button puts that back.

    Several tabs, servers and a running `label` can share a manifest. If two change one line, the
    second is shown the first's text, and keeps its own. An utterance of over ten minutes is not
    played.

    --from-label-studio can be run again with a later export. It names and passes over a line that
    has been reviewed or edited here in the meantime.
    """
    if sum(x is not None for x in (port, to_label_studio, from_label_studio)) > 1:
        raise ElocuteError("give only one of --port, --to-label-studio and --from-label-studio")
    if (limit or overwrite) and not to_label_studio:
        raise ElocuteError("--limit and --overwrite apply only to --to-label-studio")

    with importing():
        from elocute.api import review as api

    if to_label_studio:
        count = api.to_label_studio(
            manifest, to_label_studio, limit=limit, root=root, overwrite=overwrite
        )
        show(f"{to_label_studio / 'tasks.json'}: {counted(count, 'tasks')}")
    elif from_label_studio:
        counts = api.from_label_studio(manifest, from_label_studio)
        show(f"{manifest}: " + ", ".join(f"{count:,} {state}" for state, count in counts.items()))
    else:
        opens_browser = _is_at_a_desktop() and not no_browser
        api.review(manifest, port=port, root=root, on_ready=launch if opens_browser else None)
