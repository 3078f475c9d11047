"""Unlabelled recordings -> model-labelled utterances, with a journal by which the work resumes."""

import contextlib
import dataclasses
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from elocute.data.audio.recordings import FileRecording
from elocute.data.cache.keys import digest, stamp
from elocute.io.outputs import Outputs
from elocute.io.paths import expand_home
from elocute.nn.layers import weights_digest
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.runtime.progress import progress
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.recordings import SEGMENTS_AT_A_TIME
from elocute.speech.decode.segmenting import Clip
from elocute.speech.int8 import float_digest
from elocute.speech.search.fusion import Weights
from elocute.speech.speakers.rttm import Diarisation
from elocute.speech.speakers.source import Speakers
from elocute.speech.speakers.utterances import Utterance, utterances_of
from elocute.speech.tools.corrections import Paths, migrate, read_manifests, update_manifests
from elocute.speech.tools.journal import Journal, header_of, journal_name, journal_path, path_in
from elocute.speech.tools.limits import ConfidenceLimits
from elocute.speech.tools.manifests import Entry, Manifests, manifest_paths, path_from
from elocute.store.locks import locked
from elocute.task.origin import origin_of


class _Item(NamedTuple):
    recording: str
    utterance: Utterance | None  # None follows a recording's last


@dataclasses.dataclass
class _Labeller:
    decoder: ClipDecoder
    journal: Journal
    out: Path
    channel: int | None
    speakers: Speakers | None
    unreadable: int = 0  # recordings

    def _span(self, clip: Clip) -> Entry:
        milliseconds = len(clip.samples) * 1000 // clip.rate
        return {"offset": round(clip.start, 3), "duration": milliseconds / 1000}

    def _unlabelled(self, recording: str, utterances: Iterable[Utterance]) -> Iterator[Utterance]:
        """From the first that the journal lacks. The journal may have cut them otherwise."""
        waiting = iter(utterances)
        for count, entry in enumerate(self.journal.entries.get(recording, ())):
            utterance = next(waiting, None)
            if utterance is None or not self._span(utterance.clip).items() <= entry.items():
                self.journal.cut(recording, count)
                return itertools.chain([utterance] if utterance else [], waiting)
        return waiting

    def _items(self, names: dict[str, str]) -> Iterator[_Item]:
        with progress("Labelling", len(names)) as advance:
            for key, name in names.items():
                recording = FileRecording(name, channel=self.channel)
                try:
                    seconds, share = recording.seconds() or 1, 0.0
                    utterances = utterances_of(self.decoder, recording, self.speakers)
                    for utterance in self._unlabelled(key, utterances):
                        clip = utterance.clip
                        self.decoder.model.heard_part(clip.samples, name)  # raises on NaN
                        yield _Item(key, utterance)
                        advance(clip.start / seconds - share)
                        share = clip.start / seconds
                    yield _Item(key, None)
                    advance(1 - share)
                except ElocuteError as error:
                    log.error("%s", error)
                    self.unreadable += 1

    def _entries(self, utterances: list[Utterance]) -> Iterator[Entry]:
        transcripts = self.decoder.from_clips([utterance.clip for utterance in utterances])
        for utterance, heard in zip(utterances, transcripts, strict=True):
            clip, channel, speaker, has_overlap = utterance
            doubts: list[str] = sorted({doubt.reason for doubt in heard.doubts})
            if has_overlap:
                doubts.append("overlap")
            optional = {
                "channel": channel,
                "speaker": speaker,
                "language": heard.language,
                "doubts": doubts or None,
            }
            yield {
                "audio_filepath": path_from(self.out, clip.name),
                **self._span(clip),
                "text": heard.text,
                "confidence": heard.confidence,
                **{key: value for key, value in optional.items() if value is not None},
                "words": [word.record() for word in heard.words],
            }

    def _journal_name(self, name: str) -> str:
        turns = None
        if isinstance(self.speakers, Diarisation):
            with contextlib.suppress(ElocuteError):  # labelling it will say so
                turns = digest(sorted(self.speakers.turns_of(name)))
        return journal_name(name, self.out, turns)

    def label(self, recordings: list[str]) -> list[str]:
        """Labels what the journal lacks. Returns the names that all of them have there."""
        names = {self._journal_name(name): name for name in recordings}
        waiting = {key: name for key, name in names.items() if key not in self.journal.finished}
        if len(waiting) < len(names):
            log.info("%s of the recordings are labelled already.", f"{len(names) - len(waiting):,}")
        known = set(map(path_in, self.journal.finished))
        if changed := sum(path_in(key) in known for key in waiting):
            log.info(
                "%s have another size, date or turns now, and are labelled again.", f"{changed:,}"
            )
        items = self._items(waiting)
        while some := list(itertools.islice(items, SEGMENTS_AT_A_TIME)):
            entries = self._entries([item.utterance for item in some if item.utterance])
            owners = (item.recording for item in some if item.utterance)
            finished = [item.recording for item in some if not item.utterance]
            self.journal.add(list(zip(owners, entries, strict=True)), finished)
        return list(names)


