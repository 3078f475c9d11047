"""Labels recordings with a recogniser, so that another can learn from them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from elocute.api.transcribe import open_recognizer
from elocute.data.audio.contents import file_of
from elocute.data.listing import recordings_at
from elocute.io.outputs import Outputs, is_stream
from elocute.io.urls import is_url
from elocute.run.inputs import recognizer_files
from elocute.run.loading import ModelOrRun
from elocute.runtime.errors import ElocuteError
from elocute.speech.speakers.source import open_speakers, speaker_files
from elocute.speech.tools.journal import header_of, journal_path
from elocute.speech.tools.labelling import label_recordings
from elocute.speech.tools.limits import ConfidenceLimits
from elocute.speech.tools.manifests import Manifests, manifest_paths


def label(
    model: ModelOrRun,
    audio: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    min_confidence: float | None = None,
    min_word_confidence: float | None = None,
    max_seconds: float = 15,
    channel: int | None = None,
    speakers: str | Path | None = None,
    overwrite: bool = False,
    **decoding: Any,
) -> Manifests:
    """Finds the speech in recordings, and lists it as model-labelled utterances in a manifest.

    The same call goes on from where an earlier one was stopped, and labels only what is new.
    The manifests keep other recordings' labels, and all that a person has done to them.

    Args:
        audio: audio or video files, or folders of them.
        out: the manifest.
        min_confidence: an utterance whose words have a lower mean goes to a second manifest, as
            one with `doubts` does.
        min_word_confidence: so does one whose weakest word has less. If neither limit is given,
            they are 0.7 and 0.2.
        max_seconds: the longest utterance.
        channel: which one to take, from 0. By default they are averaged.
        speakers: cut at speakers' turns, and write each utterance's `speaker`. It is "channels",
            or an RTTM file, or a folder of such files.
        overwrite: start again if `out` is not a manifest of `label`'s, or is of another model or
            other options. The lines that were checked in `review` stay.

    Returns:
        The manifests `kept` and `doubtful`, each with its `path`, `utterances` and `seconds`.
    """
    out, doubtful = manifest_paths(Path(out))
    if is_stream(out):
        raise ElocuteError(f"{out} is a pipe, and labelling has to resume; name a file")
    sources = [audio] if isinstance(audio, str | Path) else audio
    recordings = recordings_at([str(source) for source in sources])
    if not any(is_url(name) or Path(file_of(name)).exists() for name in recordings):
        raise ElocuteError(f"{''.join(recordings[:1])}: there is no such file or folder")
    source = open_speakers(speakers, recordings, channel)
    written = [out, doubtful, journal_path(out)]
    reads: list[str | Path] = [
        *recordings,
        *speaker_files(source),
        *recognizer_files(model, decoding),
    ]
    Outputs(written, reads, overwrite=True)  # no input is replaced, whoever wrote it
    if not header_of(journal_path(out)):
        Outputs(written, overwrite=overwrite)
    limits = ConfidenceLimits.of(min_confidence, min_word_confidence)
    with open_recognizer(model, "label", decoding) as recognizer:
        longest = decoding.get("segment_seconds") or recognizer.decode.segment_seconds
        decoding["segment_seconds"] = min(longest, max_seconds)
        decoder = recognizer.transcriber.decoder(decoding)
        manifests = label_recordings(
            decoder, recordings, out, limits, channel, source, decoding.get("lm"), overwrite
        )
    if not manifests.kept.utterances:
        cure = "try --no-vad, or"
        if manifests.doubtful.utterances:
            cure = "correct them with `elocute review`, lower --min-confidence, or"
        raise ElocuteError(
            f"no utterance is kept, and {manifests.doubtful.utterances:,} are doubtful; {cure} "
            "label with a model that knows the language better"
        )
    return manifests
