"""What a model asks of the utterances that it is trained on."""

import math
import sys
from typing import NamedTuple

from elocute.speech.models.whisper.windows import WindowsConfig
from elocute.speech.train.encoding import FramesNeeded, Targets


class Demands(NamedTuple):
    targets: Targets
    frames_needed: FramesNeeded
    identity: object  # stands for all that those two depend on
    longest_seconds: float = math.inf
    most_tokens: int = sys.maxsize
    windows: WindowsConfig | None = None
