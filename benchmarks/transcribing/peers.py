"""peers.py PEER FOLDER FILE...: prints each file's text on a line, as a user's own script would.

Each peer is at its quickest: int8, a greedy search, no retries and no timestamps, with the language
given. None may import torch, which its users would not have installed.
"""

import itertools
import json
import os
import sys
from importlib import metadata
from pathlib import Path

import numpy as np
import soundfile

RATE = 16_000
WINDOW = 30 * RATE
THREADS = len(os.sched_getaffinity(0))
GREEDY = {"language": "en", "beam_size": 1, "temperature": 0, "without_timestamps": True}
LONG_FORM = {"without_timestamps": False, "condition_on_previous_text": False}  # or it loops


def _faster_whisper(folder):
    import faster_whisper

    return faster_whisper.WhisperModel(folder, "cpu", compute_type="int8", cpu_threads=THREADS)


def faster_whisper(folder, clips):
    model = _faster_whisper(folder)
    for clip in clips:
        options = GREEDY if len(clip) <= WINDOW else GREEDY | LONG_FORM
        yield "".join(segment.text for segment in model.transcribe(clip, **options)[0])


def faster_whisper_batched(folder, clips, options=GREEDY):
    from faster_whisper import BatchedInferencePipeline

    pipeline = BatchedInferencePipeline(_faster_whisper(folder))
    if len(clips) == 1:
        return ["".join(x.text for x in pipeline.transcribe(clips[0], **options)[0])]
    ends = np.cumsum([0, *map(len, clips)]) / RATE
    spans = [{"start": start, "end": end} for start, end in itertools.pairwise(ends)]
    texts = [""] * len(clips)
    for x in pipeline.transcribe(np.concatenate(clips), clip_timestamps=spans, **options)[0]:
        texts[ends.searchsorted(x.start + 0.01) - 1] += x.text
    return texts


def faster_whisper_timestamps(folder, clips):
    """Batched. Without timestamps, it leaves out whole sentences of a long file."""
    return faster_whisper_batched(folder, clips, GREEDY | LONG_FORM)


def whisper_cpp(folder, clips, cuts_context=False):
    from pywhispercpp.model import Model

    options = {"language": "en", "temperature_inc": 0.0, "print_progress": False}
    model = Model(f"{folder}/ggml-model.bin", n_threads=THREADS, **options)
    for clip in clips:
        frames = min(len(clip) * 1500 // WINDOW + 128, 1500) if cuts_context else 0
        segments = model.transcribe(clip, audio_ctx=frames, no_timestamps=len(clip) <= WINDOW)
        yield " ".join(segment.text for segment in segments)


def whisper_cpp_short_context(folder, clips):
    return whisper_cpp(folder, clips, cuts_context=True)


def _sherpa_speech(clip):
    import sherpa_onnx

    config = sherpa_onnx.VadModelConfig(sample_rate=RATE)
    weights = metadata.distribution("silero-vad").locate_file("silero_vad/data/silero_vad.onnx")
    config.silero_vad.model = str(weights)
    config.silero_vad.max_speech_duration = 15
    detector = sherpa_onnx.VoiceActivityDetector(config, len(clip) / RATE)
    for start in range(0, len(clip), 512):
        detector.accept_waveform(clip[start : start + 512])
    detector.flush()
    while not detector.empty():
        yield detector.front.samples
        detector.pop()


def sherpa_onnx(folder, clips):
    from sherpa_onnx import OfflineRecognizer

    facts = json.loads(Path(folder, "export.json").read_text())
    files = {key: str(Path(folder, name)) for key, name in facts["files"].items()}
    options = facts["options"] | ({"language": "en"} if "language" in facts["options"] else {})
    construct = getattr(OfflineRecognizer, facts["constructor"])
    recognizer = construct(**files, **options, num_threads=THREADS)

    def text_of(samples):
        stream = recognizer.create_stream()
        stream.accept_waveform(RATE, samples)
        recognizer.decode_stream(stream)
        return stream.result.text

    for clip in clips:
        yield " ".join(map(text_of, _sherpa_speech(clip) if len(clip) > WINDOW else [clip]))


# Each with the format that it reads.
PEERS = {
    "faster-whisper": (faster_whisper, "ctranslate2"),
    "faster-whisper-batched": (faster_whisper_batched, "ctranslate2"),
    "faster-whisper-timestamps": (faster_whisper_timestamps, "ctranslate2"),
    "whisper.cpp": (whisper_cpp, "ggml"),
    "whisper.cpp-short-context": (whisper_cpp_short_context, "ggml"),
    "sherpa-onnx": (sherpa_onnx, "sherpa-onnx"),
}

if __name__ == "__main__":
    sys.modules.update(torch=None, transformers=None)
    name, export, *paths = sys.argv[1:]
    transcribe, _ = PEERS[name]
    for text in transcribe(export, [soundfile.read(path, dtype="float32")[0] for path in paths]):
        print(" ".join(text.split()))
