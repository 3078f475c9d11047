"""Every head's searches, with word times, hot words and a language model, on any device."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

import elocute
from elocute.data.audio.reading import read_audio
from elocute.runtime.messages import only_errors

_TOKENS = 12  # a model that has learnt nothing may never end a transcript
Found = tuple[str, list[float]]  # a text, and its words' starts


def search_all(
    model: Any, audio: list[Path], folder: Path, **for_attention: Any
) -> Iterator[Found]:
    """`folder` has the inputs of `families`."""
    lm = folder / "lm.arpa"
    if not lm.exists():
        elocute.lm([folder / "text.txt"], lm)
    fused = {"hot_words": ["mi fa"], "lm": lm, "lm_weight": 0.3, "lm_bonus": 0.0}
    for head in model.heads:
        limit = for_attention if head == "attention" else {}
        for options in ({"beam": 1}, {"beam": 3}, {"beam": 2, **fused}):
            for transcript in elocute.transcribe(model, audio, head=head, **limit, **options):
                yield transcript.text, [word.start for word in transcript.words]
    if model.encoder.chunking:
        stream = model.stream()
        stream.accept(read_audio(str(audio[0]), model.sample_rate))
        yield stream.finish(), []


def agreeing(recipe: list[str], device: str, folder: Path, run: Path) -> tuple[int, int]:
    """How many searches of a briefly trained recogniser give the CPU's result, and of how many.

    The default precision only has to run: in it, such a model's choices are near ties.
    """
    audio = sorted(folder.glob("*.wav"))[:3]
    settings = "train.max_steps=2", "data.valid_fraction=0.2", f"decode.max_tokens={_TOKENS}"

    def found(place: str, precision: str) -> list[Found]:
        """Without the guards, which would drop what such a model writes."""
        model = elocute.load(run, device=place, precision=precision)
        return list(search_all(model, audio, folder, max_tokens=_TOKENS, guards=False))

    with only_errors():
        elocute.train(*recipe, *settings, f"train.device={device}", out=run)
        found(device, "auto")
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            expected, actual = found("cpu", "fp32"), found(device, "fp32")
    return sum(x == y for x, y in zip(actual, expected, strict=True)), len(expected)
