"""A wav2vec2 recogniser with a CTC head, for `transformers` and for sherpa-onnx."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.exporters.base import Exporter, ExportOptions, Findings
from elocute.exporters.hugging_face import quiet_transformers, write_model
from elocute.importers.source import Tensors
from elocute.runtime.errors import ElocuteError
from elocute.speech.heads.graphs import SherpaModel, as_blank
from elocute.speech.models.wav2vec2.features import family_config
from elocute.speech.models.wav2vec2.importer import NAMES
from elocute.speech.models.wav2vec2.vocabulary import tokenizer_files
from elocute.task.graph import Function, Graph


def _tensors(model: Any, model_type: str, has_mask: bool) -> Tensors:
    weights = model.state_dict()
    tensors = {theirs: weights[ours] for theirs, ours in NAMES.exported(weights).items()}
    mask = tensors.pop("masked_spec_embed")[0]
    if has_mask:
        tensors["masked_spec_embed"] = mask
    named = {f"{model_type}.{name}": tensor for name, tensor in tensors.items()}
    return named | model.ctc.state_dict(prefix="lm_head.")


def expect_characters(model: Any, config: Any, family: str) -> None:
    if model.head(config.decode.head).kind != "ctc" or isinstance(model.tokenizer, WordPieces):
        raise ElocuteError(
            f"the {family} of transformers has a CTC head that writes characters; train with "
            "model.head=ctc and tokenizer.kind=characters, or use --format onnx"
        )


def compare_with_transformers(model: Any, config: Any, folder: Path) -> Findings:
    transformers = quiet_transformers()
    audio, lengths = model.frontend.sample_audio(1, 23)
    processor = transformers.AutoProcessor.from_pretrained(folder)
    inputs = processor(audio[0].numpy(), sampling_rate=model.sample_rate, return_tensors="pt")
    logits = transformers.AutoModelForCTC.from_pretrained(folder).eval()(**inputs).logits
    frames, count = model(audio, lengths)
    pair = torch.log_softmax(logits, 2), model.head("ctc").log_probs(frames[:, :count])
    findings = Findings(facts={"task": config.task, "head": "ctc"})
    findings.compare("model.safetensors", "transformers", [pair], exact=True)
    return findings


class Wav2Vec2Exporter(Exporter):
    def write(self, model: Any, config: Any, folder: Path, options: ExportOptions) -> Findings:
        expect_characters(model, config, "wav2vec2")
        settings = model.frontend.settings
        theirs = family_config(settings | {"vocab_size": len(model.tokenizer)})
        theirs.pad_token_id = BLANK
        theirs.architectures = [type(theirs).__name__.replace("Config", "ForCTC")]
        has_mask = theirs.mask_time_prob > 0 or theirs.mask_feature_prob > 0
        features = {
            "feature_extractor_type": "Wav2Vec2FeatureExtractor",
            "sampling_rate": model.sample_rate,
            "do_normalize": settings.get("do_normalize", True),
            "return_attention_mask": theirs.feat_extract_norm == "layer",
        }
        write_model(
            folder,
            _tensors(model, theirs.model_type, has_mask),
            config=theirs.to_diff_dict(),
            preprocessor_config=features,
            **tokenizer_files(model.tokenizer, "Wav2Vec2Processor"),
        )
        return compare_with_transformers(model, config, folder)


def sherpa_model(model: Any, head: Any) -> SherpaModel | None:
    """Takes one utterance's samples, as the Omnilingual models do, which are of this family."""
    if head.kind != "ctc":
        return None

    def recognize(model: Any, audio: Tensor) -> Tensor:
        frames = model.encoder.encode_whole(model.frontend.of_whole(audio))
        return as_blank(model.ctc(frames).log_softmax(2), model.tokenizer.special_ids())

    graph = Graph(
        "model",
        Function(model, recognize),
        {"x": {1: "samples"}},
        {"log_probs": {1: "encoded"}},
        lambda _, length: model.frontend.sample_audio(1, length)[:1],
        metadata={"model_type": "omnilingual-asr"},
    )
    return SherpaModel("from_omnilingual_asr_ctc", [graph], "samples", options={})
