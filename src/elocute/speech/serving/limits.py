"""How much the server takes. This module imports no torch, so that `--help` can show it."""

from dataclasses import dataclass

from elocute.runtime.errors import ElocuteError


@dataclass(frozen=True)
class Limits:
    upload_mb: float = 100
    seconds: float = 7200  # of one upload's audio, or one live session's
    requests: int = 32  # that are arriving, waiting or being decoded; a live session is one

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            if not 0 < value < 10**9:
                raise ElocuteError(f"--max-{name.replace('_', '-')} is {value:g}; give 1 or more")

    @property
    def upload_bytes(self) -> int:
        return round(self.upload_mb * 10**6)
