"""A script that prints sherpa-onnx's transcripts of some clips. It imports nothing of elocute."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np


def transcripts(
    folder: Path, clips: Iterable[np.ndarray], rate: int, bins: int, streaming: bool
) -> Iterator[str]:
    import sherpa_onnx

    files = {name: str(folder / f"{name}.onnx") for name in ("encoder", "decoder", "joiner")}
    kind = sherpa_onnx.OnlineRecognizer if streaming else sherpa_onnx.OfflineRecognizer
    recognizer = kind.from_transducer(
        **files, tokens=str(folder / "tokens.txt"), sample_rate=rate, feature_dim=bins
    )
    for clip in clips:
        stream = recognizer.create_stream()
        stream.accept_waveform(rate, clip)
        if not streaming:
            recognizer.decode_stream(stream)
            yield stream.result.text.strip()
            continue
        stream.input_finished()
        while recognizer.is_ready(stream):
            recognizer.decode_stream(stream)
        yield recognizer.get_result(stream).strip()


if __name__ == "__main__":
    where, stored, *numbers = sys.argv[1:]
    sample_rate, mel_bins, is_online = map(int, numbers)
    found = transcripts(
        Path(where), np.load(stored).values(), sample_rate, mel_bins, bool(is_online)
    )
    print(json.dumps(list(found)))
