"""NeMo's tarred sets: shards of audio, and manifests that say which shard each utterance is in."""

import functools
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

from elocute.data.example import Problem
from elocute.data.json_entries import Entry, read_json_entries
from elocute.data.members import Member
from elocute.data.problems import problem_of
from elocute.data.readers.base import CorpusPath, Reader
from elocute.data.readers.columns import Columns
from elocute.data.readers.entries import Entries, Part, Parts, ReadOptions
from elocute.data.readers.manifests import SAMPLE
from elocute.data.readers.splits import warn_of_splits
from elocute.data.readers.tar import tar_members
from elocute.data.watching import watch
from elocute.errors import ElocuteError

_SHARD = re.compile(r"audio[^/]*_(\d+)[^/]*\.tar")
_WHOLE_MANIFEST = re.compile(r"tarred_audio_manifest(?:_version_(\d+))?\.json")
_SHARDED = "sharded_manifests"
_LATER_SEGMENT = re.compile(r"-sub\d+$")  # of a recording that is stored once


def _stem(name: str) -> str:
    """A shard that was transcoded has other suffixes than its manifest."""
    return name.rpartition(".")[0] or name


def _read_shard(shard: Path, manifest: Path, entries: list[Entry], options: ReadOptions) -> Entries:
    members: dict[str, Member] = {}
    for stored in tar_members(shard):
        members[stored.name] = members[_stem(stored.name)] = stored
    stems = (_stem(str(entry.get("audio_filepath"))) for _, entry in entries)
    shared = {_LATER_SEGMENT.sub("", stem) for stem in stems if _LATER_SEGMENT.search(stem)}
    columns = Columns(manifest, options)
    for origin, entry in entries:
        try:
            name = columns.string(entry, "audio")
            spellings = name, _stem(name), _LATER_SEGMENT.sub("", _stem(name))
            if not (member := next((members[x] for x in spellings if x in members), None)):
                raise ValueError(f"{shard} has no {name}; write the set again")
            if _stem(member.name) in shared:
                entry = {"offset": 0} | entry
            yield columns.example(entry, origin, member.path)
        except ValueError as error:
            yield problem_of(origin, error)


class _TarredSet:
    def __init__(self, folder: Path, corpus: CorpusPath) -> None:
        self.folder = folder
        self._corpus = corpus
        self._paths = corpus.listing_of(folder).paths
        self.shards = {int(m[1]): x for x in self._paths if (m := _SHARD.fullmatch(x.name))}

    def manifests(self, shard: int | None = None) -> list[Path]:
        """That of one shard if there is such a file; or else the newest of the whole set."""
        has_sharded = self.folder / _SHARDED in self._paths
        sharded = self._corpus.listing_of(self.folder / _SHARDED).paths if has_sharded else []
        if own := [x for x in sharded if x.name == f"manifest_{shard}.json"]:
            return own
        named = ((_WHOLE_MANIFEST.fullmatch(x.name), x) for x in self._paths)
        versions = {int(match[1] or 0): x for match, x in named if match}
        return [versions[max(versions)]] if versions else sharded

    def read(self, manifest: Path, only: int | None = None) -> Parts:
        watch(manifest)

        def shard_of(item: Entry | Problem) -> object:
            return None if isinstance(item, Problem) else item[1].get("shard_id", only)

        for number, items in itertools.groupby(read_json_entries(manifest, SAMPLE), shard_of):
            entries = []
            for item in items:
                if isinstance(item, Problem):
                    yield item
                elif only in (None, number) and not item[1].get("_skipme"):
                    entries.append(item)
            if not entries:
                continue
            if not isinstance(number, int) or number not in self.shards:
                raise ElocuteError(
                    f"{entries[0][0]}: {self.folder} has no audio_{number}.tar; copy it there"
                )
            arguments = self.shards[number], manifest, entries, self._corpus.options
            yield Part(functools.partial(_read_shard, *arguments), len(entries))


def _names_shards(manifest: Path) -> bool:
    first = next(read_json_entries(manifest, SAMPLE), None)
    return first is not None and not isinstance(first, Problem) and "shard_id" in first[1]


def _sets(corpus: CorpusPath) -> Iterator[_TarredSet]:
    """A folder may hold one for each bucket of lengths."""
    path = corpus.path.absolute()
    if corpus.is_folder:
        folders = sorted({x.parent for x in corpus.files if _SHARD.fullmatch(x.name)})
    elif _SHARD.fullmatch(path.name):
        folders = [path.parent]
    elif path.suffix in (".json", ".jsonl") and _names_shards(corpus.path):
        tarred = _TarredSet(path.parents[path.parent.name == _SHARDED], corpus)
        yield from [tarred] if tarred.shards else []
        return
    else:
        return
    yield from (x for x in (_TarredSet(folder, corpus) for folder in folders) if x.manifests())


class TarredReader(Reader):
    """Takes the folder, its manifests, or its shards."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        return any(_sets(corpus))

    def read(self, corpus: CorpusPath) -> Parts:
        warn_of_splits(corpus)
        for tarred in _sets(corpus):
            if shard := _SHARD.fullmatch(corpus.path.name):
                for manifest in tarred.manifests(int(shard[1])):
                    yield from tarred.read(manifest, only=int(shard[1]))
            else:
                for manifest in tarred.manifests() if corpus.is_folder else [corpus.path]:
                    yield from tarred.read(manifest)
