"""Lhotse's cuts. Each supervision is an utterance, with the audio that Lhotse would load for it.

A supervision that is only partly in its cut is left out, with a warning. Cuts of plain files, and
Shar, are read in place. Mixed, padded and transformed cuts are loaded once by Lhotse itself, which
needs the `lhotse` extra, and kept in the cache. Commands need `data.allow_commands`.
"""

import copy
import functools
import io
import math
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import soundfile

from elocute.data.audio.samples import mono
from elocute.data.cache.folder import cache_path, cached_file
from elocute.data.cache.keys import fresh_stamp
from elocute.data.corpus.problems import OddEntry, problem_of
from elocute.data.corpus.readers.base import CorpusPath, Listing, TreeReader
from elocute.data.corpus.readers.columns import Columns, time_of
from elocute.data.corpus.readers.entries import Entries, Locator, Part, Parts, ReadOptions
from elocute.data.corpus.readers.shards import tar_members
from elocute.data.corpus.watching import UNKNOWN, watch
from elocute.data.example import Example, Problem, clean_text
from elocute.data.formats.json_entries import read_json_entries
from elocute.data.formats.values import name_in, number_in
from elocute.io.urls import is_url
from elocute.runtime.errors import gist, import_extra
from elocute.runtime.messages import log

Cut = dict[str, Any]
_SLACK_SECONDS = 0.02  # by which a supervision may stick out of its cut
# They keep the times, and audio is resampled to the model's rate in any case.
_NEEDLESS_TRANSFORMS = {"Resample"}
_SHAR_CUTS = re.compile(r"cuts\.(\d+)\.jsonl(\.gz)?")
_SHAR_AUDIO = re.compile(r"recording\.(\d+)\.tar")
_NUMBERS = ("start", "duration", "offset", "channel", "channels", "sampling_rate", "num_samples")
_UNUSED = ("features", "custom", "alignment")
_NOT_AUDIO = (".json", ".nometa")


class _Audio(NamedTuple):
    path: str
    start: float  # of the cut
    channel: int | None
    seconds: float | None  # of the whole file


def _channels(value: Any) -> list[int]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _wanted_channels(cut: Cut, supervision: dict[str, Any]) -> list[int]:
    """A supervision of a cut with several channels may be on only one of them."""
    of_cut = _channels(cut.get("channel"))
    own = [x for x in _channels(supervision.get("channel")) if x in of_cut]
    return own or of_cut


def _in_place(cut: Cut, channels: list[int], origin: str, locate: Locator) -> _Audio | None:
    """None if Lhotse has to make the audio."""
    recording = cut.get("recording") or {}
    transforms = {x["name"] for x in recording.get("transforms") or ()}
    if not recording or transforms - _NEEDLESS_TRANSFORMS:
        return None
    for source in recording["sources"]:
        held = source.get("channels", channels)
        is_all = set(channels or held) == set(held)
        if not (is_all or (len(channels) == 1 and channels[0] in held)):
            continue
        if source["type"] == "command":
            path = locate.output_of(source["source"], origin, None)
        elif source["type"] == "file" or (source["type"] == "url" and is_url(source["source"])):
            path = locate(source["source"])
        else:
            continue
        # A source that lists one channel of a stereo file means the first, as Lhotse reads it.
        channel = held.index(channels[0]) if len(channels) == 1 else None
        return _Audio(path, time_of(cut, "start") or 0.0, channel, recording.get("duration"))
    return None


def _sources(tree: Any) -> Iterator[dict[str, Any]]:
    """Those of every track and impulse response."""
    if isinstance(tree, dict) and "type" in tree and "source" in tree:
        yield tree
    elif isinstance(tree, dict | list):
        branches = tree.values() if isinstance(tree, dict) else tree
        for branch in branches:
            yield from _sources(branch)


def _without_extras(tree: Any) -> Any:
    """Features and custom arrays are not needed, and some of their formats are pickles."""
    if isinstance(tree, dict):
        return {k: _without_extras(x) for k, x in tree.items() if k not in ("features", "custom")}
    return list(map(_without_extras, tree)) if isinstance(tree, list) else tree


def _render(cut: Cut, channels: list[int], origin: str, locate: Locator) -> _Audio:
    cut = _without_extras(cut)
    versions = []
    for source in _sources(cut):
        if source["type"] == "file":
            source["source"] = locate(source["source"])
            watch(source["source"])
            versions.append(fresh_stamp(source["source"]))
        elif source["type"] != "memory":  # Lhotse runs a URL that starts with `pipe:`, too
            locate.expect_consent(origin)

    def render(file: BinaryIO) -> None:
        lhotse = import_extra("lhotse", "lhotse", f"{origin} is a mixed or transformed cut, which")
        try:
            with warnings.catch_warnings(action="ignore"):
                loaded = lhotse.cut.set.deserialize_cut(copy.deepcopy(cut))
                samples = loaded.load_audio()
        except Exception as error:  # it lets any kind through
            watch(UNKNOWN)
            raise ValueError(f"Lhotse cannot load this cut ({gist(error)}); mend it") from None
        held = _channels(cut.get("channel"))
        if held and len(held) == len(samples):
            samples = samples[[held.index(x) for x in channels]]
        mixed = mono(samples.T, None, origin)
        wav = io.BytesIO()
        soundfile.write(wav, mixed, loaded.sampling_rate, "FLOAT", format="WAV")
        file.write(wav.getvalue())

    rendered = cached_file(cache_path("rendered", cut, channels, versions), render)
    watch(rendered)
    return _Audio(str(rendered), 0.0, None, None)


