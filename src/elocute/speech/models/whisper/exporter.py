"""A Whisper as a folder that `transformers` loads."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import tokenizers
import torch

from elocute.exporters.base import Exporter, ExportOptions, Findings, converting
from elocute.exporters.hugging_face import quiet_transformers, write_model
from elocute.io.writing import write_lines
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.scoring.normalizers import english_spellings
from elocute.speech.models.whisper import exporting
from elocute.speech.models.whisper.importer import NAMES, SUPPRESSED_FACT
from elocute.speech.models.whisper.padding import POSITIONS
from elocute.speech.models.whisper.tokenizer import (
    TIMESTAMPS_A_SECOND,
    WINDOW_SECONDS,
    WhisperTokenizer,
)

_RUNTIME = "transformers"


def _special_ids(head: Any) -> dict[str, Any]:
    prompt_format = head.prompt_format
    return {
        "bos_token_id": prompt_format.end,
        "eos_token_id": prompt_format.end,
        "pad_token_id": prompt_format.end,
        "decoder_start_token_id": prompt_format.start,
    }


def _config(config: Any, head: Any) -> dict[str, Any]:
    encoder = config.model.encoder
    return _special_ids(head) | {
        "architectures": ["WhisperForConditionalGeneration"],
        "model_type": "whisper",
        "d_model": encoder.width,
        "num_mel_bins": config.features.mel_bins,
        "max_source_positions": POSITIONS,
        "encoder_layers": encoder.blocks,
        "encoder_attention_heads": encoder.heads,
        "encoder_ffn_dim": encoder.expansion * encoder.width,
        "max_target_positions": head.config.positions,
        "decoder_layers": head.config.blocks,
        "decoder_attention_heads": head.config.heads,
        "decoder_ffn_dim": head.config.expansion * encoder.width,
        "vocab_size": head.prompt_format.rows,
    }


def _generation_config(head: Any, language: str | None, task: str) -> dict[str, Any]:
    prompt_format = head.prompt_format
    tokenizer, special = prompt_format.tokenizer, prompt_format.special
    config = _special_ids(head) | {
        "alignment_heads": head.decoder.alignment_heads,
        "suppress_tokens": tokenizer.suppressed,
        "begin_suppress_tokens": prompt_format.suppressed_first,
        "no_timestamps_token_id": special("notimestamps"),
        "prev_sot_token_id": special("startofprev"),
        "max_initial_timestamp_index": TIMESTAMPS_A_SECOND,
        "max_length": head.config.positions,
        "return_timestamps": False,
        "is_multilingual": tokenizer.is_multilingual,
    }
    if tokenizer.is_multilingual:
        # transformers knows only the published languages by their codes.
        config |= {
            "lang_to_id": {f"<|{code}|>": special(code) for code in tokenizer.language_codes},
            "task_to_id": {name: special(name) for name in ("transcribe", "translate")},
            "language": f"<|{language}|>" if language in tokenizer.added_languages else language,
            "task": task,
        }
    if tokenizer.stand_ins:
        config["stand_ins"] = tokenizer.stand_ins
    return config


def _search_config(beam: int) -> dict[str, Any]:
    """transformers ranks by the mean score, so a loop would win if the search waited for it."""
    return {"num_beams": beam, "early_stopping": True} if beam > 1 else {}


def _normalizer_file() -> dict[str, Any]:
    """For the tokenizer's `normalize`. It is the same for every Whisper, and no run stores it."""
    try:
        return {"normalizer": english_spellings()}
    except ElocuteError:
        log.info("normalizer.json is left out, since the hub cannot be reached.")
        return {}