def _spellings(weights: Weights | None) -> list[Weights | None]:
    """Release 0.2 stored a weight that was given as `1` otherwise than `1.0`."""
    if weights is None:
        return [None]
    numbers = ([x, int(x)] if x == int(x) else [x] for x in weights)
    return list(itertools.starmap(Weights, itertools.product(*numbers)))


def _job_names(
    decoder: ClipDecoder, channel: int | None, speakers: Speakers | None, lm: str | Path | None
) -> list[str]:
    """Each stands for the model and the options. Journals store one, so they must never change."""
    model = float_digest(decoder.model)
    config = decoder.config.model_dump_json(exclude_defaults=True)
    language_models: list[object] = [stamp(expand_home(lm).resolve())[1:]] if lm else []
    if decoder.rescorer:
        language_models.append(weights_digest(decoder.rescorer))
    spellings = _spellings(decoder.lm_weights)
    source: list[object] = [channel]
    if speakers is not None:
        source.append("turns" if isinstance(speakers, Diarisation) else speakers)
    return [digest(model, (config, weights, *source), language_models) for weights in spellings]


def label_recordings(
    decoder: ClipDecoder,
    recordings: list[str],
    out: Path,
    limits: ConfidenceLimits,
    channel: int | None,
    speakers: Speakers | None,
    lm: str | Path | None,
    overwrite: bool,
) -> Manifests:
    """Labels what the journal beside `out` lacks, and brings both manifests up to date."""
    paths: Paths = {"kept": out, "doubtful": manifest_paths(out)[1]}
    out.parent.mkdir(parents=True, exist_ok=True)
    with locked(out.with_name(f".{out.name}.lock"), f"another job is writing {out}"):
        jobs, file = _job_names(decoder, channel, speakers, lm), journal_path(out)
        header = header_of(file)
        job = header["job"] if header and header["job"] in jobs else jobs[0]
        if header and header["job"] != job and not overwrite:
            raise ElocuteError(
                f"{file} is of another model, or of other options. Choose another --out, or add "
                "--overwrite to start again, with only the lines that were checked in review"
            )
        journal = Journal(file, job)
        if journal.version == 1:
            migrate(journal, paths, limits)
        if journal.has_manifests:
            read_manifests(paths)  # one that cannot be read should not wait for the work
        outputs = Outputs(() if journal.has_manifests else paths.values(), overwrite=overwrite)
        labeller = _Labeller(decoder, journal, out, channel, speakers)
        names = labeller.label(recordings)
        if not any(name in journal.finished for name in names):
            raise ElocuteError("none of the recordings can be read; see above")
        outputs.check()
        source = origin_of(decoder.model).short_name
        manifests = update_manifests(journal, paths, names, limits, source)
    if labeller.unreadable:
        raise ElocuteError(
            f"{labeller.unreadable:,} of {len(recordings):,} recordings are left out; see above. "
            f"The rest are in {manifests.kept}"
        )
    return manifests
