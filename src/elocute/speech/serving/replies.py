"""A transcript in each of OpenAI's response formats."""

import math
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from starlette.responses import JSONResponse, PlainTextResponse, Response

from elocute.data.languages import language_code, language_name
from elocute.data.words import space_between
from elocute.speech.decode.breaks import spaces_before
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.timed_segments import Segment
from elocute.speech.decode.transcript import Transcript
from elocute.speech.decode.words import Word
from elocute.speech.serving.fields import UploadFields

Record = dict[str, Any]
_LEAST_CONFIDENCE = 1e-7  # one that was rounded to 0 has no logarithm
_WINDOW_FRAMES_A_SECOND = 100  # the unit of Whisper's `seek`


def _log_prob(word: Word) -> float | None:
    return None if word.confidence is None else math.log(max(word.confidence, _LEAST_CONFIDENCE))


def _logprobs(words: Sequence[Word], text: str) -> list[Record]:
    """Each word stands as one token."""
    tokens = (
        space + word.text for space, word in zip(spaces_before(words, text), words, strict=True)
    )
    return [
        {"token": token, "bytes": list(token.encode()), "logprob": _log_prob(word)}
        for token, word in zip(tokens, words, strict=True)
    ]


class Deltas:
    """The events of a streamed reply, but for the last. Their texts add up to the whole."""

    def __init__(self, fields: UploadFields) -> None:
        self._fields = fields
        self._last_text = ""
        self._count = 0

    def of(self, segments: Iterable[Segment]) -> Iterator[Record]:
        for segment in segments:
            space = space_between(self._last_text, segment.text) if self._last_text else ""
            event: Record = {"type": "transcript.text.delta", "delta": space + segment.text}
            if self._fields.gives_logprobs:
                event["logprobs"] = _logprobs(segment.words, event["delta"])
            if self._fields.response_format == "diarized_json":
                turn = _turn(self._count, segment)
                yield event | {"segment_id": turn["id"]}
                yield turn
            else:
                yield event
            self._last_text = segment.text
            self._count += 1


def _turn(number: int, segment: Segment) -> Record:
    return {"type": "transcript.text.segment", "id": f"seg_{number}", **segment.record()}


@dataclass(frozen=True)
class Reply:
    fields: UploadFields
    decoder: ClipDecoder
    transcript: Transcript
    seconds: float
    no_speech_at: Callable[[float], float]

    def response(self) -> Response:
        match self.fields.response_format:
            case "text":
                return PlainTextResponse(f"{self.transcript.text}\n")
            case "srt":
                return PlainTextResponse(self.transcript.srt())
            case "vtt":
                return PlainTextResponse(self.transcript.vtt())
            case "verbose_json":
                record = self._verbose()
            case "diarized_json":
                turns = [_turn(*pair) for pair in enumerate(self.transcript.segments)]
                record = self._outline() | {"segments": turns}
            case "json":
                record = self._plain()
        return JSONResponse(record | {"usage": {"type": "duration", "seconds": self._duration}})

    def last_event(self) -> Record:
        return {"type": "transcript.text.done", **self._plain()}

    @property
    def _duration(self) -> float:
        return round(self.seconds, 3)

    def _plain(self) -> Record:
        transcript = self.transcript
        record: Record = {"text": transcript.text}
        if transcript.language:
            record["languages"] = [{"code": transcript.language}]
        if self.fields.gives_logprobs:
            record["logprobs"] = _logprobs(transcript.words, transcript.text)
        if transcript.doubts:
            record["doubts"] = [doubt._asdict() for doubt in transcript.doubts]
        return record

    def _outline(self) -> Record:
        task = "translate" if self.decoder.config.translate else "transcribe"
        return {"task": task, "duration": self._duration, **self._plain()}

    def _verbose(self) -> Record:
        heard = self.transcript.language or self.decoder.tokenizer.language
        code = language_code(heard or self.fields.spoken_language)
        written = "en" if self.decoder.config.translate else code
        record = self._outline() | {"language": language_name(written) if written else "unknown"}
        granularities = self.fields.timestamp_granularities or ["segment"]
        if "segment" in granularities:
            record["segments"] = list(self._segments())
        if "word" in granularities:
            record["words"] = [word.record() for word in self.transcript.words]
        return record

    def _segments(self) -> Iterator[Record]:
        offset = self.decoder.head.export_facts().get("token_offset", 0)
        before = ""
        for number, segment in enumerate(self.transcript.segments):
            # Clients join the segments' texts with nothing between them.
            space = space_between(before, segment.text) if before else ""
            tokens = self.decoder.tokenizer.encode(space + segment.text)
            log_prob = sum(_log_prob(word) or 0.0 for word in segment.words)
            data = segment.text.encode()
            yield {
                "id": number,
                "seek": round(segment.start * _WINDOW_FRAMES_A_SECOND),
                "start": segment.start,
                "end": segment.end,
                "text": space + segment.text,
                "tokens": [token - offset for token in tokens],
                "temperature": 0.0,
                "avg_logprob": log_prob / max(len(tokens), 1),
                "compression_ratio": len(data) / len(zlib.compress(data)),
                "no_speech_prob": self.no_speech_at((segment.start + segment.end) / 2),
            }
            before = segment.text
