"""A page about some runs."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from elocute.io.outputs import Outputs
from elocute.run.inputs import model_files
from elocute.run.report.page import read_runs, runs_page
from elocute.runtime.errors import ElocuteError
from elocute.store.folder import RunFolder


def report(
    runs: str | Path | Sequence[str | Path],
    out: str | Path | None = None,
    *,
    audio: bool = False,
    examples: bool = True,
    overwrite: bool = False,
) -> Path:
    """Writes one self-contained HTML page about a run, or several side by side; returns its path.

    Args:
        out: by default, `report.html` in the first run.
        audio: put the sound of the worst examples in the page.
        examples: if false, the page has only figures and settings, and no text of the data.
        overwrite: replace `out` even if elocute did not write it, or it has been changed.
    """
    folders = [RunFolder(run) for run in ([runs] if isinstance(runs, str | Path) else runs)]
    if not folders:
        raise ValueError("give at least one run")
    if audio and not examples:
        raise ElocuteError("--audio plays the examples, so it does not go with --no-examples")
    shown = read_runs(folders)
    page = runs_page(shown, examples, audio)
    path = Path(out) if out else folders[0].path / "report.html"
    recordings = (path for run in shown for path in run.recordings())
    reads = itertools.chain(model_files(*(x.path for x in folders)), recordings)
    Outputs([path], reads, overwrite).write({path: page})
    return path
