"""A script that prints sherpa-onnx's transcripts of some clips. It imports nothing of elocute."""

import json
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np


def transcripts(folder: Path, facts: dict[str, Any], clips: Iterable[np.ndarray]) -> Iterator[str]:
    """`facts` are those of the export's `export.json`."""
    import sherpa_onnx

    rate = facts["sample_rate"]
    files = {keyword: str(folder / name) for keyword, name in facts["files"].items()}
    kind = sherpa_onnx.OnlineRecognizer if facts["streaming"] else sherpa_onnx.OfflineRecognizer
    construct = getattr(kind, facts["constructor"])
    recognizer = construct(**files, **facts["options"])
    for clip in clips:
        stream = recognizer.create_stream()
        if language := facts.get("stream_language"):
            stream.set_option("language", language)
        stream.accept_waveform(rate, clip)
        if not facts["streaming"]:
            recognizer.decode_stream(stream)
            yield stream.result.text.strip()
            continue
        stream.input_finished()
        while recognizer.is_ready(stream):
            recognizer.decode_stream(stream)
        yield recognizer.get_result(stream).strip()


if __name__ == "__main__":
    export_folder, export_facts, clips_file = sys.argv[1:]
    texts = transcripts(Path(export_folder), json.loads(export_facts), np.load(clips_file).values())
    print(json.dumps(list(texts)))
