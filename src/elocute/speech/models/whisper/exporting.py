"""What the exports for transformers, faster-whisper and whisper.cpp share."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elocute.data.audio.recordings import FileRecording
from elocute.data.example import Example
from elocute.exporters.base import ExportOptions, Findings
from elocute.runtime.errors import ElocuteError
from elocute.runtime.progress import progress
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.export_scores import Baseline, scored_sample
from elocute.speech.models.whisper.padding import POSITIONS
from elocute.speech.models.whisper.tokenizer import WINDOW_SECONDS, WhisperTokenizer

_PROBE_SECONDS = 3
_FEWEST_UTTERANCES, _MOST_UTTERANCES = 16, 100
_SCORING_WORK = 5 * 10**9  # utterances times parameters, which takes a minute or two on a CPU

Transcribe = Callable[[np.ndarray, str | None], str]
"""A runtime's text for some audio, given the code of its language's token if there is one."""


def checked_head(model: Any, config: Any, runtime: str) -> Any:
    """The head that is exported, if the model is a Whisper as OpenAI defined it."""
    if not isinstance(config, AsrConfig) or config.model.encoder.kind != "whisper":
        raise ElocuteError(
            f"this export for {runtime} takes only Whisper recognisers; use --format onnx or "
            "sherpa-onnx, or for Parakeet, nemo"
        )
    head, encoder = model.head(config.decode.head), config.model.encoder.model_dump()
    for differs, what in (
        (head.kind != "attention", f"the head {head.kind}"),
        (not isinstance(model.tokenizer, WhisperTokenizer), "another vocabulary"),
        (config.features.kind != "whisper" or config.features.trim_silence, "other features"),
        (encoder["normalize"] != "none" or encoder["output"] != "last", "this encoder's settings"),
    ):
        if differs:
            raise ElocuteError(f"the Whisper of {runtime} cannot hold {what}; use --format onnx")
    return head


def refuse_added_tokens(tokenizer: WhisperTokenizer, runtime: str) -> None:
    if tokenizer.added:
        raise ElocuteError(
            f"{runtime} would take this model's added tokens, such as "
            f"{tokenizer.added[0]['content']!r}, for timestamps; use --format hf"
        )


def fixed_language(config: Any, head: Any) -> str | None:
    """The code of its token, if the run always decodes in one language."""
    language = config.decode.language or head.config.language
    return language and head.prompt_format.tokenizer.code_of(language)


def task_of(config: Any, head: Any) -> str:
    return "translate" if config.decode.translate or head.config.translate else "transcribe"


def common_facts(config: Any, head: Any) -> dict[str, Any]:
    return {"task": config.task, "head": head.kind, "language": fixed_language(config, head)}


def report_options(runtime: str, keywords: Mapping[str, Any], findings: Findings) -> None:
    """These runtimes read none of their options from a model's files."""
    findings.facts["options"] = dict(keywords)
    if keywords:
        written = ", ".join(f"{name}={value!r}" for name, value in keywords.items())
        findings.lines.append(f"Give {runtime} these options: {written}")


def probe_audio(rate: int) -> np.ndarray:
    """Noise and then silence. It fills a window, so that the model pads it as a runtime does."""
    noise = np.random.default_rng(0).normal(0, 0.1, _PROBE_SECONDS * rate).astype(np.float32)
    return np.pad(noise, (0, WINDOW_SECONDS * rate - len(noise)))


def our_logits(model: Any, head: Any, audio: np.ndarray, tokens: list[int]) -> Tensor:
    """After each token, for a whole window of audio."""
    frames, _ = model(torch.from_numpy(audio)[None], torch.tensor([len(audio)]))
    return head.decoder.logits(head.decoder.teacher_force([tokens], frames, [POSITIONS])).float()


def _their_text(model: Any, transcribe: Transcribe, example: Example, language: str | None) -> str:
    try:
        audio = FileRecording.of(example).read(model.sample_rate)
    except ElocuteError:  # the model's own scoring has warned of it, and heard nothing either
        return ""
    is_told = language and model.tokenizer.is_multilingual
    return transcribe(audio, model.tokenizer.code_of(language) if is_told else None)


def score(
    model: Any,
    config: Any,
    runtime: str,
    transcribe: Transcribe,
    options: ExportOptions,
    findings: Findings,
) -> None:
    """Reports both error rates. The runtime is told the language that the model heard."""
    affordable = _SCORING_WORK // sum(x.numel() for x in model.parameters())
    most = min(max(affordable, _FEWEST_UTTERANCES), _MOST_UTTERANCES)
    if not (sample := scored_sample(config, options, most)):
        findings.lines.append("There is no validation data to score it on; --data gives some.")
        return
    baseline = Baseline(model, config, sample)
    texts = []
    with progress(f"Scoring in {runtime}", len(sample.corpus)) as advance:
        for example, language in zip(sample.corpus, baseline.languages, strict=True):
            texts.append(_their_text(model, transcribe, example, language))
            advance(1)
    baseline.compare(runtime, texts, findings)
