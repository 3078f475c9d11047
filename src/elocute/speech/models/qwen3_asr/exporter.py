"""A Qwen3-ASR for `transformers`."""

from pathlib import Path
from typing import Any

import torch

from elocute.data.targets import Conditioning, Targets
from elocute.exporters.base import Exporter, ExportOptions, Findings
from elocute.exporters.hugging_face import quiet_transformers, write_model
from elocute.importers.source import Tensors
from elocute.runtime.errors import ElocuteError
from elocute.speech.heads.llm.importer import SIZE_KEYS
from elocute.speech.models.qwen3_asr.encoder import CHUNK_FEATURES
from elocute.speech.models.qwen3_asr.features import LEAST_SAMPLES, Qwen3AsrFilterbank
from elocute.speech.models.qwen3_asr.importer import ENCODER_KEYS, MODEL_TYPE, NAMES
from elocute.speech.models.qwen3_asr.tokenizer import AUDIO_PAD, Qwen3AsrTokenizer

_POSITIONS = 65_536
# The prompt of `Qwen3AsrPromptFormat`. A last message of the assistant's starts the answer.
_CHAT_TEMPLATE = """\
{%- macro said_by(role) -%}
  {%- for message in messages if message.role == role -%}
    {%- if message.content is string -%}{{ message.content }}
    {%- else -%}{{ message.content | selectattr("text") | map(attribute="text") | join }}
    {%- endif -%}
  {%- endfor -%}
{%- endmacro -%}
{{ "<|im_start|>system\\n" + said_by("system") + "<|im_end|>\\n<|im_start|>user\\n" -}}
{{ "<|audio_start|><|audio_pad|><|audio_end|><|im_end|>\\n" -}}
{%- if messages[-1].role == "assistant" -%}
  {{ "<|im_start|>assistant\\n" + said_by("assistant") + "<|im_end|>\\n" }}
{%- elif add_generation_prompt -%}
  {{ "<|im_start|>assistant\\n" }}
{%- endif -%}
"""


def is_as_published(model: Any, head: Any) -> bool:
    """Whether it has the features, the projector and the prompt that other runtimes assume."""
    return (
        head.kind == "llm"
        and isinstance(model.tokenizer, Qwen3AsrTokenizer)
        and isinstance(model.frontend, Qwen3AsrFilterbank)
        and not model.frontend.trims_silence
        and model.encoder.normalizer.mode == "none"
        and model.projector.stack == 1
    )


def _tensors(model: Any) -> Tensors:
    weights = model.state_dict()
    tensors = {theirs: weights[ours] for theirs, ours in NAMES.exported(weights).items()}
    for block in range(len(model.encoder.blocks)):  # they make no difference
        name = f"model.audio_tower.layers.{block}.self_attn.k_proj.bias"
        tensors[name] = torch.zeros(model.encoder.width)
    return tensors


def _config(model: Any, config: Any) -> dict[str, Any]:
    encoder, head, tokenizer = config.model.encoder, config.model.heads["llm"], model.tokenizer
    audio = {
        "model_type": "qwen3_asr_encoder",
        "num_mel_bins": model.frontend.bins,
        "encoder_ffn_dim": encoder.expansion * encoder.width,
        "n_window": CHUNK_FEATURES // 2,
        "n_window_infer": encoder.window_seconds * CHUNK_FEATURES,
        "output_dim": head.width,
        **{theirs: getattr(encoder, ours) for ours, theirs in ENCODER_KEYS.items()},
    }
    text = {
        "model_type": "qwen3",
        "vocab_size": tokenizer.rows,
        "num_key_value_heads": head.key_heads,
        "head_dim": head.head_width,
        "rms_norm_eps": head.norm_epsilon,
        "rope_parameters": {"rope_type": "default", "rope_theta": head.rotary_base},
        "max_position_embeddings": _POSITIONS,
        "tie_word_embeddings": head.tied,
        **{theirs: getattr(head, ours) for ours, theirs in SIZE_KEYS.items()},
    }
    return {
        "model_type": MODEL_TYPE,
        "architectures": ["Qwen3ASRForConditionalGeneration"],
        "audio_config": audio,
        "text_config": text,
        "audio_token_id": tokenizer.steering_row(AUDIO_PAD),
        "eos_token_id": tokenizer.ends,
        "pad_token_id": tokenizer.ends[0],
        "tie_word_embeddings": head.tied,
        "support_languages": list(tokenizer.languages.values()),
    }


def _compare(model: Any, folder: Path, findings: Findings) -> None:
    """The first logits of the answer, by way of their processor and with a context."""
    transformers = quiet_transformers()
    audio, lengths = model.frontend.sample_audio(1, 38)
    context = "a few words"
    processor = transformers.AutoProcessor.from_pretrained(folder)
    inputs = processor.apply_transcription_request(audio[0].numpy(), prompt=context)
    theirs = transformers.Qwen3ASRForConditionalGeneration.from_pretrained(folder).eval()
    logits = theirs(**inputs, logits_to_keep=1).logits[0, -1]
    targets = Targets.of_texts([[]])._replace(conditioning=[Conditioning("en", prompt=context)])
    ours = model.head("llm").losses(*model(audio, lengths), targets).logits[0][0]
    findings.compare("model.safetensors", "transformers", [(logits, ours)], exact=True)


class Qwen3AsrExporter(Exporter):
    def write(self, model: Any, config: Any, folder: Path, options: ExportOptions) -> Findings:
        head = model.head(config.decode.head)
        if not is_as_published(model, head):
            raise ElocuteError(
                "the Qwen3-ASR of transformers has its own features, language model and "
                "tokenizer, and this model has others; use --format onnx"
            )
        features = {
            "feature_extractor_type": "Qwen3ASRFeatureExtractor",
            "feature_size": model.frontend.bins,
            "sampling_rate": model.sample_rate,
            "min_length": LEAST_SAMPLES,
        }
        generation = {
            "do_sample": False,
            "eos_token_id": model.tokenizer.ends,
            "pad_token_id": model.tokenizer.ends[0],
            "max_new_tokens": head.most_tokens,
        }
        write_model(
            folder,
            _tensors(model),
            config=_config(model, config),
            generation_config=generation,
            processor_config={
                "processor_class": "Qwen3ASRProcessor",
                "feature_extractor": features,
            },
        )
        files = model.tokenizer.files() | {"chat_template.jinja": _CHAT_TEMPLATE}
        for name, text in files.items():
            (folder / name).write_text(text, encoding="utf-8")
        findings = Findings(facts={"task": config.task, "head": head.kind})
        _compare(model, folder, findings)
        return findings
