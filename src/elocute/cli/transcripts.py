"""How transcripts are written: as lines of text, as JSON, and as subtitles."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import show, show_json

if TYPE_CHECKING:
    from elocute.data.audio.recordings import FileRecording
    from elocute.speech.decode.timed_segments import Segment
    from elocute.speech.decode.transcript import Transcript
    from elocute.speech.decode.words import Word

Speakers = Annotated[
    str | None,
    Option(
        metavar="channels|RTTM",
        help="Say who speaks, by a call's channels or by an RTTM file or a folder of them.",
    ),
]
SubtitleWidth = Annotated[
    int | None, Option(min=1, max=200, help="The most characters in a line. [default: 42]")
]
SubtitleMinSeconds = Annotated[
    float | None, Option(min=0, max=7, help="The least time that a cue is shown. [default: 1]")
]


def cue_limits(kinds: list[str], width: int | None, min_seconds: float | None) -> dict[str, Any]:
    """Those that were given, as the arguments of `Transcript.srt`."""
    given = {"width": width, "min_seconds": min_seconds}
    limits = {name: value for name, value in given.items() if value is not None}
    if limits and not kinds:
        raise ElocuteError("--subtitle-width and --subtitle-min-seconds need --srt or --vtt")
    return limits


def _word_lines(words: Iterable["Word"]) -> Iterator[str]:
    return (f"  {word.start:8.2f} {word.end:8.2f}  {word.text}" for word in words)


def _said(speaker: str | None, text: str) -> str:
    return text if speaker is None else f"{speaker}: {text}"


@dataclasses.dataclass
class Printer:
    """Prints each recording's result. A long one, or a dialogue, comes in timed segments."""

    recordings: Sequence["FileRecording"]
    names_files: bool
    names_channels: bool
    as_json: bool
    timestamps: bool
    nbest: int
    _segmented: set[int] = dataclasses.field(default_factory=set)

    def _line(self, index: int, text: str) -> str:
        recording = self.recordings[index]
        labels = [recording.name] if self.names_files else []
        if self.names_channels:
            labels.append(f"channel {recording.channel}")
        return "\t".join([*labels, text])

    def show_segments(self, index: int, segments: list["Segment"]) -> None:
        """JSON waits for the whole transcript, since it has one line for each recording."""
        from elocute.speech.decode.subtitles import clock

        self._segmented.add(index)
        if self.as_json:
            return
        for segment in segments:
            times = f"[{clock(segment.start)} --> {clock(segment.end)}]"
            line = self._line(index, f"{times} {_said(segment.speaker, segment.text)}")
            show("\n".join([line, *_word_lines(segment.words if self.timestamps else ())]))

    def _untimed_lines(self, index: int, transcript: "Transcript") -> Iterator[str]:
        """One for the whole, or for each speaker's turn."""
        from elocute.data.words import join_words

        if not any(segment.speaker for segment in transcript.segments):
            yield self._line(index, transcript.text)
            yield from _word_lines(transcript.words if self.timestamps else ())
            return
        for speaker, group in itertools.groupby(transcript.segments, lambda x: x.speaker):
            turn = list(group)
            yield self._line(index, _said(speaker, join_words(x.text for x in turn)))
            if self.timestamps:
                yield from _word_lines(word for segment in turn for word in segment.words)

    def _record(self, index: int, transcript: "Transcript") -> dict[str, Any]:
        recording = self.recordings[index]
        record: dict[str, Any] = {"path": recording.name, "text": transcript.text}
        if recording.channel is not None:
            record["channel"] = recording.channel
        if transcript.language:
            record["language"] = transcript.language
        if transcript.doubts:
            record["doubts"] = [doubt._asdict() for doubt in transcript.doubts]
        if index in self._segmented:
            record["segments"] = [segment.record() for segment in transcript.segments]
        if self.timestamps:
            record["confidence"] = transcript.confidence
            record["words"] = [word.record() for word in transcript.words]
        if self.nbest:
            best = transcript.alternatives[: self.nbest]
            record["nbest"] = [{"text": text, "score": score} for text, score in best]
        if recording.name == "-" and transcript.words:  # an utterance of live audio
            record |= {"start": transcript.words[0].start, "end": transcript.words[-1].end}
        return record

    def show(self, index: int, transcript: "Transcript") -> None:
        """All that `show_segments` has not shown."""
        if self.as_json:
            show_json(self._record(index, transcript))
            return
        lines = [] if index in self._segmented else list(self._untimed_lines(index, transcript))
        lines += [
            f"  {score:8.2f}  {text}" for text, score in transcript.alternatives[: self.nbest]
        ]
        if lines:
            show("\n".join(lines))
