"""A Whisper for faster-whisper, in which it is then run and scored."""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from elocute.exporters.base import Exporter, ExportOptions, Findings, converting
from elocute.exporters.hugging_face import quiet_transformers
from elocute.io.writing import scratch_folder
from elocute.runtime.errors import import_extra
from elocute.speech.heads.graphs import refusal
from elocute.speech.models.whisper import exporting
from elocute.speech.models.whisper.exporter import write_checkpoint

_RUNTIME = "faster-whisper"
_WEIGHTS = "model.bin"
# Without these, faster-whisper would take whisper-tiny's tokenizer from the hub, and 80 bins.
_COPIED = ["tokenizer.json", "preprocessor_config.json"]


def _convert(model: Any, config: Any, head: Any, folder: Path, quantize: str | None) -> None:
    from ctranslate2.converters import TransformersConverter

    quiet_transformers()
    with scratch_folder(folder, ".checkpoint-") as checkpoint:
        write_checkpoint(model, config, head, checkpoint)
        with converting("CTranslate2"):
            converter = TransformersConverter(str(checkpoint), copy_files=_COPIED)
            converted = converter.convert(str(checkpoint / "converted"), quantization=quantize)
        for file in Path(converted).iterdir():
            file.rename(folder / file.name)


def _compare(model: Any, head: Any, loaded: Any, is_exact: bool, findings: Findings) -> None:
    """The logits of the first token."""
    audio = exporting.probe_audio(model.sample_rate)
    prompt = head.prompt_format.prompt(head.conditioning)
    with converting(_RUNTIME):
        features = loaded.feature_extractor(audio)[:, : loaded.feature_extractor.nb_max_frames]
        (result,) = loaded.model.generate(
            loaded.encode(features),
            [prompt],
            beam_size=1,
            max_length=2 * len(prompt),
            suppress_blank=False,
            suppress_tokens=[],
            return_logits_vocab=True,
        )
    theirs = np.array(result.logits[0][0]).ravel()
    ours = exporting.our_logits(model, head, audio, prompt)[-1]
    findings.compare(_WEIGHTS, _RUNTIME, [(theirs, ours)], is_exact)


def _keywords(config: Any, head: Any, loaded: Any) -> dict[str, Any]:
    """Those of faster-whisper's `transcribe` whose defaults do not suit the model."""
    from faster_whisper.tokenizer import Tokenizer

    tokenizer = head.prompt_format.tokenizer
    keywords: dict[str, Any] = {}
    if tokenizer.is_multilingual and (language := exporting.fixed_language(config, head)):
        keywords["language"] = language
    if exporting.task_of(config, head) == "translate":
        keywords["task"] = "translate"
    barred = Tokenizer(loaded.hf_tokenizer, multilingual=False).non_speech_tokens
    if not {*barred} <= {*tokenizer.suppressed}:  # it was taught marks such as `:` or `"`
        keywords["suppress_tokens"] = []
    return keywords


class CTranslate2Exporter(Exporter):
    quantizations = ("int8", "float16")
    main_files = (_WEIGHTS, "config.json", "vocabulary.json", *_COPIED)

    def write(self, model: Any, config: Any, folder: Path, options: ExportOptions) -> Findings:
        head = exporting.checked_head(model, config, _RUNTIME)
        exporting.refuse_added_tokens(model.tokenizer, _RUNTIME)
        faster_whisper = import_extra("faster_whisper", "ctranslate2", "This export")
        _convert(model, config, head, folder, options.quantize)
        with converting(_RUNTIME):
            loaded = faster_whisper.WhisperModel(
                str(folder),
                device="cpu",
                compute_type="int8" if options.int8 else "float32",
                cpu_threads=torch.get_num_threads(),
            )
        if loaded.model.is_multilingual != model.tokenizer.is_multilingual:
            raise refusal(_RUNTIME, "its vocabulary is not one of OpenAI's")
        findings = Findings(facts=exporting.common_facts(config, head))
        _compare(model, head, loaded, not options.quantize, findings)
        keywords = _keywords(config, head, loaded)

        def transcribe(audio: np.ndarray, language: str | None) -> str:
            told = keywords | ({"language": language} if language else {})
            with converting(_RUNTIME):
                segments, _ = loaded.transcribe(audio, beam_size=config.decode.beam, **told)
                return "".join(segment.text for segment in segments)

        exporting.score(model, config, _RUNTIME, transcribe, options, findings)
        exporting.report_options(_RUNTIME, keywords, findings)
        return findings