def _tokenizer_files(tokenizer: WhisperTokenizer, folder: Path) -> dict[str, Any]:
    """Both layouts are written, since converters read one or the other."""
    whole = tokenizer.text_tokenizer()
    whole.add_special_tokens(tokenizer.specials)
    timestamps = tokenizer.timestamp_pieces()
    whole.add_tokens([tokenizers.AddedToken(x, normalized=False) for x in timestamps])
    whole.add_tokens([tokenizers.AddedToken(**token) for token in tokenizer.added])
    merges = (x if isinstance(x, str) else " ".join(x) for x in tokenizer.model["merges"])
    write_lines(folder / "merges.txt", ["#version: 0.2", *merges])
    end = tokenizer.specials[0]
    config = {
        "tokenizer_class": "WhisperTokenizer",
        "processor_class": "WhisperProcessor",
        "additional_special_tokens": tokenizer.specials,
        "clean_up_tokenization_spaces": False,
        **{f"{name}_token": end for name in ("bos", "eos", "pad", "unk")},
    }
    names = [*tokenizer.specials[1:], *timestamps, *(x["content"] for x in tokenizer.added)]
    added = {name: whole.token_to_id(name) for name in names}
    start, untimed = "<|startoftranscript|>", "<|notimestamps|>"
    whole.post_processor = tokenizers.processors.TemplateProcessing(
        single=f"{start} {untimed} $A {end}",
        pair=f"{start} {untimed} $A $B:1 {end}:1",
        special_tokens=[(name, whole.token_to_id(name)) for name in (start, untimed, end)],
    )
    return {
        "tokenizer": json.loads(whole.to_str()),
        "tokenizer_config": config,
        "vocab": tokenizer.model["vocab"],
        "added_tokens": added,
        **_normalizer_file(),
    }


def write_checkpoint(model: Any, config: Any, head: Any, folder: Path) -> None:
    """The weights, the rules for decoding, the features and the tokenizer."""
    weights = model.state_dict()
    language, task = exporting.fixed_language(config, head), exporting.task_of(config, head)
    generation = _generation_config(head, language, task) | _search_config(config.decode.beam)
    features = {
        "feature_extractor_type": "WhisperFeatureExtractor",
        "processor_class": "WhisperProcessor",
        "feature_size": model.frontend.bins,
        "sampling_rate": model.sample_rate,
        "hop_length": model.frontend.hop,
        "n_fft": model.frontend.fft_size,
        "chunk_length": WINDOW_SECONDS,
    }
    write_model(
        folder,
        {theirs: weights[ours] for theirs, ours in NAMES.exported(weights).items()},
        config=_config(config, head),
        generation_config=generation,
        preprocessor_config=features,
        **_tokenizer_files(model.tokenizer, folder),
    )


class _InTransformers:
    def __init__(self, folder: Path, config: Any, head: Any) -> None:
        transformers = quiet_transformers()
        self._processor = transformers.WhisperProcessor.from_pretrained(folder)
        self._model = transformers.WhisperForConditionalGeneration.from_pretrained(folder).eval()
        self._rate = self._processor.feature_extractor.sampling_rate
        self._task = exporting.task_of(config, head)

    def logits(self, audio: np.ndarray, prompt: list[int], text: str) -> torch.Tensor:
        inputs = self._processor(audio, sampling_rate=self._rate, return_tensors="pt")
        tokens = prompt + self._processor.tokenizer.encode(text, add_special_tokens=False)
        return self._model(**inputs, decoder_input_ids=torch.tensor([tokens])).logits[0]

    def transcribe(self, audio: np.ndarray, language: str | None) -> str:
        is_long = len(audio) > WINDOW_SECONDS * self._rate
        inputs = self._processor(
            audio,
            sampling_rate=self._rate,
            return_tensors="pt",
            return_attention_mask=True,
            truncation=False,
            padding="longest" if is_long else "max_length",
        )
        told = {"language": f"<|{language}|>", "task": self._task} if language else {}
        with converting(_RUNTIME):
            ids = self._model.generate(**inputs, **told, return_timestamps=is_long)
        return self._processor.decode(ids[0], skip_special_tokens=True)


class WhisperExporter(Exporter):
    def write(self, model: Any, config: Any, folder: Path, options: ExportOptions) -> Findings:
        head = exporting.checked_head(model, config, _RUNTIME)
        write_checkpoint(model, config, head, folder)
        findings = Findings(facts=exporting.common_facts(config, head))
        findings.facts[SUPPRESSED_FACT] = len(model.tokenizer.suppressed)
        runtime = _InTransformers(folder, config, head)
        prompt, text = head.prompt_format.prompt(head.conditioning), " Hello, world."
        audio = exporting.probe_audio(model.sample_rate)
        ours = exporting.our_logits(model, head, audio, prompt + head.prompt_format.rows_of(text))
        pairs = [(runtime.logits(audio, prompt, text), ours)]
        findings.compare("model.safetensors", _RUNTIME, pairs, exact=True)
        # A model that is padded here too has just been shown to be the same there.
        if options.data or not model.frontend.is_padded:
            exporting.score(model, config, _RUNTIME, runtime.transcribe, options, findings)
        return findings
