"""Telling a corpus's training, validation and test sets by the names of its folders and files."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from elocute.data.listing import files_under, is_recording
from elocute.io.paths import expand_pattern
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import ONCE, log

_USES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev", "devel", "development"), "valid"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_NOTES = re.compile(r"(readme|licen[cs]e|copying)\b", re.I)


def _words_in(name: str) -> list[str]:
    return re.split(r"[-_. \d]+", name.lower())


def use_of(name: str) -> str | None:
    """What a split of this name is for; None if it is not a split's name."""
    return _USES.get(_words_in(name)[0])


def _use_in(name: str) -> str | None:
    """The word may also follow the corpus's name, as in `wiki.test.txt` or `an4_train`."""
    return next((_USES[word] for word in _words_in(name) if word in _USES), None)


def _by_parent(paths: Iterable[Path]) -> Iterable[list[Path]]:
    children: dict[Path, list[Path]] = {}
    for path in paths:
        children.setdefault(path.parent, []).append(path)
    return children.values()


def _siblings(top: Path, files: Sequence[Path], sets: Iterable[Path]) -> Iterator[list[Path]]:
    """Each folder's subfolders that hold files; then its `sets`, if all have a split's name."""
    below = {x for folder in {file.parent for file in files} for x in (folder, *folder.parents)}
    yield from _by_parent(sorted(below - {top, *top.parents}))
    for siblings in _by_parent(x for x in sets if not _NOTES.match(x.name)):
        if all(_use_in(x.name) for x in siblings):  # `test_pilot.txt` alone may be a story
            yield siblings


def files_for(
    use: str,
    top: Path,
    files: Sequence[Path],
    is_whole_set: Callable[[Path], bool],
    has_classes: bool = False,
) -> list[Path]:
    """Those of the `files` under `top` that are not in a split for another use.

    `is_whole_set` tells the files that may be a split themselves, such as shards. With
    `has_classes`, a folder of recordings that is called `train` or `test` may be a class.
    """
    with_recordings = {file.parent for file in files if has_classes and is_recording(file)}
    left_out: set[Path] = set()
    for siblings in _siblings(top, files, filter(is_whole_set, files)):
        uses = {path: _use_in(path.name) for path in siblings}
        splits = [path for path in siblings if uses[path]]
        if len({uses[path] for path in splits}) < 2:
            continue
        may_be_classes = bool(with_recordings.intersection(splits))
        if len(splits) < len(siblings) and (may_be_classes or "train" not in uses.values()):
            continue
        # Which split a reported score is of should not be left to a rule.
        if use == "test" or use not in uses.values():
            choices = listing(list(map(str, splits)), most=30)
            raise ElocuteError(f"{top} holds several splits; name one:{choices}")
        suspects = splits if use == "train" and not has_classes else siblings
        left_out |= {path for path in suspects if uses[path] != use}
    if not left_out:
        return list(files)
    names = ", ".join(sorted({path.name for path in left_out})[:10])
    log.info("Of the splits in %s, these are not read: %s.", top, names, extra=ONCE)
    folders = {x for x in {file.parent for file in files} if left_out & {x, *x.parents}}
    return [file for file in files if file not in left_out and file.parent not in folders]


def training_matches(matches: Sequence[Path], has_classes: bool = False) -> list[Path]:
    """What a pattern matches, without the validation and test sets beside a training set."""
    names = {name for path in matches for name in path.parts} if len(matches) > 1 else set()
    uses = set(map(_use_in, names))
    if "train" not in uses or not uses & {"valid", "test"}:
        return list(matches)
    top = next(x for x in matches[0].parents if all(path.is_relative_to(x) for path in matches))
    if not any(_use_in(name) == "train" for x in matches for name in x.relative_to(top).parts):
        return list(matches)
    # A folder counts by the files in it.
    files = {x: files_under(x) if not is_recording(x) and x.is_dir() else [x] for x in matches}
    every = [file for some in files.values() for file in some]
    named = {x for x in matches if not is_recording(x)}
    kept = set(files_for("train", top, every, named.__contains__, has_classes))
    return [path for path in matches if kept.intersection(files[path])]


def training_texts(path: Path, opens_folders: bool) -> list[Path]:
    """The path itself; or if it stands for other splits too, the files of its training set."""
    matches = expand_pattern(path)
    kept = training_matches(matches)
    if opens_folders and len(matches) == 1 and matches[0].is_dir():
        folder = matches[0]
        matches = files_under(folder)
        kept = files_for("train", folder, matches, lambda _: True)
    return kept if len(kept) < len(matches) else [path]
