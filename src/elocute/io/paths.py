"""A path as a user types it -> the files that it stands for."""

import glob
import re
from pathlib import Path

from elocute.io.outputs import note_reads
from elocute.io.urls import Url, path_or_url
from elocute.runtime.errors import ElocuteError

_RANGE = re.compile(r"(.*)(?:\{|_OP_)(\d{1,7})\.\.(\d{1,7})(?:\}|_CL_)(.*)")  # _OP_ is NeMo's {


def expand_home(name: str | Path) -> Path:
    try:
        return Path(name).expanduser()
    except RuntimeError:  # `~draft.wav` names no user
        return Path(name)


def is_local_model(path: Path) -> bool:
    """A TensorFlow checkpoint is named by its files' prefix, which is no file itself."""
    prefix = re.sub(r"\.(meta|data-\d+-of-\d+)$", "", str(path))
    return path.exists() or Path(f"{prefix}.index").is_file()


def expand_pattern(path: Path) -> list[Path]:
    """The path itself if it exists; else those that match its `*` or its `{000..123}`."""
    matches = _matches(path)
    note_reads(lambda: matches)
    return matches


def _matches(path: Path) -> list[Path]:
    path = path_or_url(path)
    if span := _RANGE.fullmatch(str(path)):
        if not isinstance(path, Url) and path.exists():
            return [path]
        before, first, last, after = span.groups()
        names = [f"{before}{n:0{len(first)}d}{after}" for n in range(int(first), int(last) + 1)]
        if isinstance(path, Url) and not re.search("[*{]", before + after):
            return list(map(Url, names))  # unchecked, since a request for each would be slow
        return [match for name in names for match in _matches(Path(name))]
    if path.exists():
        return [path]
    if isinstance(path, Url):
        matches: list[Path] = sorted(path.matches())
    else:
        matches = list(map(Path, sorted(glob.glob(str(path), recursive=True))))  # noqa: PTH207
    if not matches:
        raise ElocuteError(f"{path}: there is no such file or folder")
    # Lhotse and DALI keep a table of offsets beside each shard, which `shard.*` does not mean.
    return [x for x in matches if x.suffix != ".idx"] or matches