def _with_numbers(tree: Any) -> Any:
    """Times and channels may be in quotes."""
    if isinstance(tree, list):
        return list(map(_with_numbers, tree))
    if not isinstance(tree, dict):
        return tree
    return {
        key: _as_number(x) if key in _NUMBERS else x if key in _UNUSED else _with_numbers(x)
        for key, x in tree.items()
    }


def _as_number(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_number, value))
    if not isinstance(value, str) or math.isnan(number := number_in(value)):
        return value
    return int(number) if number.is_integer() else number


def _supervisions(cut: Cut) -> Iterator[dict[str, Any]]:
    """Their starts are from the cut's."""
    yield from cut.get("supervisions") or ()
    for track in cut.get("tracks") or ():
        for supervision in _supervisions(track["cut"]):
            yield supervision | {"start": supervision["start"] + track.get("offset", 0)}


def _seconds(cut: Cut) -> float:
    ends = (track.get("offset", 0) + _seconds(track["cut"]) for track in cut.get("tracks") or ())
    return cut.get("duration") or max(ends, default=float("inf"))


def _example(
    supervision: dict[str, Any], cut: Cut, audio: _Audio, origin: str, columns: Columns
) -> Example:
    fields = (supervision.get("custom") or {}) | supervision
    start = max(supervision["start"], 0)
    duration = min(supervision["duration"], _seconds(cut) - start + 1e-9)
    if duration <= 0:
        raise OddEntry("a supervision has no length; remove it")
    offset = audio.start + start
    is_whole = not offset and duration == audio.seconds
    return Example(
        audio=audio.path,
        text=clean_text(columns.string({"text": None} | fields, "text")),
        origin=origin,
        offset=offset,
        duration=None if is_whole else duration,
        speaker=name_in(fields.get("speaker")),
        listed_seconds=duration,
        channel=audio.channel,
        fields=columns.other_fields(fields),
        language=columns.language(fields),
    )


def examples_of(
    cut: Cut, origin: str, locate: Locator, columns: Columns, stored: str | None = None
) -> Entries:
    """`stored` is the cut's own audio, in a Shar archive."""
    cut = _with_numbers(cut)
    supervisions = list(_supervisions(cut))
    if not supervisions and not columns.options.needs_text:
        supervisions = [{"start": 0, "duration": _seconds(cut)}]
    if not supervisions:
        reason = "the cut has no supervision, and so no text; remove it"
        yield Problem(origin, reason, is_minor=True)
    for supervision in supervisions:
        end = supervision["start"] + supervision["duration"]
        if supervision["start"] < -_SLACK_SECONDS or end > _seconds(cut) + _SLACK_SECONDS:
            # Its text would have words that the cut's audio lacks.
            log.warning(
                "%s: a supervision that is only partly in its cut is left out; cut at supervisions "
                "to keep it",
                origin,
            )
            continue
        channels = _wanted_channels(cut, supervision)
        try:
            if stored:
                held = _channels(cut.get("channel"))
                channel = held.index(channels[0]) if len(channels) == 1 < len(held) else None
                audio = _Audio(stored, 0.0, channel, cut.get("duration"))
            else:
                in_place = _in_place(cut, channels, origin, locate)
                audio = in_place or _render(cut, channels, origin, locate)
            yield _example(supervision, cut, audio, origin, columns)
        except ValueError as error:
            yield problem_of(origin, error)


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
                yield from examples_of(cut, origin, locate, columns, member.path)
            except (KeyError, IndexError, TypeError, AttributeError):
                yield Problem(origin, "this is not a whole Lhotse cut; write it again")


def _shards(corpus: CorpusPath) -> list[tuple[Path, Path]]:
    """Each list of cuts with its audio."""
    path = corpus.path.absolute()
    named = _SHAR_CUTS.fullmatch(path.name) or _SHAR_AUDIO.fullmatch(path.name)
    files = corpus.once(Listing, path.parent).paths if named else corpus.files
    audio = {(x.parent, m[1]): x for x in files if (m := _SHAR_AUDIO.fullmatch(x.name))}
    cuts = {(x.parent, m[1]): x for x in files if (m := _SHAR_CUTS.fullmatch(x.name))}
    wanted = [key for key in cuts if not named or key[1] == named[1]] if audio else []
    return [(cuts[key], key[0] / f"recording.{key[1]}.tar") for key in wanted]


class SharReader(TreeReader):
    """Lhotse's Shar. Takes the folder, its `cuts.N.jsonl.gz`, or its `recording.N.tar`."""

    def recognizes(self, corpus: CorpusPath) -> bool:
        return bool(_shards(corpus))

    def read(self, corpus: CorpusPath) -> Parts:
        for cuts, shard in _shards(corpus):
            yield Part(functools.partial(_read_shard, cuts, shard, corpus.options))
