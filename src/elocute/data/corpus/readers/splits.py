"""Folders that hold a corpus's training, validation and test sets."""

import re
from pathlib import Path

from elocute.data.audio.listing import is_recording
from elocute.data.corpus.readers.base import CorpusPath, Reader, read_path
from elocute.data.corpus.readers.entries import Parts
from elocute.data.formats.arrow import SUFFIXES as TABLES
from elocute.data.split_names import use_of
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import log

_SHARD_NUMBER = re.compile(r"[-_.]\d+(-of-\d+)?(-[0-9a-f]+)?$")


def _folder_splits(corpus: CorpusPath) -> dict[str, list[Path]]:
    """Only if every subfolder with data is one, since `train` may also be a class of sound."""
    for root in (corpus.path, corpus.path / "data"):
        depth = len(root.parts)
        names = {
            file.parts[depth]
            for file in corpus.files
            if len(file.parts) > depth + 1
            and (is_recording(file) or file.suffix in (*TABLES, ".tar"))
            and file.is_relative_to(root)
        }
        if names and all(map(use_of, names)):
            return {name: [root / name] for name in sorted(names)}
    return {}


def _file_splits(corpus: CorpusPath) -> dict[str, list[Path]]:
    """As on the Hugging Face hub: `data/train-00000-of-00002.parquet`."""
    splits: dict[str, list[Path]] = {}
    for file in corpus.files:
        if file.suffix == ".parquet" and file.stem != "metadata":
            name = _SHARD_NUMBER.sub("", file.stem)
            splits.setdefault(str(file.relative_to(corpus.path).with_name(name)), []).append(file)
    return splits if any(use_of(Path(name).name) for name in splits) else {}


def _pattern_for(paths: list[Path], corpus: CorpusPath) -> str:
    first = paths[0]
    if len(paths) > 1:
        return str(first.with_name(f"{_SHARD_NUMBER.sub('', first.stem)}-*{first.suffix}"))
    manifests = [x for x in corpus.files if x.parent == first and x.stem == "metadata"]
    return str(manifests[0] if manifests else first)


class SplitsReader(Reader):
    """Takes the split that is called for. A split's name is never a label or a transcript."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        return bool(_folder_splits(corpus) or _file_splits(corpus))

    def read(self, corpus: CorpusPath) -> Parts:
        splits = _folder_splits(corpus) or _file_splits(corpus)
        use = corpus.options.use
        chosen = list(splits)
        if use != "any" and len(splits) > 1:
            chosen = [name for name in splits if use_of(Path(name).name) == use]
            # Which split a reported score is of should not be left to a rule.
            if len(chosen) != 1 or use == "test":
                choices = listing(
                    [_pattern_for(paths, corpus) for paths in splits.values()], most=30
                )
                raise ElocuteError(f"{corpus.path} holds several splits; name one:{choices}")
            log.info("Of the splits in %s, %s is read.", corpus.path, chosen[0])
        for name in chosen:
            for path in splits[name]:
                yield from read_path(corpus.at(path))
