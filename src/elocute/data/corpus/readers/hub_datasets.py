"""A dataset on the Hugging Face hub. One split's files are downloaded, and read where they are.

After `datasets://OWNER/NAME`, an address may go on in these ways:

- `/test`: a split of the only or the default config.
- `/de/test`: a split of the config `de`.
- `/de/train+validation`: two splits together. A slice, such as `test[:100]`, is refused.
- `@v2/de/test`: a branch, a tag or a commit.
- `@refs/convert/parquet/de/test`: the Parquet copy that the hub makes.

A split has the files that `datasets` would give it. They may be Parquet, Arrow or WebDataset
shards, or recordings, loose or in zip files, with a `metadata` table, transcripts beside them, or a
folder for each class. Once they are downloaded, no network is needed.

A loading script is never run: the hub's Parquet copy is read instead. If the hub has converted only
the start of a split, ask for that by its name, such as `partial-train`.
"""

import os
import posixpath
import re
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path, PurePosixPath

from elocute.data.corpus.readers.base import CorpusPath, Reader, read_path
from elocute.data.corpus.readers.entries import Entries, Part, Parts
from elocute.data.corpus.readers.hub_splits import (
    Dataset,
    files_of_split,
    open_dataset,
    parse_address,
)
from elocute.data.corpus.watching import UNKNOWN, watch
from elocute.data.example import Example
from elocute.data.listing import files_under, is_recording
from elocute.io.inflating import check_growth
from elocute.io.urls import HUB_DATASET, Url, path_or_url
from elocute.runtime.errors import ElocuteError, gist, import_extra

_SHARD = re.compile(r"\.(parquet|arrow|tar|tar\.gz|tgz|tfrecords?)$", re.I)
_TABLE = re.compile(r"\.(jsonl?|csv|tsv)(\.gz)?$", re.I)
_METADATA = re.compile(r"(^|/)metadata\.(csv|jsonl|parquet)$")


class HubDatasetReader(Reader):
    """`datasets://OWNER/NAME[@REVISION][/CONFIG]/SPLIT`, where `+` joins several splits."""

    delegates = True

    def recognizes(self, corpus: CorpusPath) -> bool:
        return isinstance(corpus.path, Url) and corpus.path.scheme == HUB_DATASET

    def read(self, corpus: CorpusPath) -> Parts:
        address = parse_address(str(corpus.path))
        watch(UNKNOWN)  # the hub may have a newer revision
        dataset = open_dataset(address)
        splits = {x: files_of_split(dataset, address.config, x) for x in address.splits}
        corpus = replace(corpus, options=replace(corpus.options, use="any", picks_split=False))
        for split, files in splits.items():
            if shards := [x for x in files if _SHARD.search(x) and not _METADATA.search(x)]:
                for shard in dataset.fetch_all(shards):
                    yield from read_path(corpus.at(shard))
            else:
                yield from _AudioFolder(corpus, dataset, files).read(split)


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _unzipped(archive: Path) -> Path:
    """A folder in the cache of `datasets`."""
    datasets = import_extra("datasets", "datasets", f"Reading {archive}")
    try:
        with zipfile.ZipFile(archive) as zipped:
            size = sum(member.file_size for member in zipped.infolist())
        check_growth(archive, archive.stat().st_size, size)
        return Path(datasets.DownloadManager().extract(str(archive)))
    except zipfile.BadZipFile as error:
        raise ElocuteError(f"{archive} is not a whole zip file ({gist(error)})") from None


class _AudioFolder:
    """A split whose recordings are files, loose or zipped."""

    def __init__(self, corpus: CorpusPath, dataset: Dataset, files: list[str]) -> None:
        self._corpus = corpus
        self._dataset = dataset
        self._files = files
        self._recordings = set(filter(is_recording, files))
        self._archives = [name for name in files if name.lower().endswith(".zip")]

    def read(self, split: str) -> Parts:
        if not (self._recordings or self._archives or self._manifests()):
            raise ElocuteError(
                f"{self._dataset.name}: its split {split} has no recordings, shards or tables"
            )
        folders = list(map(_unzipped, self._dataset.fetch_all(self._archives)))
        if manifests := self._manifests():
            unzipped = {str(x.relative_to(top)): x for top in folders for x in files_under(top)}
            for manifest in manifests:
                yield from self._listed_in(manifest, unzipped)
            return
        for folder in folders:
            yield from read_path(self._corpus.at(folder))
        if self._recordings:
            yield from self._unlisted()

    def _manifests(self) -> list[str]:
        """The split's own; or one above it, which lists other splits too."""
        if own := list(filter(_METADATA.search, self._files)):
            return own
        audio = [*self._recordings, *self._archives]
        above = {folder for name in audio for folder in PurePosixPath(name).parents}
        metadata = filter(_METADATA.search, self._dataset.files)
        if shared := [name for name in metadata if PurePosixPath(name).parent in above]:
            return shared
        stems = set(map(_stem, self._recordings))
        return [name for name in self._files if _TABLE.search(name) and _stem(name) not in stems]

    def _unlisted(self) -> Parts:
        """Recordings with transcripts beside them, or in a folder for each class."""
        stems = set(map(_stem, self._recordings))
        beside = (name for name in self._dataset.files if _stem(name) in stems)
        paths = self._dataset.fetch_all(sorted({*self._files, *beside}))
        top = os.path.commonpath([path.parent for path in paths if is_recording(path)])
        folder = self._corpus.at(Path(top))
        folder.files = [x for x in sorted(paths) if x.is_relative_to(top)]  # not other splits'
        return read_path(folder)

    def _entries(self, manifest: Path, root: Path) -> Entries:
        corpus = replace(self._corpus, options=replace(self._corpus.options, root=root))
        for item in read_path(corpus.at(manifest)):
            entries: Iterable = item.read() if isinstance(item, Part) else [item]
            yield from entries

    def _listed_in(self, manifest: str, unzipped: dict[str, Path]) -> Parts:
        """Only the recordings that it lists are downloaded."""
        path = self._dataset.fetch(manifest)
        if self._corpus.options.root:
            yield from read_path(self._corpus.at(path))
            return
        folder, in_dataset = posixpath.dirname(manifest), set(self._dataset.files)
        # Under a URL, a reader does not look whether the recordings are there yet.
        root = path_or_url(f"{self._dataset.url}/{folder}")
        entries = list(self._entries(path, root))
        names = {}  # in the dataset or an archive, by each example's audio
        for entry in entries:
            if isinstance(entry, Example) and entry.audio.startswith(f"{root}/"):
                listed = posixpath.normpath(entry.audio.removeprefix(f"{root}/").replace("\\", "/"))
                beside = posixpath.normpath(posixpath.join(folder, listed))
                is_elsewhere = listed in unzipped or listed in in_dataset
                names[entry.audio] = listed if is_elsewhere and beside not in in_dataset else beside
        wanted = sorted((self._recordings or in_dataset).intersection(names.values()))
        paths = unzipped | dict(zip(wanted, self._dataset.fetch_all(wanted), strict=True))
        is_shared = manifest not in self._files
        top = path.parents[manifest.count("/")]
        for entry in entries:
            if not (isinstance(entry, Example) and entry.audio in names):
                yield entry
                continue
            name = names[entry.audio]
            is_of_another_split = name in in_dataset or (self._archives and is_shared)
            if name in paths or not is_of_another_split:  # the index reports one that is missing
                yield entry._replace(audio=str(paths.get(name, top / name)))
