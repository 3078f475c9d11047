"""What `--speakers` names. It imports no torch, so that a command can check it at once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from elocute.io.paths import expand_home
from elocute.runtime.errors import ElocuteError
from elocute.speech.speakers.rttm import Diarisation

Speakers = Literal["channels"] | Diarisation


def check_speakers(
    speakers: str | Path | Speakers | None, channel: int | None, nbest: int = 0
) -> None:
    if speakers is None or isinstance(speakers, Diarisation):
        return
    if speakers == "channels":
        if channel is not None:
            raise ElocuteError("give --channel or --speakers channels, and not both")
        if nbest:
            raise ElocuteError("a dialogue of channels has no --nbest; use --each-channel")
    elif not speakers or not expand_home(speakers).exists():
        raise ElocuteError(
            "--speakers takes `channels`, an RTTM file or a folder of them, and there is no file "
            f"{str(speakers)!r}. elocute has no diariser of its own"
        )


def open_speakers(
    speakers: str | Path | Speakers | None,
    recordings: Sequence[str],
    channel: int | None,
    nbest: int = 0,
) -> Speakers | None:
    check_speakers(speakers, channel, nbest)
    if speakers is None or isinstance(speakers, Diarisation):
        return speakers
    return "channels" if speakers == "channels" else Diarisation(expand_home(speakers), recordings)


def speaker_files(speakers: Speakers | None) -> list[Path]:
    return speakers.files if isinstance(speakers, Diarisation) else []
