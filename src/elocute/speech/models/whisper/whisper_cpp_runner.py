"""A script that transcribes with whisper.cpp, clip by clip. It imports nothing of elocute.

A request is a line of JSON, with the clip's size in bytes and whisper.cpp's options, and then the
clip as 32-bit floats. The answer is a line of JSON.
"""

import json
import sys
from typing import Any

import numpy as np

_GREEDY, _BEAM_SEARCH = 0, 1


def transcribe(model: Any, clip: np.ndarray, options: dict[str, Any]) -> dict[str, Any]:
    """The text; and the first segment's tokens, with their probabilities."""
    import _pywhispercpp as library

    segments = model.transcribe(clip, **options)
    positions = range(library.whisper_full_n_tokens(model._ctx, 0) if segments else 0)
    return {
        "text": " ".join(segment.text for segment in segments),
        "tokens": [library.whisper_full_get_token_id(model._ctx, 0, i) for i in positions],
        "probabilities": [library.whisper_full_get_token_p(model._ctx, 0, i) for i in positions],
    }


def serve(path: str, beam: int, threads: int) -> None:
    from pywhispercpp.model import Model

    model = Model(
        path,
        params_sampling_strategy=_BEAM_SEARCH if beam > 1 else _GREEDY,
        beam_search={"beam_size": beam, "patience": -1.0},
        n_threads=threads,
        print_progress=False,
    )
    while line := sys.stdin.buffer.readline():
        size, options = json.loads(line)
        clip = np.frombuffer(sys.stdin.buffer.read(size), np.float32)
        print(json.dumps(transcribe(model, clip, options)), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
