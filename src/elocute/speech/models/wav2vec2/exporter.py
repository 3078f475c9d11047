"""A wav2vec2 recogniser with a CTC head, for `transformers` and for sherpa-onnx."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK, WORD_START
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.exporters.base import Exporter, ExportOptions, Findings
from elocute.exporters.hugging_face import quiet_transformers, write_model
from elocute.importers.source import Tensors
from elocute.runtime.errors import ElocuteError
from elocute.speech.heads.graphs import SherpaModel, as_blank
from elocute.speech.models.wav2vec2.features import family_config
from elocute.speech.models.wav2vec2.importer import NAMES
from elocute.task.graph import Function, Graph

_BLANK = "<pad>"


def _tensors(model: Any, model_type: str, has_mask: bool) -> Tensors:
    weights = model.state_dict()
    tensors = {theirs: weights[ours] for theirs, ours in NAMES.exported(weights).items()}
    mask = tensors.pop("masked_spec_embed")[0]
    if has_mask:
        tensors["masked_spec_embed"] = mask
    return {
        name if name.startswith("lm_head.") else f"{model_type}.{name}": tensor
        for name, tensor in tensors.items()
    }


def _tokenizer_files(tokenizer: Any) -> dict[str, Any]:
    pieces = [_BLANK, *tokenizer.pieces()[BLANK + 1 :]]
    space = WORD_START if "|" in pieces else "|"
    config = {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "processor_class": "Wav2Vec2Processor",
        "pad_token": _BLANK,
        "unk_token": pieces[tokenizer.unknown],
        "bos_token": "<s>" if "<s>" in pieces else None,
        "eos_token": "</s>" if "</s>" in pieces else None,
        "word_delimiter_token": space,
        "do_lower_case": False,
    }
    vocabulary = {piece.replace(WORD_START, space): id_ for id_, piece in enumerate(pieces)}
    return {"tokenizer_config": config, "vocab": vocabulary}


class Wav2Vec2Exporter(Exporter):
    def write(self, model: Any, config: Any, folder: Path, options: ExportOptions) -> Findings:
        head = model.head(config.decode.head)
        if head.kind != "ctc" or isinstance(model.tokenizer, WordPieces):
            raise ElocuteError(
                "the wav2vec2 of transformers has a CTC head that writes characters; train with "
                "model.head=ctc and tokenizer.kind=characters, or use --format onnx"
            )
        transformers = quiet_transformers()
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
            **_tokenizer_files(model.tokenizer),
        )

        audio, lengths = model.frontend.sample_audio(1, 23)
        processor = transformers.AutoProcessor.from_pretrained(folder)
        inputs = processor(audio[0].numpy(), sampling_rate=model.sample_rate, return_tensors="pt")
        logits = transformers.AutoModelForCTC.from_pretrained(folder).eval()(**inputs).logits
        findings = Findings(facts={"task": config.task, "head": head.kind})
        pair = torch.log_softmax(logits, 2), head.log_probs(model(audio, lengths)[0])
        findings.compare("model.safetensors", "transformers", [pair], exact=True)
        return findings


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
