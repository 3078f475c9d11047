"""Lhotse's Shar: `cuts.000000.jsonl.gz`, and their audio in `recording.000000.tar`."""

import functools
import re
from pathlib import Path

from elocute.data.corpus.readers import lhotse
from elocute.data.corpus.readers.base import CorpusPath, Listing, TreeReader
from elocute.data.corpus.readers.columns import Columns
from elocute.data.corpus.readers.entries import Entries, Locator, Part, Parts, ReadOptions
from elocute.data.corpus.readers.tar import tar_members
from elocute.data.corpus.watching import watch
from elocute.data.example import Problem
from elocute.data.formats.json_entries import read_json_entries

_CUTS = re.compile(r"cuts\.(\d+)\.jsonl(\.gz)?")
_AUDIO = re.compile(r"recording\.(\d+)\.tar")
_NOT_AUDIO = (".json", ".nometa")


def _read_shard(cuts: Path, shard: Path, options: ReadOptions) -> Entries:
    """The two are in the same order. Ids may repeat, so they only serve as a check."""
    watch(cuts)
    members = (x for x in tar_members(shard) if not x.name.endswith(_NOT_AUDIO))
    columns = Columns(cuts, options)
    locate = Locator(cuts, options)
    for item in read_json_entries(cuts, "a cut of Lhotse's"):
        member = next(members, None)
        if isinstance(item, Problem):
            yield item
            continue
        origin, cut = item
        if not member or member.name.rpartition(".")[0] != cut.get("id"):
            yield Problem(origin, f"{shard} does not have this cut next; write them both again")
        elif not member.size:
            yield Problem(origin, "the cut has no audio; remove it", is_minor=True)
        else:
            try:
                yield from lhotse.examples_of(cut, origin, locate, columns, member.path)
            except (KeyError, IndexError, TypeError, AttributeError):
                yield Problem(origin, "this is not a whole Lhotse cut; write it again")


def _shards(corpus: CorpusPath) -> list[tuple[Path, Path]]:
    """Each list of cuts with its audio."""
    path = corpus.path.absolute()
    named = _CUTS.fullmatch(path.name) or _AUDIO.fullmatch(path.name)
    files = corpus.once(Listing, path.parent).paths if named else corpus.files
    audio = {(x.parent, m[1]): x for x in files if (m := _AUDIO.fullmatch(x.name))}
    cuts = {(x.parent, m[1]): x for x in files if (m := _CUTS.fullmatch(x.name))}
    wanted = [key for key in cuts if not named or key[1] == named[1]] if audio else []
    return [(cuts[key], key[0] / f"recording.{key[1]}.tar") for key in wanted]


class SharReader(TreeReader):
    """Takes the folder, its lists of cuts, or its archives."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        return bool(_shards(corpus))

    def read(self, corpus: CorpusPath) -> Parts:
        for cuts, shard in _shards(corpus):
            yield Part(functools.partial(_read_shard, cuts, shard, corpus.options))
